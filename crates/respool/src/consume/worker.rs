//! The loop that works on some shares for one assignment: it feeds a [`Scheduler`], makes the handler
//! calls that the scheduler decides on, and commits beside them.

mod commits;
mod starts;
mod streak;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::assignments::Assignment;
use super::calls::{Carried, Claim, EndedJob, FindEndedJobs, Lease, Starts};
use super::capacity::SlotLine;
use super::member::Member;
use super::outcomes::{Judged, Postponement, Setback};
use super::poller::LeaseState;
use super::reach::Reach;
use super::running::{Call, Running};
use super::scheduler::Scheduler;
use super::share_state::{Limits, ShareState};
use super::throttle::Pace;
use super::{alarm, or_never};
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId};
use crate::base::mutex::lock;
use crate::base::retry::{FOREVER, retrying};
use crate::group::settings::Effects;
use crate::log::feed::{Feed, Page};

/// How long handlers that never wait may run before commits and signals get their turn.
const BURST: Duration = Duration::from_millis(2);
/// How long the end of an assignment waits for the calls in hand, before it carries them on as jobs.
const GRACE: Duration = Duration::from_millis(50);
/// How often it asks after the messages of its shares that are running elsewhere.
const ASK_AFTER_TAKEN_EVERY: Duration = Duration::from_millis(50);
/// A hunt that has run this many messages has outlived whatever killed the process.
const HUNT_LENGTH: u32 = 1000;
/// How many handler calls are timed between two commits. A clock would slow the fastest handlers.
const TIMED_CALLS: u32 = 32;

/// How a worker calls its handler.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum CallMode {
    /// This many messages at once.
    Messages(usize),
    /// One batch of at most this size at a time, with everything before it committed.
    Batches(usize),
    /// One message at a time, with everything before it committed and its id on record.
    Hunt,
}

pub(super) struct Worker<'m, 'h, 'a> {
    member: &'m Member<'h>,
    assignment: &'a Assignment,
    mode: CallMode,
    scheduler: Scheduler,
    state: watch::Receiver<LeaseState>,
    feed: Option<Feed>,
    at_head: bool,
    /// Vouches for every message that has been read.
    mark: Mark,
    /// Only under a rate limit.
    pace: Option<Pace>,
    asked_for_starts: Option<BoxFuture<'m, Result<Starts>>>,
    /// Only in a one-way group.
    reach: Option<Reach>,
    slot_line: SlotLine<'m>,
    /// The call that waits for the rate limit, for a commit to name its messages, or for a slot.
    next_call: Option<Call>,
    running: Running<'m>,
    /// The message behind which the backlog waits for room, and since when.
    held_up: Option<(MessageId, Instant)>,
    asked_after_taken: Option<BoxFuture<'m, Result<Vec<EndedJob>>>>,
    commit: Option<BoxFuture<'m, Result<()>>>,
    next_commit: Instant,
    /// For the next commit: the receipts that it replaces, and the calls that outlive it.
    receipts: Vec<i64>,
    carried: Option<Carried>,
    /// The latest call has committed all its messages in its own transaction.
    has_receipt_for_all: bool,
    /// There was work since the member was last told that there is none.
    was_busy: bool,
    hunt_left: u32,
    timed_left: u32,
    /// Since then nothing more starts.
    ending_since: Option<Instant>,
    /// Once set, nothing more starts or is committed.
    is_fenced: bool,
    fault: Option<Error>,
}

impl<'m, 'h, 'a> Worker<'m, 'h, 'a> {
    pub(super) fn new(
        member: &'m Member<'h>,
        assignment: &'a Assignment,
        leases: Vec<Lease>,
        mode: CallMode,
    ) -> Self {
        let Claim { config, latest_move, mark, .. } = assignment.claim();
        let limits = Limits {
            in_flight: member.in_flight(),
            bytes: assignment.bytes_a_share(),
            ordering: config.ordering,
        };
        Self {
            member,
            assignment,
            mode,
            scheduler: Scheduler::new(leases, *latest_move, limits, mode.calls_at_once() > 1),
            state: assignment.watch.state(),
            feed: None,
            at_head: false,
            mark: *mark,
            pace: config.rate_limit.map(|_| Pace::new(Instant::now())),
            asked_for_starts: None,
            reach: (config.effects == Effects::OneWay).then(Reach::default),
            slot_line: SlotLine::default(),
            next_call: None,
            running: Running::default(),
            held_up: None,
            asked_after_taken: None,
            commit: None,
            next_commit: Instant::now(),
            receipts: Vec::new(),
            carried: None,
            has_receipt_for_all: false,
            was_busy: true,
            hunt_left: HUNT_LENGTH,
            timed_left: TIMED_CALLS,
            ending_since: None,
            is_fenced: false,
            fault: None,
        }
    }

    /// The calls that are still running at its end are given to `carry_on`.
    pub(super) async fn run(mut self, carry_on: impl Fn(Running<'m>)) -> Result<()> {
        loop {
            let start_at = self.work().await;
            let carry_at = self.carry_at();
            if carry_at.is_some_and(|time| time <= Instant::now()) {
                self.carry(&carry_on).await;
            }
            if self.ending_since.is_some() && self.running.is_empty() {
                break;
            }
            self.look_around();
            let commit_at = self.commit_if_due();
            self.wait([start_at, commit_at, carry_at].into_iter().flatten().min()).await;
        }
        self.flush().await;
        if self.hunt_left == 0 {
            self.announce(None).await;
        }
        self.fault.map_or(Ok(()), Err)
    }

    /// Starts and finishes calls for as long as nothing has to be waited for. Returns the time
    /// at which there will be more to start, if time is all that it takes.
    async fn work(&mut self) -> Option<Instant> {
        let burst_ends = Instant::now() + BURST;
        loop {
            self.finish_returned();
            // The lease is checked against this, so nothing that can block may come between.
            let now = Instant::now();
            if now >= burst_ends {
                tokio::task::yield_now().await;
                return Some(now);
            }
            if self.run_streak(now, burst_ends).await {
                continue;
            }
            let start_at = self.start_calls(now).await;
            self.running.poll().await;
            if !self.running.has_returned() {
                return start_at;
            }
        }
    }

    fn finish_returned(&mut self) {
        while let Some((mut call, returned)) = self.running.take_returned() {
            if let Some(reach) = &mut self.reach {
                reach.finish(&call.jobs);
            }
            let judged = self.member.judge(&mut call, returned);
            self.take_in(judged);
        }
    }

    fn take_in(&mut self, Judged { succeeded, unfinished, receipt, fault }: Judged) {
        if self.mode == CallMode::Hunt {
            self.hunt_left = self.hunt_left.saturating_sub(1);
        }
        if let Some(error) = fault {
            self.fence(error);
        }
        self.receipts.extend(receipt);
        self.has_receipt_for_all = receipt.is_some() && unfinished.is_empty();
        succeeded.iter().for_each(|job| self.scheduler.succeed(job));
        for one in unfinished.into_iter().rev() {
            let is_delay = matches!(one.setback, Setback::Later(Postponement { error: None, .. }));
            self.scheduler.set_back(one);
            // A delay is no failure, so what waits behind it is no sign of an outage.
            if is_delay {
                self.scheduler.made_to_wait = 0;
            }
        }
    }

    /// When the calls in hand are to be carried on, if the assignment is ending without them.
    fn carry_at(&self) -> Option<Instant> {
        let can_carry = !self.running.is_empty() && !self.is_fenced && self.mode != CallMode::Hunt;
        self.ending_since.filter(|_| can_carry).map(|since| since + GRACE)
    }

    fn is_idle(&self) -> bool {
        self.at_head
            && self.scheduler.backlog.is_empty()
            && self.running.is_empty()
            && self.next_call.is_none()
    }

    /// Keeps the feed, the assignment and the member in step with the scheduler.
    fn look_around(&mut self) {
        let Member { store, poller, name, .. } = self.member;
        if self.scheduler.needs_new_feed {
            let cursors = self.scheduler.cursors(self.assignment.claim().share_count);
            self.at_head = cursors.iter().all(Option::is_none);
            self.feed = (!self.at_head).then(|| {
                let wake_ups = Some(poller.subscribe(self.mark.stream_id));
                let (stream, config) = (Arc::clone(&name.stream), &self.assignment.claim().config);
                Feed::start(store.clone(), stream, self.mark, cursors, &config.subjects, wake_ups)
            });
        }
        self.scheduler.pass_hidden();
        if self.asked_after_taken.is_none()
            && self.ending_since.is_none()
            && self.scheduler.taken_ids().len() > 0
        {
            let ids: Vec<_> = self.scheduler.taken_ids().collect();
            let group_id = self.assignment.claim().group_id;
            self.asked_after_taken = Some(Box::pin(async move {
                sleep(ASK_AFTER_TAKEN_EVERY).await;
                retrying(FOREVER, || store.call(FindEndedJobs { group_id, ids: &ids })).await
            }));
        }
        let is_idle = self.is_idle();
        if is_idle && self.mode == CallMode::Hunt && !self.scheduler.has_ready() {
            self.hunt_left = 0;
        }
        if self.hunt_left == 0 || self.scheduler.shares().any(ShareState::wants_reload) {
            self.assignment.end.cancel();
        }
        if is_idle && self.was_busy && self.commit.is_none() && !self.has_news() {
            self.was_busy = false;
            self.member.went_idle.notify_one();
        }
        self.assignment.watch.set_backing_off(lock(&self.member.outage).next_probe().is_some());
    }

    /// Waits for one thing to happen, and takes it in.
    async fn wait(&mut self, until: Option<Instant>) {
        let feed = self.feed.as_mut().filter(|_| self.scheduler.backlog.is_empty());
        tokio::select! {
            biased;
            () = self.assignment.end.cancelled(), if self.ending_since.is_none() => {}
            result = or_never(self.commit.as_mut()) => self.commit_ended(result),
            page = or_never(feed.map(Feed::next)) => self.take_page(page),
            starts = or_never(self.asked_for_starts.as_mut()) => self.take_starts(starts),
            ended = or_never(self.asked_after_taken.as_mut()) => self.take_ended(ended),
            () = self.slot_line.turn() => {}
            () = self.running.wait() => {}
            Ok(()) = self.state.changed() => {}
            () = self.member.capacity.may_go_on.notified() => {}
            () = alarm(until) => {}
        }
    }

    fn take_page(&mut self, page: Option<Result<Page>>) {
        match page {
            Some(Ok(page)) => {
                self.scheduler.backlog = page.messages.into();
                self.scheduler.hidden_to = Some(page.hidden_to);
                (self.at_head, self.mark) = (page.at_head, page.mark);
                self.member.remember_mark(page.mark);
            }
            ended => {
                self.feed = None;
                self.give_up_on(ended.and_then(Result::err));
            }
        }
    }

    fn take_ended(&mut self, ended: Result<Vec<EndedJob>>) {
        self.asked_after_taken = None;
        match ended {
            Ok(ended) => ended.into_iter().for_each(|job| self.scheduler.end_taken(job)),
            Err(error) => self.give_up_on(Some(error)),
        }
    }

    /// Ends the assignment for a fault that leaves its commits in order.
    fn give_up_on(&mut self, error: Option<Error>) {
        self.fault = self.fault.take().or(error);
        self.assignment.end.cancel();
    }
}

impl CallMode {
    fn calls_at_once(self) -> usize {
        if let Self::Messages(calls) = self { calls } else { 1 }
    }

    fn batch_size(self) -> usize {
        if let Self::Batches(size) = self { size } else { 1 }
    }
}
