//! What a member keeps from one assignment to the next, and shares with its workers.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Consumed;
use super::calls::{Commit, Identity, Memory};
use super::handler::Handler;
use super::meters::MemberMeters;
use super::poller::Poller;
use super::share_state::MAX_IN_FLIGHT;
use super::throttle::Outage;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::unique_token;
use crate::base::millis;
use crate::base::mutex::lock;
use crate::base::names::GroupName;
use crate::base::retry::{FOREVER, retrying};
use crate::base::text::storable;
use crate::db::Store;
use crate::links::hooks::Database;

/// How long a member that is ending waits for a database that is out of reach.
pub(super) const LAST_WAIT: Duration = Duration::from_secs(5);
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

/// What outlasts an assignment, in one database.
pub(super) struct Member<'h> {
    pub(super) store: Store,
    pub(super) poller: Poller,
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
        database: &Database,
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
            store: database.store.clone(),
            poller: database.poller.clone(),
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

    /// How many more messages may succeed.
    pub(super) fn quota(&self) -> u64 {
        self.options
            .max_messages
            .map_or(u64::MAX, |max| max.saturating_sub(lock(&self.consumed).handled))
    }

    /// Tries until the database answers, but not for long once the member is ending.
    pub(super) async fn retry<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let given_up = async {
            self.shutdown.cancelled().await;
            sleep(LAST_WAIT).await;
        };
        tokio::select! {
            biased;
            result = retrying(FOREVER, attempt) => result,
            () = given_up => Err(Error::new(
                Code::Unavailable,
                "the database was out of reach when this member ended",
                "What it handled since its last commit will arrive again.",
            )),
        }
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
}
