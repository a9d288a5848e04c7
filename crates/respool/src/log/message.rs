//! A message as it is read.

use std::collections::BTreeMap;
use std::ops::Deref;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::labels::Kind;
use super::payload::Raw;
use super::record::Record;
use crate::base::ids::{MessageId, Share};

const UNCONVERTED: &str = "respool-unconverted";

/// A stored message whose payload is still bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) id: MessageId,
    pub(crate) share: Share,
    pub(crate) time: Timestamp,
    pub(crate) record: Record,
}

impl Envelope {
    pub(crate) fn size(&self) -> usize {
        self.record.bytes().len()
    }

    /// Set on a placeholder: the copy of a message that a window's conversion rejected.
    pub(super) fn conversion_error(&self) -> Option<String> {
        self.headers_with(UNCONVERTED)?.remove(UNCONVERTED)
    }

    /// Its headers, decoded only if `name` may be among them.
    pub(crate) fn headers_with(&self, name: &str) -> Option<BTreeMap<String, String>> {
        serde_json::from_str(self.record.headers().filter(|headers| headers.contains(name))?).ok()
    }

    /// As it is stored, even if it is a placeholder.
    pub(crate) fn open_raw(self) -> Message<Raw> {
        Message {
            payload: Raw(self.record.bytes().slice_ref(self.record.payload())),
            envelope: self,
        }
    }

    /// Its payload's version, if that is newer than `newest`. A placeholder's is the other stream's.
    pub(crate) fn version_beyond(&self, newest: Option<u32>) -> Option<u32> {
        let version = self.record.label().version?;
        (version > newest? && self.conversion_error().is_none()).then_some(version)
    }
}

/// One message of a stream.
///
/// It dereferences to its payload. Where both have a method of one name, such as `id`, reach the
/// payload's through [`payload`](Self::payload). Later versions add only associated functions, so
/// that they hide no more of the payload's.
#[derive(Debug, Clone)]
pub struct Message<T> {
    envelope: Envelope,
    payload: T,
}

impl<T> Message<T> {
    pub(crate) fn new(envelope: Envelope, payload: T) -> Self {
        Self { envelope, payload }
    }

    pub(crate) fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Its number in the stream.
    pub fn id(&self) -> MessageId {
        self.envelope.id
    }

    /// The share that holds it.
    pub fn share(&self) -> Share {
        self.envelope.share
    }

    /// When it was produced, by the database's clock. Never earlier than the message before it.
    pub fn time(&self) -> Timestamp {
        self.envelope.time
    }

    /// The key that orders it, if it has one.
    pub fn key(&self) -> Option<&str> {
        self.envelope.record.key()
    }

    /// The key by which a repeat of it is dropped, if it has one.
    pub fn idempotency_key(&self) -> Option<&str> {
        self.envelope.record.idempotency_key()
    }

    /// One of its headers.
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers().remove(name)
    }

    /// Its headers, decoded anew at each call.
    pub fn headers(&self) -> BTreeMap<String, String> {
        headers_of(&self.envelope.record)
    }

    /// Its subject, if it has one. It is written `Message::subject(&order)`.
    pub fn subject(this: &Self) -> Option<&str> {
        this.envelope.record.label().subject
    }

    /// The version in which its payload was produced, if one was stated. It is written
    /// `Message::version(&order)`.
    pub fn version(this: &Self) -> Option<u32> {
        this.envelope.record.label().version
    }

    /// Whether it deletes its key. It is written `Message::is_tombstone(&order)`.
    pub fn is_tombstone(this: &Self) -> bool {
        this.envelope.record.label().kind == Kind::Tombstone
    }

    /// Its payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Its payload, without the rest.
    pub fn into_payload(self) -> T {
        self.payload
    }
}

impl<T> Deref for Message<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.payload
    }
}

/// A message that is not in the stream yet, and so has no id: a delayed one, or a schedule's.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Record")]
#[non_exhaustive]
pub struct Content {
    /// The key that will order it.
    pub key: Option<String>,
    /// A delayed message that was given none has one of respool's own.
    pub idempotency_key: Option<String>,
    /// Its subject.
    pub subject: Option<String>,
    /// The version of its payload.
    pub version: Option<u32>,
    /// Whether it will delete its key.
    pub is_tombstone: bool,
    /// Its headers.
    pub headers: BTreeMap<String, String>,
    /// Its payload.
    pub payload: Raw,
}

impl From<Record> for Content {
    fn from(record: Record) -> Self {
        let label = record.label();
        Self {
            key: record.key().map(str::to_owned),
            idempotency_key: record.idempotency_key().map(str::to_owned),
            subject: label.subject.map(str::to_owned),
            version: label.version,
            is_tombstone: label.kind == Kind::Tombstone,
            headers: headers_of(&record),
            payload: Raw(record.bytes().slice_ref(record.payload())),
        }
    }
}

fn headers_of(record: &Record) -> BTreeMap<String, String> {
    record.headers().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
