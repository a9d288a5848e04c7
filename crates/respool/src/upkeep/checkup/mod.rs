//! What needs attention in a database.
//!
//! Every rule is a pure function of the vitals, and takes the time from them. Running a finding's
//! command makes it go, unless its next step says what else that takes.

mod copies;
mod database;
pub(crate) mod examine;
mod finding;
mod groups;
mod kafka;
mod pair;
mod streams;
mod vitals;

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

pub use self::finding::{Finding, FindingKind, Severity};
pub(crate) use self::vitals::Vitals;
pub use self::vitals::{GroupVitals, StreamVitals};

use crate::db::schema::SchemaTrouble;

/// A database at one moment: what needs attention, and the figures behind that.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Checkup {
    /// The host and the database; both, if streams live in two.
    pub database: String,
    /// That moment, by the database's clock; by this one if the schema cannot be used.
    pub time: Timestamp,
    /// The most severe first, then by stream and group.
    pub findings: Vec<Finding>,
    /// When anybody last finished a pass of upkeep.
    pub upkeep_at: Option<Timestamp>,
    /// Every stream, in order.
    pub streams: Vec<StreamVitals>,
}

impl Checkup {
    /// Whether any finding is more than a notice.
    pub fn needs_attention(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity > Severity::Notice)
    }

    /// How long before this checkup `time` was; zero if it is later.
    pub fn age_of(&self, time: Timestamp) -> Duration {
        between(time, self.time)
    }

    pub(crate) fn of(database: String, vitals: Vitals, tolerance: Tolerance) -> Self {
        let clock = Clock { now: vitals.time, tolerance };
        let has_upkeep = vitals.upkeep_at.is_some_and(|at| !clock.is_stalled(at));
        let mut findings = database::findings(&vitals, clock);
        for stream in &vitals.streams {
            let of_stream = streams::findings(stream, has_upkeep, clock)
                .chain(copies::findings(stream, clock))
                .chain(kafka::findings(stream, clock))
                .chain(
                    stream.groups.iter().flat_map(|group| groups::findings(stream, group, clock)),
                );
            findings.extend(
                of_stream.map(|finding| Finding { stream: Some(stream.stream.clone()), ..finding }),
            );
        }
        findings.sort_by_key(|finding| Reverse(finding.severity));
        let Vitals { time, upkeep_at, streams, .. } = vitals;
        Self { database, time, findings, upkeep_at, streams }
    }

    pub(crate) fn of_schema(database: String, trouble: SchemaTrouble) -> Self {
        let findings = vec![trouble.finding()];
        Self { database, time: Timestamp::now(), findings, upkeep_at: None, streams: Vec::new() }
    }
}

/// How long things may last before they are findings.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tolerance {
    pub(crate) stalled_after: Duration,
    pub(crate) forgotten_after: Duration,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { stalled_after: Duration::from_mins(5), forgotten_after: Duration::from_hours(24) }
    }
}

#[derive(Clone, Copy)]
struct Clock {
    now: Timestamp,
    tolerance: Tolerance,
}

impl Clock {
    fn is_stalled(self, since: Timestamp) -> bool {
        between(since, self.now) >= self.tolerance.stalled_after
    }

    fn is_forgotten(self, since: Timestamp) -> bool {
        between(since, self.now) >= self.tolerance.forgotten_after
    }

    /// For what somebody began on purpose, and has to end.
    fn reminder(self, since: Timestamp) -> Severity {
        if self.is_forgotten(since) { Severity::Warning } else { Severity::Notice }
    }

    fn age(self, since: Timestamp) -> String {
        roughly(between(since, self.now))
    }
}

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// In the largest unit of which there are two, rounded down, as the command line reads it.
fn roughly(length: Duration) -> String {
    let seconds = length.as_secs();
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
