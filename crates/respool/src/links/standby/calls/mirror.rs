//! The two ends of a mirror.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio_postgres::Row;

use crate::base::error::Result;
use crate::base::ids::{Mark, MessageId};
use crate::base::millis;
use crate::db::call::calls;
use crate::db::statement::{columns, statements};
use crate::db::{Store, expect_row};
use crate::links::standby::copies::StreamCopy;
use crate::log::chunks::ChunkColumns;
use crate::log::record::has_label;
use crate::log::{chunks, labels};

/// Messages on their way to a standby.
pub(crate) struct Shipment {
    rows: Vec<Row>,
    digests: Vec<chunks::BodyDigest>,
    labels: Vec<Option<String>>,
    idempotency_keys: (Vec<String>, Vec<Timestamp>),
    pub(crate) start: MessageId,
    /// The id that follows them, and the mark that vouches for them on the primary.
    pub(crate) end: MessageId,
    pub(crate) mark: Mark,
    /// Some may have come from Kafka.
    pub(crate) has_import: bool,
}

impl Shipment {
    fn of(rows: Vec<Row>, stream: &str, mark: Mark) -> Result<Option<Self>> {
        let Some(last) = rows.last() else { return Ok(None) };
        let (first_id, token) = (ChunkColumns(last).first_id()?, TokenColumns(last).token()?);
        let mark = Mark { mark_id: Some(first_id), mark_token: Some(token), ..mark };

        // Unpacking also keeps a damaged chunk from spreading to the standby.
        let (mut end, mut idempotency_keys, mut messages) =
            (MessageId::new(0), <(Vec<_>, Vec<_>)>::default(), Vec::new());
        let (mut digests, mut labels) = (Vec::new(), Vec::new());
        for row in &rows {
            digests.push(chunks::unpack(row, stream, &mut messages)?);
            let has_labels = messages.iter().any(|message| has_label(message.record.bytes()));
            labels.push(if has_labels {
                labels::of_chunk(ChunkColumns(row).body()?)
            } else {
                None
            });
            for message in messages.drain(..) {
                end = end.max(message.id.next());
                idempotency_keys.extend(
                    message.record.idempotency_key().map(|key| (key.to_owned(), message.time)),
                );
            }
        }
        let start = MessageId::new(ChunkColumns(&rows[0]).first_id()?.unsigned_abs());
        Ok(Some(Self {
            start,
            rows,
            digests,
            labels,
            idempotency_keys,
            end,
            mark,
            has_import: false,
        }))
    }
}

/// What a standby has of a stream's groups.
#[derive(Clone, Deserialize)]
pub(crate) struct KnownPlaces {
    seq: Option<i64>,
    whole_seq: Option<i64>,
    groups: Value,
}

impl KnownPlaces {
    /// Whether they come from a whole copy that was exported after `earlier` was read. The copy
    /// right after that may have been on its way already; the one after it cannot have been.
    pub(crate) fn are_newer_than(&self, earlier: &Self) -> bool {
        self.whole_seq.zip(earlier.seq).is_some_and(|(whole, then)| whole > then + 1)
    }
}

/// All but the messages, in a form that only SQL reads.
#[derive(Deserialize)]
pub(crate) struct Places {
    /// They refer to no message from here on.
    pub(crate) head: MessageId,
    pub(crate) floor: MessageId,
    places: Value,
}

/// A page of finished erasures, in a form that only SQL reads.
#[derive(Deserialize)]
pub(crate) struct Erasures {
    pub(crate) rows: Value,
    /// `None` if the page is empty.
    pub(crate) last: Option<u64>,
}

/// A sign of life from the primary of a standby stream.
#[derive(Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) stream: String,
    pub(crate) primary: String,
    /// By the standby's clock.
    pub(crate) heard_after: Timestamp,
}

/// All of a primary's streams at one moment.
#[derive(Deserialize)]
pub(crate) struct Survey {
    pub(crate) at: Timestamp,
    pub(crate) database_id: String,
    pub(crate) streams: Vec<Surveyed>,
    /// The uids of the mirrored streams that it has deleted.
    pub(crate) deleted: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Surveyed {
    pub(crate) stream: String,
    pub(crate) twin: Option<String>,
    /// While it has one and that stays the same, there is nothing to copy.
    pub(crate) fingerprint: Option<i64>,
}

calls! {
    SurveyStreams = survey_streams() -> Survey, reads;
    ConfirmCopies<'a> = confirm_copies(
        streams: &'a [&'a str],
        primary_id: &'a str,
        at: Timestamp,
        age_ms: u64,
    ) -> BTreeSet<String>;
    NoteConfirmed<'a> = note_confirmed(streams: &'a BTreeSet<String>, standby_id: &'a str);
    ReleaseStandbys<'a> = release_standbys(uids: &'a [String]);
    ReadClock = clock() -> Timestamp;
    DatabaseId = database_id() -> String, reads;
    NoteHeartbeat<'a> = note_heartbeat(primary_id: &'a str, heard_after: Timestamp);
    LatestHeartbeat<'a> = latest_heartbeat(streams: &'a [&'a str]) -> Option<Heartbeat>;
    /// The offer is in a form that only SQL reads.
    OfferStream<'a> = offer_stream(stream: &'a str, standby_id: &'a str, standby: String) -> Value;
    AcceptOffer = accept_offer(offer: Value, primary: String);
    NoteCopied<'a> = note_copied(
        stream: &'a str,
        standby_id: &'a str,
        copied_to: MessageId,
        erasures_done: Option<u64>,
    );
    /// How many of its primary's erasures a standby has finished; `None` while it is at work on any.
    ErasuresDone<'a> = erasures_done(stream: &'a str) -> Option<u64>, reads;
    ExportErasures<'a> = export_erasures(stream: &'a str, after: u64) -> Erasures, reads;
    ImportErasures<'a> = import_erasures(stream: &'a str, rows: Value);
    /// Says whether there was a mirror to the database with the label `standby`.
    ForgetMirror<'a> = forget_mirror(stream: &'a str, standby: &'a str) -> bool;
    ReadKnownPlaces<'a> = known_places(stream: &'a str) -> KnownPlaces, reads;
    ExportPlaces<'a> = export_places(stream: &'a str, known: &'a Value) -> Places, reads;
    ImportPlaces<'a> = import_places(
        stream: &'a str,
        seq: Option<i64>,
        places: Value,
        age_ms: u64,
    ) -> bool;
}

columns! {
    TokenColumns<'r> { token: i64, tokens: Option<Vec<i64>> }
    ImportColumn<'r> { has_import: bool }
    ImportResult<'r> { _next_id: i64, _is_stored: bool }
}

statements! {
    SELECT ExportChunks = export_chunks(
        stream_id: i32,
        from: i64,
        budget: i32,
        mark_id: Option<i64>,
        mark_token: Option<i64>,
        is_unpaired: bool,
    ) -> ChunkColumns + TokenColumns + ImportColumn, reads;
    SELECT ExportHistory = export_history(stream_id: i32, before: i64) -> ChunkColumns + TokenColumns, reads;
    CALL ImportChunks<'a> = import_chunks(
        name: &'a str,
        uid: &'a str,
        term: i32,
        shares: &'a [i32],
        first_ids: &'a [i64],
        first_tokens: &'a [i64],
        first_times: &'a [Timestamp],
        ends: &'a [i32],
        offsets: &'a [i32],
        time_ends: &'a [i32],
        times: &'a [Timestamp],
        token_ends: &'a [i32],
        tokens: &'a [i64],
        bodies: &'a [&'a [u8]],
        digests: &'a [&'a [u8]],
        labels: &'a [Option<String>],
        keys: &'a [String],
        key_times: &'a [Timestamp],
        is_history: bool,
    ) -> ImportResult;
}

impl Store {
    /// Makes `standby`'s copy of a stream follow this one, and holds retention back for it.
    pub(crate) async fn link(&self, stream: &str, standby: &Self, standby_id: &str) -> Result<()> {
        let offer = self.call(OfferStream { stream, standby_id, standby: standby.label() }).await?;
        standby.call(AcceptOffer { offer, primary: self.label() }).await
    }

    /// About `budget` bytes from `from` on, if there are any. Fails if `from` has expired.
    pub(crate) async fn export_chunks(
        &self,
        source: &StreamCopy,
        mark: Mark,
        from: MessageId,
        budget: i32,
    ) -> Result<Option<Shipment>> {
        let export = ExportChunks {
            stream_id: mark.stream_id,
            from: from.get().cast_signed(),
            budget,
            mark_id: mark.mark_id,
            mark_token: mark.mark_token,
            is_unpaired: source.begun_at.is_none(),
        };
        let rows = self.run(export).await?;
        let has_import = rows.first().map_or(Ok(false), |row| ImportColumn(row).has_import())?;
        Ok(Shipment::of(rows, &source.stream, mark)?
            .map(|shipment| Shipment { has_import, ..shipment }))
    }

    /// The messages just before `before`, if there are any.
    pub(crate) async fn export_history(
        &self,
        source: &StreamCopy,
        before: MessageId,
    ) -> Result<Option<Shipment>> {
        let (stream_id, before) = (source.mark.stream_id, before.get().cast_signed());
        let rows = self.run(ExportHistory { stream_id, before }).await?;
        Shipment::of(rows, &source.stream, source.mark)
    }

    /// Appends a shipment if it begins at the head, and returns the head and whether it did. For
    /// history, the id is the oldest.
    pub(crate) async fn import_chunks(
        &self,
        source: &StreamCopy,
        shipment: &Shipment,
        is_history: bool,
    ) -> Result<(MessageId, bool)> {
        fn all<'a, T>(
            rows: &'a [Row],
            column: fn(ChunkColumns<'a>) -> Result<T>,
        ) -> Result<Vec<T>> {
            rows.iter().map(ChunkColumns).map(column).collect()
        }
        let rows = &shipment.rows;
        let (ends, offsets) = chunks::flatten(all(rows, ChunkColumns::offsets)?);
        let (time_ends, times) = chunks::flatten(
            all(rows, ChunkColumns::times)?.into_iter().map(Option::unwrap_or_default),
        );
        let tokens = all(rows, |chunk| TokenColumns(chunk.0).tokens())?;
        let (token_ends, tokens) =
            chunks::flatten(tokens.into_iter().map(Option::unwrap_or_default));
        let import = ImportChunks {
            name: &source.stream,
            uid: &source.uid,
            term: source.term.cast_signed(),
            shares: &all(rows, ChunkColumns::share)?,
            first_ids: &all(rows, ChunkColumns::first_id)?,
            first_tokens: &all(rows, |chunk| TokenColumns(chunk.0).token())?,
            first_times: &all(rows, ChunkColumns::first_time)?,
            ends: &ends,
            offsets: &offsets,
            time_ends: &time_ends,
            times: &times,
            token_ends: &token_ends,
            tokens: &tokens,
            bodies: &all(rows, ChunkColumns::body)?,
            digests: &Vec::from_iter(shipment.digests.iter().map(|digest| &digest[..])),
            labels: &shipment.labels,
            keys: &shipment.idempotency_keys.0,
            key_times: &shipment.idempotency_keys.1,
            is_history,
        };
        let answer = self.run(import).await?;
        let answer = ImportResult(expect_row(answer.first())?);
        Ok((MessageId::new(answer._next_id()?.unsigned_abs()), answer._is_stored()?))
    }

    pub(crate) async fn export_places(&self, stream: &str, known: &KnownPlaces) -> Result<Places> {
        self.drain(Some(stream)).await?;
        self.call(ExportPlaces { stream, known: &known.groups }).await
    }

    /// Stores places that were exported `age` ago, and says whether they are now whole.
    pub(crate) async fn import_places(
        &self,
        stream: &str,
        known: &KnownPlaces,
        places: Places,
        age: Duration,
    ) -> Result<bool> {
        self.call(ImportPlaces {
            stream,
            seq: known.seq,
            places: places.places,
            age_ms: millis::of(age),
        })
        .await
    }
}
