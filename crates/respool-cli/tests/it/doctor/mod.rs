//! Each finding is raised on a real server, and goes after the command that it names.

mod copies;
mod database;
mod groups;
mod streams;

use serde_json::Value;

use crate::support::Shell;

/// Also checks that the exit code agrees with them.
#[track_caller]
pub(crate) fn findings(shell: &Shell, flags: &str) -> Vec<Value> {
    let ran = shell.run(&format!("respool doctor --json {flags}"));
    let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    let findings = report["findings"].as_array().unwrap().clone();
    let is_healthy = findings.iter().all(|finding| finding["severity"] == "notice");
    assert_eq!((ran.code, &report["healthy"]), (i32::from(!is_healthy), &is_healthy.into()));
    findings
}

/// The only finding, which must have this severity and kind.
#[track_caller]
fn only(shell: &Shell, flags: &str, severity: &str, kind: &str) -> Found {
    let [finding] = findings(shell, flags).try_into().unwrap_or_else(|all| panic!("{all:#?}"));
    assert!(finding["severity"] == severity && finding["kind"] == kind, "{finding:#}");
    Found(finding)
}

#[track_caller]
fn assert_clean(shell: &Shell, flags: &str) {
    assert_eq!(findings(shell, flags), [] as [Value; 0]);
}

struct Found(Value);

impl Found {
    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.0["cause"].as_str().unwrap().contains(words), "{:#}", self.0);
        self
    }

    fn command(&self) -> &str {
        self.0["command"].as_str().unwrap()
    }

    #[track_caller]
    fn mend(&self, shell: &Shell, flags: &str) {
        shell.ok(&format!("{} {flags}", self.command()));
    }
}
