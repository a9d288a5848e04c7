//! Payload versions: decoding each as the type that the program has now, and which are in use.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::labels::{Kind, Label, check_version};
use super::message::{Envelope, Message};
use super::payload::{CodecError, Decode};
use crate::base::code::Code;
use crate::base::error::{Error, Result};

/// One payload version of a stream. Code for it may go once it is not [needed](Self::is_needed).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VersionStatus {
    /// Messages that state none count as version 1.
    pub version: u32,
    /// How many retained messages have it. A rewind or a new group would get those.
    pub messages: u64,
    /// How many delayed messages and schedules have it.
    pub delayed: u64,
    /// For each group that has yet to handle some: how many, dead and held ones included.
    pub unhandled: BTreeMap<String, u64>,
}

impl VersionStatus {
    /// Whether a group will get a message of this version without being moved.
    pub fn is_needed(&self) -> bool {
        self.delayed > 0 || !self.unhandled.is_empty()
    }
}

type Upcaster<T> = Arc<dyn Fn(&[u8]) -> Result<T, CodecError> + Send + Sync>;

/// What a stream's handle knows about the versions of its payloads.
pub(crate) struct Decoder<T> {
    /// That of `T`, if the program has stated it.
    pub(crate) version: Option<u32>,
    upcasters: BTreeMap<u32, Upcaster<T>>,
}

impl<T> Decoder<T> {
    pub(crate) fn add_upcaster<Old: Decode>(
        &mut self,
        version: u32,
        upcast: impl Fn(Old) -> T + Send + Sync + 'static,
    ) {
        let upcaster = move |bytes: &[u8]| Old::decode_payload(bytes).map(&upcast);
        self.upcasters.insert(version, Arc::new(upcaster));
    }

    pub(crate) fn check(&self) -> Result<()> {
        let own = self.version.unwrap_or(1);
        check_version(own, Code::InvalidSetting)?;
        let Some(version) = self.upcasters.keys().find(|version| !(1..own).contains(version))
        else {
            return Ok(());
        };
        Err(Error::new(
            Code::InvalidSetting,
            format!("there is an upcaster from version {version}, and the handle's own is {own}"),
            "State the version of the handle's type, and upcast from those between 1 and that.",
        ))
    }
}

impl<T: Decode> Decoder<T> {
    /// The newest version that it can read; `None` for any.
    pub(crate) fn newest(&self) -> Option<u32> {
        self.version.or((!T::READS_ANY_VERSION).then_some(1))
    }

    pub(crate) fn open(&self, envelope: Envelope) -> Result<Message<T>> {
        let (id, record) = (envelope.id, &envelope.record);
        if let Some(error) = envelope.conversion_error() {
            return Err(Error::new(
                Code::Undecodable,
                format!("a cut-over could not convert message {id}: {error}"),
                "It has the payload as it was produced. The window's status lists all such messages.",
            ));
        }
        let Label { kind, version, .. } = record.label();
        let version = version.unwrap_or(1);
        if let Some(newest) = self.newest().filter(|&newest| version > newest) {
            return Err(Error::new(
                Code::VersionUnknown,
                format!("message {id} has payload version {version}, and this code knows {newest}"),
                "Run code that knows it, or read the stream as `Raw`.",
            ));
        }
        let decoded = match self.upcasters.get(&version) {
            _ if kind == Kind::Tombstone => T::decode_tombstone(),
            Some(upcast) => upcast(record.payload()),
            None => T::decode_shared_payload(record.payload(), record.bytes()),
        };
        match decoded {
            Ok(payload) => Ok(Message::new(envelope, payload)),
            Err(error) => Err(Error::new(
                Code::Undecodable,
                format!("the payload of message {id} does not decode: {error}"),
                "Mend the type, or read the stream as `Raw`.",
            )
            .with_source(error)),
        }
    }
}

impl<T> Default for Decoder<T> {
    fn default() -> Self {
        Self { version: None, upcasters: BTreeMap::new() }
    }
}

impl<T> Clone for Decoder<T> {
    fn clone(&self) -> Self {
        Self { version: self.version, upcasters: self.upcasters.clone() }
    }
}

impl<T> fmt::Debug for Decoder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Decoder").field(&self.version).finish_non_exhaustive()
    }
}
