//! One share's position in memory, and the commit that it adds up to.
//!
//! The position passes a message only when that has succeeded or has a delivery row, so nothing
//! before it is owed. A success that lies behind a slower message is committed all the same, as one
//! of the ids `ahead`.

use std::collections::VecDeque;
use std::mem;

use super::calls::{Lease, Progress};
use super::job::Flags;
use super::tally::Tally;
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId};

/// The commits that others make for a share's jobs get the numbers between two of its holder's.
const SEQ_STEP: i64 = 1 << 24;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Status {
    Pending,
    /// A delivery row stands in for it.
    HasRow,
    Succeeded(Success),
    /// A success that a commit has told of, before the position passed it.
    Counted,
    /// It is the last of some ids of which none is a message for the group.
    Hidden,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Success {
    pub(super) flags: Flags,
    pub(super) had_row: bool,
}

#[derive(Debug)]
pub(super) struct ProgressTracker {
    /// The next commit, as far as it has grown.
    next: Progress,
    has_news: bool,
    /// The messages taken from the log that the position has not passed, in id order.
    taken: VecDeque<(MessageId, Status)>,
    /// Messages that the position has passed since the last commit was cut, and in that commit.
    passed: usize,
    committing: usize,
}

impl ProgressTracker {
    pub(super) fn new(lease: &Lease, latest_move: MoveId) -> Self {
        let next = Progress {
            tally: Tally::new(lease.share),
            epoch: lease.epoch,
            token: lease.token,
            seq: SEQ_STEP,
            latest_move,
            position: lease.position,
            succeeded_rows: Vec::new(),
            ahead: IdSet::default(),
            reach: IdSet::default(),
        };
        let taken = VecDeque::new();
        Self { next, has_news: false, taken, passed: 0, committing: 0 }
    }

    /// The id from which the log has to be read on.
    pub(super) fn cursor(&self) -> MessageId {
        self.taken.back().map_or(self.next.position, |(id, _)| id.next())
    }

    /// How many messages a crash now could deliver again.
    pub(super) fn in_flight(&self) -> usize {
        self.taken.len() + self.passed + self.committing
    }

    pub(super) fn has_news(&self) -> bool {
        self.has_news
    }

    /// The message at which the position stands, if at least `count` have been taken from there on.
    pub(super) fn stands_at(&self, count: usize) -> Option<MessageId> {
        self.taken.front().filter(|_| self.taken.len() >= count).map(|&(id, _)| id)
    }

    /// Has the share be part of the next commit, and so of its fence.
    pub(super) fn touch(&mut self) {
        self.has_news = true;
    }

    /// Has the next commit name `reach` as all that may run until the one after it.
    pub(super) fn set_reach(&mut self, reach: IdSet) {
        self.has_news |= reach != self.next.reach;
        self.next.reach = reach;
    }

    /// Notes the share's next message in the log.
    pub(super) fn take(&mut self, id: MessageId, status: Status) {
        self.taken.push_back((id, status));
        self.advance();
    }

    /// Notes that the log has nothing more for the group below `end`.
    pub(super) fn pass_hidden(&mut self, end: MessageId) {
        if end > self.cursor() {
            self.taken.pop_back_if(|(_, status)| *status == Status::Hidden);
            self.take(MessageId::new(end.get() - 1), Status::Hidden);
        }
    }

    /// Notes that a handler has run on a message, for `as-of:`.
    pub(super) fn ran(&mut self, id: MessageId) {
        self.next.tally.ran(id);
    }

    pub(super) fn interrupt(&mut self, id: MessageId) {
        self.has_news = true;
        self.next.tally.interrupt(id);
    }

    pub(super) fn decide(&mut self, id: MessageId, status: Status) {
        // Also for a row, which goes with the next commit and needs this share's fence.
        self.has_news = true;
        let found = match self.taken.front() {
            Some(&(first, _)) if first == id => Ok(0),
            _ => self.taken.binary_search_by_key(&id, |&(id, _)| id),
        };
        if let Ok(at) = found {
            self.taken[at].1 = status;
            self.advance();
        } else if let Status::Succeeded(success) = status {
            self.count(id, id, success);
        }
    }

    fn advance(&mut self) {
        while let Some((id, status)) =
            self.taken.pop_front_if(|(_, status)| *status != Status::Pending)
        {
            let from = mem::replace(&mut self.next.position, id.next());
            self.passed += 1;
            self.has_news = true;
            // The ids in between are other shares'. Taking them in keeps the ranges few.
            match status {
                Status::Succeeded(success) => self.count(from, id, success),
                Status::Counted => {}
                Status::Hidden => self.next.tally.handled.insert(from..id.next()),
                _ => self.next.tally.handled.insert(from..id),
            }
        }
    }

    fn count(&mut self, from: MessageId, id: MessageId, Success { flags, had_row }: Success) {
        self.next.tally.succeed(from, id, flags);
        if had_row {
            self.next.succeeded_rows.push(id);
        }
    }

    /// Counts the new successes that the position has not passed, and returns their ids.
    fn count_ahead(&mut self) -> IdSet {
        let (mut ahead, mut from) = (IdSet::default(), self.next.position);
        for n in 0..self.taken.len() {
            let (id, status) = self.taken[n];
            if let Status::Succeeded(success) = status {
                self.count(from, id, success);
                self.taken[n].1 = Status::Counted;
                ahead.insert(from..id.next());
            }
            from = id.next();
        }
        ahead
    }

    /// Everything since the last commit, if there is anything.
    pub(super) fn cut_commit(&mut self) -> Option<Progress> {
        if !mem::take(&mut self.has_news) {
            return None;
        }
        self.committing += mem::take(&mut self.passed);
        let ahead = self.count_ahead();
        let next = &mut self.next;
        let empty = Tally::new(next.tally.share);
        let commit = Progress {
            tally: mem::replace(&mut next.tally, empty),
            succeeded_rows: mem::take(&mut next.succeeded_rows),
            ahead,
            reach: next.reach.clone(),
            ..*next
        };
        next.seq += SEQ_STEP;
        Some(commit)
    }

    pub(super) fn committed(&mut self) {
        self.committing = 0;
    }
}
