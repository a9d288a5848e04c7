//! Replays a group's record of moves, to learn which deliveries it must have committed and when.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use respool::{MoveKind, ShareImpact};

use super::log::Log;
use super::{Findings, GroupRecord, Promise, Recorded, Style};

/// A message that the group's position has passed by handling it, as the record implies.
#[derive(Debug, Clone, Copy)]
pub(super) struct Commit {
    pub(super) id: u64,
    /// When a move made it due again, if one did.
    pub(super) due_since: Option<Timestamp>,
    pub(super) by: Timestamp,
    pub(super) is_repeat: bool,
}

struct Place<'a> {
    log: &'a Log<'a>,
    group: &'a GroupRecord,
    due: BTreeMap<u64, Option<Timestamp>>,
    handled: BTreeSet<u64>,
    commits: Vec<Commit>,
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    repeat: u64,
    skip: u64,
    recovered: u64,
}

/// The commits in the order in which they happened on each share.
pub(super) fn replay(
    log: &Log<'_>,
    group: &GroupRecord,
    findings: &mut Findings<'_>,
) -> Vec<Commit> {
    let due = log.payloads.keys().map(|&id| (id, None)).collect();
    let mut place = Place { log, group, due, handled: BTreeSet::new(), commits: Vec::new() };
    let mut lives_on = &log.stream.name;
    // The latest move that members have to follow, and how many commits came before it.
    let mut era: Option<(&Recorded, usize)> = None;

    for recorded in &group.moves {
        // The arrival of a cut-over says the same as its departure, in other shares.
        if std::mem::replace(&mut lives_on, &recorded.stream) != &recorded.stream {
            era = Some((recorded, place.commits.len()));
            continue;
        }
        // These move no position.
        if matches!(
            recorded.record.kind,
            MoveKind::Recovery | MoveKind::Release | MoveKind::Dismiss
        ) {
            continue;
        }
        place.go_on_to(recorded);
        if recorded.record.kind != MoveKind::Gap
            && let Some((earlier, start)) = era.replace((recorded, place.commits.len()))
        {
            place.check_repeated(earlier, start, findings);
        }
        let counts = place.apply(recorded);
        place.check_counts(recorded, &counts, findings);
    }

    for (id, due_since) in std::mem::take(&mut place.due) {
        place.commit(id, due_since, Timestamp::MAX);
    }
    if let Some((latest, start)) = era.filter(|_| log.stream.failover.is_none()) {
        place.check_repeated(latest, start, findings);
    }
    place.commits
}

impl Place<'_> {
    fn commit(&mut self, id: u64, due_since: Option<Timestamp>, by: Timestamp) {
        let is_repeat = !self.handled.insert(id);
        self.commits.push(Commit { id, due_since, by, is_repeat });
    }

    /// The ids that lie on a share that the move lists.
    fn on_shares<'r>(
        &self,
        ids: impl Iterator<Item = u64>,
        recorded: &'r Recorded,
    ) -> Vec<(u64, &'r ShareImpact)> {
        let shares = &recorded.record.impact.shares;
        let share_of = |id| {
            let share = self.log.share_of(id, &recorded.stream)?;
            shares.iter().find(|listed| listed.share.get() == share)
        };
        ids.filter_map(|id| Some((id, share_of(id)?))).collect()
    }

    /// Commits all that lay below the positions from which the move began.
    fn go_on_to(&mut self, recorded: &Recorded) {
        let end = recorded.record.impact.shares.iter().map(|share| share.from.get()).max();
        let below = self.due.range(..end.unwrap_or(0)).map(|(&id, _)| id);
        for (id, share) in self.on_shares(below, recorded) {
            if id < share.from.get()
                && let Some(due_since) = self.due.remove(&id)
            {
                self.commit(id, due_since, recorded.record.time);
            }
        }
    }

    fn apply(&mut self, recorded: &Recorded) -> Counts {
        let shares = &recorded.record.impact.shares;
        let ends = shares.iter().flat_map(|share| [share.from.get(), share.to.get()]);
        let span = ends.clone().min().unwrap_or(0)..ends.max().unwrap_or(0);
        let mut counts = Counts::default();
        // An early restart also repeats what a cut-over had brought along as handled.
        if recorded.record.kind == MoveKind::Failover && self.follows_lost_primary(recorded) {
            for (id, share) in self.on_shares(self.handled.range(span.start..).copied(), recorded) {
                if id >= share.from.get() {
                    self.due.entry(id).or_insert(Some(recorded.record.time));
                }
            }
        }
        for (id, share) in self.on_shares(span, recorded) {
            let is_new = u64::from(!self.handled.contains(&id));
            if (share.to.get()..share.from.get()).contains(&id) {
                self.due.insert(id, Some(recorded.record.time));
                counts.recovered += is_new;
            } else if id < share.to.get() && self.due.remove(&id).is_some() {
                counts.skip += is_new;
            }
        }
        counts.repeat = self.handled.iter().filter(|id| self.due.contains_key(id)).count() as u64;
        counts
    }

    fn follows_lost_primary(&self, recorded: &Recorded) -> bool {
        self.log
            .stream
            .failover
            .as_ref()
            .is_some_and(|failover| recorded.record.time >= failover.at)
    }

    fn check_counts(&self, recorded: &Recorded, really: &Counts, findings: &mut Findings<'_>) {
        let impact = &recorded.record.impact;
        let said = Counts { repeat: impact.repeat, skip: impact.skip, recovered: impact.recovered };
        findings.count("repeats on record", said.repeat);
        findings.count("skips and gaps on record", said.skip);
        let stands_still = impact.shares.iter().all(|share| share.from == share.to);
        let agrees = match recorded.record.kind {
            _ if self.group.style == Style::Flaky => true,
            MoveKind::Gap => {
                let span =
                    |id| impact.shares.iter().any(|s| (s.from.get()..s.to.get()).contains(&id));
                let unseen = self.log.unseen().filter(|&id| span(id)).count() as u64;
                (really.skip..=really.skip + unseen).contains(&said.skip)
            }
            // A move that changes nothing counts nothing.
            _ => said == *really || (stands_still && said == Counts::default()),
        };
        if !agrees {
            let detail = format!("{} records {said:?}, not {really:?}", self.name_of(recorded));
            findings.broken(Promise::TrueCounts, detail);
        }
    }

    fn check_repeated(&self, recorded: &Recorded, start: usize, findings: &mut Findings<'_>) {
        let really = self.commits[start..].iter().filter(|commit| commit.is_repeat).count() as u64;
        let said = recorded.record.repeated;
        if said != really && self.group.style != Style::Flaky {
            let detail =
                format!("{} records {said} repeated, not {really}", self.name_of(recorded));
            findings.broken(Promise::TrueCounts, detail);
        }
    }

    fn name_of(&self, Recorded { stream, record }: &Recorded) -> String {
        format!("move {} ({}) of {} on {stream}", record.id, record.kind, self.group.name)
    }
}
