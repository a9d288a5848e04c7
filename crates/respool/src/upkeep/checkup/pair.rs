//! One checkup from those of a client's two databases.

use std::cmp::Reverse;

use super::{Checkup, Finding, FindingKind, Severity};
use crate::base::error::Error;

/// The commands that act on `--url` alone, wherever a stream lives.
const UNROUTED: [&str; 3] = ["respool failover", "respool reconcile", "respool migrate"];

impl Checkup {
    pub(crate) fn retain_streams(&mut self, keep: impl Fn(&str) -> bool) {
        self.streams.retain(|vitals| keep(&vitals.stream));
        self.findings.retain(|finding| finding.stream.as_deref().is_none_or(&keep));
    }

    /// Words the findings for an operator who has this database as the second of two.
    pub(crate) fn of_standby_url(mut self) -> Self {
        for finding in &mut self.findings {
            if finding.stream.is_none() {
                finding.cause = format!("In {}: {}", self.database, finding.cause);
            }
            if let Some(command) = &mut finding.command {
                if UNROUTED.iter().any(|name| command.starts_with(name))
                    && !command.contains(" --url ")
                {
                    command.push_str(r#" --url "$RESPOOL_URL""#);
                }
                for variable in ["$RESPOOL_", "${RESPOOL_"] {
                    *command = command
                        .replace(&format!("{variable}URL"), &format!("{variable}STANDBY_URL"));
                }
            }
        }
        self
    }

    pub(crate) fn join(mut self, other: Self) -> Self {
        self.database = format!("{} and {}", self.database, other.database);
        self.upkeep_at = self.upkeep_at.min(other.upkeep_at);
        self.streams.extend(other.streams);
        self.streams.sort_by(|a, b| a.stream.cmp(&b.stream));
        self.findings.extend(other.findings);
        self.sort_findings();
        self
    }

    pub(crate) fn note_down(&mut self, database: &str, error: &Error, has_streams: bool) {
        let (severity, harm) = match has_streams {
            true => (Severity::Critical, "the streams that live there are not shown"),
            false => (Severity::Warning, "no stream can be created"),
        };
        self.findings.push(Finding::new(
            FindingKind::DatabaseDown,
            severity,
            format!("{database} is out of reach, so {harm}: {}.", error.cause()),
            "Bring it back. If it is lost for good, fail its streams over, and stop giving its URL.",
        ));
        self.sort_findings();
    }

    fn sort_findings(&mut self) {
        self.findings.sort_by_key(|finding| (Reverse(finding.severity), finding.stream.clone()));
    }
}
