//! A worker's decisions, with no I/O: what runs next, and what each outcome leaves behind.
//!
//! Messages are taken from the backlog only when a handler is free and nothing else is ready, so
//! the work done is always close to a prefix of each share.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;

use super::calls::{DeliveryRow, EndedJob, Lease, Progress, RowState};
use super::job::Job;
use super::lanes::{LaneId, Lanes};
use super::outcomes::{Postponement, Setback, Unfinished};
use super::reach::Ids;
use super::share_state::{Limits, MAX_BYTES, Room, ShareState};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId, Share};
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
    /// The backlog has all messages below this id that are not hidden from the group.
    pub(super) hidden_to: Option<MessageId>,
    rows: Rows,
    /// Messages of these shares that are in a call from before this assignment.
    taken: BTreeMap<MessageId, (Share, LaneId)>,
    /// Messages that were made to wait behind a failure, since the worker last asked.
    pub(super) made_to_wait: u32,
    /// The set of shares to read has changed.
    pub(super) needs_new_feed: bool,
}

impl Scheduler {
    pub(super) fn new(
        leases: Vec<Lease>,
        latest_move: MoveId,
        limits: Limits,
        concurrent: bool,
    ) -> Self {
        let mut scheduler = Self {
            ordering: limits.ordering,
            shares: BTreeMap::new(),
            lanes: Lanes::new(concurrent),
            backlog: VecDeque::new(),
            hidden_to: None,
            rows: Rows::default(),
            taken: BTreeMap::new(),
            made_to_wait: 0,
            needs_new_feed: true,
        };
        for lease in leases {
            let share = lease.share;
            for taken in &lease.taken {
                let key = taken.key.as_deref().map(str::as_bytes);
                let lane = LaneId::of_key(taken.id, share, key, limits.ordering);
                scheduler.lanes.begin_taken(lane);
                scheduler.taken.insert(taken.id, (share, lane));
            }
            let (mut state, rows) = ShareState::new(lease, latest_move, limits);
            rows.into_iter().for_each(|row| scheduler.lanes.push_back(state.job_for_row(row)));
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
        self.hidden_to = None;
        let cursor =
            |share| self.shares.get(&share).filter(|h| !h.is_stalled).map(|h| h.tracker.cursor());
        (0..share_count).map(Share::new).map(cursor).collect()
    }

    /// Lets the positions pass what the feed has left out, once all that it has brought is taken.
    pub(super) fn pass_hidden(&mut self) {
        let is_taken = self.backlog.is_empty() && !self.needs_new_feed;
        if let Some(end) = self.hidden_to.take_if(|_| is_taken) {
            let read = self.shares.values_mut().filter(|state| !state.is_stalled);
            read.for_each(|state| state.tracker.pass_hidden(end));
        }
    }

    pub(super) fn has_ready(&self) -> bool {
        self.lanes.peek().is_some()
    }

    /// Whether there is work, and none of it has been taken from the backlog.
    pub(super) fn has_only_backlog(&self) -> bool {
        self.lanes.is_empty() && !self.backlog.is_empty()
    }

    /// Takes the backlog's next message if there is room, and returns it if it can run at once.
    pub(super) fn next_from_backlog(&mut self) -> Option<Job> {
        self.next_with_room().and_then(|envelope| self.admit(envelope))
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.lanes.next_due()
    }

    pub(super) fn wake_one(&mut self, now: Instant) -> bool {
        self.lanes.wake_one(now, self.ordering)
    }

    /// The jobs for one call: at most `limit`, and from the backlog at most `look_ahead`.
    pub(super) fn next_call(&mut self, mut limit: usize, mut look_ahead: usize) -> Vec<Job> {
        let mut jobs = Vec::with_capacity(limit.min(self.backlog.len()));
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
            if let Some(job) = job {
                limit = limit.min(job.batch_limit);
                jobs.push(job);
            }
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
        let mut job = state.take(envelope);
        if self.ordering == Ordering::Key && !job.has_row && self.lanes.is_delayed(job.lane) {
            self.rows.add(state.give_row(&mut job, RowState::Waiting));
            self.made_to_wait += 1;
        }
        self.lanes.pass_through(job)
    }

    /// The slow message behind which the backlog waits for room, if there is one.
    pub(super) fn held_up_by(&self) -> Option<MessageId> {
        let next = self.backlog.front()?;
        let state = self.shares.get(&next.share)?;
        state.held_up_by().filter(|_| state.room_for(next.id) == Room::Soon)
    }

    /// Lets the position pass that message: gives rows to what is `running` on its share, and to
    /// what waits for those. In a strict group that is all, so the share is set aside instead.
    pub(super) fn make_room<'j>(&mut self, running: impl Iterator<Item = &'j mut Job>) {
        let Some(share) = self.backlog.front().map(|next| next.share) else { return };
        let Some(state) = self.shares.get_mut(&share) else { return };
        let mut give_row = |job: &mut Job| {
            if job.envelope.share == share && !job.has_row {
                self.rows.add(state.give_row(job, RowState::Waiting));
            }
        };
        running.for_each(&mut give_row);
        if self.ordering != Ordering::Strict {
            self.lanes.jobs_mut().for_each(give_row);
        }
    }

    /// The messages that are in a call from before this assignment.
    pub(super) fn taken_ids(&self) -> impl ExactSizeIterator<Item = MessageId> {
        self.taken.keys().copied()
    }

    /// Lets the key of such a message go on, with the message itself if that is owed again.
    pub(super) fn end_taken(&mut self, EndedJob { id, row, is_dead, is_uncertain }: EndedJob) {
        let Some((share, lane)) = self.taken.remove(&id) else { return };
        let Some(state) = self.shares.get_mut(&share) else { return };
        let job = state.end_taken(row, is_uncertain);
        if is_dead && self.ordering == Ordering::Strict {
            state.halt_at(id);
            self.lanes.clear(lane);
        }
        if let Some(job) = job {
            if job.due.is_some() {
                self.make_lane_wait(share, lane);
            }
            self.lanes.insert_in_order(job);
        }
        self.lanes.end_taken(lane);
        self.read_again_if_room(share);
    }

    pub(super) fn succeed(&mut self, job: &Job) {
        state_mut(&mut self.shares, job).succeed(job);
        self.close(job);
    }

    /// Of several from one call, the last must come first.
    pub(super) fn set_back(&mut self, Unfinished { job, setback, is_interrupted }: Unfinished) {
        let tracker = &mut state_mut(&mut self.shares, &job).tracker;
        tracker.ran(job.envelope.id);
        if is_interrupted {
            tracker.interrupt(job.envelope.id);
        }
        match setback {
            Setback::Again => self.put_back(vec![job]),
            Setback::Later(later) => self.postpone(job, later),
            Setback::Dead(error) => self.make_dead(job, error),
        }
    }

    fn make_dead(&mut self, mut job: Job, error: String) {
        let state = state_mut(&mut self.shares, &job);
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
        state_mut(&mut self.shares, job).close(job);
        self.read_again_if_room(job.envelope.share);
    }

    fn read_again_if_room(&mut self, share: Share) {
        if let Some(state) = self.shares.get_mut(&share)
            && state.is_stalled
            && state.can_be_read_again()
        {
            state.is_stalled = false;
            self.needs_new_feed = true;
        }
    }

    /// Runs a job again later, and gives a row to what has to wait for it.
    fn postpone(&mut self, mut job: Job, later: Postponement) {
        let (state, delay) = (state_mut(&mut self.shares, &job), later.delay);
        self.rows.add(later.onto(state.give_row(&mut job, RowState::Retrying)));

        let old_lane = job.lane;
        self.make_lane_wait(job.envelope.share, old_lane);
        job.lane = LaneId::of(&job.envelope, true, self.ordering);
        job.due = Some(Instant::now() + delay);
        self.lanes.push_front(job);
        self.lanes.release(old_lane);
    }

    /// Gives rows to the jobs of a key whose first message awaits a retry.
    fn make_lane_wait(&mut self, share: Share, lane: LaneId) {
        let state = self.shares.get_mut(&share).filter(|_| self.ordering == Ordering::Key);
        let Some(state) = state else { return };
        for follower in self.lanes.jobs_of(lane).filter(|follower| !follower.has_row) {
            self.rows.add(state.give_row(follower, RowState::Waiting));
            self.made_to_wait += 1;
        }
    }

    /// Returns jobs to their lanes.
    pub(super) fn put_back(&mut self, jobs: Vec<Job>) {
        for job in jobs.into_iter().rev() {
            let lane = job.lane;
            self.lanes.push_front(job);
            self.lanes.release(lane);
        }
    }

    /// Has a job's share be part of the next commit.
    pub(super) fn touch(&mut self, job: &Job) {
        state_mut(&mut self.shares, job).tracker.touch();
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
}

fn state_mut<'a>(shares: &'a mut BTreeMap<Share, ShareState>, job: &Job) -> &'a mut ShareState {
    shares.get_mut(&job.envelope.share).expect("every job comes from a held share")
}

#[cfg(test)]
mod tests;
