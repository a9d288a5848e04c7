//! Puts the schema's files together. The Python and TypeScript packages do the same.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let read = |name: &str| {
        let path = Path::new("sql").join(name);
        println!("cargo::rerun-if-changed={}", path.display());
        fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))
    };
    let mut steps = String::new();
    for line in read("steps.sql")?.lines() {
        match line.strip_prefix("\\ir ") {
            Some(name) => steps.push_str(&read(name)?),
            None => steps.push_str(line),
        }
        steps.push('\n');
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("steps.sql"), steps)?)
}
