//! A batch of drafts as records, ready to be sent.

use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;

use super::draft::{Draft, Due, check_size};
use super::payload::Encode;
use super::record::Layout;
use crate::base::error::Result;
use crate::base::ids::KeyHash;
use crate::base::millis;

const MAX_BATCH_BYTES: usize = 128 << 20;
/// They travel as text, in which each takes about this much more than twice its bytes.
const DELAY_OVERHEAD: usize = 32;
const MAX_DELAYED_BYTES: usize = 96 << 20;
/// Room for a typical message, which spares its buffer the first few times that it would grow.
const RESERVED_BYTES: usize = 320;
const MAX_RESERVED_MESSAGES: usize = 4096;

/// Records back to back, in the order in which they get their ids, and those for a later time.
#[derive(Debug)]
pub(crate) struct Packed {
    bytes: Vec<u8>,
    entries: Vec<(Range<usize>, Option<KeyHash>)>,
    delays: Vec<Delay>,
    delayed_bytes: usize,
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

/// A delayed message, as `respool.sent_delays` reads it.
#[derive(Debug, Serialize)]
pub(crate) struct Delay {
    /// In hex.
    record: String,
    at: Option<Timestamp>,
    in_ms: Option<u64>,
    replaces: bool,
}

impl Packed {
    /// `version` is for the drafts that state none.
    pub(crate) fn of<'a, T: Encode + 'a>(
        drafts: impl IntoIterator<Item = Draft<'a, T>>,
        version: Option<u32>,
    ) -> Result<Self> {
        let drafts = drafts.into_iter();
        let expected = drafts.size_hint().0.min(MAX_RESERVED_MESSAGES);
        let mut packed = Self {
            bytes: Vec::with_capacity(expected * RESERVED_BYTES),
            entries: Vec::with_capacity(expected),
            delays: Vec::new(),
            delayed_bytes: 0,
            largest_payload: 0,
        };
        for draft in drafts {
            let start = packed.bytes.len();
            let payload = draft.write(&mut packed.bytes, version)?;
            check_size("batch", packed.size(), MAX_BATCH_BYTES)?;
            packed.largest_payload = packed.largest_payload.max(payload);
            if let Some(due) = draft.due {
                packed.delay_last(start, due, draft.replaces)?;
            } else {
                let key_hash = draft.key.as_deref().map(KeyHash::of);
                packed.entries.push((start..packed.bytes.len(), key_hash));
            }
        }
        Ok(packed)
    }

    /// Sets the record from `start` on aside.
    fn delay_last(&mut self, start: usize, due: Due, replaces: bool) -> Result<()> {
        self.delayed_bytes += self.bytes.len() - start + DELAY_OVERHEAD;
        check_size("delayed part of the batch", self.delayed_bytes, MAX_DELAYED_BYTES)?;
        let (at, in_ms) = match due {
            Due::At(time) => (Some(time), None),
            Due::After(delay) => (None, Some(millis::of(delay))),
        };
        self.delays.push(Delay { record: hex::encode(&self.bytes[start..]), at, in_ms, replaces });
        self.bytes.truncate(start);
        Ok(())
    }

    /// The records that are not delayed.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + self.delayed_bytes
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries.iter().map(|(range, key_hash)| Entry {
            record: &self.bytes[range.clone()],
            key_hash: *key_hash,
        })
    }

    pub(crate) fn delays(&self) -> &[Delay] {
        &self.delays
    }

    pub(crate) fn check_payloads(&self, max_bytes: usize) -> Result<()> {
        check_size("payload", self.largest_payload, max_bytes)
    }
}
