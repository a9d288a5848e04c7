//! What a member knows about one share that it holds, and how much of it fits in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::calls::{DeliveryRow, Lease, PendingRow, PendingRows, RowState};
use super::job::{Facts, Flags, Job};
use super::lanes::LaneId;
use super::progress::{ProgressTracker, Status, Success};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId};
use crate::group::settings::Ordering;
use crate::log::message::Envelope;

/// A share's messages that are taken but not committed, unless the batch size is larger.
pub(super) const MAX_IN_FLIGHT: usize = 2048;
/// A share's waiting and retrying messages. Beyond that it is not read until half are through.
pub(super) const MAX_PENDING_ROWS: usize = 10_000;
/// The bytes of either kind, for all of a member's shares together.
pub(super) const MAX_BYTES: usize = 32 << 20;
/// How often a message has to kill its process, running alone, to end dead.
const FATAL_RUNS: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) in_flight: usize,
    pub(super) bytes: usize,
    pub(super) ordering: Ordering,
}

#[derive(Debug, PartialEq)]
pub(super) enum Room {
    Yes,
    /// Once what is in flight is through. The other shares wait too, to keep id order.
    Soon,
    /// Not for some time: read the other shares without this one.
    No,
}

#[derive(Debug)]
pub(super) struct ShareState {
    pub(super) tracker: ProgressTracker,
    pub(super) is_stalled: bool,
    limits: Limits,
    handled: IdSet,
    effects_off: IdSet,
    uncertain: IdSet,
    not_to_run: IdSet,
    /// Messages that were in a call when this assignment began, unless they are owed again.
    taken_elsewhere: BTreeSet<MessageId>,
    /// Open rows that the position has yet to pass. Each takes its message's turn.
    rows_ahead: BTreeMap<MessageId, PendingRow>,
    /// No message from here on may run in this assignment.
    barrier: Option<MessageId>,
    /// If not all open rows were loaded: how many must close before it is worth a new claim.
    closes_until_reload: Option<usize>,
    fatal: Option<MessageId>,
    pending_rows: usize,
    row_bytes: usize,
    unrecorded_bytes: usize,
}

impl ShareState {
    /// Also returns the open rows that the position has passed, oldest first.
    pub(super) fn new(
        lease: Lease,
        latest_move: MoveId,
        limits: Limits,
    ) -> (Self, Vec<PendingRow>) {
        let tracker = ProgressTracker::new(&lease, latest_move);
        let PendingRows { mut rows, more_from, effects_off } = lease.pending;
        let taken_elsewhere: BTreeSet<_> = lease.taken.iter().map(|taken| taken.id).collect();
        rows.retain(|row| !taken_elsewhere.contains(&row.envelope.id));
        let closes_until_reload = more_from.map(|_| rows.len().div_ceil(2).max(1));
        let (behind, ahead): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.envelope.id < lease.position);
        let state = Self {
            tracker,
            is_stalled: false,
            limits,
            handled: lease.handled,
            effects_off: effects_off.unwrap_or(lease.effects_off),
            uncertain: lease.uncertain,
            not_to_run: lease.not_to_run,
            rows_ahead: ahead.into_iter().map(|row| (row.envelope.id, row)).collect(),
            barrier: more_from.or(lease.halted_at),
            closes_until_reload,
            fatal: lease.suspect.filter(|_| lease.deaths >= FATAL_RUNS),
            pending_rows: taken_elsewhere.len(),
            taken_elsewhere,
            row_bytes: 0,
            unrecorded_bytes: 0,
        };
        (state, behind)
    }

    fn is_strict(&self) -> bool {
        self.limits.ordering == Ordering::Strict
    }

    /// The message behind which the share has run out of room, if that is why it has none.
    pub(super) fn held_up_by(&self) -> Option<MessageId> {
        let is_full_of_bytes = self.unrecorded_bytes >= self.limits.bytes;
        self.tracker.stands_at(if is_full_of_bytes { 1 } else { self.limits.in_flight / 2 })
    }

    pub(super) fn room_for(&self, id: MessageId) -> Room {
        let is_full = self.tracker.in_flight() >= self.limits.in_flight
            || self.unrecorded_bytes >= self.limits.bytes;
        if self.barrier.is_some_and(|barrier| id >= barrier)
            || self.pending_rows >= MAX_PENDING_ROWS
            || self.row_bytes >= self.limits.bytes
            || (is_full && self.is_strict() && self.pending_rows > 0)
        {
            return Room::No;
        }
        if is_full { Room::Soon } else { Room::Yes }
    }

    pub(super) fn can_be_read_again(&self) -> bool {
        let most_rows = if self.is_strict() { 0 } else { MAX_PENDING_ROWS / 2 };
        self.barrier.is_none()
            && self.pending_rows <= most_rows
            && self.row_bytes <= self.limits.bytes / 2
    }

    pub(super) fn wants_reload(&self) -> bool {
        self.closes_until_reload == Some(0)
    }

    pub(super) fn needs_commit_soon(&self) -> bool {
        self.tracker.has_news() && self.tracker.in_flight() >= self.limits.in_flight / 2
    }

    pub(super) fn is_fatal(&self, id: MessageId) -> bool {
        self.fatal == Some(id)
    }

    pub(super) fn halt_at(&mut self, id: MessageId) {
        self.barrier = Some(id);
    }

    /// Passes over a message if it is handled, dead or discarded already, or running elsewhere.
    pub(super) fn pass_if_not_to_run(&mut self, id: MessageId) -> bool {
        let is_passed = self.not_to_run.contains(id) || self.taken_elsewhere.contains(&id);
        if is_passed {
            self.tracker.take(id, Status::HasRow);
        }
        is_passed
    }

    /// Takes the share's next message from the log, or the row that stands in for it.
    pub(super) fn take(&mut self, envelope: Envelope) -> Job {
        let (id, from_id) = (envelope.id, self.tracker.cursor());
        let row = self.rows_ahead.remove(&id);
        self.tracker.take(id, if row.is_some() { Status::HasRow } else { Status::Pending });
        match row {
            Some(row) => self.job_for_row(row),
            None => {
                let facts = Facts { flags: self.flags(id), failures: 0, last_error: None, from_id };
                let job = Job::new(envelope, facts, self.limits.ordering);
                self.remember(&job);
                job
            }
        }
    }

    pub(super) fn job_for_row(&mut self, row: PendingRow) -> Job {
        let PendingRow { envelope, attempts, due_in_ms, effect_only, last_error } = row;
        let flags = Flags { effect_only, ..self.flags(envelope.id) };
        let facts = Facts { flags, failures: attempts, last_error, from_id: envelope.id };
        let job = Job {
            lane: LaneId::of(&envelope, due_in_ms > 0, self.limits.ordering),
            has_row: true,
            due: (due_in_ms > 0).then(|| Instant::now() + Duration::from_millis(due_in_ms)),
            ..Job::new(envelope, facts, self.limits.ordering)
        };
        self.remember(&job);
        job
    }

    /// Takes in that a call elsewhere has ended. If it has left a pending `row` that the log will
    /// not bring, that is the job.
    pub(super) fn end_taken(&mut self, row: Option<PendingRow>, is_uncertain: bool) -> Option<Job> {
        self.pending_rows -= 1;
        self.note_close();
        let row = row?;
        let id = row.envelope.id;
        if is_uncertain {
            self.uncertain.insert(id..id.next());
        }
        if self.barrier.is_some_and(|barrier| id >= barrier) {
            return None;
        }
        if id < self.tracker.cursor() {
            return Some(self.job_for_row(row));
        }
        self.taken_elsewhere.remove(&id);
        self.rows_ahead.insert(id, row);
        None
    }

    /// Counts a job that is now in memory.
    fn remember(&mut self, job: &Job) {
        if job.has_row {
            self.pending_rows += 1;
            self.row_bytes += job.envelope.size();
        } else {
            self.unrecorded_bytes += job.envelope.size();
        }
    }

    fn forget(&mut self, job: &Job) {
        if job.has_row {
            self.pending_rows -= 1;
            self.row_bytes -= job.envelope.size();
        } else {
            self.unrecorded_bytes -= job.envelope.size();
        }
    }

    /// Forgets a job that has succeeded or is dead.
    pub(super) fn close(&mut self, job: &Job) {
        self.forget(job);
        if job.has_row {
            self.note_close();
        }
    }

    fn note_close(&mut self) {
        if let Some(closes) = &mut self.closes_until_reload {
            *closes = closes.saturating_sub(1);
        }
    }

    fn flags(&self, id: MessageId) -> Flags {
        Flags {
            repeat: self.handled.contains(id),
            effects: !self.effects_off.contains(id),
            uncertain: self.uncertain.contains(id),
            effect_only: false,
        }
    }

    /// Whether a message of the log would have its effects if it were taken now.
    pub(super) fn would_act(&self, id: MessageId) -> bool {
        !self.effects_off.contains(id) && !self.not_to_run.contains(id)
    }

    pub(super) fn succeed(&mut self, job: &Job) {
        let success = Success { flags: job.facts.flags, had_row: job.has_row };
        self.tracker.ran(job.envelope.id);
        self.tracker.decide(job.envelope.id, Status::Succeeded(success));
    }

    /// Lets the position pass a job, and returns the row that has to be committed for it.
    pub(super) fn give_row(&mut self, job: &mut Job, state: RowState) -> DeliveryRow {
        if !job.has_row {
            self.forget(job);
            job.has_row = true;
            job.envelope.record = job.envelope.record.detached();
            self.remember(job);
        }
        self.tracker.decide(job.envelope.id, Status::HasRow);
        job.row(state)
    }
}
