//! Replays a group's record of moves, to learn which deliveries it must have committed and when.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use respool::{MoveId, MoveKind, ShareImpact};

use super::log::Log;
use super::{Effect, Findings, GroupRecord, Promise, Recorded, Style};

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
    /// The ids on which a call has ended, committed or not.
    ended: BTreeSet<u64>,
    /// When each payload got its rows, if the group is the one that writes them.
    rows: BTreeMap<u64, Vec<Timestamp>>,
    /// For each move, by its stream and id, what was handled ahead of the positions at its start.
    ahead: BTreeMap<(&'a str, MoveId), Vec<u64>>,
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
    effects: &[Effect],
    ended: BTreeSet<u64>,
    findings: &mut Findings<'_>,
) -> Vec<Commit> {
    let due = log.payloads.keys().map(|&id| (id, None)).collect();
    let (handled, commits, rows, ahead) = Default::default();
    let mut place = Place { log, group, due, handled, commits, ended, rows, ahead };
    for effect in effects.iter().filter(|_| group.style == Style::Transactional) {
        place.rows.entry(effect.payload).or_default().push(effect.at);
    }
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
        place.commit_ahead(recorded);
        if recorded.record.kind != MoveKind::Gap
            && let Some((earlier, start)) = era.replace((recorded, place.commits.len()))
        {
            place.check_repeated(earlier, start, place.repeats_ahead_of_loss(recorded), findings);
        }
        let counts = place.apply(recorded);
        place.check_counts(recorded, &counts, findings);
    }

    for (id, due_since) in std::mem::take(&mut place.due) {
        place.commit(id, due_since, Timestamp::MAX);
    }
    if let Some((latest, start)) = era.filter(|_| log.stream.failover.is_none()) {
        place.check_repeated(latest, start, 0, findings);
    }
    place.commits
}

impl<'a> Place<'a> {
    fn commit(&mut self, id: u64, due_since: Option<Timestamp>, by: Timestamp) {
        let is_repeat = !self.handled.insert(id);
        self.commits.push(Commit { id, due_since, by, is_repeat });
    }

    fn has_row_between(&self, id: u64, after: Option<Timestamp>, before: Timestamp) -> bool {
        let rows = self.rows.get(&self.log.payloads[&id]);
        rows.is_some_and(|rows| rows.iter().any(|&at| Some(at) > after && at < before))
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

    /// A call that has outlasted its member's lease of a share is committed ahead of the position,
    /// or lets others be. No record lists those, but their rows show them.
    fn commit_ahead(&mut self, recorded: &'a Recorded) {
        if self.rows.is_empty() || self.follows_lost_primary(recorded) {
            return;
        }
        let time = recorded.record.time;
        let has_row = |&(id, due_since): &(u64, _)| self.has_row_between(id, due_since, time);
        let due = self.due.iter().map(|(&id, &due_since)| (id, due_since));
        for (id, due_since) in Vec::from_iter(due.filter(has_row)) {
            self.due.remove(&id);
            self.commit(id, due_since, time);
        }
        let lowest = recorded.record.impact.shares.iter().map(|share| share.from.get()).min();
        let through = self.handled.range(lowest.unwrap_or(0)..).copied();
        let through = self.on_shares(through.filter(|id| !self.due.contains_key(id)), recorded);
        let ahead = through.into_iter().filter(|(id, share)| *id >= share.from.get());
        self.ahead
            .insert((&recorded.stream, recorded.record.id), ahead.map(|(id, _)| id).collect());
    }

    /// Of what lay ahead, all from some id on comes again, and only a share's count shows which id that is.
    /// The rows then show whether it was true. An undo restores what lay ahead of the move that it undoes.
    fn place_ahead(&mut self, recorded: &Recorded) {
        let ahead_of = |id| self.ahead.get(&(&*recorded.stream, id)).cloned().unwrap_or_default();
        let mut ahead = ahead_of(recorded.record.id);
        let restored = recorded.record.undoes.map(ahead_of).unwrap_or_default();
        ahead.retain(|id| !restored.contains(id));
        self.due.retain(|id, _| !restored.contains(id));
        for (id, share) in self.on_shares(ahead.into_iter().rev(), recorded) {
            if id >= share.to.get() && self.has_fewer_repeats(share, recorded) {
                self.due.insert(id, Some(recorded.record.time));
            }
        }
    }

    /// Of the rows that a lost primary wrote ahead of the copied positions, only the count shows how
    /// many had been copied as handled.
    fn repeat_copied_ahead(&mut self, recorded: &Recorded) {
        let time = recorded.record.time;
        let has_row =
            |&id: &u64| !self.handled.contains(&id) && self.has_row_between(id, None, time);
        for (id, share) in self.on_shares(self.due.keys().copied().filter(has_row), recorded) {
            if self.has_fewer_repeats(share, recorded) {
                let due_since = self.due.insert(id, Some(time)).flatten();
                self.commit(id, due_since, time);
            }
        }
    }

    fn has_fewer_repeats(&self, share: &ShareImpact, recorded: &Recorded) -> bool {
        let is_own = |id| self.log.share_of(id, &recorded.stream) == Some(share.share.get());
        let repeats = self.due.keys().filter(|&&id| self.handled.contains(&id) && is_own(id));
        (repeats.count() as u64) < share.repeat
    }

    fn apply(&mut self, recorded: &Recorded) -> Counts {
        let shares = &recorded.record.impact.shares;
        let ends = shares.iter().flat_map(|share| [share.from.get(), share.to.get()]);
        let span = ends.clone().min().unwrap_or(0)..ends.max().unwrap_or(0);
        let mut counts = Counts::default();
        let restarts_early =
            recorded.record.kind == MoveKind::Failover && self.follows_lost_primary(recorded);
        // An early restart also repeats what a cut-over had brought along as handled.
        if restarts_early {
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
        // Last, since these go by the repeats that are still unaccounted for.
        if restarts_early {
            self.repeat_copied_ahead(recorded);
        }
        self.place_ahead(recorded);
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
                // What a member had in hand is not lost, if it was carried.
                let ended = self.ended.iter().copied().filter(|&id| span(id));
                let in_hand = (self.on_shares(ended, recorded).into_iter())
                    .filter(|(id, share)| (share.from.get()..share.to.get()).contains(id))
                    .count() as u64;
                (really.skip.saturating_sub(in_hand)..=really.skip + unseen).contains(&said.skip)
            }
            // A move that changes nothing counts nothing.
            _ => said == *really || (stands_still && said == Counts::default()),
        };
        if !agrees {
            let detail = format!("{} records {said:?}, not {really:?}", self.name_of(recorded));
            findings.broken(Promise::TrueCounts, detail);
        }
    }

    /// The repeats that a lost primary committed ahead of the copied positions. Any of them may have
    /// been copied.
    fn repeats_ahead_of_loss(&self, recorded: &Recorded) -> u64 {
        if !self.follows_lost_primary(recorded) {
            return 0;
        }
        let was_repeated = |&(&id, &due_since): &(&u64, &Option<Timestamp>)| {
            self.handled.contains(&id) && self.has_row_between(id, due_since, recorded.record.time)
        };
        self.due.iter().filter(was_repeated).count() as u64
    }

    fn check_repeated(
        &self,
        recorded: &Recorded,
        start: usize,
        unsure: u64,
        findings: &mut Findings<'_>,
    ) {
        let really = self.commits[start..].iter().filter(|commit| commit.is_repeat).count() as u64;
        let said = recorded.record.repeated;
        if !(really..=really + unsure).contains(&said) && self.group.style != Style::Flaky {
            let detail =
                format!("{} records {said} repeated, not {really}", self.name_of(recorded));
            findings.broken(Promise::TrueCounts, detail);
        }
    }

    fn name_of(&self, Recorded { stream, record }: &Recorded) -> String {
        format!("move {} ({}) of {} on {stream}", record.id, record.kind, self.group.name)
    }
}
