//! A member from joining to leaving: one tenure after another.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Consumed;
use super::handler::Handler;
use super::holding::{MAX_BYTES, MAX_IN_FLIGHT, MAX_OPEN_ROWS};
use super::throttle::Outage;
use super::worker::{Shift, Tenure, Worker};
use crate::model::code::{Code, ErrorKind};
use crate::model::error::{Error, Result};
use crate::model::ids::{Share, unique_token};
use crate::model::millis;
use crate::model::names::GroupName;
use crate::model::text::storable;
use crate::runtime::{FOREVER, Home, MemberMeters, Pulse, lock, patiently};
use crate::store::{Claim, Commit, Identity, Memory, Store};

/// How long a member that is ending waits for a database that is out of reach.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// How often a busy member asks whether its group is idle. An idle one asks at once.
const IDLE_CHECK_EVERY: Duration = Duration::from_millis(500);
/// After this many holders in a row have died, messages run one at a time.
const TAKEOVERS_BEFORE_HUNT: u32 = 2;
const MAX_LABEL_BYTES: usize = 256;

#[derive(Debug, Clone)]
pub(super) struct Options {
    pub(super) batch_size: Option<usize>,
    pub(super) concurrency: usize,
    pub(super) timeout: Duration,
    pub(super) name: Option<String>,
    pub(super) version: Option<String>,
    pub(super) until_idle: bool,
    pub(super) max_messages: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            batch_size: None,
            concurrency: 1,
            timeout: Duration::from_secs(600),
            name: None,
            version: None,
            until_idle: false,
            max_messages: None,
        }
    }
}

impl Options {
    /// How many of a share's messages may be taken and not committed.
    pub(super) fn in_flight(&self) -> usize {
        MAX_IN_FLIGHT.max(self.batch_size.unwrap_or(self.concurrency))
    }
}

/// What outlasts a tenure, in one database.
pub(super) struct Member<'h> {
    pub(super) store: Store,
    pub(super) pulse: Pulse,
    pub(super) name: GroupName,
    pub(super) identity: Identity,
    pub(super) handler: Handler<'h>,
    pub(super) options: Options,
    pub(super) outage: Mutex<Outage>,
    pub(super) consumed: Mutex<Consumed>,
    pub(super) meters: MemberMeters,
    pub(super) memory: Mutex<Option<Memory>>,
    pub(super) shutdown: CancellationToken,
    /// A worker has run out of work.
    pub(super) went_idle: Notify,
    /// A worker has ended an outage, for whose next probe the others are waiting.
    pub(super) recovered: Notify,
}

impl<'h> Member<'h> {
    pub(super) fn new(
        home: &Home,
        name: GroupName,
        handler: Handler<'h>,
        options: Options,
        consumed: Consumed,
    ) -> Result<Self> {
        if !(1..=10_000).contains(&options.concurrency) {
            return Err(Error::invalid_setting("concurrency is between 1 and 10,000"));
        }
        if options.batch_size.is_some_and(|size| !(1..=100_000).contains(&size)) {
            return Err(Error::invalid_setting("a batch has 1 to 100,000 messages"));
        }
        millis::check("a handler's timeout", options.timeout, Duration::from_millis(1))?;
        let label = |text: &str| storable(text, MAX_LABEL_BYTES);
        let process = || format!("{}:{}", gethostname::gethostname().display(), std::process::id());
        let identity = Identity {
            id: unique_token(),
            name: options.name.as_deref().map_or_else(process, label),
            version: options.version.as_deref().map(label),
            started_at: Timestamp::now(),
        };
        let (outage, memory, shutdown, went_idle, recovered) = Default::default();
        Ok(Self {
            store: home.store.clone(),
            pulse: home.pulse.clone(),
            meters: MemberMeters::of(&name),
            name,
            identity,
            handler,
            options,
            outage,
            consumed: Mutex::new(consumed),
            memory,
            shutdown,
            went_idle,
            recovered,
        })
    }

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

    /// How many more messages may succeed.
    pub(super) fn quota(&self) -> u64 {
        self.options
            .max_messages
            .map_or(u64::MAX, |max| max.saturating_sub(lock(&self.consumed).handled))
    }

    /// Tries until the database answers, but not for long once the member is ending.
    pub(super) async fn insist<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let given_up = async {
            self.shutdown.cancelled().await;
            sleep(LAST_WAIT).await;
        };
        tokio::select! {
            biased;
            result = patiently(FOREVER, attempt) => result,
            () = given_up => Err(Error::new(
                Code::Unavailable,
                "the database was out of reach when this member ended",
                "What it handled since its last commit will arrive again.",
            )),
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
        let claim =
            store.claim(name, identity, MAX_OPEN_ROWS, MAX_BYTES, self.options.in_flight()).await?;
        self.meters.claims.increment(1);
        if claim.awaits_failover {
            tracing::warn!("{name} waits for a failover");
        }
        let Claim { group_id, era, mark, .. } = claim;
        *lock(&self.memory) = Some(Memory { group_id, era, mark, commit: None });
        Ok((claim, sent))
    }

    /// Adds to what this member has seen of the database.
    pub(super) fn remember(&self, add: impl FnOnce(&mut Memory)) {
        lock(&self.memory).as_mut().map(add);
    }

    /// Remembers and counts a commit that has landed.
    pub(super) fn note_commit(&self, Commit { shares, .. }: &Commit) {
        self.remember(|memory| memory.commit = shares.first().cloned());
        self.meters.handled.increment(shares.iter().map(|share| share.count).sum());
        self.meters.repeated.increment(shares.iter().map(|share| share.repeats).sum());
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

        let working =
            join_all(parts.into_iter().map(|part| Worker::new(self, &tenure, part, shift).run()));
        let watching = async {
            tenure.end.run_until_cancelled(self.group_changed(&tenure, &awaited)).await;
            tenure.end.cancel();
        };
        let result: Result<()> = tokio::join!(working, watching).0.into_iter().collect();
        let is_fenced = result.as_ref().is_err_and(|error| error.code() == Code::LeaseLost);
        if is_fenced || tenure.seat.standing().borrow().evicted {
            self.meters.leases_lost.increment(1);
        }
        result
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
