//! A whole message, as `read --json` and `consume --json` print it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::super::error::{ErrorKind, InputError, quote};
use super::Message;
use super::source::too_large;

const NEXT_STEP: &str = "Give each message as `respool read --json` prints it.";
/// Only respool may set a header with the first prefix, so a copy has it under the second.
const PREFIXES: (&str, &str) = ("respool-", "original-");
const ORIGINAL_TIME: &str = "original-time";
/// What says where a message stood, or how it was delivered. A copy has its own.
const IGNORED: [&str; 7] =
    ["id", "share", "attempt", "repeat", "effects", "uncertain", "effect_only"];

#[derive(Deserialize)]
struct Envelope<'a> {
    key: Option<String>,
    idempotency_key: Option<String>,
    subject: Option<String>,
    version: Option<u32>,
    time: Option<Timestamp>,
    headers: Option<BTreeMap<String, String>>,
    #[serde(default)]
    tombstone: bool,
    encoding: Option<Encoding>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
}

const FIELDS: [&str; 9] = [
    "key",
    "idempotency_key",
    "subject",
    "version",
    "time",
    "headers",
    "tombstone",
    "encoding",
    "payload",
];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Encoding {
    Text,
    Base64,
}

fn even_null<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

/// JSON takes up to six bytes for one of text, and keys and headers come on top.
pub(super) fn max_bytes_for(max_payload_bytes: usize) -> usize {
    max_payload_bytes.saturating_mul(6).saturating_add(256 << 10)
}

fn invalid(cause: impl Into<String>) -> InputError {
    InputError::new(ErrorKind::Value, cause, NEXT_STEP)
}

pub(super) fn open(line: u64, json: &[u8], max_bytes: usize) -> Result<Message, InputError> {
    let json = str::from_utf8(json).map_err(|_| InputError::encoding())?;
    let fields: BTreeMap<String, IgnoredAny> =
        serde_json::from_str(json).map_err(|_| invalid("the message is not an object"))?;
    if let Some(name) =
        fields.keys().find(|name| !FIELDS.iter().chain(&IGNORED).any(|known| known == name))
    {
        return Err(invalid(format!("an envelope has no field {}", quote(name))));
    }
    // The parser's own words could quote a key or a header.
    let envelope: Envelope<'_> = serde_json::from_str(json).map_err(|error| {
        invalid(format!("the field that ends at column {} has the wrong form", error.column()))
    })?;

    let payload = envelope.payload()?;
    if payload.len() > max_bytes {
        return Err(too_large(max_bytes));
    }
    let Envelope { key, idempotency_key, subject, version, time, headers, tombstone, .. } =
        envelope;
    let mut headers = without_reserved_names(headers.unwrap_or_default());
    if let Some(time) = time {
        headers.entry(ORIGINAL_TIME.to_owned()).or_insert_with(|| time.to_string());
    }
    Ok(Message {
        line,
        payload,
        key,
        idempotency_key,
        subject,
        version,
        headers,
        is_tombstone: tombstone,
    })
}

fn without_reserved_names(headers: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let (reserved, mut kept): (BTreeMap<_, _>, BTreeMap<_, _>) =
        headers.into_iter().partition(|(name, _)| name.starts_with(PREFIXES.0));
    for (name, value) in reserved {
        let mut name = name.replacen(PREFIXES.0, PREFIXES.1, 1);
        // An earlier copy may have taken that name.
        while kept.contains_key(&name) {
            name.insert_str(0, PREFIXES.1);
        }
        kept.insert(name, value);
    }
    kept
}

impl Envelope<'_> {
    fn payload(&self) -> Result<Vec<u8>, InputError> {
        let json = match self.payload.map(RawValue::get) {
            None | Some("null") if self.tombstone => return Ok(Vec::new()),
            Some(_) if self.tombstone => return Err(invalid("a tombstone has a payload")),
            None => return Err(invalid("the message has no field `payload`")),
            Some(json) => json,
        };
        let text = || {
            serde_json::from_str::<String>(json)
                .map_err(|_| invalid("a payload with an encoding is not a string"))
        };
        match self.encoding {
            None => Ok(json.into()),
            Some(Encoding::Text) => Ok(text()?.into_bytes()),
            Some(Encoding::Base64) => {
                BASE64_STANDARD.decode(text()?).map_err(|_| invalid("the payload is not base64"))
            }
        }
    }
}
