//! Erasing a key from everywhere that respool keeps its messages.
//!
//! The record comes first and the work follows in pages, so whoever finds an unfinished record can
//! finish it: this process, upkeep, or a mirror on a standby.

pub(crate) mod calls;
pub(crate) mod report;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use self::calls::{BeginErasure, Counted, ListErasures, PreviewErasure, StreamsToErase};
use self::report::{Erased, Erasure};
use crate::base::error::Result;
use crate::base::ids::{MessageId, unique_token};
use crate::base::retry::retrying;
use crate::base::text::storable_reason;
use crate::db::Store;
use crate::group::calls::client_name;
use crate::log::draft::check_key;

/// How long a step waits for a database that is out of reach.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(10));
const ASK_EVERY: Duration = Duration::from_millis(100);

/// A previewed erasure. It has changed nothing.
#[must_use = "a plan changes nothing until it is applied"]
pub struct ErasurePlan {
    store: Store,
    stream: Arc<str>,
    key: String,
    preview: BTreeMap<String, Erased>,
}

impl ErasurePlan {
    pub(crate) async fn new(store: Store, stream: Arc<str>, key: &str) -> Result<Self> {
        check_key(key)?;
        store.drain(Some(&stream)).await?;
        let mut preview = BTreeMap::new();
        for stream in store.call(StreamsToErase { stream: &stream }).await? {
            let mut counted = Counted { next: Some(MessageId::new(1)), ..Counted::default() };
            while let Some(from) = counted.next {
                let page = PreviewErasure { stream: &stream, key, from, counts: counted.counts };
                counted = store.call(page).await?;
            }
            preview.insert(stream, counted.counts);
        }
        Ok(Self { store, stream, key: key.to_owned(), preview })
    }

    /// What it would take from the stream, and from each that a cut-over has given the same messages.
    pub fn preview(&self) -> &BTreeMap<String, Erased> {
        &self.preview
    }

    /// Erases all that the key has by then, which may be more than the preview has counted.
    pub fn apply(self) -> ApplyErasure {
        ApplyErasure { plan: self, reason: None, wait: Duration::from_secs(10) }
    }
}

// By hand, since the key may be personal.
impl std::fmt::Debug for ErasurePlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ErasurePlan").field(&self.preview).finish_non_exhaustive()
    }
}

/// An erasure about to be applied. Await it for its record on each stream. It cannot be undone.
///
/// If it fails or is dropped, either nothing is erased, or upkeep finishes it.
#[derive(Debug)]
#[must_use = "nothing is erased until this is awaited"]
pub struct ApplyErasure {
    plan: ErasurePlan,
    reason: Option<String>,
    wait: Duration,
}

impl ApplyErasure {
    /// Why, for the record. It is cut to 4 KiB, and is kept, so leave the key out of it.
    pub fn reason(self, reason: &str) -> Self {
        Self { reason: Some(storable_reason(reason)), ..self }
    }

    /// How long to wait for the standbys. Those that have not finished by then are named in
    /// [`Erasure::awaited_standbys`]. Default: 10 seconds.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    async fn run(self) -> Result<Vec<Erasure>> {
        let ErasurePlan { store, stream, key, .. } = &self.plan;
        let uid = &format!("{:016x}{:016x}", unique_token(), unique_token());
        let reason = self.reason.as_deref();
        let begin = || BeginErasure { stream, key, uid, client: client_name(), reason };
        let erase = async || {
            retrying(PATIENCE, || store.call(begin())).await?;
            retrying(PATIENCE, || store.finish_erasures(stream, Some(key))).await
        };
        erase().await?;

        let began = Instant::now();
        loop {
            let records = retrying(PATIENCE, || records_of(store, stream, uid)).await?;
            if records.is_empty() {
                // A replica that lacked it has been promoted meanwhile, and has the key again.
                erase().await?;
                continue;
            }
            let is_everywhere = records.iter().all(|record| record.awaited_standbys.is_empty());
            if is_everywhere || began.elapsed() >= self.wait {
                return Ok(records);
            }
            sleep(ASK_EVERY).await;
        }
    }
}

async fn records_of(store: &Store, stream: &str, uid: &str) -> Result<Vec<Erasure>> {
    let mut records = Vec::new();
    for stream in &store.call(StreamsToErase { stream }).await? {
        records.extend(store.call(ListErasures { stream, uid: Some(uid), limit: 1 }).await?);
    }
    Ok(records)
}

impl IntoFuture for ApplyErasure {
    type Output = Result<Vec<Erasure>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
