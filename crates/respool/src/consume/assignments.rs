//! A member from joining to leaving: one assignment after another.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::calls::{Claim, ClaimShares, HasForked, Lease, Leave, LoadPendingRows, Memory};
use super::member::{LAST_WAIT, Member, Options};
use super::share_state::MAX_PENDING_ROWS;
use super::worker::{Assignment, CallMode, Worker};
use crate::base::code::{Code, ErrorKind};
use crate::base::error::{Error, Result};
use crate::base::ids::Share;
use crate::base::mutex::lock;
use crate::base::retry::{FOREVER, retrying};
use crate::group::calls::RefreshGroup;

/// How often a busy member asks whether its group is idle. An idle one asks at once.
const IDLE_CHECK_EVERY: Duration = Duration::from_millis(500);
/// After this many holders in a row have died, messages run one at a time.
const TAKEOVERS_BEFORE_HUNT: u32 = 2;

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
                idle = self.group_is_idle(), if self.options.until_idle => idle,
            }
        };
        let (served, ended) = tokio::join!(serving, ending);
        served.and(ended)
    }

    async fn group_is_idle(&self) -> Result<()> {
        loop {
            timeout(IDLE_CHECK_EVERY, self.went_idle.notified()).await.ok();
            let status = retrying(FOREVER, || self.store.group_status(&self.name)).await?;
            if status.is_idle() {
                return Ok(());
            }
            if status.can_go_no_further() {
                return Err(Error::new(
                    Code::ShareHalted,
                    format!("{} is strict, and all its work lies behind dead letters", self.name),
                    "Redrive or discard them.",
                ));
            }
        }
    }

    async fn serve(&self) -> Result<()> {
        let (mut group_id, mut lost) = (None, 0);
        let mut result = Ok(());
        while result.is_ok() && !self.shutdown.is_cancelled() && self.quota() > 0 {
            result = match self.retry(|| self.claim()).await {
                Ok((claim, sent)) => {
                    group_id = Some(claim.group_id);
                    if std::mem::replace(&mut lost, claim.lost) < claim.lost {
                        tracing::warn!(
                            lost,
                            "retention has removed unread messages of {}",
                            self.name
                        );
                    }
                    self.hold(claim, sent).await.or_else(|error| self.ignore_if_recoverable(error))
                }
                // Between assignments there is nothing to commit.
                Err(error) if error.is_transient() => return Ok(()),
                Err(error) => Err(error),
            };
        }
        if let Some(group_id) = group_id {
            let is_clean =
                result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Refused);
            // If this fails, the lease runs out instead.
            timeout(
                LAST_WAIT,
                self.store.call(Leave { group_id, member_id: self.identity.id, cleanly: is_clean }),
            )
            .await
            .ok();
        }
        result
    }

    /// Also returns when the claim was sent.
    async fn claim(&self) -> Result<(Claim, Instant)> {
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
        }
        let sent = Instant::now();
        let claim = store
            .call(ClaimShares {
                name,
                member_id: identity.id,
                member: &identity.name,
                version: identity.version.as_deref(),
                started_at: identity.started_at,
                in_flight: self.options.in_flight(),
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

    /// Passes on only the errors that a new claim does not mend.
    fn ignore_if_recoverable(&self, error: Error) -> Result<()> {
        match error.code() {
            Code::LeaseLost | Code::Forked => {
                tracing::warn!(cause = error.cause(), "starting again from the stored positions");
                Ok(())
            }
            // The next claim records the gap.
            Code::TargetExpired => Ok(()),
            _ => Err(error),
        }
    }

    /// One assignment.
    async fn hold(&self, mut claim: Claim, claimed: Instant) -> Result<()> {
        if claim.config.outage_after == 0 {
            lock(&self.outage).end();
        } else if claim.in_outage {
            lock(&self.outage).inherit();
        }
        let leases = std::mem::take(&mut claim.leases);
        let awaited: Vec<Share> = (claim.wanted.iter().copied())
            .filter(|&share| leases.iter().all(|lease| lease.share != share))
            .collect();
        let assignment = Assignment {
            watch: self.poller.watch_leases(
                self.identity.id,
                claim.generation,
                claimed,
                claim.config.lease,
            ),
            shares_held: leases.len(),
            end: self.shutdown.child_token(),
            claim,
        };

        let watching = async {
            assignment.end.run_until_cancelled(self.group_changed(&assignment, &awaited)).await;
            assignment.end.cancel();
        };
        let (result, ()) = tokio::join!(self.work(&assignment, leases), watching);
        let is_fenced = result.as_ref().is_err_and(|error| error.code() == Code::LeaseLost);
        if is_fenced || assignment.watch.state().borrow().evicted {
            self.meters.leases_lost.increment(1);
        }
        result
    }

    async fn work(&self, assignment: &Assignment, mut leases: Vec<Lease>) -> Result<()> {
        for lease in leases.iter_mut().filter(|lease| lease.has_pending_rows) {
            let (group_id, max_bytes) = (assignment.claim.group_id, assignment.bytes_a_share());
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

        let Options { batch_size, concurrency, max_messages, .. } = self.options;
        let (workers, mode) = match batch_size {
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

        let workers = parts.into_iter().map(|part| Worker::new(self, assignment, part, mode).run());
        join_all(workers).await.into_iter().collect()
    }

    /// Returns when a new claim would give the member something else.
    async fn group_changed(&self, assignment: &Assignment, awaited: &[Share]) {
        let mut states = assignment.watch.state();
        loop {
            let state = states.borrow_and_update().clone();
            if state.evicted
                || state.generation != assignment.claim.generation
                || awaited.iter().any(|share| state.free.contains(share))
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
}
