//! Messages on their way in: drafted by the caller, checked, and written as records.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::labels::{Kind, Label};
use super::message::Content;
use super::payload::{CodecError, Encode, Raw};
use super::record;
use crate::base::code::Code;
use crate::base::error::{Error, Result};

const MAX_KEY_BYTES: usize = 1024;
const MAX_HEADER_BYTES: usize = 16 << 10;
const RESERVED_PREFIX: &str = "respool-";
/// Ten years. The database allows half a day more, in case its clock is behind.
const MAX_DELAY: Duration = Duration::from_hours(3652 * 24 + 12);

/// A message that has not been produced yet, for
/// [`Stream::produce_batch`](crate::Stream::produce_batch).
#[derive(Debug)]
#[must_use = "a draft is not produced until it is passed to `produce_batch`"]
pub struct Draft<'a, T> {
    payload: Payload<'a, T>,
    pub(super) key: Option<Cow<'a, str>>,
    pub(super) idempotency_key: Option<Cow<'a, str>>,
    headers: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    subject: Option<Cow<'a, str>>,
    version: Option<u32>,
    pub(super) due: Option<Due>,
    pub(super) replaces: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Due {
    At(Timestamp),
    After(Duration),
}

#[derive(Debug)]
enum Payload<'a, T> {
    Borrowed(&'a T),
    Owned(T),
    Tombstone,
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

    /// A message with no payload, which deletes `key` from the stream's
    /// [latest values](crate::Stream::latest).
    pub fn tombstone(key: impl Into<Cow<'a, str>>) -> Self {
        Self::of(Payload::Tombstone).key(key)
    }

    fn of(payload: Payload<'a, T>) -> Self {
        Self {
            payload,
            key: None,
            idempotency_key: None,
            headers: BTreeMap::new(),
            subject: None,
            version: None,
            due: None,
            replaces: false,
        }
    }

    fn payload(&self) -> Option<&T> {
        match &self.payload {
            Payload::Borrowed(payload) => Some(payload),
            Payload::Owned(payload) => Some(payload),
            Payload::Tombstone => None,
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

    /// What it is about, as words with dots between them: `order.paid`. At most 255 bytes, with no
    /// spaces, `*` or `>`. Groups and readers can [choose by it](crate::GroupConfig::subjects).
    pub fn subject(mut self, subject: impl Into<Cow<'a, str>>) -> Self {
        self.subject = Some(subject.into());
        self
    }

    /// The version of its payload, from 1. Default: the [handle's](crate::Stream::version).
    pub fn version(mut self, version: u32) -> Self {
        self.version = Some(version);
        self
    }

    /// Keeps it out of the stream for this long, by the database's clock: at most ten years. It
    /// gets its id, and its place in its key's order, only then.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.due = Some(Due::After(delay));
        self
    }

    /// [Delays](Self::delay) it until `time`. If that has passed, it is due at once.
    pub fn deliver_at(mut self, time: Timestamp) -> Self {
        self.due = Some(Due::At(time.max(Timestamp::UNIX_EPOCH)));
        self
    }

    /// Has a delayed message cancel the waiting ones with its idempotency key or, if it has none,
    /// with its key.
    pub fn replace(mut self) -> Self {
        self.replaces = true;
        self
    }

    /// Checks all but the payload, as producing it would.
    pub fn check(&self) -> Result<()> {
        self.checked_headers()?;
        self.label(None).check()?;
        self.check_delay()
    }

    fn label(&self, default_version: Option<u32>) -> Label<'_> {
        let (kind, default_version) = match self.payload {
            Payload::Tombstone => (Kind::Tombstone, None),
            _ => (Kind::Value, default_version),
        };
        Label { kind, version: self.version.or(default_version), subject: self.subject.as_deref() }
    }

    fn check_delay(&self) -> Result<()> {
        let is_too_late = match self.due {
            None => false,
            Some(Due::After(delay)) => delay > MAX_DELAY,
            Some(Due::At(time)) => Duration::try_from(time.duration_since(Timestamp::now()))
                .is_ok_and(|delay| delay > MAX_DELAY),
        };
        let has_name = self.key.is_some() || self.idempotency_key.is_some();
        let (cause, next_step) = if is_too_late {
            ("a message can be delayed by at most 10 years", "Give an earlier time.")
        } else if self.replaces && (self.due.is_none() || !has_name) {
            (
                "only a delayed message with a key or an idempotency key can replace another",
                "Give it a time and one of those.",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(Code::InvalidMessage, cause, next_step))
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

impl<'a> Draft<'a, Raw> {
    pub(crate) fn of_content(content: &'a Content) -> Self {
        let borrowed = |text: &'a Option<String>| text.as_deref().map(Cow::Borrowed);
        let payload = if content.is_tombstone {
            Payload::Tombstone
        } else {
            Payload::Borrowed(&content.payload)
        };
        Self {
            key: borrowed(&content.key),
            idempotency_key: borrowed(&content.idempotency_key),
            headers: content
                .headers
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            subject: borrowed(&content.subject),
            version: content.version,
            ..Self::of(payload)
        }
    }
}

impl<T: Encode> Draft<'_, T> {
    /// Checks it, appends it to `out` as a record, and returns the length of its payload.
    pub(super) fn write(&self, out: &mut Vec<u8>, default_version: Option<u32>) -> Result<usize> {
        let (headers, label) = (self.checked_headers()?, self.label(default_version));
        label.check()?;
        self.check_delay()?;
        let texts = [self.key.as_deref(), self.idempotency_key.as_deref(), headers.as_deref()];
        record::write(out, texts, label, |out| {
            let before = out.len();
            self.payload().map_or(Ok(()), |payload| payload.encode_payload(out))?;
            if out.len() < before { Err("its codec has removed bytes".into()) } else { Ok(()) }
        })
        .map_err(unencodable)
    }
}

/// Fails unless a message could have this key.
pub(crate) fn check_key(key: &str) -> Result<()> {
    check_size("key", key.len(), MAX_KEY_BYTES)?;
    check_text("key", key)
}

pub(crate) fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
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
