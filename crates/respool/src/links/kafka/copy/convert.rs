//! Records as messages and messages as records, so that a round trip changes neither.
//!
//! A message's key and headers are text, its headers have unique names, and its time never falls. What a
//! record has beyond that is kept in headers that begin with `kafka-`. A message's subject, version
//! and idempotency key travel in headers that begin with `respool-`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::base::ids::KeyHash;
use crate::links::kafka::driver::Record;
use crate::log::draft::check_key;
use crate::log::labels::{Kind, Label};
use crate::log::message::Envelope;
use crate::log::record;

/// The key in hex, if the message's key only stands for it.
const KEY: &str = "kafka-key";
/// All headers as a JSON list of pairs, if the message's own cannot show them.
const HEADERS: &str = "kafka-headers";
/// The time in milliseconds, if the message's may be another.
const TIME: &str = "kafka-timestamp";
/// `null`, for a record with neither a key nor a value.
const VALUE: &str = "kafka-value";

const SUBJECT: &str = "respool-subject";
const VERSION: &str = "respool-version";
pub(super) const IDEMPOTENCY_KEY: &str = "respool-idempotency-key";

/// What the two bytes of their length in a record allow.
const MAX_HEADER_BYTES: usize = u16::MAX as usize - 1;

type Header = (String, Option<Bytes>);

/// A header's value in [`HEADERS`].
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Value {
    Text(String),
    Binary { hex: String },
}

/// Headers in the order in which they are written.
#[derive(Default)]
struct InOrder<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl InOrder<'_> {
    /// Takes the header `name` out, if `parse` can make sense of it.
    fn take<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let index = self.0.iter().position(|(other, _)| other == name)?;
        parse(&self.0[index].1).inspect(|_| drop(self.0.remove(index)))
    }
}

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Visitor<'de> for InOrder<'static> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("headers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(header) = map.next_entry()? {
            self.0.push(header);
        }
        Ok(self)
    }
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// The message's key, and whether that is the record's own.
fn key_for(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    if let Some(text) = as_text(bytes).filter(|text| check_key(text).is_ok()) {
        return (text.into(), true);
    }
    let in_hex = Some(format!("0x{}", hex::encode(bytes))).filter(|key| check_key(key).is_ok());
    (
        in_hex.unwrap_or_else(|| format!("sha256:{}", hex::encode(Sha256::digest(bytes)))).into(),
        false,
    )
}

/// Takes the last header off if it is `name` and `parse` accepts it. An export puts those of respool last.
fn take_last<'a, T>(
    headers: &mut &'a [Header],
    name: &str,
    parse: impl Fn(&'a str) -> Option<T>,
) -> Option<T> {
    let ((last, value), rest) = headers.split_last()?;
    let value = parse(as_text(value.as_deref()?).filter(|_| last == name)?)?;
    *headers = rest;
    Some(value)
}

fn shown(headers: &[Header]) -> InOrder<'_> {
    let is_free = |name: &str| {
        ![KEY, HEADERS, TIME, VALUE].contains(&name)
            && !name.starts_with("respool-")
            && !name.contains('\0')
    };
    let texts = headers.iter().filter(|(name, _)| is_free(name));
    let texts: Vec<_> = texts
        .filter_map(|(name, value)| Some((name.as_str(), as_text(value.as_deref()?)?)))
        .collect();
    // Of a name that repeats, the last counts, as it does for Kafka's `lastHeader`.
    let unique: BTreeMap<_, _> = texts.iter().copied().collect();
    if unique.len() == headers.len() {
        return InOrder(
            texts.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        );
    }
    let value_of = |bytes: &Bytes| match as_text(bytes) {
        Some(text) => Value::Text(text.to_owned()),
        None => Value::Binary { hex: hex::encode(bytes) },
    };
    let all: Vec<_> =
        headers.iter().map(|(name, value)| (name, value.as_ref().map(value_of))).collect();
    let unique = unique.into_iter().map(|(name, value)| (name.into(), value.into()));
    InOrder(unique.chain([(HEADERS.into(), serde_json::json!(all).to_string().into())]).collect())
}

/// Appends `source` to `out` as a message, and returns the hash of its key. If it cannot be one, the error
/// says why.
pub(super) fn write_message(
    out: &mut Vec<u8>,
    source: &Record,
    notes_time: bool,
    max_payload_bytes: usize,
) -> Result<Option<KeyHash>, String> {
    let payload = source.value.as_deref().unwrap_or_default();
    if payload.len() > max_payload_bytes {
        return Err(format!(
            "its value has {} bytes, and the stream's limit is {max_payload_bytes}",
            payload.len()
        ));
    }
    let is_valid = |label: Label<'_>| label.check().is_ok();
    let mut own = source.headers.as_slice();
    let idempotency_key = take_last(&mut own, IDEMPOTENCY_KEY, |key| {
        (check_key(key).is_ok() && !key.trim().is_empty()).then_some(key)
    });
    let version = take_last(&mut own, VERSION, |text| {
        let version = text.parse().ok().filter(|version: &u32| version.to_string() == text);
        version.filter(|_| is_valid(Label { version, ..Label::default() }))
    });
    let subject = take_last(&mut own, SUBJECT, |text| {
        is_valid(Label { subject: Some(text), ..Label::default() }).then_some(text)
    });

    let mut headers = if own.is_empty() { InOrder::default() } else { shown(own) };
    let key = source.key.as_deref().map(|bytes| {
        let (key, is_own) = key_for(bytes);
        headers.0.extend((!is_own).then(|| (KEY.into(), hex::encode(bytes).into())));
        key
    });
    headers.0.extend(
        source.time.filter(|_| notes_time).map(|time| (TIME.into(), time.to_string().into())),
    );
    headers
        .0
        .extend((key.is_none() && source.value.is_none()).then(|| (VALUE.into(), "null".into())));
    let headers =
        (!headers.0.is_empty()).then(|| serde_json::to_string(&headers).unwrap_or_default());
    if let Some(bytes) = headers.as_ref().map(String::len).filter(|&bytes| bytes > MAX_HEADER_BYTES)
    {
        return Err(format!(
            "its headers take {bytes} bytes as JSON, and the limit is {MAX_HEADER_BYTES}"
        ));
    }

    let kind = if key.is_some() && source.value.is_none() { Kind::Tombstone } else { Kind::Value };
    let texts = [key.as_deref(), idempotency_key, headers.as_deref()];
    record::write(out, texts, Label { kind, version, subject }, |out| {
        out.extend_from_slice(payload);
        Ok::<_, String>(())
    })?;
    Ok(key.as_deref().map(KeyHash::of))
}

fn parse_headers(list: &str) -> Option<Vec<Header>> {
    let bytes_of = |value| match value {
        None => Some(None),
        Some(Value::Text(text)) => Some(Some(Bytes::from(text))),
        Some(Value::Binary { hex }) => Some(Some(hex::decode(hex).ok()?.into())),
    };
    let list: Vec<(String, Option<Value>)> = serde_json::from_str(list).ok()?;
    list.into_iter().map(|(name, value)| Some((name, bytes_of(value)?))).collect()
}

pub(super) fn to_record(message: &Envelope) -> Record {
    let (stored, label) = (&message.record, message.record.label());
    let part = |bytes: &[u8]| stored.bytes().slice_ref(bytes);
    let read =
        |json| serde_json::Deserializer::from_str(json).deserialize_map(InOrder::default()).ok();
    let mut own = stored.headers().and_then(read).unwrap_or_default();

    let key = own.take(KEY, |text| {
        hex::decode(text).ok().filter(|bytes| Some(&*key_for(bytes).0) == stored.key())
    });
    let time = own.take(TIME, |text| text.parse().ok());
    let has_no_value = label.kind == Kind::Tombstone
        || own
            .take(VALUE, |text| (text == "null" && stored.payload().is_empty()).then_some(()))
            .is_some();
    let mut headers = own.take(HEADERS, parse_headers).unwrap_or_else(|| {
        let texts = own.0.into_iter();
        texts.map(|(name, value)| (name.into_owned(), Some(value.into_owned().into()))).collect()
    });
    let version = label.version.map(|version| version.to_string());
    for (name, value) in [
        (SUBJECT, label.subject),
        (VERSION, version.as_deref()),
        (IDEMPOTENCY_KEY, stored.idempotency_key()),
    ] {
        headers.extend(
            value.map(|text| (name.to_owned(), Some(Bytes::copy_from_slice(text.as_bytes())))),
        );
    }
    Record {
        time: time.or(Some(message.time.as_millisecond())),
        key: key.map(Bytes::from).or_else(|| stored.key().map(|key| part(key.as_bytes()))),
        value: (!has_no_value).then(|| part(stored.payload())),
        headers,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::base::ids::{MessageId, Share};

    fn bytes() -> impl Strategy<Value = Option<Bytes>> {
        let texts = prop::sample::select(vec![
            "",
            "null",
            "7",
            "07",
            "0",
            "order.paid",
            "a b",
            "ff",
            "[]",
            "é\0",
        ]);
        prop::option::of(prop_oneof![
            4 => texts.prop_map(Bytes::from),
            2 => prop::collection::vec(any::<u8>(), 0..20).prop_map(Bytes::from),
            1 => (any::<u8>(), 500..1100_usize).prop_map(|(byte, count)| Bytes::from(vec![byte; count])),
        ])
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn any_record_comes_back_as_it_was(
            (key, value, notes_time) in (bytes(), bytes(), any::<bool>()),
            headers in prop::collection::vec((
                prop::sample::select(vec![
                    "b", "a", "", KEY, HEADERS, TIME, VALUE, SUBJECT, VERSION, IDEMPOTENCY_KEY, "respool-unconverted",
                ]).prop_map(str::to_owned),
                bytes(),
            ), 0..4),
        ) {
            let record = Record { time: Some(1234), key, value, headers };
            let mut written = Vec::new();
            write_message(&mut written, &record, notes_time, usize::MAX).unwrap();
            let message = Envelope {
                id: MessageId::new(1),
                share: Share::new(0),
                time: Timestamp::from_millisecond(if notes_time { 9999 } else { 1234 })?,
                record: record::Record::split_from(&mut written.into()).unwrap(),
            };
            prop_assert!(message.record.key().is_none_or(|key| check_key(key).is_ok()));
            prop_assert!(message.headers_with("respool-").is_none_or(|own| !own.contains_key("respool-unconverted")));
            let back = to_record(&message);
            prop_assert_eq!(
                (back.time, back.key, back.value, back.headers),
                (record.time, record.key, record.value, record.headers)
            );
        }
    }
}
