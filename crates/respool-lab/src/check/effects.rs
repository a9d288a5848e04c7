//! The rows that a transactional group has committed: one for each commit, and no other.

use std::collections::{BTreeMap, BTreeSet};

use super::log::Log;
use super::place::Commit;
use super::{Effect, Failover, Findings, GroupRecord, Promise};

pub(super) fn check(
    effects: &[Effect],
    log: &Log<'_>,
    group: &GroupRecord,
    commits: &[Commit],
    findings: &mut Findings<'_>,
) {
    findings.count("transactional effects", effects.len() as u64);
    let mut firsts = BTreeSet::new();
    for effect in effects.iter().filter(|effect| !effect.repeat) {
        if !firsts.insert((effect.payload, effect.after_failover)) {
            findings.broken(Promise::EffectsOnce, format!("{} took effect twice", effect.payload));
        }
    }

    let mut rows = BTreeMap::<u64, (usize, usize)>::new();
    for effect in effects {
        rows.entry(effect.payload).or_default().0 += 1;
    }
    for payload in commits.iter().filter_map(|commit| log.payloads.get(&commit.id)) {
        rows.entry(*payload).or_default().1 += 1;
    }
    for (payload, (rows, commits)) in rows {
        // The lost primary's last commits are not on record.
        if rows < commits || (rows > commits && log.stream.failover.is_none()) {
            let detail = format!("{payload} has {rows} rows, and {commits} commits on record");
            findings.broken(Promise::EffectsOnce, detail);
        }
    }
    if let Some(failover) = &log.stream.failover {
        check_reconcile(effects, failover, group, findings);
    }
}

/// With every commit known, reconcile's figure can be held against the truth.
fn check_reconcile(
    effects: &[Effect],
    failover: &Failover,
    group: &GroupRecord,
    findings: &mut Findings<'_>,
) {
    let side = |after| {
        let effects = effects.iter().filter(move |effect| effect.after_failover == after);
        BTreeSet::from_iter(effects.map(|effect| effect.payload))
    };
    let really = side(false).intersection(&side(true)).count() as u64;
    let said = failover.groups.get(&group.name).map(|figures| figures.repeated);
    if said != Some(really) {
        let detail = format!("reconcile says {said:?} repeated for {}, not {really}", group.name);
        findings.broken(Promise::TrueCounts, detail);
    }
}
