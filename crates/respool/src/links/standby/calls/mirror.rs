//! The two ends of a mirror.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::base::error::Result;
use crate::base::ids::{Mark, MessageId};
use crate::base::millis;
use crate::db::{Parameters, Store, column};
use crate::links::standby::copies::StreamCopy;
use crate::log::chunks;

/// Whole appends on their way to a standby.
pub(crate) struct Shipment {
    rows: Vec<Row>,
    idempotency_keys: (Vec<String>, Vec<Timestamp>),
    /// The id that follows them, and the mark that vouches for them on the primary.
    pub(crate) end: MessageId,
    pub(crate) mark: Mark,
}

impl Shipment {
    fn of(rows: Vec<Row>, stream: &str, mark: Mark) -> Result<Option<Self>> {
        let Some(last) = rows.last() else { return Ok(None) };
        let mark =
            Mark { mark_id: column(Some(last), 1)?, mark_token: column(Some(last), 7)?, ..mark };

        // Unpacking also keeps a damaged chunk from spreading to the standby.
        let (mut end, mut idempotency_keys, mut messages) =
            (MessageId::new(0), <(Vec<_>, Vec<_>)>::default(), Vec::new());
        for row in &rows {
            chunks::unpack(row, stream, &mut messages)?;
            for message in messages.drain(..) {
                end = end.max(message.id.next());
                idempotency_keys.extend(
                    message.record.idempotency_key().map(|key| (key.to_owned(), message.time)),
                );
            }
        }
        Ok(Some(Self { rows, idempotency_keys, end, mark }))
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

/// A sign of life from the primary of a standby stream.
#[derive(Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) stream: String,
    pub(crate) primary: String,
    /// By the standby's clock.
    pub(crate) heard_after: Timestamp,
}

impl Store {
    pub(crate) async fn clock(&self) -> Result<Timestamp> {
        self.call("clock", json!({})).await
    }

    pub(crate) async fn database_id(&self) -> Result<String> {
        self.call("database_id", json!({})).await
    }

    pub(crate) async fn note_heartbeat(&self, primary_id: &str, after: Timestamp) -> Result<()> {
        let arguments = json!({ "primary_id": primary_id, "heard_after": after });
        self.perform("note_heartbeat", arguments).await
    }

    pub(crate) async fn latest_heartbeat(&self, streams: &[&str]) -> Result<Option<Heartbeat>> {
        self.call("latest_heartbeat", json!({ "streams": streams })).await
    }

    /// Makes `standby`'s copy of a stream follow this one, and holds retention back for it.
    pub(crate) async fn link(&self, stream: &str, standby: &Self, standby_id: &str) -> Result<()> {
        let arguments =
            json!({ "stream": stream, "standby_id": standby_id, "standby": standby.label() });
        let offer: Value = self.call("offer_stream", arguments).await?;
        standby.perform("accept_offer", json!({ "offer": offer, "primary": self.label() })).await
    }

    pub(crate) async fn note_copied(
        &self,
        stream: &str,
        standby_id: &str,
        to: MessageId,
    ) -> Result<()> {
        let arguments = json!({ "stream": stream, "standby_id": standby_id, "copied_to": to });
        self.perform("note_copied", arguments).await
    }

    /// Whether there was a mirror to the database with that label.
    pub(crate) async fn forget_mirror(&self, stream: &str, standby: &str) -> Result<bool> {
        self.call("forget_mirror", json!({ "stream": stream, "standby": standby })).await
    }

    /// About `budget` bytes from `from` on, if there are any. Fails if `needed` has expired.
    pub(crate) async fn export_chunks(
        &self,
        source: &StreamCopy,
        mark: Mark,
        (from, needed): (MessageId, MessageId),
        budget: i32,
    ) -> Result<Option<Shipment>> {
        let parameters: &Parameters<'_> = &[
            (&mark.stream_id, Type::INT4),
            (&from.get().cast_signed(), Type::INT8),
            (&needed.get().cast_signed(), Type::INT8),
            (&budget, Type::INT4),
            (&mark.mark_id, Type::INT8),
            (&mark.mark_token, Type::INT8),
            (&source.begun_at.is_none(), Type::BOOL),
        ];
        let sql = "SELECT * FROM respool.export_chunks($1, $2, $3, $4, $5, $6, $7)";
        Shipment::of(self.query(sql, parameters).await?, &source.stream, mark)
    }

    /// The appends just before `before`, if there are any.
    pub(crate) async fn export_history(
        &self,
        source: &StreamCopy,
        before: MessageId,
    ) -> Result<Option<Shipment>> {
        let parameters: &Parameters<'_> =
            &[(&source.mark.stream_id, Type::INT4), (&before.get().cast_signed(), Type::INT8)];
        let rows = self.query("SELECT * FROM respool.export_history($1, $2)", parameters).await?;
        Shipment::of(rows, &source.stream, source.mark)
    }

    /// Appends a shipment if it begins at the head, and returns the head either way. With `floor`
    /// it is history, and the answer is the oldest id.
    pub(crate) async fn import_chunks(
        &self,
        source: &StreamCopy,
        shipment: &Shipment,
        floor: Option<MessageId>,
    ) -> Result<MessageId> {
        fn all<'a, T: tokio_postgres::types::FromSql<'a>>(
            rows: &'a [Row],
            n: usize,
        ) -> Result<Vec<T>> {
            rows.iter().map(|row| column(Some(row), n)).collect()
        }
        let rows = &shipment.rows;
        let (ends, offsets) = chunks::flatten(all::<Vec<i32>>(rows, 3)?);
        let (time_ends, times) = chunks::flatten(
            all::<Option<Vec<Timestamp>>>(rows, 5)?.into_iter().map(Option::unwrap_or_default),
        );
        let parameters: &Parameters<'_> = &[
            (&source.stream, Type::TEXT),
            (&source.uid, Type::TEXT),
            (&source.term.cast_signed(), Type::INT4),
            (&all::<i32>(rows, 0)?, Type::INT4_ARRAY),
            (&all::<i64>(rows, 1)?, Type::INT8_ARRAY),
            (&all::<i64>(rows, 7)?, Type::INT8_ARRAY),
            (&all::<Timestamp>(rows, 4)?, Type::TIMESTAMPTZ_ARRAY),
            (&ends, Type::INT4_ARRAY),
            (&offsets, Type::INT4_ARRAY),
            (&time_ends, Type::INT4_ARRAY),
            (&times, Type::TIMESTAMPTZ_ARRAY),
            (&all::<&[u8]>(rows, 6)?, Type::BYTEA_ARRAY),
            (&shipment.idempotency_keys.0, Type::TEXT_ARRAY),
            (&shipment.idempotency_keys.1, Type::TIMESTAMPTZ_ARRAY),
            (&floor.map(|id| id.get().cast_signed()), Type::INT8),
        ];
        let sql = "CALL respool.import_chunks(\
                   $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, NULL)";
        let answer = self.query(sql, parameters).await?;
        Ok(MessageId::new(column::<i64>(answer.first(), 0)?.unsigned_abs()))
    }

    pub(crate) async fn known_places(&self, stream: &str) -> Result<KnownPlaces> {
        self.call("known_places", json!({ "stream": stream })).await
    }

    pub(crate) async fn export_places(&self, stream: &str, known: &KnownPlaces) -> Result<Places> {
        self.drain(Some(stream)).await?;
        self.call("export_places", json!({ "stream": stream, "known": known.groups })).await
    }

    /// Stores places that were exported `age` ago, and says whether they are now whole.
    pub(crate) async fn import_places(
        &self,
        stream: &str,
        known: &KnownPlaces,
        places: Places,
        age: Duration,
    ) -> Result<bool> {
        let mut arguments =
            json!({ "stream": stream, "seq": known.seq, "age_ms": millis::of(age) });
        arguments["places"] = places.places;
        self.call("import_places", arguments).await
    }
}
