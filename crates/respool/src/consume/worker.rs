//! The loop that works on some shares for one assignment: it feeds a [`Scheduler`], makes the handler
//! calls that the scheduler decides on, and commits beside them.

mod commits;
mod outcomes;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, poll_immediate};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::calls::{Claim, Lease};
use super::delivery::BatchCommit;
use super::failure::Failure;
use super::handler;
use super::handler::{Call, Outcome};
use super::lanes::Job;
use super::member::Member;
use super::poller::{LeaseState, LeaseWatch};
use super::reach::Reach;
use super::scheduler::{Scheduler, WAITING_AT_ONCE};
use super::share_state::{Limits, MAX_BYTES, ShareState};
use super::throttle::Pace;
use crate::base::error::{Error, Result};
use crate::base::ids::Mark;
use crate::base::mutex::lock;
use crate::group::settings::{Effects, Ordering};
use crate::log::feed::{Feed, Page};

/// How long handlers that never wait may run before commits and signals get their turn.
const BURST: Duration = Duration::from_millis(2);
/// How many messages one probe may look through for a key that is not waiting.
const PROBE_LOOK_AHEAD: usize = 100;
/// A hunt that has run this many messages has outlived whatever killed the process.
const HUNT_LENGTH: u32 = 1000;

/// How many handler calls are timed between two commits. A clock would slow the fastest handlers.
const TIMED_CALLS: u32 = 32;

/// What the workers of one assignment share.
pub(super) struct Assignment {
    pub(super) claim: Claim,
    pub(super) watch: Arc<LeaseWatch>,
    pub(super) shares_held: usize,
    pub(super) end: CancellationToken,
}

impl Assignment {
    pub(super) fn bytes_a_share(&self) -> usize {
        MAX_BYTES / self.shares_held
    }
}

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

/// A handler call that has returned.
struct Finished {
    jobs: Vec<Job>,
    /// `None` if the lease had lapsed by its turn, so that it never began.
    outcome: Option<Outcome>,
    was_probe: bool,
}

pub(super) struct Worker<'m, 'h> {
    member: &'m Member<'h>,
    assignment: &'m Assignment,
    mode: CallMode,
    scheduler: Scheduler,
    state: watch::Receiver<LeaseState>,
    feed: Option<Feed>,
    at_head: bool,
    /// Vouches for every message that has been read.
    mark: Mark,
    pace: Option<Pace>,
    /// Only in a one-way group.
    reach: Option<Reach>,
    /// The next call and whether it is a probe, while it waits for a commit to name its messages.
    awaiting_reach: Option<(Vec<Job>, bool)>,
    running: FuturesUnordered<BoxFuture<'m, Finished>>,
    /// A call that returned without waiting. The next one starts only once this is taken in.
    returned: Option<Finished>,
    /// That of the running batch.
    batch_commit: Option<Arc<BatchCommit>>,
    commit: Option<BoxFuture<'m, Result<()>>>,
    next_commit: Instant,
    /// There was work since the member was last told that there is none.
    was_busy: bool,
    hunt_left: u32,
    timed_left: u32,
    /// Nothing more starts.
    is_ending: bool,
    /// Once set, nothing more starts or is committed.
    is_fenced: bool,
    fault: Option<Error>,
}

impl<'m, 'h> Worker<'m, 'h> {
    pub(super) fn new(
        member: &'m Member<'h>,
        assignment: &'m Assignment,
        leases: Vec<Lease>,
        mode: CallMode,
    ) -> Self {
        let Claim { config, latest_move, mark, share_count, .. } = &assignment.claim;
        let limits = Limits {
            in_flight: member.options.in_flight(),
            bytes: assignment.bytes_a_share(),
            strict: config.ordering == Ordering::Strict,
        };
        let part = leases.len() as f64 / f64::from(*share_count);
        Self {
            member,
            assignment,
            mode,
            scheduler: Scheduler::new(
                leases,
                *latest_move,
                config.ordering,
                limits,
                mode.calls_at_once() > 1,
            ),
            state: assignment.watch.state(),
            feed: None,
            at_head: false,
            mark: *mark,
            pace: config.rate_limit.map(|rate| Pace::new(f64::from(rate.max(1)) * part)),
            reach: (config.effects == Effects::OneWay).then(Reach::default),
            awaiting_reach: None,
            running: FuturesUnordered::new(),
            returned: None,
            batch_commit: None,
            commit: None,
            next_commit: Instant::now(),
            was_busy: true,
            hunt_left: HUNT_LENGTH,
            timed_left: TIMED_CALLS,
            is_ending: false,
            is_fenced: false,
            fault: None,
        }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        loop {
            let start_at = self.work().await;
            if self.is_ending && self.running.is_empty() && start_at.is_none() {
                break;
            }
            self.look_around();
            let commit_at = self.commit_if_due();
            self.wait(start_at.into_iter().chain(commit_at).min()).await;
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
        let mut now = Instant::now();
        let burst_ends = now + BURST;
        while now < burst_ends {
            let start_at = self.start_calls(now).await;
            let waited = match self.running.is_empty() {
                true => None,
                false => poll_immediate(self.running.next()).await.flatten(),
            };
            if waited.is_none() && self.returned.is_none() {
                return start_at;
            }
            for finished in [self.returned.take(), waited].into_iter().flatten() {
                self.finish(finished).await;
            }
            now = Instant::now();
        }
        tokio::task::yield_now().await;
        Some(now)
    }

    async fn start_calls(&mut self, now: Instant) -> Option<Instant> {
        if self.assignment.end.is_cancelled() {
            self.end();
        }
        while self.returned.is_none()
            && self.running.len() < self.mode.calls_at_once()
            && self.may_start(now)
        {
            let (jobs, is_probe) = match self.awaiting_reach.take() {
                Some(call) => call,
                None => match self.choose(now) {
                    Ok(call) => call,
                    Err(later) => return later,
                },
            };
            if !self.is_within_reach(&jobs) {
                self.awaiting_reach = Some((jobs, is_probe));
                break;
            }
            self.start(jobs, is_probe, now).await;
        }
        None
    }

    /// What has not started stays unread, or keeps its row.
    fn end(&mut self) {
        self.is_ending = true;
        self.awaiting_reach = None;
    }

    fn may_start(&self, now: Instant) -> bool {
        !self.is_fenced
            && !self.is_ending
            && self.hunt_left > 0
            && self.state.borrow().holds_at(now)
            && self.member.quota() > self.running.len() as u64
    }

    /// The jobs of the next call and whether it is a probe; or else when there may be one.
    fn choose(&mut self, now: Instant) -> Result<(Vec<Job>, bool), Option<Instant>> {
        let allowance = self.pace.as_mut().map_or(Ok(usize::MAX), |pace| pace.allowance(now))?;
        let mut outage = lock(&self.member.outage);
        let is_probe = outage.next_probe().is_some();
        let jobs = match outage.next_probe() {
            None => {
                while self.scheduler.wake_one(now) {}
                let quota = usize::try_from(self.member.quota()).unwrap_or(usize::MAX);
                self.scheduler
                    .next_call(self.mode.batch_size().min(allowance).min(quota), usize::MAX)
            }
            Some(later) if now < later => return Err(Some(later)),
            Some(_) => {
                if outage.is_turn_of_retries() {
                    self.scheduler.wake_one(now);
                }
                let mut jobs = self.scheduler.next_call(1, PROBE_LOOK_AHEAD);
                if jobs.is_empty() && self.scheduler.wake_one(now) {
                    jobs = self.scheduler.next_call(1, 0);
                }
                if !jobs.is_empty() || !self.scheduler.backlog.is_empty() {
                    outage.note_probe(now);
                }
                jobs
            }
        };
        let made_to_wait = std::mem::take(&mut self.scheduler.made_to_wait);
        outage.note_troubled(made_to_wait, self.assignment.claim.config.outage_after);
        if jobs.is_empty() {
            let next_probe = outage.next_probe().filter(|&probe| probe > now);
            let go_on = (made_to_wait >= WAITING_AT_ONCE).then_some(now);
            return Err(next_probe.or(go_on).or(self.scheduler.next_due()));
        }
        if let Some(pace) = &mut self.pace {
            pace.spend(jobs.len());
        }
        Ok((jobs, is_probe))
    }

    async fn start(&mut self, jobs: Vec<Job>, was_probe: bool, now: Instant) {
        self.was_busy = true;
        if let Some(reach) = &mut self.reach {
            reach.start(&jobs, now);
        }
        if self.mode == CallMode::Hunt
            && self.scheduler.state(&jobs[0]).is_fatal(jobs[0].envelope.id)
        {
            self.hunt_left = 0;
            let outcome =
                Err(Failure::give_up("the process died every time that it ran this message"));
            return self.finish(Finished { jobs, outcome: Some(outcome), was_probe }).await;
        }
        if !matches!(self.mode, CallMode::Messages(_)) {
            self.flush().await;
            if self.mode == CallMode::Hunt {
                self.announce(Some(&jobs[0])).await;
            }
            if self.is_fenced {
                return self.scheduler.put_back(jobs, usize::MAX);
            }
        }

        let argument = |job: &Job| (job.envelope.clone(), self.scheduler.flags(job));
        let call = if self.member.options.batch_size.is_some() {
            let commit = self.commit_of(self.scheduler.commit_if_successful(&jobs), Vec::new());
            let batch_commit =
                self.batch_commit.insert(BatchCommit::new(self.member.store.clone(), commit));
            Call::Batch(jobs.iter().map(argument).collect(), Arc::clone(batch_commit))
        } else {
            let (envelope, flags) = argument(&jobs[0]);
            Call::One(envelope, flags)
        };
        let (member, watch) = (self.member, &self.assignment.watch);
        let is_timed = self.timed_left > 0 || matches!(self.mode, CallMode::Batches(_));
        self.timed_left = self.timed_left.saturating_sub(1);
        let mut call = Box::pin(async move {
            let began = is_timed.then(Instant::now);
            // The calls before this one may have held the task up for any length of time.
            let outcome = match watch.holds_now() {
                true => Some(
                    handler::guard(&member.handler, &member.name, call, member.options.timeout)
                        .await,
                ),
                false => None,
            };
            if let Some(began) = began.filter(|_| outcome.is_some()) {
                member.meters.handler_duration.record(began.elapsed());
            }
            Finished { jobs, outcome, was_probe }
        });
        self.returned = poll_immediate(&mut call).await;
        if self.returned.is_none() {
            self.running.push(call);
        }
    }

    fn is_idle(&self) -> bool {
        self.at_head
            && self.scheduler.backlog.is_empty()
            && self.running.is_empty()
            && self.awaiting_reach.is_none()
    }

    /// Keeps the feed, the assignment and the member in step with the scheduler.
    fn look_around(&mut self) {
        let Member { store, poller, name, .. } = self.member;
        if self.scheduler.needs_new_feed {
            let cursors = self.scheduler.cursors(self.assignment.claim.share_count);
            self.at_head = cursors.iter().all(Option::is_none);
            self.feed = (!self.at_head).then(|| {
                let wake_ups = Some(poller.subscribe(self.mark.stream_id));
                Feed::start(store.clone(), Arc::clone(&name.stream), self.mark, cursors, wake_ups)
            });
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
        let alarm = until.map(|time| async move {
            // A timer would round a time that has come up to its next tick.
            if time > Instant::now() {
                sleep_until(time).await;
            }
        });
        tokio::select! {
            biased;
            () = self.assignment.end.cancelled(), if !self.is_ending => {}
            result = or_never(self.commit.as_mut()) => self.commit_ended(result),
            page = or_never(feed.map(Feed::next)) => self.take_page(page),
            Some(finished) = self.running.next() => self.finish(finished).await,
            Ok(()) = self.state.changed() => {}
            () = self.member.recovered.notified() => {}
            () = or_never(alarm) => {}
        }
    }

    fn take_page(&mut self, page: Option<Result<Page>>) {
        match page {
            Some(Ok(page)) => {
                self.scheduler.backlog = page.messages.into();
                (self.at_head, self.mark) = (page.at_head, page.mark);
                self.member.remember(|memory| {
                    if page.mark.mark_id > memory.mark.mark_id {
                        memory.mark = page.mark;
                    }
                });
            }
            ended => {
                self.feed = None;
                self.fault = self.fault.take().or(ended.and_then(Result::err));
                self.assignment.end.cancel();
            }
        }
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

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
