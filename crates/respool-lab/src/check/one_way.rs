//! Counts a one-way group's effects as their recipients would.
//!
//! What the database calls done, held or suppressed plays no part. Only a skip on its record
//! excuses a missing effect, and only the ledger excuses a second one.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::owed::Owed;
use super::{Evidence, Findings, GroupRecord, Promise};
use crate::ledger::{Call, Event};

/// How many of a group's effects may be flagged as uncertain for each fault. A fault can cost a
/// member about a second's work, but most faults pass it by.
pub(super) const FLAGGED_A_FAULT: u64 = 10;

/// One effect. Times are lines of the ledger.
#[derive(Debug)]
struct Acted<'a> {
    line: usize,
    call: &'a Call,
    /// The last loss of a primary before its process started, or 0.
    launched_after: usize,
}

pub(super) fn check(
    evidence: &Evidence,
    owed: &Owed<'_>,
    group: &GroupRecord,
    findings: &mut Findings<'_>,
) {
    let name = &group.name;
    let mut effects = BTreeMap::<u64, Vec<Acted<'_>>>::new();
    let mut allowances = Vec::new();
    let (mut last_loss, mut launches) = (0, HashMap::new());
    for (line, entry) in evidence.ledger.iter().enumerate() {
        match &entry.event {
            Event::Acted(call) if call.group == *name => {
                let launched_after = launches.get(&entry.actor).copied().unwrap_or(0);
                effects.entry(call.payload).or_default().push(Acted { line, call, launched_after });
            }
            Event::PrimaryLost => last_loss = line,
            Event::Launching { name } => _ = launches.insert(name, last_loss),
            Event::Allowed { group, ids } if group == name => allowances.push((line, ids)),
            _ => {}
        }
    }

    for &payload in owed.payloads.iter().filter(|payload| !effects.contains_key(payload)) {
        if owed.was_skipped(payload, group) {
            findings.count("one-way effects skipped on record", 1);
        } else {
            findings.broken(Promise::NoEffectMissing, format!("{name} never acted on {payload}"));
        }
    }
    for (&payload, acted) in &effects {
        if !owed.was_offered(payload) {
            let detail = format!("{name} acted on {payload}, which nobody produced");
            findings.broken(Promise::NothingInvented, detail);
        }
        check_once(acted, allowances.clone(), owed.losses_in_flight(payload), findings);
    }

    let all = effects.values().flatten();
    let flagged = all.clone().filter(|acted| acted.call.uncertain).count() as u64;
    findings.count("one-way effects", all.count() as u64);
    findings.count("one-way effects flagged as uncertain", flagged);
    if flagged > evidence.faults * FLAGGED_A_FAULT {
        let detail = format!("{name} acted on {flagged} uncertain in {} faults", evidence.faults);
        findings.broken(Promise::FewUncertain, detail);
    }
}

/// Every effect of one message but the first needs a reason. An allowance serves once, and so
/// does each primary that was lost while the message's producer waited for its answer.
fn check_once(
    acted: &[Acted<'_>],
    mut allowances: Vec<(usize, &Range<u64>)>,
    mut losses: usize,
    findings: &mut Findings<'_>,
) {
    for (n, &Acted { line, call, launched_after }) in acted.iter().enumerate().skip(1) {
        // A member that was frozen can act after its successor, whose delivery had the flag.
        let was_overtaken = !call.repeat && acted[..n].iter().all(|it| it.call.uncertain);
        // The flag excuses a crash, and never a failover. A process that was alive at the loss may
        // still have had the message from the old primary.
        let follows_failover = acted[n - 1].line < launched_after;
        let allowance =
            allowances.iter().position(|(at, ids)| *at < line && ids.contains(&call.id));
        let reason = if (call.uncertain || was_overtaken) && !follows_failover {
            "flagged as uncertain"
        } else if let Some(used) = allowance {
            allowances.remove(used);
            "allowed by an operator"
        } else if losses > 0 {
            losses -= 1;
            "produced again across a lost primary"
        } else {
            let detail = format!("{} acted again on {}: {acted:?}", call.group, call.payload);
            findings.broken(Promise::NoSecondEffect, detail);
            continue;
        };
        findings.count(&format!("second effects: {reason}"), 1);
    }
}
