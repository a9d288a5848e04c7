//! The rules for the database as a whole.

use super::vitals::Setting;
use super::{Clock, Finding, FindingKind, Severity, Vitals, counted};
use crate::base::text::ShellWord;
use crate::db::schema::SchemaTrouble;

impl SchemaTrouble {
    pub(super) fn finding(self) -> Finding {
        let finding = |cause, next_step| {
            Finding::new(FindingKind::SchemaUnusable, Severity::Critical, cause, next_step)
        };
        match self {
            Self::Missing => finding(
                "The schema is not installed.",
                "If this is the right database and schema, install it.",
            )
            .run("respool migrate"),
            Self::Old => finding("The schema is older than this version.", "Upgrade it.")
                .run("respool migrate"),
            Self::New => finding("The schema no longer serves this version.", "Upgrade respool."),
        }
    }
}

pub(super) fn findings(vitals: &Vitals, clock: Clock) -> Vec<Finding> {
    vitals.settings_off.iter().map(unsafe_setting).chain(upkeep(vitals, clock)).collect()
}

/// Only if work waits: a database that nobody uses needs no upkeep.
fn upkeep(vitals: &Vitals, clock: Clock) -> Option<Finding> {
    let since = vitals.upkeep_at.unwrap_or(vitals.installed_at);
    if !clock.is_stalled(since) {
        return None;
    }
    let (severity, waits) = if vitals.expirable > 0 {
        (
            Severity::Warning,
            format!("retention has {} to remove", counted(vitals.expirable, "message")),
        )
    } else {
        vitals.unmerged_since.filter(|&oldest| clock.is_forgotten(oldest))?;
        (Severity::Notice, "old commits are not merged".to_owned())
    };
    let finding = Finding::new(
        FindingKind::UpkeepStopped,
        severity,
        format!("No pass of upkeep has ended for {}, and {waits}.", clock.age(since)),
        "Make one now, and keep a client or `respool upkeep` running.",
    );
    Some(finding.run("respool upkeep --once"))
}

fn unsafe_setting(Setting { name, source, database, role }: &Setting) -> Finding {
    let (severity, harm) = match name.as_str() {
        "synchronous_commit" => {
            (Severity::Critical, "a crash loses messages that applications' transactions produced")
        }
        "fsync" => (Severity::Critical, "a power cut can ruin the database"),
        "full_page_writes" => {
            (Severity::Warning, "on most file systems a power cut can tear pages")
        }
        _ => (Severity::Warning, "nothing is vacuumed, and tables only grow"),
    };
    let finding = |next_step: String| {
        let cause = format!("`{name}` is off, so {harm}.");
        Finding::new(FindingKind::UnsafeSetting, severity, cause, next_step)
    };
    let (scope, then) = match source.as_str() {
        "configuration file" => ("SYSTEM".to_owned(), " -c 'SELECT pg_reload_conf()'"),
        "database" => (format!("DATABASE {database}"), ""),
        "user" | "global" => (format!("ROLE {role}"), ""),
        "database user" => (format!("ROLE {role} IN DATABASE {database}"), ""),
        "client" => return finding("Take it out of the URL's options, or PGOPTIONS.".to_owned()),
        other => return finding(format!("Turn it on where it is set: the {other}.")),
    };
    let statement = format!("ALTER {scope} SET {name} = on");
    let reconnect = if then.is_empty() { ", and let clients connect anew" } else { "" };
    finding(format!("Turn it on, as a role that may{reconnect}."))
        .run(format!(r#"psql "${{RESPOOL_URL:?}}" -c {}{then}"#, ShellWord(&statement)))
}
