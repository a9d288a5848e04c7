//! Members: running a handler on a group's messages.
//!
//! A member's life is a row of assignments. Each begins with a claim, which reads the group's whole
//! place from the database, and ends with a commit of everything done. Any change to the group (a
//! member joining, a setting, a move) ends the assignment, so nothing in memory outlives a change.
//!
//! A crash leaves the last commit; what was handled since then arrives again, as uncertain.

mod assignments;
pub(crate) mod browse;
pub(crate) mod calls;
mod delivery;
mod failure;
mod handler;
mod lanes;
mod member;
mod meters;
pub(crate) mod poll_connection;
pub(crate) mod poller;
mod progress;
mod reach;
pub(crate) mod read;
mod scheduler;
mod share_state;
mod throttle;
mod worker;

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

pub use self::delivery::{Batch, Delivery};
pub use self::failure::Failure;
pub(crate) use self::handler::{Handler, for_batches, for_each};
use self::member::{Member, Options};
use crate::base::code::Code;
use crate::base::error::Result;
use crate::base::mutex::lock;
use crate::base::names::GroupName;
use crate::links::hooks::Router;

pub(crate) const SQL: &str =
    sql_files!["batches", "choose", "claim", "due", "poll", "read", "verdicts"];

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

/// A member about to join its group. Await it to run it.
///
/// It divides the shares with the other members, reconnects by itself, and runs until it is told
/// to end. Then it finishes what is in hand, commits and leaves. Dropping the future is like a
/// crash: handlers are cancelled, and the shares pass on when the lease runs out.
///
/// Handlers run concurrently within the task that awaits this. Give work that blocks or computes
/// for long to [`tokio::task::spawn_blocking`].
#[must_use = "nothing is consumed until this is awaited"]
pub struct Consume<'a> {
    router: Router,
    name: GroupName,
    handler: Handler<'a>,
    options: Options,
    until: BoxFuture<'a, ()>,
}

impl<'a> Consume<'a> {
    pub(crate) fn new(
        router: Router,
        name: GroupName,
        handler: Handler<'a>,
        batch_size: Option<usize>,
    ) -> Self {
        let options = Options { batch_size, ..Options::default() };
        let until = Box::pin(std::future::pending());
        Self { router, name, handler, options, until }
    }

    /// Is a member wherever the stream lives, from one failover to the next.
    async fn run(self) -> Result<Consumed> {
        let Self { router, name, handler, options, mut until } = self;
        let mut consumed = Consumed::default();
        loop {
            let database = router.database_of(&name.stream);
            let member =
                Member::new(database, name.clone(), handler.clone(), options.clone(), consumed)?;
            let (mut has_ended, mut has_moved) = (false, false);
            let result = member
                .run(async {
                    tokio::select! {
                        () = &mut until => has_ended = true,
                        () = router.moved(&name.stream, database) => has_moved = true,
                    }
                })
                .await;
            consumed = lock(&member.consumed).clone();
            match result {
                _ if has_moved => {}
                Err(error) if error.code() == Code::StreamMoved && router.has_standby() => {
                    if has_ended {
                        return Ok(consumed);
                    }
                    tokio::select! {
                        () = &mut until => return Ok(consumed),
                        () = router.moved(&name.stream, database) => {}
                    }
                }
                result => return result.map(|()| consumed),
            }
        }
    }

    /// How many handler calls run at once, up to 10,000. Default: 1, which gives id order.
    ///
    /// Messages of one key never overlap. Batches that run at once are from different shares.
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
    /// that is left lies behind a dead letter of a strict group.
    pub fn until_idle(mut self) -> Self {
        self.options.until_idle = true;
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
        f.debug_tuple("Consume").field(&self.name).field(&self.options).finish_non_exhaustive()
    }
}
