//! A client's producers: one for each stream in each database that it has produced to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Receipt;
use super::appender::{Appender, Commit};
use super::batcher::Producer;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::mutex::lock;
use crate::db::Store;
use crate::links::hooks::{Database, Router};
use crate::log::packed::Packed;

/// How long a produce waits for a planned failover to end, if the client knows the standby.
const HANDOVER_WAIT: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// How long an old primary has to answer once its successor is known.
const LAST_ANSWER: Duration = Duration::from_secs(2);

/// By the index of the database, and the stream's name.
type ByStream = BTreeMap<usize, BTreeMap<Arc<str>, Arc<Producer>>>;

#[derive(Debug)]
pub(crate) struct Producers {
    router: Router,
    by_stream: Mutex<ByStream>,
}

impl Producers {
    pub(crate) fn new(router: Router) -> Self {
        Self { router, by_stream: Mutex::default() }
    }

    pub(super) fn store(&self, stream: &str) -> &Store {
        &self.router.database_of(stream).store
    }

    /// Produces wherever the stream lives. Every message pays for the size of this future, so what
    /// few of them need is boxed.
    pub(super) async fn produce(
        &self,
        stream: &Arc<str>,
        packed: Packed,
        commit: Commit,
    ) -> Result<Receipt> {
        let packed = Arc::new(packed);
        if self.router.has_standby() {
            return Box::pin(self.produce_and_follow(stream, packed, commit)).await;
        }
        self.produce_in(self.router.first(), stream, packed, commit).await
    }

    /// Follows the stream if it moves meanwhile.
    async fn produce_and_follow(
        &self,
        stream: &Arc<str>,
        packed: Arc<Packed>,
        commit: Commit,
    ) -> Result<Receipt> {
        let began = Instant::now();
        loop {
            let database = self.router.database_of(stream);
            let left_behind = async {
                self.router.moved(stream, database).await;
                sleep(LAST_ANSWER).await;
            };
            let result = tokio::select! {
                result = self.produce_in(database, stream, Arc::clone(&packed), commit) => result,
                () = left_behind => Err(Error::new(
                    Code::OutcomeUnknown,
                    format!("stream \"{stream}\" failed over before the old primary had answered"),
                    "Produce it again; with idempotency keys, a repeat is dropped.",
                )),
            };
            match result.as_ref().map_err(Error::code) {
                Err(Code::StreamMoved | Code::StreamIsStandby)
                    if began.elapsed() < HANDOVER_WAIT =>
                {
                    timeout(RETRY_EVERY, self.router.moved(stream, database)).await.ok();
                }
                Err(Code::Unavailable)
                    if self.router.database_of(stream).index != database.index => {}
                _ => return result,
            }
        }
    }

    async fn produce_in(
        &self,
        database: &Database,
        stream: &Arc<str>,
        packed: Arc<Packed>,
        commit: Commit,
    ) -> Result<Receipt> {
        let known =
            lock(&self.by_stream).get(&database.index).and_then(|own| own.get(stream)).cloned();
        let producer = match known {
            Some(producer) => producer,
            None => {
                // Looked up first, so that unknown names take no room here.
                let open = Appender::open(database.store.clone(), Arc::clone(stream));
                let appender = Box::pin(open).await?;
                let mut all = lock(&self.by_stream);
                let entry = all.entry(database.index).or_default().entry(Arc::clone(stream));
                Arc::clone(entry.or_insert_with(|| Producer::start(appender)))
            }
        };
        match commit {
            Commit::Shared => producer.enqueue(packed).await,
            Commit::Own => Box::pin(producer.append(&packed)).await,
        }
    }
}
