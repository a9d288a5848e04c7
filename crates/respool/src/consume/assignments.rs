//! A member from joining to leaving: one assignment after another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::calls::{
    BeginLeaving, Claim, ClaimShares, HasForked, Lease, Leave, LoadPendingRows, Memory,
};
use super::capacity::Options;
use super::context::{Context, Origin};
use super::job_runner::JobRunner;
use super::member::{LAST_WAIT, Member};
use super::poller::LeaseWatch;
use super::running::Running;
use super::share_state::{MAX_BYTES, MAX_PENDING_ROWS};
use super::speed::STUCK_AFTER;
use super::worker::{CallMode, Worker};
use crate::base::code::{Code, ErrorKind};
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, Share};
use crate::base::mutex::lock;
use crate::base::retry::{FOREVER, retrying};
use crate::group::calls::{CountLeftBelow, RefreshGroup};
use crate::group::status::GroupStatus;

/// How often a busy member asks whether its group is idle. An idle one asks at once.
const IDLE_CHECK_EVERY: Duration = Duration::from_millis(500);
/// How often a member that waits for another queue claims anew, as nothing announces the end of that.
const QUEUE_CHECK_EVERY: Duration = Duration::from_millis(250);
/// After this many holders in a row have died, messages run one at a time.
const TAKEOVERS_BEFORE_HUNT: u32 = 2;

/// A member that is ending and has jobs for longer than this gives its shares away before it leaves.
const QUICK_LEAVE: Duration = Duration::from_millis(20);

/// A member's work from one claim to the next.
#[derive(Debug)]
pub(super) struct Assignment {
    pub(super) origin: Arc<Origin>,
    pub(super) watch: Arc<LeaseWatch>,
    shares_held: usize,
    /// Its due, which others still hold.
    awaited: Vec<Share>,
    /// What the member said of itself in the claim.
    was_quick: bool,
    /// Whatever the member leases during it has a higher token.
    pub(super) first_token: i64,
    pub(super) end: CancellationToken,
}

impl Assignment {
    pub(super) fn claim(&self) -> &Claim {
        &self.origin.claim
    }

    pub(super) fn bytes_a_share(&self) -> usize {
        MAX_BYTES / self.shares_held
    }
}

/// The assignments' ends of their channels with the [`JobRunner`].
struct RunnerLinks<'m> {
    /// The latest stays in it, so that the member's lease is renewed between two and after the last.
    assignments: watch::Sender<Option<Arc<Assignment>>>,
    faults: mpsc::UnboundedReceiver<Error>,
    carried: Option<mpsc::UnboundedSender<Running<'m>>>,
}

impl Member<'_> {
    pub(super) async fn run(&self, until: impl Future<Output = ()>) -> Result<()> {
        let serving = async {
            let _end_the_wait = self.shutdown.drop_guard_ref();
            self.serve().await
        };
        let ending = async {
            let _end_the_work = self.shutdown.drop_guard_ref();
            tokio::select! {
                () = self.shutdown.cancelled() => Ok(()),
                () = until => Ok(()),
                idle = self.group_is_idle(), if self.capacity.options.until_idle || self.end_id.is_some() => idle,
            }
        };
        let (served, ended) = tokio::join!(serving, ending);
        served.and(ended)
    }

    async fn group_is_idle(&self) -> Result<()> {
        let mut standing = None;
        loop {
            timeout(IDLE_CHECK_EVERY, self.went_idle.notified()).await.ok();
            let status = retrying(FOREVER, || self.store.group_status(&self.name)).await?;
            if (status.is_idle() && self.capacity.options.until_idle)
                || self.is_at_end(&status).await?
            {
                return Ok(());
            }
            if status.can_go_no_further() && !status.is_idle() {
                return Err(Error::new(
                    Code::ShareHalted,
                    format!("{} is strict, and all its work lies behind dead letters", self.name),
                    "Redrive or discard them.",
                ));
            }
            let left = (status.unread, status.waiting);
            let is_working = status.retrying > 0 || self.capacity.running() > 0;
            let since = match standing {
                Some((before, since)) if before == left && !is_working => since,
                _ => Instant::now(),
            };
            standing = Some((left, since));
            if let Some(version) = status.unknown_version()
                && since.elapsed() >= IDLE_CHECK_EVERY
            {
                return Err(Error::new(
                    Code::VersionUnknown,
                    format!("what is left for {} waits for payload version {version}", self.name),
                    "Run a member that knows it.",
                ));
            }
            if lock(&self.outage).has_lasted() {
                return Err(Error::new(
                    Code::NothingSucceeds,
                    format!("every message that is left for {} fails", self.name),
                    "Mend the handler or what it depends on, and run it again. If the messages \
                     themselves are broken, set the group's outage threshold to 0, and they end dead.",
                ));
            }
        }
    }

    async fn is_at_end(&self, status: &GroupStatus) -> Result<bool> {
        let has_come = |id: &MessageId| *id <= status.head && status.lives_in.is_none();
        let Some(id) = self.end_id.filter(has_come) else { return Ok(false) };
        let count = || self.store.call(CountLeftBelow { name: &self.name, id });
        Ok(retrying(FOREVER, count).await? == 0)
    }

    async fn serve(&self) -> Result<()> {
        let (assignments, to_read) = watch::channel(None);
        let (to_report, faults) = mpsc::unbounded_channel();
        let (carried, to_run) = mpsc::unbounded_channel();
        let mut links = RunnerLinks { assignments, faults, carried: Some(carried) };
        let has_no_jobs = CancellationToken::new();
        let jobs = async {
            JobRunner::new(self, to_read, to_report).run(to_run).await;
            has_no_jobs.cancel();
        };
        let shares = async {
            let result = self.take_assignments(&mut links).await;
            self.shutdown.cancel();
            links.carried = None;
            if result.is_ok() && timeout(QUICK_LEAVE, has_no_jobs.cancelled()).await.is_err() {
                has_no_jobs.run_until_cancelled(self.begin_leaving()).await;
            }
            result
        };
        let (result, ()) = tokio::join!(shares, jobs);

        let result = result.and(links.faults.try_recv().map_or(Ok(()), Err));
        let cleanly = result
            .as_ref()
            .err()
            .is_none_or(|error| error.kind() == ErrorKind::Refused && !calls_for_new_start(error));
        // If this fails, the lease runs out instead.
        timeout(LAST_WAIT, self.leave(cleanly)).await.ok();
        result.or_else(|error| if calls_for_new_start(&error) { Ok(()) } else { Err(error) })
    }

    async fn take_assignments<'m>(&'m self, links: &mut RunnerLinks<'m>) -> Result<()> {
        let (mut lost, mut wind_down) = (0, self.shutdown.child_token());
        while !self.shutdown.is_cancelled() {
            let is_quick = lock(&self.speed).is_quick();
            let (mut claim, sent) = match self.retry(|| self.claim(is_quick)).await {
                Ok(claimed) => claimed,
                // Between assignments there is nothing to commit.
                Err(error) if error.is_transient() => return Ok(()),
                Err(error) => return Err(error),
            };
            if std::mem::replace(&mut lost, claim.lost) < claim.lost {
                tracing::warn!(lost, "retention has removed unread messages of {}", self.name);
            }
            if claim.is_halted {
                wind_down.cancel();
            } else if wind_down.is_cancelled() {
                wind_down = self.shutdown.child_token();
            }
            let leases = std::mem::take(&mut claim.leases);
            let assignment = self.assignment(claim, &leases, sent, is_quick, wind_down.clone());
            links.assignments.send_replace(Some(Arc::clone(&assignment)));

            match self.hold(&assignment, leases, links).await {
                Err(error) if calls_for_new_start(&error) && !self.shutdown.is_cancelled() => {
                    tracing::warn!(
                        cause = error.cause(),
                        "starting again from the stored positions"
                    );
                    wind_down.cancel();
                    // What its handlers have committed by themselves counts from then on.
                    if self.retry(|| self.leave(false)).await.is_err() {
                        return Err(error);
                    }
                    while links.faults.try_recv().is_ok() {}
                }
                // The next claim records the gap.
                Err(error) if error.code() == Code::TargetExpired => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn group_id(&self) -> Option<i32> {
        lock(&self.memory).as_ref().map(|memory| memory.group_id)
    }

    async fn begin_leaving(&self) {
        let (Some(group_id), member_id) = (self.group_id(), self.identity.id) else { return };
        // If this fails, the shares pass on when it leaves.
        retrying(FOREVER, || self.store.call(BeginLeaving { group_id, member_id })).await.ok();
    }

    async fn leave(&self, cleanly: bool) -> Result<()> {
        let Some(group_id) = self.group_id() else { return Ok(()) };
        self.store.call(Leave { group_id, member_id: self.identity.id, cleanly }).await
    }

    /// Also returns when the claim was sent.
    async fn claim(&self, is_quick: bool) -> Result<(Claim, Instant)> {
        let Self { store, name, identity, .. } = self;
        let memory = lock(&self.memory).clone();
        if let Some(memory) = memory
            && store
                .call(HasForked {
                    stream: &name.stream,
                    group_id: memory.group_id,
                    mark: memory.mark,
                    commit: memory.commit.as_ref(),
                })
                .await?
        {
            tracing::warn!("the database has lost commits that a member of {name} had seen");
            self.leave(false).await?;
        }
        let sent = Instant::now();
        let claim = store
            .call(ClaimShares {
                name,
                member_id: identity.id,
                member: &identity.name,
                version: identity.version.as_deref(),
                started_at: identity.started_at,
                in_flight: self.in_flight(),
                is_quick,
                max_version: self.max_version,
            })
            .await?;
        self.meters.claims.increment(1);
        if claim.awaits_failover {
            tracing::warn!("{name} waits for a failover");
        }
        let Claim { group_id, mark, .. } = claim;
        *lock(&self.memory) = Some(Memory { group_id, mark, commit: None });
        Ok((claim, sent))
    }

    fn assignment(
        &self,
        claim: Claim,
        leases: &[Lease],
        claimed: Instant,
        was_quick: bool,
        wind_down: CancellationToken,
    ) -> Arc<Assignment> {
        if claim.config.outage_after == 0 {
            lock(&self.outage).end();
        } else if claim.in_outage {
            lock(&self.outage).inherit();
        }
        let is_awaited = |share: &Share| leases.iter().all(|lease| lease.share != *share);
        let (member_id, ordering) = (self.identity.id, claim.config.ordering);
        let context = Context { name: self.name.clone(), ordering, wind_down };
        Arc::new(Assignment {
            watch: self.poller.watch_leases(
                member_id,
                claim.generation,
                claimed,
                claim.config.lease,
            ),
            shares_held: leases.len(),
            awaited: claim.wanted.iter().copied().filter(is_awaited).collect(),
            was_quick,
            first_token: self.next_number(),
            end: self.shutdown.child_token(),
            origin: Arc::new(Origin { context, store: self.store.clone(), member_id, claim }),
        })
    }

    /// One assignment.
    async fn hold<'m>(
        &'m self,
        assignment: &Assignment,
        leases: Vec<Lease>,
        RunnerLinks { faults, carried, .. }: &mut RunnerLinks<'m>,
    ) -> Result<()> {
        let watching = async {
            let _end_the_work = assignment.end.drop_guard_ref();
            tokio::select! {
                () = assignment.end.cancelled() => Ok(()),
                () = self.group_changed(assignment) => Ok(()),
                () = self.speed_changed(assignment) => Ok(()),
                () = sleep(QUEUE_CHECK_EVERY), if assignment.claim().awaits_queue.is_some() => Ok(()),
                Some(error) = faults.recv() => Err(error),
            }
        };
        let carry_on = |calls| _ = carried.as_ref().map(|carried| carried.send(calls));
        let (worked, watched) = tokio::join!(self.work(assignment, leases, carry_on), watching);
        let result = worked.and(watched);
        let is_fenced = result.as_ref().is_err_and(|error| error.code() == Code::LeaseLost);
        if is_fenced || assignment.watch.state().borrow().evicted {
            self.meters.leases_lost.increment(1);
        }
        result
    }

    async fn work<'m>(
        &'m self,
        assignment: &Assignment,
        mut leases: Vec<Lease>,
        carry_on: impl Fn(Running<'m>),
    ) -> Result<()> {
        for lease in &mut leases {
            lease.halted_at = [lease.halted_at, self.end_id, assignment.claim().barrier]
                .into_iter()
                .flatten()
                .min();
        }
        for lease in leases.iter_mut().filter(|lease| lease.has_pending_rows) {
            let (group_id, max_bytes) = (assignment.claim().group_id, assignment.bytes_a_share());
            let load = || {
                self.store.call(LoadPendingRows {
                    group_id,
                    share: lease.share,
                    epoch: lease.epoch,
                    token: lease.token,
                    before: lease.halted_at,
                    max_rows: MAX_PENDING_ROWS,
                    max_bytes,
                })
            };
            match assignment.end.run_until_cancelled(retrying(FOREVER, load)).await {
                Some(open) => lease.pending = open.inspect_err(|_| assignment.end.cancel())?,
                None => return Ok(()),
            }
        }

        let Options { concurrency, max_messages, .. } = self.capacity.options;
        let (workers, mode) = match self.batch_size {
            _ if leases.iter().any(|lease| lease.takeovers >= TAKEOVERS_BEFORE_HUNT) => {
                tracing::warn!(
                    "members of {} keep dying; running one message at a time",
                    self.name
                );
                (1, CallMode::Hunt)
            }
            Some(size) if max_messages.is_some() => (1, CallMode::Batches(size)),
            Some(size) => (concurrency, CallMode::Batches(size)),
            None => (1, CallMode::Messages(concurrency)),
        };
        let mut parts: Vec<_> = (0..workers.min(leases.len())).map(|_| Vec::new()).collect();
        for (n, lease) in leases.into_iter().enumerate() {
            parts[n % workers].push(lease);
        }

        let run = |part| Worker::new(self, assignment, part, mode).run(&carry_on);
        join_all(parts.into_iter().map(run)).await.into_iter().collect()
    }

    /// Returns when a new claim would give the member something else.
    async fn group_changed(&self, assignment: &Assignment) {
        let mut states = assignment.watch.state();
        loop {
            let state = states.borrow_and_update().clone();
            if state.evicted {
                return assignment.origin.context.wind_down.cancel();
            }
            if state.generation != assignment.claim().generation
                || state.has_reconnected
                || assignment.awaited.iter().any(|share| state.free.contains(share))
            {
                return;
            }
            if state.overdue {
                // The poller says so again for as long as this fails.
                self.store.call(RefreshGroup { name: &self.name }).await.ok();
            }
            if states.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns when the members of a queue may have to turn from shares to jobs, or back.
    async fn speed_changed(&self, assignment: &Assignment) {
        let Claim { is_queue, member_count, .. } = *assignment.claim();
        if !is_queue || member_count < 2 {
            return std::future::pending().await;
        }
        loop {
            sleep(STUCK_AFTER).await;
            let consumed = lock(&self.capacity.consumed).clone();
            let mut speed = lock(&self.speed);
            speed.look(self.capacity.running() > 0, consumed.handled + consumed.failed);
            if speed.is_quick() != assignment.was_quick {
                return;
            }
        }
    }
}

/// Whether the member has lost what it had in hand, and joining anew mends that.
fn calls_for_new_start(error: &Error) -> bool {
    matches!(error.code(), Code::LeaseLost | Code::Forked)
}
