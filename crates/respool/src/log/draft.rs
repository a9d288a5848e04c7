//! Messages on their way in: drafted by the caller, checked, and packed as records.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use super::payload::{CodecError, Encode};
use super::record;
use super::record::Layout;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::KeyHash;

const MAX_KEY_BYTES: usize = 1024;
const MAX_HEADER_BYTES: usize = 16 << 10;
const RESERVED_PREFIX: &str = "respool-";
const MAX_BATCH_BYTES: usize = 128 << 20;
/// Room for a typical message, which spares its buffer the first few times that it would grow.
const RESERVED_BYTES: usize = 320;
const MAX_RESERVED_MESSAGES: usize = 4096;

/// A message that has not been produced yet, for
/// [`Stream::produce_batch`](crate::Stream::produce_batch).
#[derive(Debug)]
#[must_use = "a draft is not produced until it is passed to `produce_batch`"]
pub struct Draft<'a, T> {
    payload: Payload<'a, T>,
    key: Option<Cow<'a, str>>,
    idempotency_key: Option<Cow<'a, str>>,
    headers: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
}

#[derive(Debug)]
enum Payload<'a, T> {
    Borrowed(&'a T),
    Owned(T),
}

impl<'a, T> Draft<'a, T> {
    /// A message with no key and no headers.
    pub fn new(payload: &'a T) -> Self {
        Self::of(Payload::Borrowed(payload))
    }

    /// The same with a payload of its own, so that a function can build it and return it.
    pub fn owned(payload: T) -> Self {
        Self::of(Payload::Owned(payload))
    }

    fn of(payload: Payload<'a, T>) -> Self {
        Self { payload, key: None, idempotency_key: None, headers: BTreeMap::new() }
    }

    fn payload(&self) -> &T {
        match &self.payload {
            Payload::Borrowed(payload) => payload,
            Payload::Owned(payload) => payload,
        }
    }

    /// Messages with one key go to one share and arrive in order. At most 1,024 bytes.
    pub fn key(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Drops the message if the stream has seen this key within its idempotency window. At most
    /// 1,024 bytes, and not blank.
    pub fn idempotency_key(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    /// Sets a header. All of them together take at most 16 KiB as JSON. Names that begin with
    /// `respool-` are reserved.
    pub fn header(mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Checks the key, the idempotency key and the headers, as producing it would.
    pub fn check(&self) -> Result<()> {
        self.checked_headers().map(drop)
    }

    fn checked_headers(&self) -> Result<Option<String>> {
        for (what, key) in [("key", &self.key), ("idempotency key", &self.idempotency_key)] {
            let key = key.as_deref().unwrap_or_default();
            check_size(what, key.len(), MAX_KEY_BYTES)?;
            check_text(what, key)?;
        }
        if self.idempotency_key.as_deref().is_some_and(|key| key.trim().is_empty()) {
            let next_step = "Give each message a key of its own.";
            return Err(Error::new(
                Code::InvalidMessage,
                "the idempotency key is blank",
                next_step,
            ));
        }
        if self.headers.is_empty() {
            return Ok(None);
        }
        for (name, value) in &self.headers {
            check_text("name of a header", name)?;
            check_text("value of a header", value)?;
            if name.starts_with(RESERVED_PREFIX) {
                let cause =
                    format!("the names of headers that begin with {RESERVED_PREFIX} are reserved");
                let next_step = "Leave that header out, or give it another name.";
                return Err(Error::new(Code::InvalidMessage, cause, next_step));
            }
        }
        let json =
            serde_json::to_string(&self.headers).map_err(|error| unencodable(error.into()))?;
        // As `jsonb` prints them, with two more spaces each, so that SQL draws the same line.
        let bytes = json.len() + 2 * self.headers.len() - 1;
        check_size("set of headers", bytes, MAX_HEADER_BYTES)?;
        Ok(Some(json))
    }
}

impl<'a, T> From<&'a T> for Draft<'a, T> {
    fn from(payload: &'a T) -> Self {
        Self::new(payload)
    }
}

/// Records back to back, in the order in which they get their ids.
#[derive(Debug)]
pub(crate) struct Packed {
    bytes: Vec<u8>,
    entries: Vec<(Range<usize>, Option<KeyHash>)>,
    largest_payload: usize,
}

/// One record of a [`Packed`].
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) record: &'a [u8],
    pub(crate) key_hash: Option<KeyHash>,
}

impl<'a> Entry<'a> {
    pub(crate) fn idempotency_key(&self) -> Option<&'a str> {
        Layout::of(self.record)?.idempotency_key()
    }
}

impl Packed {
    pub(crate) fn of<'a, T: Encode + 'a>(
        drafts: impl IntoIterator<Item = Draft<'a, T>>,
    ) -> Result<Self> {
        let drafts = drafts.into_iter();
        let expected = drafts.size_hint().0.min(MAX_RESERVED_MESSAGES);
        let mut packed = Self {
            bytes: Vec::with_capacity(expected * RESERVED_BYTES),
            entries: Vec::with_capacity(expected),
            largest_payload: 0,
        };
        for draft in drafts {
            let headers = draft.checked_headers()?;
            let texts =
                [draft.key.as_deref(), draft.idempotency_key.as_deref(), headers.as_deref()];
            let start = packed.bytes.len();
            let payload = record::write(&mut packed.bytes, texts, |out| {
                let before = out.len();
                draft.payload().encode_payload(out)?;
                if out.len() < before { Err("its codec has removed bytes".into()) } else { Ok(()) }
            })
            .map_err(unencodable)?;
            check_size("batch", packed.bytes.len(), MAX_BATCH_BYTES)?;
            packed.largest_payload = packed.largest_payload.max(payload);
            packed.entries.push((start..packed.bytes.len(), draft.key.as_deref().map(KeyHash::of)));
        }
        Ok(packed)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries.iter().map(|(range, key_hash)| Entry {
            record: &self.bytes[range.clone()],
            key_hash: *key_hash,
        })
    }

    pub(crate) fn check_payloads(&self, max_bytes: usize) -> Result<()> {
        check_size("payload", self.largest_payload, max_bytes)
    }
}

fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Error::new(
        Code::TooLarge,
        format!("the {what} has {bytes} bytes, and the limit is {limit}"),
        "Send less at once, or keep large data elsewhere and send a reference to it.",
    ))
}

fn check_text(what: &str, text: &str) -> Result<()> {
    if !text.contains('\0') {
        return Ok(());
    }
    Err(Error::new(
        Code::InvalidMessage,
        format!("the {what} holds a NUL character, which PostgreSQL's text cannot"),
        "Encode it, as hex say. A payload may hold any byte.",
    ))
}

fn unencodable(error: CodecError) -> Error {
    let cause = format!("the message cannot be encoded: {error}");
    let next_step = "Mend its `Serialize` or its codec, or produce it as `Raw`.";
    Error::new(Code::InvalidMessage, cause, next_step).with_source(error)
}
