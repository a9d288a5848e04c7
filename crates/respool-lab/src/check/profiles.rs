//! Holds a compacted stream with subjects, versions, a schedule and erasures against the ledger.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use super::owed::Owed;
use super::{Findings, Promise, StreamRecord};
use crate::ledger::{Entry, Event};
use crate::profiles::{STREAM, is_european, key_of, version_of};

#[derive(Debug, Default)]
pub(crate) struct ProfileRecord {
    /// What can still be read, in order.
    pub(crate) kept: Vec<Kept>,
    pub(crate) on_standby: Vec<Kept>,
    /// Each key's value in a table, and by a lookup.
    pub(crate) latest: BTreeMap<String, [Option<u64>; 2]>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Kept {
    Update(u64),
    Occurrence(Timestamp),
}

fn updates(kept: &[Kept]) -> impl Iterator<Item = u64> {
    kept.iter().filter_map(|kept| if let Kept::Update(n) = kept { Some(*n) } else { None })
}

pub(super) fn check(ledger: &[Entry], record: &ProfileRecord, findings: &mut Findings<'_>) {
    let retained = updates(&record.kept).map(|payload| (0, payload)).collect();
    let stream = StreamRecord { name: STREAM.into(), retained, ..StreamRecord::default() };
    let owed = Owed::gather(ledger, &stream, findings);
    let to_erase = check_erasures(ledger, record, findings);
    let wanted = owed.payloads.iter().copied().filter(|&n| !to_erase.contains(&key_of(n)));
    let wanted = BTreeSet::from_iter(wanted);

    check_latest(&wanted, record, findings);
    check_group(ledger, &wanted, findings);
    check_occurrences(&record.kept, findings);
}

/// Returns the keys that anybody has tried to erase.
fn check_erasures(
    ledger: &[Entry],
    record: &ProfileRecord,
    findings: &mut Findings<'_>,
) -> HashSet<String> {
    let (mut tried, mut erased, mut backup_has) = (HashSet::new(), BTreeSet::new(), None);
    for entry in ledger {
        match &entry.event {
            Event::Erasing { key } => _ = tried.insert(key.clone()),
            Event::Erased { key } => _ = erased.insert(key),
            Event::BackingUp => backup_has = Some(erased.clone()),
            // No erasure reaches a backup.
            Event::PrimaryLost => erased = backup_has.take().unwrap_or(erased),
            _ => {}
        }
    }
    findings.count("keys erased", erased.len() as u64);
    for payload in updates(&record.kept).chain(updates(&record.on_standby)) {
        if erased.contains(&key_of(payload)) {
            let detail = format!("{} was erased, and {payload} is there", key_of(payload));
            findings.broken(Promise::StaysErased, detail);
        }
    }
    tried
}

/// One process has a key to itself, and waits for each answer, so its values only grow.
fn check_latest(wanted: &BTreeSet<u64>, record: &ProfileRecord, findings: &mut Findings<'_>) {
    let kept = HashSet::<u64>::from_iter(updates(&record.kept));
    let compacted = wanted.iter().filter(|payload| !kept.contains(payload)).count();
    findings.count("messages compacted", compacted as u64);

    let last_kept = BTreeMap::from_iter(updates(&record.kept).map(|n| (key_of(n), n)));
    for (key, last) in BTreeMap::from_iter(wanted.iter().map(|&n| (key_of(n), n))) {
        let (in_log, found) = (last_kept.get(&key).copied(), record.latest.get(&key));
        if in_log < Some(last) || found != Some(&[in_log; 2]) {
            let detail =
                format!("{key} was set to {last}, ends with {in_log:?}, and has {found:?}");
            findings.broken(Promise::LatestStands, detail);
        }
    }
}

fn check_group(ledger: &[Entry], wanted: &BTreeSet<u64>, findings: &mut Findings<'_>) {
    let mut unhandled = BTreeSet::from_iter(wanted.iter().copied().filter(|&n| is_european(n)));
    let mut known = HashMap::new();
    for Entry { actor, event, .. } in ledger {
        match event {
            Event::Knows { version } => _ = known.insert(actor, *version),
            Event::Succeeded(call) if known.contains_key(actor) => {
                unhandled.remove(&call.payload);
                if !is_european(call.payload) || version_of(call.payload) > known[actor] {
                    findings.broken(Promise::OnlyWhatFits, format!("{actor} got {}", call.payload));
                }
            }
            _ => {}
        }
    }
    for payload in unhandled.into_iter().filter(|&payload| !may_be_overtaken(ledger, payload)) {
        findings.broken(Promise::NothingLost, format!("the group of {STREAM} never got {payload}"));
    }
}

/// A recovery drops a stranded value if its key has been written since the loss.
fn may_be_overtaken(ledger: &[Entry], payload: u64) -> bool {
    let events = ledger.iter().map(|entry| &entry.event);
    let mut after_loss = events
        .skip_while(|event| !matches!(event, Event::Offered { payload: n, .. } if *n == payload))
        .skip_while(|event| !matches!(event, Event::PrimaryLost));
    after_loss.any(|event| match *event {
        Event::Offered { payload: n, .. } | Event::Acknowledged { payload: n, .. } => {
            n > payload && key_of(n) == key_of(payload)
        }
        _ => false,
    })
}

/// The schedule has one each second, and catches up on all.
fn check_occurrences(kept: &[Kept], findings: &mut Findings<'_>) {
    let mut seconds = Vec::from_iter(kept.iter().filter_map(|kept| match kept {
        Kept::Occurrence(time) => Some(time.as_second()),
        Kept::Update(_) => None,
    }));
    seconds.sort_unstable();
    findings.count("occurrences of a schedule", seconds.len() as u64);
    for pair in seconds.windows(2).filter(|pair| pair[1] != pair[0] + 1) {
        findings.broken(Promise::OnTime, format!("occurrence {} follows {}", pair[1], pair[0]));
    }
}
