//! Appending to a stream and fetching from it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::calls::StoredStream;
use super::chunks::ChunkColumns;
use super::message::Envelope;
use super::packed::{Delay, Packed};
use super::record::Layout;
use super::{chunks, labels};
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId, Share};
pub(crate) use crate::db::pool::QueryError as AppendError;
use crate::db::statement::{columns, statements};
use crate::db::transaction::Transaction;
use crate::db::{Store, expect_row};

/// One attempt to append a batch.
pub(crate) struct Append<'a> {
    pub(crate) stream: &'a str,
    pub(crate) settings: &'a StoredStream,
    /// The name by which [`ResolveAppend`](super::calls::ResolveAppend) asks after it.
    pub(crate) request: i64,
    pub(crate) messages: &'a [(Share, &'a [u8])],
    pub(crate) idempotency_keys: &'a [Option<&'a str>],
    pub(crate) delays: &'a [&'a Delay],
    /// How many duplicates an earlier attempt found and this one leaves out.
    pub(crate) dropped: usize,
}

pub(crate) enum Appended {
    Stored {
        /// 0 if the messages have no ids in this stream, or none yet.
        first_id: MessageId,
        /// The indexes of the delayed messages that were dropped.
        duplicate_delays: Vec<usize>,
    },
    /// Nothing was appended, as the messages at these indexes are duplicates.
    Duplicates(Vec<usize>),
}

impl Appended {
    pub(crate) fn stored(first_id: MessageId, duplicate_delays: &[i32]) -> Self {
        Self::Stored { first_id, duplicate_delays: indexes(duplicate_delays) }
    }
}

/// SQL counts from 1.
fn indexes(numbers: &[i32]) -> Vec<usize> {
    numbers.iter().map(|&n| (n - 1) as usize).collect()
}

/// What one fetch brought.
pub(crate) struct Fetched {
    /// Whole chunks: some messages may lie before their cursor, or past the horizon.
    pub(crate) messages: Vec<Envelope>,
    pub(crate) end: FetchEnd,
}

#[derive(Deserialize)]
pub(crate) struct FetchEnd {
    /// Every wanted message below this id has been fetched.
    pub(crate) horizon: MessageId,
    /// How many messages each share has in the chunks that begin below the horizon, if known.
    counts: Option<Vec<i64>>,
    pub(crate) head: MessageId,
    /// The id after the last chunk that was left out, as it has nothing for this reader.
    pub(crate) hidden_to: MessageId,
    /// Retention has passed one of the cursors.
    pub(crate) overtaken: bool,
    pub(crate) undrained: bool,
    pub(crate) is_linked: bool,
    #[serde(flatten)]
    pub(crate) mark: Mark,
}

columns! {
    AppendResult<'r> {
        _first_id: i64,
        _duplicates: Option<Vec<i32>>,
        _duplicate_delays: Option<Vec<i32>>,
        _waited_seconds: f64,
    }
    /// Only the last row of a fetch has it.
    FetchEndColumn<'r> { _end: &'r str }
}

statements! {
    CALL AppendChunks<'a> = append(
        name: &'a str,
        revision: &'a str,
        request: i64,
        shares: &'a [i32],
        starts: &'a [i32],
        ends: &'a [i32],
        offsets: &'a [i32],
        bodies: &'a [&'a [u8]],
        digests: &'a [&'a [u8]],
        labels: Option<&'a [Option<String>]>,
        keys: Option<&'a [Option<&'a str>]>,
        dropped: i32,
        delays: Option<&'a str>,
    ) -> AppendResult;
    SELECT Enqueue<'a> = enqueue(
        name: &'a str,
        revision: &'a str,
        request: i64,
        keys: &'a [Option<&'a str>],
        headers: &'a [Option<&'a str>],
        labels: &'a [Option<&'a [u8]>],
        payloads: &'a [&'a [u8]],
    );
    CALL Drain<'a> = drain(stream: Option<&'a str>);
    SELECT Fetch<'a> = fetch(
        stream_id: i32,
        cursors: &'a [Option<i64>],
        budget: i32,
        mark_id: Option<i64>,
        mark_token: Option<i64>,
        from: Option<i64>,
        counts: Option<&'a [i64]>,
        subjects: Option<&'a [String]>,
    ) -> ChunkColumns + FetchEndColumn, reads;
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
        let (ends, offsets) =
            chunks::flatten(chunks.iter().map(|chunk| chunk.offsets.iter().copied()));
        let keys = Some(append.idempotency_keys).filter(|keys| keys.iter().any(Option::is_some));
        let labels: Vec<_> = (chunks.iter())
            .map(|chunk| chunk.has_labels.then(|| labels::of_chunk(&chunk.body)).flatten())
            .collect();
        let delays = (!append.delays.is_empty()).then(|| json!(append.delays).to_string());

        let statement = AppendChunks {
            name: append.stream,
            revision: &append.settings.revision,
            request: append.request,
            shares: &shares,
            starts: &starts,
            ends: &ends,
            offsets: &offsets,
            bodies: &bodies,
            digests: &Vec::from_iter(chunks.iter().map(|chunk| &chunk.digest[..])),
            labels: labels.iter().any(Option::is_some).then_some(&labels),
            keys,
            dropped: append.dropped as i32,
            delays: delays.as_deref(),
        };
        let rows = self.run(statement).await?;
        let result = AppendResult(expect_row(rows.first())?);
        let appended = match result._duplicates()? {
            Some(numbers) => Appended::Duplicates(indexes(&numbers)),
            None => Appended::stored(
                MessageId::new(result._first_id()?.unsigned_abs()),
                &result._duplicate_delays()?.unwrap_or_default(),
            ),
        };
        Ok((appended, Duration::try_from_secs_f64(result._waited_seconds()?).unwrap_or_default()))
    }

    /// Commits messages with no idempotency keys to the inbox, where they get their ids later.
    pub(crate) async fn enqueue(&self, append: &Append<'_>) -> Result<Appended, AppendError> {
        let (keys, headers, labels, payloads): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = (append
            .messages
            .iter())
        .filter_map(|(_, record)| Layout::of(record))
        .map(|record| (record.key(), record.headers(), record.label_bytes(), record.payload()))
        .collect();
        let statement = Enqueue {
            name: append.stream,
            revision: &append.settings.revision,
            request: append.request,
            keys: &keys,
            headers: &headers,
            labels: &labels,
            payloads: &payloads,
        };
        self.run(statement).await?;
        Ok(Appended::stored(MessageId::new(0), &[]))
    }

    pub(crate) async fn produce_within(
        &self,
        transaction: &mut impl Transaction,
        stream: &str,
        packed: &Packed,
    ) -> Result<()> {
        let produce = async {
            if !packed.bytes().is_empty() || packed.delays().is_empty() {
                let sql = "SELECT respool.produce_records($1, $2)";
                self.run_within(transaction, sql, stream, packed.bytes()).await?;
            }
            if !packed.delays().is_empty() {
                let sql = "SELECT respool.produce_delayed($1, $2)";
                let delays = json!(packed.delays()).to_string();
                self.run_within(transaction, sql, stream, delays.as_bytes()).await?;
            }
            Ok(())
        };
        match produce.await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.suggest(error, stream, "").await),
        }
    }

    /// Gives ids to what transactions have committed to one stream, or to all.
    pub(crate) async fn drain(&self, stream: Option<&str>) -> Result<()> {
        match self.run(Drain { stream }).await {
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
        subjects: &[String],
        previous: Option<&FetchEnd>,
        budget: i32,
    ) -> Result<Fetched> {
        let (from, counts) = previous
            .and_then(|end| Some((end.horizon.get().cast_signed(), end.counts.as_deref()?)))
            .unzip();
        let cursors: Vec<_> =
            cursors.iter().map(|id| id.map(|id| id.get().cast_signed())).collect();
        let Mark { stream_id, mark_id, mark_token } = mark;
        let (cursors, subjects) = (&cursors, Some(subjects).filter(|all| !all.is_empty()));
        let fetch =
            Fetch { stream_id, cursors, budget, mark_id, mark_token, from, counts, subjects };
        let rows = self.run(fetch).await?;

        let text = FetchEndColumn(expect_row(rows.last())?)._end()?;
        let mut end: FetchEnd = serde_json::from_str(text).map_err(|error| {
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
                end.counts = None;
                end.horizon = MessageId::new(ChunkColumns(row).first_id()?.unsigned_abs());
                break;
            }
        }
        Ok(Fetched { messages, end })
    }
}
