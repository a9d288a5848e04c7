//! Every link between the project's pages leads to a file, and to a heading in it.

use std::fs;
use std::path::{Path, PathBuf};

const FOLDERS: [&str; 6] = [
    ".",
    "docs",
    "docs/runbooks",
    "clients/python",
    "clients/typescript",
    "examples/order-service",
];

fn pages() -> impl Iterator<Item = PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files =
        FOLDERS.into_iter().flat_map(move |folder| fs::read_dir(root.join(folder)).unwrap());
    files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref()))
}

/// As GitHub makes it.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    let text = fs::read_to_string(target).unwrap_or_default();
    text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}

#[test]
fn no_link_is_broken() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            checked += 1;
            if !link.starts_with("https://") && !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 100 && broken.is_empty(), "{broken:#?}");
}
