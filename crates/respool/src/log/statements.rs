//! Appending to a stream and fetching from it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio_postgres::types::Type;

use super::calls::StoredStream;
use super::chunks;
use super::message::Envelope;
use super::record::Layout;
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId, Share};
pub(crate) use crate::db::pool::QueryError as AppendError;
use crate::db::{Store, column};

/// One attempt to append a batch.
pub(crate) struct Append<'a> {
    pub(crate) stream: &'a str,
    pub(crate) settings: &'a StoredStream,
    /// The name by which [`Store::settle_append`] asks after it.
    pub(crate) request: i64,
    pub(crate) messages: &'a [(Share, &'a [u8])],
    pub(crate) idempotency_keys: &'a [Option<&'a str>],
    /// How many duplicates an earlier attempt found and this one leaves out.
    pub(crate) dropped: usize,
}

pub(crate) enum Appended {
    /// Id 0 if the messages have no ids in this stream, or none yet.
    From(MessageId),
    /// Nothing was appended, as the messages at these places are duplicates.
    Duplicates(Vec<usize>),
}

/// What one fetch brought.
pub(crate) struct Fetched {
    /// Whole chunks: some messages may lie before their cursor, or past the horizon.
    pub(crate) messages: Vec<Envelope>,
    pub(crate) reach: Reach,
}

#[derive(Deserialize)]
pub(crate) struct Reach {
    /// Every wanted message below this id has been fetched.
    pub(crate) horizon: MessageId,
    /// How many messages each share has in the chunks that begin below the horizon, if known.
    counts: Option<Vec<i64>>,
    pub(crate) head: MessageId,
    /// Retention has passed one of the cursors.
    pub(crate) overtaken: bool,
    pub(crate) undrained: bool,
    pub(crate) in_window: bool,
    #[serde(flatten)]
    pub(crate) mark: Mark,
}

impl Store {
    /// Also returns how long it waited for the stream lock.
    pub(crate) async fn append(
        &self,
        append: &Append<'_>,
    ) -> Result<(Appended, Duration), AppendError> {
        let chunks = chunks::cut(append.messages, append.settings.config.shares);
        let shares: Vec<i32> = chunks.iter().map(|chunk| chunk.share).collect();
        let starts: Vec<i32> = chunks.iter().map(|chunk| chunk.start).collect();
        let bodies: Vec<&[u8]> = chunks.iter().map(|chunk| chunk.body.as_slice()).collect();
        let (ends, offsets) = chunks::flatten(chunks.iter().map(|chunk| &chunk.offsets));
        let keys = Some(append.idempotency_keys).filter(|keys| keys.iter().any(Option::is_some));

        let sql = "CALL respool.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL, NULL, NULL)";
        let parameters: &crate::db::Parameters<'_> = &[
            (&append.stream, Type::TEXT),
            (&append.settings.revision, Type::TEXT),
            (&append.request, Type::INT8),
            (&shares, Type::INT4_ARRAY),
            (&starts, Type::INT4_ARRAY),
            (&ends, Type::INT4_ARRAY),
            (&offsets, Type::INT4_ARRAY),
            (&bodies, Type::BYTEA_ARRAY),
            (&keys, Type::TEXT_ARRAY),
            (&(append.dropped as i32), Type::INT4),
        ];
        let rows = self.query(sql, parameters).await?;
        let appended = match column::<Option<Vec<i32>>>(rows.first(), 1)? {
            Some(places) => {
                Appended::Duplicates(places.iter().map(|&n| (n - 1) as usize).collect())
            }
            None => Appended::From(MessageId::new(column::<i64>(rows.first(), 0)?.unsigned_abs())),
        };
        Ok((appended, Duration::try_from_secs_f64(column(rows.first(), 2)?).unwrap_or_default()))
    }

    /// Commits messages with no idempotency keys to the inbox, where they get their ids later.
    pub(crate) async fn enqueue(&self, append: &Append<'_>) -> Result<Appended, AppendError> {
        let (keys, headers, payloads): (Vec<_>, Vec<_>, Vec<_>) = (append.messages.iter())
            .filter_map(|(_, record)| Layout::of(record))
            .map(|record| (record.key(), record.headers(), record.payload()))
            .collect();
        let parameters: &crate::db::Parameters<'_> = &[
            (&append.stream, Type::TEXT),
            (&append.settings.revision, Type::TEXT),
            (&append.request, Type::INT8),
            (&keys, Type::TEXT_ARRAY),
            (&headers, Type::TEXT_ARRAY),
            (&payloads, Type::BYTEA_ARRAY),
        ];
        self.query("SELECT respool.enqueue($1, $2, $3, $4, $5, $6)", parameters).await?;
        Ok(Appended::From(MessageId::new(0)))
    }

    /// The first id of an append whose answer was lost. `None`: it did not happen, and never will.
    pub(crate) async fn settle_append(
        &self,
        stream: &str,
        request: i64,
    ) -> Result<Option<MessageId>> {
        self.call("settle_append", json!({ "stream": stream, "request": request })).await
    }

    /// Gives ids to what transactions have committed to one stream, or to all.
    pub(crate) async fn drain(&self, stream: Option<&str>) -> Result<()> {
        match self.query("CALL respool.drain($1)", &[(&stream, Type::TEXT)]).await {
            Ok(_) => Ok(()),
            Err(failure) => Err(self.suggest(failure.error, stream.unwrap_or_default(), "").await),
        }
    }

    /// The next chunks, about `budget` bytes of them, of the shares that have a cursor. With the
    /// `previous` fetch of those shares, it goes on from there.
    pub(crate) async fn fetch(
        &self,
        stream: &str,
        mark: Mark,
        cursors: &[Option<MessageId>],
        previous: Option<&Reach>,
        budget: i32,
    ) -> Result<Fetched> {
        let (from, counts) = previous
            .and_then(|reach| Some((reach.horizon.get().cast_signed(), reach.counts.as_ref()?)))
            .unzip();
        let cursors: Vec<_> =
            cursors.iter().map(|id| id.map(|id| id.get().cast_signed())).collect();
        let parameters: &crate::db::Parameters<'_> = &[
            (&mark.stream_id, Type::INT4),
            (&cursors, Type::INT8_ARRAY),
            (&budget, Type::INT4),
            (&mark.mark_id, Type::INT8),
            (&mark.mark_token, Type::INT8),
            (&from, Type::INT8),
            (&counts, Type::INT8_ARRAY),
        ];
        let sql = "SELECT * FROM respool.fetch($1, $2, $3, $4, $5, $6, $7)";
        let rows = self.query(sql, parameters).await?;

        let mut reach: Reach = serde_json::from_str(column(rows.last(), 7)?).map_err(|error| {
            Error::damaged(format!("the answer of fetch cannot be read: {error}"))
        })?;
        let mut messages = Vec::new();
        for row in &rows[..rows.len() - 1] {
            let sound = messages.len();
            if let Err(damage) = chunks::unpack(row, stream, &mut messages) {
                if sound == 0 {
                    return Err(damage);
                }
                // What lies before it is handed out first; the next fetch begins with it.
                messages.truncate(sound);
                reach.counts = None;
                reach.horizon = MessageId::new(column::<i64>(Some(row), 1)?.unsigned_abs());
                break;
            }
        }
        Ok(Fetched { messages, reach })
    }
}
