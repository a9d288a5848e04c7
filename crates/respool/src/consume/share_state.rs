//! What a member knows about one share that it holds, and how much of it fits in memory.

use std::collections::BTreeMap;

use super::calls::{DeliveryRow, Lease, PendingRow, PendingRows, RowState};
use super::delivery::Flags;
use super::lanes::Job;
use super::progress::{ProgressTracker, Status, Success};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId};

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
    pub(super) strict: bool,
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
        let PendingRows { rows, more_from } = lease.pending;
        let closes_until_reload = more_from.map(|_| rows.len().div_ceil(2));
        let (behind, ahead): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.envelope.id < lease.position);
        let state = Self {
            tracker,
            is_stalled: false,
            limits,
            handled: lease.handled,
            effects_off: lease.effects_off,
            uncertain: lease.uncertain,
            not_to_run: lease.not_to_run,
            rows_ahead: ahead.into_iter().map(|row| (row.envelope.id, row)).collect(),
            barrier: more_from.or(lease.halted_at),
            closes_until_reload,
            fatal: lease.suspect.filter(|_| lease.deaths >= FATAL_RUNS),
            pending_rows: 0,
            row_bytes: 0,
            unrecorded_bytes: 0,
        };
        (state, behind)
    }

    pub(super) fn room_for(&self, id: MessageId) -> Room {
        let is_full = self.tracker.in_flight() >= self.limits.in_flight
            || self.unrecorded_bytes >= self.limits.bytes;
        if self.barrier.is_some_and(|barrier| id >= barrier)
            || self.pending_rows >= MAX_PENDING_ROWS
            || self.row_bytes >= self.limits.bytes
            || (is_full && self.limits.strict && self.pending_rows > 0)
        {
            return Room::No;
        }
        if is_full { Room::Soon } else { Room::Yes }
    }

    pub(super) fn can_be_read_again(&self) -> bool {
        let most_rows = if self.limits.strict { 0 } else { MAX_PENDING_ROWS / 2 };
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

    /// Passes over a message if it is handled, dead or discarded already.
    pub(super) fn pass_if_not_to_run(&mut self, id: MessageId) -> bool {
        let is_passed = self.not_to_run.contains(id);
        if is_passed {
            self.tracker.take(id, Status::HasRow);
        }
        is_passed
    }

    /// Takes the share's next message from the log, and returns the row that stands in for it.
    pub(super) fn take(&mut self, id: MessageId) -> Option<PendingRow> {
        let row = self.rows_ahead.remove(&id);
        self.tracker.take(id, if row.is_some() { Status::HasRow } else { Status::Pending });
        row
    }

    /// Counts a job that is now in memory.
    pub(super) fn remember(&mut self, job: &Job) {
        if job.has_row {
            self.pending_rows += 1;
            self.row_bytes += job.envelope.size();
        } else {
            self.unrecorded_bytes += job.envelope.size();
        }
    }

    pub(super) fn forget(&mut self, job: &Job) {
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
        if let Some(closes) = self.closes_until_reload.as_mut().filter(|_| job.has_row) {
            *closes = closes.saturating_sub(1);
        }
    }

    pub(super) fn flags(&self, job: &Job) -> Flags {
        Flags {
            attempt: job.failures.saturating_add(1),
            repeat: self.handled.contains(job.envelope.id),
            effects: !self.effects_off.contains(job.envelope.id),
            uncertain: self.uncertain.contains(job.envelope.id),
            effect_only: job.effect_only,
        }
    }

    /// Whether a message of the log would have its effects if it were taken now.
    pub(super) fn would_act(&self, id: MessageId) -> bool {
        !self.effects_off.contains(id) && !self.not_to_run.contains(id)
    }

    pub(super) fn interrupt(&mut self, id: MessageId) {
        if !self.effects_off.contains(id) && !self.uncertain.contains(id) {
            self.uncertain.insert(id..id.next());
            self.tracker.interrupt(id);
        }
    }

    pub(super) fn success(&self, job: &Job) -> Status {
        Status::Succeeded(Success { flags: self.flags(job), had_row: job.has_row })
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
        let (envelope, attempts) = (job.envelope.clone(), job.failures);
        DeliveryRow {
            envelope,
            state,
            attempts,
            errors: Vec::new(),
            was_probe: false,
            due_in_ms: None,
        }
    }
}
