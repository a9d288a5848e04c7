//! A message as it is read.

use std::collections::BTreeMap;
use std::ops::Deref;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::payload::{Decode, Raw};
use super::record::Record;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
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
    fn conversion_error(&self) -> Option<String> {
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

    pub(crate) fn open<T: Decode>(self) -> Result<Message<T>> {
        if let Some(error) = self.conversion_error() {
            return Err(Error::new(
                Code::Undecodable,
                format!("a cut-over could not convert message {}: {error}", self.id),
                "It has the payload as it was produced. The window's status lists all such messages.",
            ));
        }
        match T::decode_shared_payload(self.record.payload(), self.record.bytes()) {
            Ok(payload) => Ok(Message { envelope: self, payload }),
            Err(error) => Err(Error::new(
                Code::Undecodable,
                format!("the payload of message {} does not decode: {error}", self.id),
                "Mend the type, or read the stream as `Raw`.",
            )
            .with_source(error)),
        }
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
        let text = self.envelope.record.headers();
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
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
