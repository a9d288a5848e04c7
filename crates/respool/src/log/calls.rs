//! Streams: their settings, and finding ids in them.

use jiff::Timestamp;
use serde::Deserialize;
use serde::Serialize;
use serde_json::Value;

use super::labels::Kind;
use super::message::Envelope;
use super::registered::Registered;
use super::settings::StreamConfig;
use crate::base::code::Code;
use crate::base::error::Result;
use crate::base::fields::{Stored, known_fields};
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, Share};
use crate::db::Store;
use crate::db::call::calls;

#[derive(Debug, Deserialize)]
pub(crate) struct StoredStream {
    /// Changes with the settings.
    pub(crate) revision: String,
    #[serde(flatten, deserialize_with = "known_fields")]
    pub(crate) config: StreamConfig,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Bounds {
    pub(crate) floor: MessageId,
    pub(crate) head: MessageId,
    #[serde(flatten)]
    pub(crate) mark: Mark,
    pub(crate) shares: u16,
    /// The database's clock.
    pub(crate) time: Timestamp,
}

#[derive(Default, Deserialize)]
pub(crate) struct Measured {
    /// One for each span that was asked about.
    pub(crate) spans: Vec<Measure>,
    pub(crate) first_time: Option<Timestamp>,
    pub(crate) last_time: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(crate) struct Measure {
    pub(crate) count: u64,
    pub(crate) first_id: Option<MessageId>,
    pub(crate) last_id: Option<MessageId>,
}

#[derive(Deserialize)]
pub(crate) struct LookedUp {
    message: Option<Envelope>,
    wants_index: bool,
}

/// Some ids of one share.
#[derive(Serialize)]
pub(crate) struct Span<'a> {
    share: Share,
    ids: &'a IdSet,
}

impl<'a> Span<'a> {
    pub(crate) fn all(spans: &'a [(Share, IdSet)]) -> Vec<Self> {
        spans.iter().map(|(share, ids)| Self { share: *share, ids }).collect()
    }
}

#[derive(Deserialize)]
pub(crate) struct LostAnswer {
    pub(crate) first_id: MessageId,
    /// Counted from 1.
    pub(crate) duplicate_delays: Vec<i32>,
}

calls! {
    RegisterStream<'a> = register_stream(
        stream: &'a str,
        settings: Value,
    ) -> Registered<StreamConfig>;
    FindStream<'a> = find_stream(stream: &'a str) -> StoredStream, reads;
    ConfigureStream<'a> = configure_stream(stream: &'a str, changes: Value) -> Stored<StreamConfig>;
    StreamRate<'a> = stream_rate(stream: &'a str) -> Option<f64>, reads;
    StreamBounds<'a> = stream_bounds(stream: &'a str) -> Bounds, reads;
    /// Checks that `id` is retained or is the head, or finds the first message from `time` on.
    /// Fails if that message has expired.
    Locate<'a> = locate(
        stream: &'a str,
        id: Option<MessageId>,
        time: Option<Timestamp>,
    ) -> MessageId, reads;
    /// The id that lies `distance` messages from the given positions, on their shares.
    LocateByDistance<'a> = locate_by_distance(
        stream: &'a str,
        positions: &'a [Option<MessageId>],
        distance: i64,
        subjects: &'a [String],
    ) -> MessageId, reads;
    /// The first retained message at or after `time`, or the head.
    IdByTime<'a> = id_by_time(stream: &'a str, time: Timestamp) -> MessageId, reads;
    TimeById<'a> = time_by_id(stream: &'a str, id: MessageId) -> Option<Timestamp>, reads;
    /// Fails with the error that names the oldest retained message.
    RefuseExpired<'a> = refuse_expired(stream: &'a str), reads;
    /// Fails if the append that `mark` names is no longer in the stream.
    VerifyMark = verify_mark(mark: Mark), reads;
    MeasureSpans<'a> = measure_spans(
        stream: &'a str,
        spans: &'a [Span<'a>],
        subjects: &'a [String],
    ) -> Measured, reads;
    CountGone<'a> = count_gone(stream: &'a str, spans: &'a [Span<'a>]) -> u64, reads;
    LookUp<'a> = look_up(stream: &'a str, key: &'a str) -> LookedUp, reads;
    WantKeyIndex<'a> = want_key_index(stream: &'a str);
    /// An append's answer that was lost. `None`: it did not happen, and never will.
    ResolveAppend<'a> = resolve_append(stream: &'a str, request: i64) -> Option<LostAnswer>;
    /// The open transactions that have produced to the stream.
    OpenProducers<'a> = open_producers(stream: &'a str) -> Vec<String>;
    /// Removes some chunks of a deleted stream, and says whether there may be more.
    EraseDeleted = erase_deleted() -> bool;
}

impl Store {
    pub(crate) async fn bounds(&self, stream: &str) -> Result<Bounds> {
        self.drain(Some(stream)).await?;
        self.call(StreamBounds { stream }).await
    }

    /// Looks first, since only a producer may create a stream.
    pub(crate) async fn register_stream(
        &self,
        stream: &str,
        settings: &StreamConfig,
    ) -> Result<Registered<StreamConfig>> {
        match self.call(FindStream { stream }).await {
            Ok(stored) => {
                Ok(Registered { created: false, config: stored.config, differing: Vec::new() })
            }
            Err(error) if error.code() == Code::UnknownStream => {
                self.call(RegisterStream { stream, settings: settings.to_store() }).await
            }
            Err(error) => Err(error),
        }
    }

    /// Fails unless `id` is retained or is the head.
    pub(crate) async fn locate_id(&self, stream: &str, id: MessageId) -> Result<MessageId> {
        self.call(Locate { stream, id: Some(id.min(MessageId::END)), time: None }).await
    }

    /// Counts only what a reader with `subjects` is given.
    pub(crate) async fn measure(
        &self,
        stream: &str,
        spans: &[(Share, IdSet)],
        subjects: &[String],
    ) -> Result<Measured> {
        if spans.is_empty() {
            return Ok(Measured::default());
        }
        self.call(MeasureSpans { stream, spans: &Span::all(spans), subjects }).await
    }

    /// How many messages of `spans` have been compacted or erased.
    pub(crate) async fn count_gone(&self, stream: &str, spans: &[(Share, IdSet)]) -> Result<u64> {
        if spans.is_empty() {
            return Ok(0);
        }
        self.call(CountGone { stream, spans: &Span::all(spans) }).await
    }

    /// The latest message with `key`, unless that is a tombstone.
    pub(crate) async fn look_up(&self, stream: &str, key: &str) -> Result<Option<Envelope>> {
        self.drain(Some(stream)).await?;
        let LookedUp { message, wants_index } = self.call(LookUp { stream, key }).await?;
        if wants_index {
            // A server that cannot write must still answer.
            self.call(WantKeyIndex { stream }).await.ok();
        }
        Ok(message.filter(|message| message.record.label().kind == Kind::Value))
    }

    /// How many messages lie in `sets`, which are one per share, in order.
    pub(crate) async fn count(
        &self,
        stream: &str,
        sets: Vec<IdSet>,
        subjects: &[String],
    ) -> Result<u64> {
        let spans: Vec<_> =
            (0..).map(Share::new).zip(sets).filter(|(_, ids)| !ids.is_empty()).collect();
        Ok(self.measure(stream, &spans, subjects).await?.spans.iter().map(|span| span.count).sum())
    }

    /// Erases the messages of a stream that has just been deleted. Upkeep erases what this leaves.
    pub(crate) async fn erase_deleted(&self) {
        while let Ok(true) = self.call(EraseDeleted {}).await {}
    }
}
