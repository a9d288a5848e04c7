//! Imports and exports. Each works in *attempts*: one begins from what is stored, and after any
//! passing fault the next does the same. So a lost answer and a killed process are the same case.

mod convert;
pub(super) mod export;
pub(super) mod import;
pub(super) mod merge;
mod pack;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::calls::{BeginLink, LinkState, NoteHalt};
use super::driver::Topic;
use super::link::{Direction, Link, Links};
use super::{Kafka, survey};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, unique_token};
use crate::db::Store;
use crate::links::standby::router::Database;

/// How often a link with nothing to copy shows that it is alive.
const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a run that does not follow goes on trying.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long an attempt has to finish what is in hand.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// What a run of an import or an export has done.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// The stream's name.
    pub stream: String,
    /// How many messages this run is known to have copied.
    pub copied: u64,
    /// How the link stands now.
    #[serde(flatten)]
    pub link: Link,
}

/// When a run ends by itself, or is told to.
struct Ending {
    once: bool,
    signal: BoxFuture<'static, ()>,
}

impl Default for Ending {
    fn default() -> Self {
        Self { once: false, signal: Box::pin(std::future::pending()) }
    }
}

impl fmt::Debug for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ending").field("once", &self.once).finish_non_exhaustive()
    }
}

/// What lasts from one attempt to the next.
#[derive(Debug)]
struct Run {
    kafka: Kafka,
    direction: Direction,
    stream: String,
    topic: String,
    accepts_gap: bool,
    runner: i64,
    has_begun: AtomicBool,
    copied: AtomicU64,
    shutdown: CancellationToken,
}

impl Run {
    fn new(kafka: Kafka, direction: Direction, stream: &str, topic: &str) -> Self {
        Self {
            kafka,
            direction,
            stream: stream.to_owned(),
            topic: topic.to_owned(),
            accepts_gap: false,
            runner: unique_token(),
            has_begun: AtomicBool::new(false),
            copied: AtomicU64::new(0),
            shutdown: CancellationToken::new(),
        }
    }

    /// Takes the link over. `offsets` and `from` are where a new one begins.
    async fn begin(
        &self,
        store: &Store,
        topic: &Topic,
        offsets: &[u64],
        from: Option<MessageId>,
    ) -> Result<LinkState> {
        let begin = BeginLink {
            stream: &self.stream,
            direction: self.direction,
            brokers: self.kafka.remote.brokers(),
            topic: &topic.name,
            topic_id: &topic.id,
            offsets,
            from,
            runner: self.runner,
            is_new: !self.has_begun.load(Ordering::Relaxed),
        };
        let link = store.call(begin).await?;
        self.has_begun.store(true, Ordering::Relaxed);
        Ok(link)
    }

    /// Keeps an eye on Kafka's groups for as long as `work` takes.
    async fn surveying(
        &self,
        store: &Store,
        link: &LinkState,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        tokio::select! {
            result = work => result,
            never = survey::keep_looking(store, &self.kafka.remote, &self.stream, link) => match never {},
        }
    }

    fn count(&self, copied: usize) {
        self.copied.fetch_add(copied as u64, Ordering::Relaxed);
    }

    /// Makes attempts until one ends well, a fault lasts or `ending` says so.
    async fn drive<F>(&self, ending: Ending, attempt: impl Fn(Database) -> F) -> Result<Copied>
    where
        F: Future<Output = Result<()>>,
    {
        let told_to_end = async {
            ending.signal.await;
            self.shutdown.cancel();
            sleep(LAST_WAIT).await;
        };
        let result = tokio::select! {
            result = self.make_attempts(ending.once, attempt) => result,
            () = told_to_end => Ok(()),
        };
        let (store, stream) = (self.kafka.store(&self.stream), self.stream.as_str());
        if let Err(error) = &result {
            // A replaced topic halts the link before this run has taken it over.
            let runner = Some(self.runner).filter(|_| error.code() != Code::TopicReplaced);
            let note = NoteHalt { stream, direction: self.direction, runner, cause: error.cause() };
            timeout(LAST_WAIT, store.call(note)).await.ok();
        }
        result?;
        let link = Links::new(store.clone(), stream.into()).find(Some(&self.topic)).await?;
        Ok(Copied { stream: stream.to_owned(), copied: self.copied.load(Ordering::Relaxed), link })
    }

    async fn make_attempts<F>(&self, once: bool, attempt: impl Fn(Database) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let router = &self.kafka.router;
        let (mut pause, mut failing_since) = (SHORTEST_PAUSE, Instant::now());
        while !self.shutdown.is_cancelled() {
            let (database, copied) =
                (router.database_of(&self.stream), self.copied.load(Ordering::Relaxed));
            let error = tokio::select! {
                result = attempt(database.clone()) => match result {
                    Ok(()) => break,
                    Err(error) => error,
                },
                () = router.moved(&self.stream, database), if router.has_standby() => continue,
            };
            let is_fault = error.code() != Code::StreamChanged;
            if !is_fault || self.copied.load(Ordering::Relaxed) > copied {
                (pause, failing_since) = (SHORTEST_PAUSE, Instant::now());
            }
            let awaits_failover = router.has_standby()
                && matches!(error.code(), Code::StreamMoved | Code::StreamIsStandby);
            if !(error.is_transient() || awaits_failover)
                || (once && failing_since.elapsed() > PATIENCE)
            {
                return Err(error);
            }
            if is_fault {
                tracing::warn!(%error, "the {} begins again from its stored position", self.direction);
            }
            self.shutdown.run_until_cancelled(sleep(pause)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        Ok(())
    }
}

/// Ends an attempt, so that the next one sees things anew.
fn begin_again(cause: &str) -> Error {
    Error::new(Code::StreamChanged, cause, "Start it again.")
}

/// The number of each next step. The database takes a step only if it has seen the one before.
struct Turns(i64);

impl Turns {
    fn of(link: &LinkState) -> Self {
        Self(link.turn.unwrap_or_default())
    }

    fn take(&mut self) -> i64 {
        self.0 += 1;
        self.0 - 1
    }
}
