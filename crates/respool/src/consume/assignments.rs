//! A member from joining to leaving: one tenure after another.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::calls::{Claim, Lease, Memory};
use super::member::{LAST_WAIT, Member, Options};
use super::share_state::MAX_OPEN_ROWS;
use super::worker::{Shift, Tenure, Worker};
use crate::base::code::{Code, ErrorKind};
use crate::base::error::{Error, Result};
use crate::base::ids::Share;
use crate::base::mutex::lock;
use crate::base::retry::{FOREVER, patiently};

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
            let status = patiently(FOREVER, || self.store.group_status(&self.name)).await?;
            if status.is_idle() {
                return Ok(());
            }
            if status.can_go_no_further() {
                return Err(Error::new(
                    Code::ShareHalted,
                    format!("{} is strict, and all its work lies behind dead letters", self.name),
                    "See `respool dead list`, then redrive or discard them.",
                ));
            }
        }
    }

    async fn serve(&self) -> Result<()> {
        let (mut group_id, mut lost) = (None, 0);
        let mut result = Ok(());
        while result.is_ok() && !self.shutdown.is_cancelled() && self.quota() > 0 {
            result = match self.insist(|| self.claim()).await {
                Ok((claim, sent)) => {
                    group_id = Some(claim.group_id);
                    if std::mem::replace(&mut lost, claim.lost) < claim.lost {
                        tracing::warn!(
                            lost,
                            "retention has removed unread messages of {}",
                            self.name
                        );
                    }
                    self.hold(claim, sent).await.or_else(|error| self.survive(error))
                }
                // Between tenures there is nothing to commit.
                Err(error) if error.is_transient() => return Ok(()),
                Err(error) => Err(error),
            };
        }
        if let Some(group_id) = group_id {
            let is_clean =
                result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Refused);
            // If this fails, the lease runs out instead.
            timeout(LAST_WAIT, self.store.leave(group_id, &self.identity, is_clean)).await.ok();
        }
        result
    }

    /// Also returns when the claim was sent.
    async fn claim(&self) -> Result<(Claim, Instant)> {
        let Self { store, name, identity, .. } = self;
        let memory = lock(&self.memory).clone();
        if let Some(memory) = memory
            && store.has_forked(&name.stream, &memory).await?
        {
            tracing::warn!("the database has lost commits that a member of {name} had seen");
        }
        let sent = Instant::now();
        let claim = store.claim(name, identity, self.options.in_flight()).await?;
        self.meters.claims.increment(1);
        if claim.awaits_failover {
            tracing::warn!("{name} waits for a failover");
        }
        let Claim { group_id, mark, .. } = claim;
        *lock(&self.memory) = Some(Memory { group_id, mark, commit: None });
        Ok((claim, sent))
    }

    /// Passes on only the errors that a new claim does not mend.
    fn survive(&self, error: Error) -> Result<()> {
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

    /// One tenure.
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
        let tenure = Tenure {
            seat: self.pulse.seat(self.identity.id, claim.generation, claimed, claim.config.lease),
            shares_held: leases.len(),
            end: self.shutdown.child_token(),
            claim,
        };

        let watching = async {
            tenure.end.run_until_cancelled(self.group_changed(&tenure, &awaited)).await;
            tenure.end.cancel();
        };
        let (result, ()) = tokio::join!(self.work(&tenure, leases), watching);
        let is_fenced = result.as_ref().is_err_and(|error| error.code() == Code::LeaseLost);
        if is_fenced || tenure.seat.standing().borrow().evicted {
            self.meters.leases_lost.increment(1);
        }
        result
    }

    async fn work(&self, tenure: &Tenure, mut leases: Vec<Lease>) -> Result<()> {
        for lease in &mut leases {
            let (group_id, max_bytes) = (tenure.claim.group_id, tenure.bytes_a_share());
            let load = || self.store.open_rows(group_id, lease, MAX_OPEN_ROWS, max_bytes);
            match tenure.end.run_until_cancelled(patiently(FOREVER, load)).await {
                Some(open) => lease.open = open.inspect_err(|_| tenure.end.cancel())?,
                None => return Ok(()),
            }
        }

        let Options { batch_size, concurrency, max_messages, .. } = self.options;
        let (workers, shift) = match batch_size {
            _ if leases.iter().any(|lease| lease.takeovers >= TAKEOVERS_BEFORE_HUNT) => {
                tracing::warn!(
                    "members of {} keep dying; running one message at a time",
                    self.name
                );
                (1, Shift::Hunt)
            }
            Some(size) if max_messages.is_some() => (1, Shift::Batches(size)),
            Some(size) => (concurrency, Shift::Batches(size)),
            None => (1, Shift::Messages(concurrency)),
        };
        let mut parts: Vec<_> = (0..workers.min(leases.len())).map(|_| Vec::new()).collect();
        for (n, lease) in leases.into_iter().enumerate() {
            parts[n % workers].push(lease);
        }

        let workers = parts.into_iter().map(|part| Worker::new(self, tenure, part, shift).run());
        join_all(workers).await.into_iter().collect()
    }

    /// Returns when a new claim would give the member something else.
    async fn group_changed(&self, tenure: &Tenure, awaited: &[Share]) {
        let mut standings = tenure.seat.standing();
        loop {
            let standing = standings.borrow_and_update().clone();
            if standing.evicted
                || standing.generation != tenure.claim.generation
                || awaited.iter().any(|share| standing.free.contains(share))
            {
                return;
            }
            if standing.overdue {
                // The pulse says so again for as long as this fails.
                self.store.refresh_group(&self.name).await.ok();
            }
            if standings.changed().await.is_err() {
                return;
            }
        }
    }
}
