//! What a member keeps from one assignment to the next, on one stream in one database.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Subscription;
use super::calls::{Identity, Memory};
use super::capacity::Capacity;
use super::handler::Handler;
use super::meters::MemberMeters;
use super::poller::Poller;
use super::share_state::MAX_IN_FLIGHT;
use super::speed::Speed;
use super::tally::Tally;
use super::throttle::Outage;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId, unique_token};
use crate::base::mutex::lock;
use crate::base::names::GroupName;
use crate::base::retry::{FOREVER, retrying};
use crate::base::text::storable;
use crate::db::Store;
use crate::links::hooks::Database;

/// How long a member that is ending waits for a database that is out of reach.
pub(super) const LAST_WAIT: Duration = Duration::from_secs(5);
const MAX_LABEL_BYTES: usize = 256;

pub(super) struct Member<'h> {
    pub(super) store: Store,
    pub(super) poller: Poller,
    pub(super) name: GroupName,
    pub(super) identity: Identity,
    pub(super) handler: Handler<'h>,
    pub(super) batch_size: Option<usize>,
    pub(super) max_version: Option<u32>,
    /// It runs no message from this id on.
    pub(super) end_id: Option<MessageId>,
    pub(super) capacity: Arc<Capacity>,
    pub(super) outage: Mutex<Outage>,
    pub(super) speed: Mutex<Speed>,
    pub(super) meters: MemberMeters,
    pub(super) memory: Mutex<Option<Memory>>,
    pub(super) shutdown: CancellationToken,
    /// It has run out of work.
    pub(super) went_idle: Notify,
    numbers: AtomicI64,
}

impl<'h> Member<'h> {
    pub(super) fn new(
        database: &Database,
        Subscription { name, handler, batch_size, max_version, .. }: &Subscription<'h>,
        capacity: Arc<Capacity>,
        end_id: Option<MessageId>,
    ) -> Result<Self> {
        if batch_size.is_some_and(|size| !(1..=100_000).contains(&size)) {
            return Err(Error::invalid_setting("a batch has 1 to 100,000 messages"));
        }
        let label = |text: &str| storable(text, MAX_LABEL_BYTES);
        let process = || format!("{}:{}", gethostname::gethostname().display(), std::process::id());
        let identity = Identity {
            id: unique_token(),
            name: capacity.options.name.as_deref().map_or_else(process, label),
            version: capacity.options.version.as_deref().map(label),
            started_at: Timestamp::now(),
        };
        let (outage, speed, memory, went_idle) = Default::default();
        Ok(Self {
            store: database.store.clone(),
            poller: database.poller.clone(),
            meters: MemberMeters::of(name),
            name: name.clone(),
            identity,
            handler: Arc::clone(handler),
            batch_size: *batch_size,
            max_version: max_version.clone()?,
            end_id,
            shutdown: capacity.end.child_token(),
            capacity,
            outage,
            speed,
            memory,
            went_idle,
            numbers: AtomicI64::new(1),
        })
    }

    /// How many of a share's messages may be taken and not committed.
    pub(super) fn in_flight(&self) -> usize {
        MAX_IN_FLIGHT.max(self.batch_size.unwrap_or(self.capacity.options.concurrency))
    }

    /// A number that it has not used yet, for a call or as the token of some jobs.
    pub(super) fn next_number(&self) -> i64 {
        self.numbers.fetch_add(1, Ordering::Relaxed)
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

    pub(super) fn remember_mark(&self, mark: Mark) {
        self.remember(|memory| memory.mark = memory.mark.or_later(mark));
    }

    /// Counts the time of a call of so many `messages`, if it was timed.
    pub(super) fn note_duration(&self, began: Option<Instant>, messages: usize) {
        if let Some(took) = began.map(|began| began.elapsed()) {
            self.meters.handler_duration.record(took);
            let cost = took.div_f64((messages * self.capacity.options.concurrency) as f64);
            lock(&self.speed).note(cost);
        }
    }

    /// Counts what a commit has landed.
    pub(super) fn note_committed<'t>(&self, tallies: impl Iterator<Item = &'t Tally>) {
        for tally in tallies {
            self.meters.handled.increment(tally.count);
            self.meters.repeated.increment(tally.repeats);
        }
    }
}
