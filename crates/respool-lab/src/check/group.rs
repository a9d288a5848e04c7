//! Holds one group's handler calls against the commits that its record implies.
//!
//! A ledger also shows calls that were never committed, from members that died or were fenced. So
//! the test is that the implied commits can be found among the calls, in each key's order.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use respool::{Move, MoveKind, ShareImpact};

use super::log::Log;
use super::place::{self, Commit};
use super::{Evidence, Findings, GroupRecord, Promise, Recorded, Style};
use crate::ledger::{Call, Entry, Event};

/// A call that succeeded, or that gave its message up.
#[derive(Debug, Clone, Copy)]
struct Ending<'a> {
    line: usize,
    at: Timestamp,
    call: &'a Call,
}

struct Trial<'a> {
    log: &'a Log<'a>,
    group: &'a GroupRecord,
    /// By payload, in order.
    endings: HashMap<u64, Vec<Ending<'a>>>,
    /// The payloads that had their effect, even if that call never ended.
    acted: HashSet<u64>,
}

pub(super) fn check(
    evidence: &Evidence,
    log: &Log<'_>,
    group: &GroupRecord,
    findings: &mut Findings<'_>,
) -> Vec<Commit> {
    let mut trial = Trial { log, group, endings: HashMap::new(), acted: HashSet::new() };
    for (line, Entry { at, event, .. }) in evidence.ledger.iter().enumerate() {
        match event {
            Event::Succeeded(call) | Event::GaveUp(call) if call.group == group.name => {
                trial.endings.entry(call.payload).or_default().push(Ending { line, at: *at, call });
            }
            Event::Acted(call) if call.group == group.name => _ = trial.acted.insert(call.payload),
            Event::Moved { stream, group: name, record } if *name == group.name => {
                trial.check_on_record(stream, record, findings);
            }
            _ => {}
        }
    }

    let ended = trial.endings.values().flatten().map(|ending| ending.call.id).collect();
    let commits = place::replay(log, group, &evidence.effects, ended, findings);
    if group.style == Style::Flaky {
        trial.check_within_bounds(&commits, findings);
    } else {
        trial.check_exactly(&commits, findings);
    }
    trial.check_first_deliveries(findings);
    trial.check_flags(findings);
    commits
}

impl<'a> Trial<'a> {
    fn endings_of(&self, id: u64) -> impl Iterator<Item = &Ending<'a>> + Clone {
        let endings = self.log.payloads.get(&id).and_then(|payload| self.endings.get(payload));
        endings.into_iter().flatten().filter(move |ending| ending.call.id == id)
    }

    fn failed_over_at(&self) -> Timestamp {
        self.log.stream.failover.as_ref().map_or(Timestamp::MAX, |failover| failover.at)
    }

    fn check_on_record(&self, stream: &str, told: &Move, findings: &mut Findings<'_>) {
        let failover = self.log.stream.failover.as_ref();
        let is_recorded = self.group.moves.iter().any(|recorded| {
            let record = &recorded.record;
            (record.time, &record.impact, &*recorded.stream) == (told.time, &told.impact, stream)
        });
        // The mirror had not copied it, or took its snapshot as the move was committing.
        let was_lost = failover.is_some_and(|failover| {
            told.time > failover.copied_at - std::time::Duration::from_secs(1)
        });
        if !is_recorded && !was_lost {
            let detail = format!("move {} of {} is not on record", told.id, self.group.name);
            findings.broken(Promise::MovesStand, detail);
        }
    }

    fn never_ran(&self, commit: &Commit, findings: &mut Findings<'_>) {
        let (name, id) = (&self.group.name, commit.id);
        match commit.due_since {
            None => {
                findings.broken(Promise::NothingLost, format!("{name} passed id {id} unhandled"))
            }
            Some(time) => findings.broken(
                Promise::MovesStand,
                format!("{name} was moved back over id {id} at {time}, and passed it unhandled"),
            ),
        }
    }

    fn check_exactly(&self, commits: &[Commit], findings: &mut Findings<'_>) {
        let mut latest_line: HashMap<_, usize> = HashMap::new();
        for commit in commits {
            let in_time = (self.endings_of(commit.id))
                .filter(|ending| Some(ending.at) > commit.due_since && ending.at <= commit.by);
            let latest = latest_line.entry(self.log.key_of(commit.id)).or_default();
            let in_order = in_time.clone().filter(|ending| ending.line > *latest);
            // A one-way group's first delivery has effects off if it was in hand at a fence.
            let has_right_effects = |call: &Call| match self.group.style {
                Style::OneWay => !(commit.is_repeat && call.effects),
                _ => call.effects,
            };
            // What the lost primary did is not on record, and a recovery sets flags by it.
            let mut rightly_flagged = in_order.clone().filter(|Ending { at, call, .. }| {
                (call.repeat == commit.is_repeat && has_right_effects(call))
                    || *at > self.failed_over_at()
            });

            let (name, id) = (&self.group.name, commit.id);
            match (rightly_flagged.next(), in_order.clone().next(), in_time.clone().next()) {
                (Some(ending), ..) => *latest = ending.line,
                (_, Some(Ending { call, .. }), _) => findings.broken(
                    if call.repeat == commit.is_repeat {
                        Promise::EffectsOnce
                    } else {
                        Promise::TrueCounts
                    },
                    format!("{name} got {call:?} for {commit:?}"),
                ),
                (.., Some(_)) => findings.broken(
                    Promise::KeyOrder,
                    format!("{name} handled id {id} before an earlier one of its key"),
                ),
                _ => self.never_ran(commit, findings),
            }
        }
    }

    /// A position also passes messages that await a retry, and a skip reaches back for those.
    fn check_within_bounds(&self, commits: &[Commit], findings: &mut Findings<'_>) {
        for commit in commits {
            let has_run = self.has_run(commit.id, commit.due_since, Timestamp::MAX);
            let is_excused = self.group.dead.contains(&commit.id)
                || self.passes_over(commit.id).any(|time| time >= commit.by);
            if !has_run && !is_excused {
                self.never_ran(commit, findings);
            }
        }

        let never = |id: &&u64| self.endings_of(**id).next().is_none();
        let never = self.log.payloads.keys().filter(never).count() as u64;
        // What a recovery brings was stranded, not skipped.
        let records = self.group.moves.iter().map(|recorded| &recorded.record);
        let impacts = records.filter(|it| it.kind != MoveKind::Recovery).map(|it| &it.impact);
        let (skipped, recovered) =
            impacts.fold((0, 0), |sums, impact| (sums.0 + impact.skip, sums.1 + impact.recovered));
        if never + recovered > skipped {
            let detail = format!(
                "{} never got {never} messages, and records {skipped} skipped, {recovered} recovered",
                self.group.name
            );
            findings.broken(Promise::TrueCounts, detail);
        }
    }

    /// An undo restores the successes that lay ahead of the position, behind a slower message. So
    /// if one made `id` due, it is enough that it had run by the time of the undone move.
    fn has_run(&self, id: u64, due_since: Option<Timestamp>, by: Timestamp) -> bool {
        if self.endings_of(id).any(|ending| Some(ending.at) > due_since && ending.at < by) {
            return true;
        }
        let Some(undone) = due_since.and_then(|time| self.undone_at(time)) else { return false };
        let goes_back = self.on_share_of(id).filter(|(record, share)| {
            record.time < undone && (share.to.get()..share.from.get()).contains(&id)
        });
        self.has_run(id, goes_back.map(|(record, _)| record.time).max(), undone)
    }

    /// If the move at `time` is an undo, the time of the move that it undoes.
    fn undone_at(&self, time: Timestamp) -> Option<Timestamp> {
        let undo = self.group.moves.iter().find(|it| it.record.time == time)?;
        let is_undone =
            |it: &&Recorded| it.stream == undo.stream && Some(it.record.id) == undo.record.undoes;
        Some(self.group.moves.iter().find(is_undone)?.record.time)
    }

    /// Each move that lists the share of `id`, with what it did there.
    fn on_share_of(&self, id: u64) -> impl Iterator<Item = (&Move, &ShareImpact)> {
        self.group.moves.iter().filter_map(move |recorded| {
            let (record, share) = (&recorded.record, self.log.share_of(id, &recorded.stream)?);
            let share = record.impact.shares.iter().find(|listed| listed.share.get() == share)?;
            Some((record, share))
        })
    }

    /// The times of the moves that may have skipped `id`.
    fn passes_over(&self, id: u64) -> impl Iterator<Item = Timestamp> {
        self.on_share_of(id).filter_map(move |(record, share)| {
            let goes_forward = share.to > share.from || record.kind == MoveKind::Skip;
            (goes_forward && id < share.to.get()).then_some(record.time)
        })
    }

    /// No call, committed or not, gets ahead of its key: every earlier message has had its turn.
    fn check_first_deliveries(&self, findings: &mut Findings<'_>) {
        let failover = self.log.stream.failover.as_ref();
        let mut cleared_at = BTreeMap::<_, (Timestamp, u64)>::new();
        for &id in self.log.payloads.keys() {
            let first = self.endings_of(id).next().map(|ending| ending.at);
            let Some(cleared) = first.into_iter().chain(self.passes_over(id)).min() else {
                continue;
            };
            let earlier = cleared_at.entry(self.log.key_of(id)).or_insert((cleared, id));
            // A skip that the lost primary never passed on is in no record.
            let may_follow_lost_skip = |at| {
                failover.is_some_and(|failover| (failover.copied_at..failover.at).contains(&at))
            };
            if first.is_some_and(|at| at < earlier.0 && !may_follow_lost_skip(at)) {
                let detail = format!("{} got id {id} before id {}", self.group.name, earlier.1);
                findings.broken(Promise::KeyOrder, detail);
            }
            *earlier = (cleared, id).max(*earlier);
        }
    }

    /// Nothing is called a repeat, or has its effects held back for good, unless it has run.
    fn check_flags(&self, findings: &mut Findings<'_>) {
        for (payload, endings) in &self.endings {
            let name = &self.group.name;
            if endings[0].call.repeat {
                let detail = format!("{name} got {payload} as a repeat, the first time");
                findings.broken(Promise::TrueCounts, detail);
            }
            if endings.iter().all(|ending| !ending.call.effects) && !self.acted.contains(payload) {
                findings.broken(Promise::NothingLost, format!("{name} never acted on {payload}"));
            }
        }
    }
}
