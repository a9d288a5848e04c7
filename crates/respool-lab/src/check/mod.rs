//! The checker: holds what processes noted against what the databases have on record.
//!
//! It is pure, and shares no logic with the library. It has two halves. One counts as a user
//! would, by payloads, and takes only the skips from the record: [`owed`] and [`one_way`]. The
//! other replays the record with sets of single ids, to see whether it is true.

mod effects;
mod group;
mod log;
mod one_way;
mod owed;
mod place;
mod profiles;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use respool::{GroupReconciled, Move};
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::log::Log;
use self::owed::Owed;
pub(crate) use self::profiles::{Kept, ProfileRecord};
use crate::ledger::{Entry, Event};

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    pub(crate) ledger: Vec<Entry>,
    pub(crate) streams: Vec<StreamRecord>,
    pub(crate) profiles: Option<ProfileRecord>,
    /// The rows that the transactional group has committed, in either database.
    pub(crate) effects: Vec<Effect>,
    /// How many faults have struck.
    pub(crate) faults: u64,
}

/// A stream together with its replacement, if it has one. The two have the same ids.
#[derive(Debug, Default)]
pub(crate) struct StreamRecord {
    pub(crate) name: String,
    /// The share count of each of the two.
    pub(crate) shares: BTreeMap<String, u16>,
    pub(crate) head: u64,
    /// The ids and payloads that can still be read.
    pub(crate) retained: Vec<(u64, u64)>,
    /// It is a log with no retention.
    pub(crate) keeps_all: bool,
    /// All of them have caught up.
    pub(crate) groups: Vec<GroupRecord>,
    pub(crate) failover: Option<Failover>,
}

#[derive(Debug)]
pub(crate) struct GroupRecord {
    pub(crate) name: String,
    pub(crate) style: Style,
    /// Its record is enough to tell what it must have handled.
    pub(crate) is_replayed: bool,
    /// Its history on both streams, oldest first.
    pub(crate) moves: Vec<Recorded>,
    pub(crate) dead: BTreeSet<u64>,
}

#[derive(Debug)]
pub(crate) struct Recorded {
    pub(crate) stream: String,
    pub(crate) record: Move,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    /// Its handlers note their effects in the ledger.
    OneWay,
    Transactional,
    /// It has delivery rows, which no record lists, so its counts can only be bounded.
    Flaky,
}

/// An unplanned failover, reconciled and recovered. No move follows it.
#[derive(Debug)]
pub(crate) struct Failover {
    pub(crate) at: Timestamp,
    pub(crate) fork_id: u64,
    pub(crate) copied_at: Timestamp,
    pub(crate) stranded_count: u64,
    /// Payloads.
    pub(crate) stranded: BTreeSet<u64>,
    pub(crate) groups: BTreeMap<String, GroupReconciled>,
}

#[derive(Debug)]
pub(crate) struct Effect {
    pub(crate) payload: u64,
    pub(crate) repeat: bool,
    pub(crate) at: Timestamp,
    /// It was committed on the promoted side of the unplanned failover.
    pub(crate) after_failover: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Promise {
    /// Nothing acknowledged is missing, outside a recorded skip or gap.
    NothingLost,
    /// Nothing appears that was rolled back or refused, and nothing is stored twice.
    NothingInvented,
    KeyOrder,
    /// A move that was applied is on record, and what it rewound arrives again.
    MovesStand,
    /// Recorded counts, and the flags that handlers see, match the ledgers.
    TrueCounts,
    /// Transactional effects happen once, and suppressed ones not again.
    EffectsOnce,
    /// Every acknowledged message has had its one-way effect, outside a recorded skip.
    NoEffectMissing,
    /// None has had it twice, unless that was allowed or flagged as uncertain.
    NoSecondEffect,
    /// The flag is no blanket excuse.
    FewUncertain,
    /// A delayed message is not early, and each occurrence of a schedule is there once.
    OnTime,
    /// A member gets no subject that its group does not want, and no version that it does not know.
    OnlyWhatFits,
    /// Each key has its last value.
    LatestStands,
    /// An erased key is gone from both databases.
    StaysErased,
    /// Work goes on after every fault, with no error that a fault does not explain.
    Recovery,
}

#[derive(Debug, Serialize)]
pub(crate) struct Violation {
    pub(crate) promise: Promise,
    pub(crate) detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.detail)
    }
}

/// How much there was to check, so that a run in which nothing happened does not look clean.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Tally(pub(crate) BTreeMap<String, u64>);

struct Findings<'a> {
    violations: Vec<Violation>,
    tally: &'a mut Tally,
}

impl Findings<'_> {
    fn broken(&mut self, promise: Promise, detail: impl fmt::Display) {
        self.violations.push(Violation { promise, detail: detail.to_string() });
    }

    fn count(&mut self, what: &str, count: u64) {
        *self.tally.0.entry(what.to_owned()).or_default() += count;
    }
}

/// By the documented hash.
fn share_of(key: &str, shares: u16) -> Option<u16> {
    let hash = u32::from_be_bytes(*Sha256::digest(key).first_chunk()?);
    u16::try_from(hash.checked_rem(shares.into())?).ok()
}

/// Every violation, ordered by promise.
pub(crate) fn all(evidence: &Evidence, tally: &mut Tally) -> Vec<Violation> {
    let mut findings = Findings { violations: Vec::new(), tally };
    for Entry { actor, event, .. } in &evidence.ledger {
        match event {
            Event::Surprised { error } => {
                findings.broken(Promise::Recovery, format!("{actor}: {error}"));
            }
            Event::Counted { what, count } => findings.count(what, *count),
            Event::Started(_) => findings.count("handler calls", 1),
            _ => {}
        }
    }
    for stream in &evidence.streams {
        count_moves(stream, &mut findings);
        check_as_a_user(evidence, stream, &mut findings);
        if stream.groups.iter().any(|group| group.is_replayed) {
            check_the_record(evidence, stream, &mut findings);
        }
    }
    check_delays(&evidence.ledger, &mut findings);
    if let Some(record) = &evidence.profiles {
        profiles::check(&evidence.ledger, record, &mut findings);
    }
    findings.violations.sort_by_key(|violation| violation.promise);
    findings.violations
}

fn check_delays(ledger: &[Entry], findings: &mut Findings<'_>) {
    let mut due = BTreeMap::new();
    for Entry { at, event, .. } in ledger {
        match event {
            Event::Delayed { payload, until } => _ = due.insert(payload, until),
            // A shell handler notes no time.
            Event::Started(call) if *at != Timestamp::default() => {
                if let Some(until) = due.get(&call.payload).filter(|&&until| at < until) {
                    let detail = format!("{} was due at {until}, and came at {at}", call.payload);
                    findings.broken(Promise::OnTime, detail);
                }
            }
            _ => {}
        }
    }
    findings.count("messages delayed", due.len() as u64);
}

fn count_moves(stream: &StreamRecord, findings: &mut Findings<'_>) {
    for group in &stream.groups {
        let mut lives_on = &stream.name;
        for Recorded { stream, record } in &group.moves {
            // A cut-over is on record on both streams.
            if std::mem::replace(&mut lives_on, stream) == stream {
                findings.count("moves", 1);
                findings.count(&format!("moves: {}", record.kind), 1);
            }
        }
    }
}

fn check_as_a_user(evidence: &Evidence, stream: &StreamRecord, findings: &mut Findings<'_>) {
    let owed = Owed::gather(&evidence.ledger, stream, findings);
    if stream.keeps_all {
        owed.check_log(findings);
    }
    for group in &stream.groups {
        match group.style {
            Style::OneWay => one_way::check(evidence, &owed, group, findings),
            _ if group.is_replayed => {}
            Style::Transactional => owed.check_rows(&evidence.effects, findings),
            Style::Plain | Style::Flaky => owed.check_handled(&evidence.ledger, group, findings),
        }
    }
}

fn check_the_record(evidence: &Evidence, stream: &StreamRecord, findings: &mut Findings<'_>) {
    let log = Log::rebuild(&evidence.ledger, stream, findings);
    log.check(findings);
    for group in stream.groups.iter().filter(|group| group.is_replayed) {
        let commits = group::check(evidence, &log, group, findings);
        if group.style == Style::Transactional {
            effects::check(&evidence.effects, &log, group, &commits, findings);
        }
    }
}
