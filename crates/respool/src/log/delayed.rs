//! Listing and cancelling the messages that wait for their time.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::draft::check_key;
use super::message::Content;
use crate::base::error::{Error, Result};
use crate::db::Store;
use crate::db::call::calls;
use crate::db::transaction::Transaction;

const PAGE: u32 = 1000;

/// A selection of a stream's delayed messages, and of its twin's in a cut-over. At first it is all.
#[derive(Debug, Clone)]
#[must_use]
pub struct DelayedMessages {
    store: Store,
    stream: Arc<str>,
    filter: Filter,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Filter {
    key: Option<String>,
    idempotency_key: Option<String>,
    produced_until: Option<Timestamp>,
}

/// A message that waits for its time.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct DelayedMessage {
    /// When it enters the stream.
    #[serde(rename = "due_at")]
    pub deliver_at: Timestamp,
    /// When it was produced.
    #[serde(rename = "time")]
    pub produced_at: Timestamp,
    /// The message.
    #[serde(rename = "record")]
    pub content: Content,
    change: i64,
}

/// Where a page ends.
#[derive(Serialize)]
pub(crate) struct After {
    due_at: Timestamp,
    change: i64,
}

/// How many delayed messages are selected.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DelayedCount {
    /// Their number.
    pub count: u64,
    /// When the first of them is due.
    pub first_due: Option<Timestamp>,
    /// When the last of them is due.
    pub last_due: Option<Timestamp>,
    /// When the latest of them was produced.
    pub newest: Option<Timestamp>,
}

calls! {
    ListDelays<'a> = list_delays(
        stream: &'a str,
        filter: &'a Filter,
        after: Option<After>,
        limit: u32,
    ) -> Vec<DelayedMessage>, reads;
    CountDelays<'a> = count_delays(stream: &'a str, filter: &'a Filter) -> DelayedCount, reads;
    /// Cancels a page of them, and says how many.
    CancelDelays<'a> = cancel_delays(stream: &'a str, filter: &'a Filter) -> u64;
}

impl DelayedMessages {
    pub(crate) fn new(store: Store, stream: Arc<str>) -> Self {
        Self { store, stream, filter: Filter::default() }
    }

    /// Only those with this key.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.filter.key = Some(key.into());
        self
    }

    /// Only the one with this idempotency key.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.filter.idempotency_key = Some(key.into());
        self
    }

    /// Only those that were produced at or before `time`. With [`DelayedCount::newest`], it keeps a
    /// cancellation to those that were counted.
    pub fn produced_until(mut self, time: Timestamp) -> Self {
        self.filter.produced_until = Some(time);
        self
    }

    /// Takes in what transactions have committed, and fires what is due.
    async fn settle(&self) -> Result<()> {
        let Filter { key, idempotency_key, .. } = &self.filter;
        key.iter().chain(idempotency_key).try_for_each(|key| check_key(key))?;
        self.store.drain(Some(&self.stream)).await
    }

    /// How many there are.
    pub async fn count(&self) -> Result<DelayedCount> {
        self.settle().await?;
        self.store.call(CountDelays { stream: &self.stream, filter: &self.filter }).await
    }

    /// The next ones to be due after `after`: at most 1,000, or about 16 MiB. Empty at the end.
    pub async fn page(&self, after: Option<&DelayedMessage>) -> Result<Vec<DelayedMessage>> {
        self.settle().await?;
        let after = after.map(|last| After { due_at: last.deliver_at, change: last.change });
        let (stream, filter) = (&self.stream, &self.filter);
        self.store.call(ListDelays { stream, filter, after, limit: PAGE }).await
    }

    /// Cancels them, and says how many. One that has entered the stream is not among them.
    ///
    /// It commits every 10,000. If it fails or is dropped, run it again for the rest.
    pub async fn cancel(self) -> Result<u64> {
        self.settle().await?;
        let cancel = || CancelDelays { stream: &self.stream, filter: &self.filter };
        let mut cancelled = 0;
        while let count @ 1.. = self.store.call(cancel()).await? {
            cancelled += count;
        }
        Ok(cancelled)
    }

    /// Cancels them when `transaction` commits. They must be selected by a key or by an idempotency
    /// key, and by nothing else.
    pub async fn cancel_within<X: Transaction>(self, transaction: &mut X) -> Result<()> {
        let (sql, key) = match &self.filter {
            Filter { key: Some(key), idempotency_key: None, produced_until: None } => {
                ("SELECT respool.cancel_delayed($1, key => convert_from($2, 'UTF8'))", key)
            }
            Filter { key: None, idempotency_key: Some(key), produced_until: None } => (
                "SELECT respool.cancel_delayed($1, idempotency_key => convert_from($2, 'UTF8'))",
                key,
            ),
            _ => {
                let cause = "a transaction cancels either by key or by idempotency key";
                return Err(Error::invalid_setting(cause));
            }
        };
        check_key(key)?;
        self.store.run_within(transaction, sql, &self.stream, key.as_bytes()).await
    }
}
