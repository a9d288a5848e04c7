//! Producing: one message, an atomic batch, or either inside a caller's transaction.
//!
//! A receipt means that the messages are durable. An error means that none of them is stored,
//! unless its kind is `OutcomeUnknown`.

mod appender;
mod batcher;
mod crowding;
mod meters;
mod producers;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::Serialize;

use self::appender::Commit;
pub(crate) use self::producers::Producers;
use super::draft::Draft;
use super::packed::Packed;
use super::payload::Encode;
use crate::base::error::Result;
use crate::base::fields::is_zero;
use crate::base::ids::MessageId;
use crate::db::transaction::Transaction;

/// Proof that a produce is durable.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// How many messages were stored.
    pub produced: u64,
    /// How many of those wait for a later time, and so have no id yet.
    #[serde(skip_serializing_if = "is_zero")]
    pub delayed: u64,
    /// How many were dropped, as their idempotency key had been seen.
    pub duplicates: u64,
    /// The id of the first stored message, if that is known yet. The others follow it.
    ///
    /// While many processes produce to one stream, a single message gets its id a moment later.
    pub first_id: Option<MessageId>,
}

/// One message about to be produced. Await it, or pass it a transaction.
///
/// Concurrent calls share one commit. If the future is dropped, the message may still be stored.
#[derive(Debug)]
#[must_use = "nothing is produced until this is awaited"]
pub struct Produce<'a, T> {
    producers: &'a Producers,
    stream: &'a Arc<str>,
    draft: Draft<'a, T>,
    version: Option<u32>,
}

impl<'a, T: Encode> Produce<'a, T> {
    pub(crate) fn new(
        producers: &'a Producers,
        stream: &'a Arc<str>,
        draft: Draft<'a, T>,
        version: Option<u32>,
    ) -> Self {
        Self { producers, stream, draft, version }
    }

    /// See [`Draft::key`].
    pub fn key(self, key: impl Into<Cow<'a, str>>) -> Self {
        Self { draft: self.draft.key(key), ..self }
    }

    /// See [`Draft::idempotency_key`].
    pub fn idempotency_key(self, key: impl Into<Cow<'a, str>>) -> Self {
        Self { draft: self.draft.idempotency_key(key), ..self }
    }

    /// See [`Draft::header`].
    pub fn header(self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) -> Self {
        Self { draft: self.draft.header(name, value), ..self }
    }

    /// See [`Draft::subject`].
    pub fn subject(self, subject: impl Into<Cow<'a, str>>) -> Self {
        Self { draft: self.draft.subject(subject), ..self }
    }

    /// See [`Draft::version`].
    pub fn version(self, version: u32) -> Self {
        Self { draft: self.draft.version(version), ..self }
    }

    /// See [`Draft::delay`].
    pub fn delay(self, delay: Duration) -> Self {
        Self { draft: self.draft.delay(delay), ..self }
    }

    /// See [`Draft::deliver_at`].
    pub fn deliver_at(self, time: Timestamp) -> Self {
        Self { draft: self.draft.deliver_at(time), ..self }
    }

    /// See [`Draft::replace`].
    pub fn replace(self) -> Self {
        Self { draft: self.draft.replace(), ..self }
    }

    /// See [`Draft::traced`].
    #[cfg(feature = "opentelemetry")]
    pub fn traced(self) -> Self {
        Self { draft: self.draft.traced(), ..self }
    }

    /// See [`ProduceBatch::within`].
    pub fn within<X: Transaction>(
        self,
        transaction: &mut X,
    ) -> impl Future<Output = Result<()>> + Send {
        ProduceBatch::new(self.producers, self.stream, [self.draft], self.version)
            .within(transaction)
    }
}

impl<'a, T: Encode> IntoFuture for Produce<'a, T> {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let (producers, stream, packed) =
            (self.producers, self.stream, Packed::of([self.draft], self.version));
        Box::pin(async move { producers.produce(stream, packed?, Commit::Shared).await })
    }
}

/// Messages about to be produced together: all or none, with consecutive ids.
///
/// If the future is dropped, they may still be stored.
#[derive(Debug)]
#[must_use = "nothing is produced until this is awaited"]
pub struct ProduceBatch<'a> {
    producers: &'a Producers,
    stream: &'a Arc<str>,
    packed: Result<Packed>,
}

impl<'a> ProduceBatch<'a> {
    pub(crate) fn new<'d, T: Encode + 'd>(
        producers: &'a Producers,
        stream: &'a Arc<str>,
        drafts: impl IntoIterator<Item = Draft<'d, T>>,
        version: Option<u32>,
    ) -> Self {
        Self { producers, stream, packed: Packed::of(drafts, version) }
    }

    /// Produces when `transaction` commits, and not at all if it rolls back.
    ///
    /// However long the transaction stays open, nobody waits for it. Ids are given after the
    /// commit, so there is no receipt; duplicates are dropped then, and counted by the stream.
    ///
    /// If this fails or is dropped, roll the transaction back.
    pub async fn within<X: Transaction>(self, transaction: &mut X) -> Result<()> {
        self.producers
            .store(self.stream)
            .produce_within(transaction, self.stream, &self.packed?)
            .await
    }
}

impl<'a> IntoFuture for ProduceBatch<'a> {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(
            async move { self.producers.produce(self.stream, self.packed?, Commit::Own).await },
        )
    }
}
