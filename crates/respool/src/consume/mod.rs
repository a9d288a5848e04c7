//! Members: running a handler on a group's messages.
//!
//! A member's life is a row of assignments. Each begins with a claim, which reads the group's whole
//! place from the database, and ends with a commit of everything done. Any change to the group (a
//! member joining, a setting, a move) ends the assignment. All that outlives it are the calls in
//! hand, whose messages are from then on leased one by one, as a queue's jobs are.
//!
//! A crash leaves the last commit; what was handled since then arrives again, as uncertain.

mod assignments;
pub(crate) mod browse;
pub(crate) mod calls;
mod capacity;
mod context;
mod delivery;
mod failure;
mod handler;
mod job;
mod job_runner;
mod lanes;
mod member;
mod meters;
mod outcomes;
pub(crate) mod poll_connection;
pub(crate) mod poller;
mod progress;
mod reach;
pub(crate) mod read;
mod running;
mod scheduler;
mod share_state;
mod speed;
pub(crate) mod table;
mod tally;
pub mod testing;
mod throttle;
mod wanted;
mod worker;

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use self::capacity::{Capacity, Options};
pub use self::context::Context;
pub use self::delivery::{Batch, Delivery};
pub use self::failure::{Failure, FailureKind};
pub(crate) use self::handler::{Handler, for_batches, for_each};
use self::member::Member;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::base::mutex::lock;
use crate::base::names::GroupName;
use crate::links::hooks::Router;
use crate::log::calls::FindStream;
use crate::log::locate::locate;
use crate::log::position::Position;
use crate::log::settings::StreamKind;

/// What a member did before it ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Consumed {
    /// Messages that succeeded.
    pub handled: u64,
    /// Attempts that failed.
    pub failed: u64,
    /// Messages that ended dead.
    pub dead: u64,
}

/// One group that a member serves.
struct Subscription<'a> {
    router: Router,
    name: GroupName,
    handler: Handler<'a>,
    batch_size: Option<usize>,
    /// The newest payload version that the handler knows; `None` for any.
    max_version: Result<Option<u32>>,
}

impl Subscription<'_> {
    async fn find_end(&self, position: Position) -> Result<MessageId> {
        let stream = &self.name.stream;
        let store = &self.router.database_of(stream).store;
        if store.call(FindStream { stream }).await?.config.kind == StreamKind::Queue {
            let cause = format!("\"{stream}\" is a queue, whose jobs run in no one order");
            let next_step = "End the member once the queue is idle, or after a number of jobs.";
            return Err(Error::new(Code::InvalidSetting, cause, next_step));
        }
        match position {
            // It may be yet to come.
            Position::Id(id) => Ok(id.min(MessageId::END)),
            other => locate(store, stream, &store.bounds(stream).await?, other).await,
        }
    }

    /// Is a member wherever the stream lives, from one failover to the next.
    async fn follow(&self, capacity: &Arc<Capacity>) -> Result<()> {
        let Self { router, name, .. } = self;
        let end_id = match capacity.options.until_position {
            Some(position) => Some(self.find_end(position).await?),
            None => None,
        };
        loop {
            let database = router.database_of(&name.stream);
            let member = Member::new(database, self, Arc::clone(capacity), end_id)?;
            let moved = || router.moved(&name.stream, database);
            let mut has_moved = false;
            let result = member
                .run(async {
                    moved().await;
                    has_moved = true;
                })
                .await;
            match result {
                _ if has_moved => {}
                Err(error) if error.code() == Code::StreamMoved && router.has_standby() => {
                    capacity.end.run_until_cancelled(moved()).await;
                }
                result => return result,
            }
            if capacity.end.is_cancelled() {
                return Ok(());
            }
        }
    }
}

/// A member about to join its group. Await it to run it.
///
/// It divides the work with the other members, reconnects by itself, and runs until it is told
/// to end. Then it finishes what is in hand, commits and leaves. Dropping the future is like a
/// crash: handlers are cancelled, and their messages pass on when the lease runs out.
///
/// Handlers run concurrently within the task that awaits this. Give work that blocks or computes
/// for long to [`tokio::task::spawn_blocking`].
#[must_use = "nothing is consumed until this is awaited"]
pub struct Consume<'a> {
    subscriptions: Vec<Subscription<'a>>,
    options: Options,
    until: BoxFuture<'a, ()>,
}

impl<'a> Consume<'a> {
    pub(crate) fn new(
        router: Router,
        name: GroupName,
        handler: Handler<'a>,
        batch_size: Option<usize>,
        max_version: Result<Option<u32>>,
    ) -> Self {
        let subscriptions = vec![Subscription { router, name, handler, batch_size, max_version }];
        Self { subscriptions, options: Options::default(), until: Box::pin(pending()) }
    }

    async fn run(self) -> Result<Consumed> {
        let Self { subscriptions, options, until } = self;
        let capacity = &Arc::new(Capacity::new(options)?);
        let follow = async |subscription: &Subscription<'a>| {
            subscription.follow(capacity).await.inspect_err(|_| capacity.end.cancel())
        };
        let mut following = Vec::new();
        for subscription in &subscriptions {
            following.push(follow(subscription));
        }
        let ending = async {
            until.await;
            capacity.end.cancel();
            pending().await
        };
        let results = tokio::select! {
            biased;
            never = ending => never,
            results = join_all(following) => results,
        };
        results.into_iter().collect::<Result<()>>()?;
        Ok(lock(&capacity.consumed).clone())
    }

    /// Serves the group of `other` too, with that one's handler.
    ///
    /// The options are this member's and hold for all its groups together; those of `other` are not
    /// used. So the groups take turns at the calls that [`concurrency`](Self::concurrency) allows,
    /// and an error in one ends all. With [`until_idle`](Self::until_idle), it leaves each group
    /// when that is idle.
    ///
    /// ```no_run
    /// # async fn run(mails: respool::Group<String>, reports: respool::Group<u64>) -> respool::Result<()> {
    /// mails
    ///     .consume(async |mail| Ok(println!("to {}", mail.payload())))
    ///     .and(reports.consume(async |month| Ok(println!("for {}", month.payload()))))
    ///     .concurrency(8)
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn and(mut self, other: Self) -> Self {
        self.subscriptions.extend(other.subscriptions);
        self
    }

    /// How many handler calls run at once, up to 10,000. Default: 1, which gives id order.
    ///
    /// Messages of one key never overlap. Batches that run at once have no key in common.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.options.concurrency = calls;
        self
    }

    /// Cancels a handler call after this long, as a failure. Default: 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// The name that operators see. Default: the host and the process id.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// A label for the code that it runs. Plans show it, so that an operator sees whether a fix
    /// is deployed.
    pub fn version(mut self, label: impl Into<String>) -> Self {
        self.options.version = Some(label.into());
        self
    }

    /// Ends when `signal` completes.
    pub fn until(mut self, signal: impl Future + Send + 'a) -> Self {
        self.until = Box::pin(async move { drop(signal.await) });
        self
    }

    /// Ends once the whole group has nothing unread and nothing awaiting a retry. Fails if all
    /// that is left lies behind a dead letter of a strict group or waits for newer code, or if an
    /// outage has lasted for about 13 seconds.
    pub fn until_idle(mut self) -> Self {
        self.options.until_idle = true;
        self
    }

    /// Runs no message from `position` on, and ends once the group has handled or given up all
    /// before it. Other members of the group are not held back. Not for a queue.
    pub fn until_position(mut self, position: Position) -> Self {
        self.options.until_position = Some(position);
        self
    }

    /// Ends once exactly `count` messages have succeeded.
    pub fn max_messages(mut self, count: u64) -> Self {
        self.options.max_messages = Some(count);
        self
    }
}

impl<'a> IntoFuture for Consume<'a> {
    type Output = Result<Consumed>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for Consume<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: Vec<_> = self.subscriptions.iter().map(|one| &one.name).collect();
        f.debug_tuple("Consume").field(&groups).field(&self.options).finish_non_exhaustive()
    }
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// Completes at `time`; never, if there is none.
async fn alarm(time: Option<Instant>) {
    match time {
        // A timer would round a time that has come up to its next tick.
        Some(time) if time <= Instant::now() => {}
        time => or_never(time.map(sleep_until)).await,
    }
}
