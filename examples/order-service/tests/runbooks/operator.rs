//! The shell of whoever is on call.

use std::collections::HashMap;
use std::process::Command;
use std::{env, path};

use respool_embedded::Server;
use serde_json::Value;
use tempfile::TempDir;

pub struct Operator {
    variables: HashMap<&'static str, String>,
    folder: TempDir,
}

impl Operator {
    pub fn new(url: &str) -> Self {
        let mut binary = env::var("RESPOOL_BIN").unwrap_or_else(|_| "respool".into());
        if binary.contains('/') {
            // Commands run in a folder of their own.
            binary = path::absolute(binary).unwrap().display().to_string();
        }
        let variables = HashMap::from([("RESPOOL_BIN", binary), ("RESPOOL_URL", url.into())]);
        Self { variables, folder: TempDir::new().unwrap() }
    }

    pub fn export(&mut self, name: &'static str, value: &str) {
        self.variables.insert(name, value.into());
    }

    /// Runs lines of a runbook, which must all succeed, and returns what they print.
    #[track_caller]
    pub fn run(&self, lines: &str) -> String {
        let script = format!("respool() {{ command \"$RESPOOL_BIN\" \"$@\"; }}\n{lines}");
        let mut shell = Command::new("sh");
        // No `RESPOOL_*` variable of the caller's may lead a command to a real database.
        shell.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        output(shell.envs(&self.variables).current_dir(&self.folder).args(["-ec", &script]))
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    /// Waits until both groups have handled all that there is.
    #[track_caller]
    pub fn verify(&self, stream: &str) {
        self.run(&format!("respool group verify {stream} totals --wait 30s"));
        self.run(&format!("respool group verify {stream} mailer --wait 30s"));
    }

    /// The totals are sums, so they are replayed from the first order into an empty table.
    #[track_caller]
    pub fn rebuild_totals(&self, server: &Server) {
        self.run("respool rewind orders totals --to earliest --rebuild --stay-paused --yes");
        psql(server, "TRUNCATE totals");
        self.run("respool group resume orders totals");
    }
}

#[track_caller]
pub fn psql(server: &Server, sql: &str) -> String {
    output(server.command("psql").args(["-XAtc", sql])).trim().into()
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    println!("{stdout}{stderr}");
    assert!(output.status.success(), "{}: {stderr}", output.status);
    stdout
}
