//! A worker's decisions, with no I/O: what runs next, and what each outcome leaves behind.
//!
//! Messages are taken from the backlog only when a handler is free and nothing else is ready, so
//! the work done is always close to a prefix of each share. With one call at a time it is exactly
//! a prefix, delivery rows aside, and that is what lets a batch commit in its own transaction.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::calls::{DeliveryRow, Lease, PendingRow, Progress, RowState};
use super::delivery::Flags;
use super::lanes::{Job, LaneId, Lanes};
use super::reach::Ids;
use super::share_state::{Limits, MAX_BYTES, Room, ShareState};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId, Share};
use crate::base::millis;
use crate::group::settings::Ordering;
use crate::log::message::Envelope;

/// How many messages are made to wait before the worker gets to ask whether this is an outage.
pub(super) const WAITING_AT_ONCE: u32 = 100;

/// The rows for the next commit.
#[derive(Debug, Default)]
struct Rows {
    by_id: BTreeMap<MessageId, DeliveryRow>,
    bytes: usize,
}

impl Rows {
    fn add(&mut self, mut row: DeliveryRow) {
        self.bytes += row.errors.iter().map(String::len).sum::<usize>();
        match self.by_id.remove(&row.envelope.id) {
            Some(earlier) => _ = row.errors.splice(..0, earlier.errors),
            None => self.bytes += row.envelope.size(),
        }
        self.by_id.insert(row.envelope.id, row);
    }
}

#[derive(Debug)]
pub(super) struct Scheduler {
    ordering: Ordering,
    shares: BTreeMap<Share, ShareState>,
    lanes: Lanes,
    /// Read from the log, and not taken yet.
    pub(super) backlog: VecDeque<Envelope>,
    rows: Rows,
    /// Messages that were made to wait behind a failure, since the worker last asked.
    pub(super) made_to_wait: u32,
    /// The set of shares to read has changed.
    pub(super) needs_new_feed: bool,
}

impl Scheduler {
    pub(super) fn new(
        leases: Vec<Lease>,
        latest_move: MoveId,
        ordering: Ordering,
        limits: Limits,
        concurrent: bool,
    ) -> Self {
        let mut scheduler = Self {
            ordering,
            shares: BTreeMap::new(),
            lanes: Lanes::new(concurrent),
            backlog: VecDeque::new(),
            rows: Rows::default(),
            made_to_wait: 0,
            needs_new_feed: true,
        };
        for lease in leases {
            let share = lease.share;
            let (mut state, rows) = ShareState::new(lease, latest_move, limits);
            for job in rows.into_iter().map(|row| job_for_row(row, ordering)) {
                state.remember(&job);
                scheduler.lanes.push_back(job);
            }
            scheduler.shares.insert(share, state);
        }
        scheduler
    }

    pub(super) fn shares(&self) -> impl Iterator<Item = &ShareState> {
        self.shares.values()
    }

    pub(super) fn state(&self, job: &Job) -> &ShareState {
        &self.shares[&job.envelope.share]
    }

    /// Forgets the backlog, and says from where each share has to be read.
    pub(super) fn cursors(&mut self, share_count: u16) -> Vec<Option<MessageId>> {
        self.needs_new_feed = false;
        self.backlog.clear();
        let cursor =
            |share| self.shares.get(&share).filter(|h| !h.is_stalled).map(|h| h.tracker.cursor());
        (0..share_count).map(Share::new).map(cursor).collect()
    }

    pub(super) fn has_ready(&self) -> bool {
        self.lanes.peek().is_some()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.lanes.next_due()
    }

    pub(super) fn wake_one(&mut self, now: Instant) -> bool {
        self.lanes.wake_one(now, self.ordering)
    }

    /// The jobs for one call: at most `limit`, and from the backlog at most `look_ahead`.
    pub(super) fn next_call(&mut self, mut limit: usize, mut look_ahead: usize) -> Vec<Job> {
        let mut jobs = Vec::new();
        while jobs.len() < limit {
            let job = match self.lanes.peek() {
                Some(job) if job.batch_limit <= jobs.len() => break,
                Some(_) => self.lanes.pop(),
                None if look_ahead == 0 || self.made_to_wait >= WAITING_AT_ONCE => break,
                None => {
                    look_ahead -= 1;
                    let Some(envelope) = self.next_with_room() else { break };
                    self.admit(envelope)
                }
            };
            limit = job.iter().fold(limit, |limit, job| limit.min(job.batch_limit));
            jobs.extend(job);
        }
        jobs
    }

    fn next_with_room(&mut self) -> Option<Envelope> {
        // The backlog was read for another set of shares, or the next commit is large enough.
        let may_take = !self.needs_new_feed && self.rows.bytes < MAX_BYTES;
        let next = self.backlog.front().filter(|_| may_take)?;
        let state = self.shares.get_mut(&next.share)?;
        match state.room_for(next.id) {
            Room::Yes => self.backlog.pop_front(),
            Room::Soon => None,
            Room::No => {
                state.is_stalled = true;
                self.needs_new_feed = true;
                None
            }
        }
    }

    /// Takes a message from the log, and returns it if it can run at once.
    fn admit(&mut self, envelope: Envelope) -> Option<Job> {
        let state = self.shares.get_mut(&envelope.share)?;
        if state.pass_if_not_to_run(envelope.id) {
            return None;
        }
        let mut job = match state.take(envelope.id) {
            Some(row) => job_for_row(row, self.ordering),
            None => {
                let lane = LaneId::of(&envelope, false, self.ordering);
                Job {
                    envelope,
                    lane,
                    failures: 0,
                    has_row: false,
                    effect_only: false,
                    due: None,
                    batch_limit: usize::MAX,
                }
            }
        };
        state.remember(&job);
        if self.ordering == Ordering::Key && !job.has_row && self.lanes.is_delayed(job.lane) {
            self.rows.add(state.give_row(&mut job, RowState::Waiting));
            self.made_to_wait += 1;
        }
        self.lanes.pass_through(job)
    }

    pub(super) fn flags(&self, job: &Job) -> Flags {
        self.state(job).flags(job)
    }

    /// The commit that would follow if `jobs` succeeded. Everything earlier must be committed.
    pub(super) fn commit_if_successful(&self, jobs: &[Job]) -> Vec<Progress> {
        let mut trackers = BTreeMap::new();
        for job in jobs {
            let state = self.state(job);
            let tracker =
                trackers.entry(job.envelope.share).or_insert_with(|| state.tracker.clone());
            tracker.ran(job.envelope.id);
            tracker.decide(job.envelope.id, state.success(job));
            tracker.set_reach(IdSet::default());
        }
        trackers.values_mut().filter_map(|tracker| tracker.cut_commit()).collect()
    }

    pub(super) fn succeed(&mut self, job: &Job) {
        let state = state_mut(&mut self.shares, job);
        state.tracker.ran(job.envelope.id);
        state.tracker.decide(job.envelope.id, state.success(job));
        self.close(job);
    }

    /// Notes that a job may have had its effect, though it has not succeeded.
    pub(super) fn interrupt(&mut self, job: &Job) {
        state_mut(&mut self.shares, job).interrupt(job.envelope.id);
    }

    /// Makes a job a dead letter.
    pub(super) fn make_dead(&mut self, mut job: Job, error: String) {
        let state = state_mut(&mut self.shares, &job);
        state.tracker.ran(job.envelope.id);
        self.rows
            .add(DeliveryRow { errors: vec![error], ..state.give_row(&mut job, RowState::Dead) });
        if self.ordering == Ordering::Strict {
            state.halt_at(job.envelope.id);
            self.lanes.clear(job.lane);
        }
        self.close(&job);
    }

    fn close(&mut self, job: &Job) {
        self.lanes.release(job.lane);
        let state = state_mut(&mut self.shares, job);
        state.close(job);
        if state.is_stalled && state.can_be_read_again() {
            state.is_stalled = false;
            self.needs_new_feed = true;
        }
    }

    /// Runs a job again after `delay`, and gives a row to what has to wait for it.
    pub(super) fn postpone(
        &mut self,
        mut job: Job,
        error: Option<String>,
        was_probe: bool,
        delay: Duration,
    ) {
        let state = state_mut(&mut self.shares, &job);
        state.tracker.ran(job.envelope.id);
        let (errors, due_in_ms) = (Vec::from_iter(error), Some(millis::of(delay)));
        self.rows.add(DeliveryRow {
            errors,
            was_probe,
            due_in_ms,
            ..state.give_row(&mut job, RowState::Retrying)
        });

        let old_lane = job.lane;
        if self.ordering == Ordering::Key {
            for follower in self.lanes.jobs_of(old_lane).filter(|follower| !follower.has_row) {
                self.rows.add(state.give_row(follower, RowState::Waiting));
                self.made_to_wait += 1;
            }
        }
        job.lane = LaneId::of(&job.envelope, true, self.ordering);
        job.due = Some(Instant::now() + delay);
        self.lanes.push_front(job);
        self.lanes.release(old_lane);
    }

    /// Returns jobs to their lanes with no attempt counted, to run in batches of `batch_limit`.
    pub(super) fn put_back(&mut self, jobs: Vec<Job>, batch_limit: usize) {
        for job in jobs.into_iter().rev() {
            state_mut(&mut self.shares, &job).tracker.ran(job.envelope.id);
            let lane = job.lane;
            self.lanes.push_front(Job { batch_limit: batch_limit.min(job.batch_limit), ..job });
            self.lanes.release(lane);
        }
    }

    /// The `count` messages with effects on that are likeliest to run next.
    pub(super) fn upcoming(&self, count: usize) -> Ids {
        let acts = |envelope: &&Envelope| {
            self.shares.get(&envelope.share).is_some_and(|held| held.would_act(envelope.id))
        };
        let mut taken: Vec<_> = self.lanes.awake().map(|job| &job.envelope).filter(acts).collect();
        taken.sort_unstable_by_key(|envelope| envelope.id);
        let next = taken.into_iter().chain(self.backlog.iter().take(count).filter(acts));
        next.take(count).map(|envelope| (envelope.id, envelope.share)).collect()
    }

    pub(super) fn set_reach(&mut self, reach: Ids) {
        let mut by_share = BTreeMap::<_, IdSet>::new();
        for (id, share) in reach {
            by_share.entry(share).or_default().insert(id..id.next());
        }
        for (share, state) in &mut self.shares {
            state.tracker.set_reach(by_share.remove(share).unwrap_or_default());
        }
    }

    /// Everything since the last commit: nothing, if there are no shares in it.
    pub(super) fn cut_commit(&mut self) -> (Vec<Progress>, Vec<DeliveryRow>) {
        let shares = self.shares.values_mut().filter_map(|state| state.tracker.cut_commit());
        (shares.collect(), std::mem::take(&mut self.rows).by_id.into_values().collect())
    }

    pub(super) fn committed(&mut self) {
        self.shares.values_mut().for_each(|state| state.tracker.committed());
    }

    /// Takes in that the handler of `jobs`, which have succeeded, has committed them itself.
    pub(super) fn committed_within(&mut self, jobs: &[Job]) {
        self.set_reach(Ids::new());
        self.cut_commit();
        self.committed();
        jobs.iter().for_each(|job| state_mut(&mut self.shares, job).tracker.committed_within());
    }

    pub(super) fn rekey(&mut self, shares: &[Progress], token: i64) {
        for progress in shares {
            self.shares.entry(progress.share).and_modify(|state| state.tracker.rekey(token));
        }
    }
}

fn state_mut<'a>(shares: &'a mut BTreeMap<Share, ShareState>, job: &Job) -> &'a mut ShareState {
    shares.get_mut(&job.envelope.share).expect("every job comes from a held share")
}

fn job_for_row(row: PendingRow, ordering: Ordering) -> Job {
    Job {
        lane: LaneId::of(&row.envelope, row.due_in_ms > 0, ordering),
        envelope: row.envelope,
        failures: row.attempts,
        has_row: true,
        effect_only: row.effect_only,
        due: (row.due_in_ms > 0).then(|| Instant::now() + Duration::from_millis(row.due_in_ms)),
        batch_limit: usize::MAX,
    }
}

#[cfg(test)]
mod tests;
