//! A stream's settings.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::registered::changes;
use crate::base::error::{Error, Result};
use crate::base::millis;

const DAY: Duration = Duration::from_secs(86_400);
const MAX_SHARES: u16 = 256;
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Whether a stream keeps what its groups have handled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StreamKind {
    /// Messages stay until retention removes them, and any number of groups read them.
    #[default]
    Log,
    /// One group, whose members compete. A finished message is gone.
    Queue,
}

/// A stream's settings. Each has a method of the same name that sets it.
///
/// When a cut-over opens, the new stream inherits those that nobody has set, not even to the default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StreamConfig {
    /// Fixed at creation. Default: a log.
    pub kind: StreamKind,
    /// How many members of a log's group can work at once, from 1 to 256. Fixed at creation. Default: 8.
    pub shares: u16,
    /// How long messages are kept. Default: forever.
    #[serde(rename = "retention_ms", with = "millis::optional")]
    pub retention: Option<Duration>,
    /// About how many bytes the messages may take on disk. Default: all.
    pub retention_bytes: Option<u64>,
    /// Lets retention remove what a group has not read, leaving a recorded gap. Default: no.
    pub allow_drop_past_committed: bool,
    /// How long an idempotency key is remembered. Default: 24 hours.
    #[serde(rename = "idempotency_window_ms", with = "millis")]
    pub idempotency_window: Duration,
    /// How long retention keeps what the undo of a move needs. Default: 24 hours.
    #[serde(rename = "undo_window_ms", with = "millis")]
    pub undo_window: Duration,
    /// The largest payload, up to 64 MiB. Default: 8 MiB.
    pub max_message_bytes: usize,
    /// Drops a message once a later one has its key, and every group, undo and mirror has passed
    /// it. Not for a queue. Default: no.
    pub compact: bool,
    #[serde(skip)]
    chosen: Chosen,
}

/// The stored names of the settings whose methods were called. It is no part of their values.
#[derive(Debug, Clone, Default, Eq)]
struct Chosen(BTreeSet<&'static str>);

impl PartialEq for Chosen {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Default for StreamConfig {
    fn default() -> Self {
        Self {
            kind: StreamKind::Log,
            shares: 8,
            retention: None,
            retention_bytes: None,
            allow_drop_past_committed: false,
            idempotency_window: DAY,
            undo_window: DAY,
            max_message_bytes: 8 << 20,
            compact: false,
            chosen: Chosen::default(),
        }
    }
}

impl StreamConfig {
    /// Sets [`kind`](#structfield.kind).
    #[must_use]
    pub fn kind(self, kind: StreamKind) -> Self {
        Self { kind, ..self }
    }

    /// Sets [`shares`](#structfield.shares).
    #[must_use]
    pub fn shares(self, shares: u16) -> Self {
        Self { shares, ..self }
    }

    /// Sets [`retention`](#structfield.retention).
    #[must_use]
    pub fn retention(self, age: impl Into<Option<Duration>>) -> Self {
        Self { retention: age.into(), ..self.choose("retention_ms") }
    }

    /// Sets [`retention_bytes`](#structfield.retention_bytes).
    #[must_use]
    pub fn retention_bytes(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { retention_bytes: bytes.into(), ..self.choose("retention_bytes") }
    }

    /// Sets [`allow_drop_past_committed`](#structfield.allow_drop_past_committed).
    #[must_use]
    pub fn allow_drop_past_committed(self, allow: bool) -> Self {
        Self { allow_drop_past_committed: allow, ..self.choose("allow_drop_past_committed") }
    }

    /// Sets [`idempotency_window`](#structfield.idempotency_window).
    #[must_use]
    pub fn idempotency_window(self, idempotency_window: Duration) -> Self {
        Self { idempotency_window, ..self.choose("idempotency_window_ms") }
    }

    /// Sets [`undo_window`](#structfield.undo_window).
    #[must_use]
    pub fn undo_window(self, undo_window: Duration) -> Self {
        Self { undo_window, ..self.choose("undo_window_ms") }
    }

    /// Sets [`max_message_bytes`](#structfield.max_message_bytes).
    #[must_use]
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self.choose("max_message_bytes") }
    }

    /// Sets [`compact`](#structfield.compact).
    #[must_use]
    pub fn compact(self, compact: bool) -> Self {
        Self { compact, ..self.choose("compact") }
    }

    fn choose(mut self, setting: &'static str) -> Self {
        self.chosen.0.insert(setting);
        self
    }

    /// What has been set since it was `before`, by stored name.
    pub(crate) fn choices_since(&self, before: &Self) -> Map<String, Value> {
        let (mut choices, all) = (changes(before, self), json!(self));
        choices.extend(self.chosen.0.iter().map(|&name| (name.to_owned(), all[name].clone())));
        choices
    }

    /// As a new stream stores it.
    pub(crate) fn to_store(&self) -> Value {
        let mut stored = json!(self);
        stored["unchosen"] = self.unchosen().into();
        stored
    }

    /// The stored names of the settings that a replacement would inherit.
    fn unchosen(&self) -> Vec<String> {
        let (choices, all) = (self.choices_since(&Self::default()), json!(self));
        let names = all.as_object().into_iter().flat_map(Map::keys);
        let is_fixed = |name: &str| ["kind", "shares"].contains(&name);
        names.filter(|name| !is_fixed(name) && !choices.contains_key(*name)).cloned().collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_SHARES).contains(&self.shares) {
            return Err(Error::invalid_setting(format!("a stream has 1 to {MAX_SHARES} shares")));
        }
        if !(1..=MAX_MESSAGE_BYTES).contains(&self.max_message_bytes) {
            return Err(Error::invalid_setting("the message limit is between 1 byte and 64 MiB"));
        }
        if self.retention_bytes.is_some_and(|bytes| !(1..=1 << 60).contains(&bytes)) {
            return Err(Error::invalid_setting("retention by size is between 1 byte and 1 EiB"));
        }
        if self.compact && self.kind == StreamKind::Queue {
            return Err(Error::invalid_setting(
                "a queue keeps no values, so it cannot be compacted",
            ));
        }
        let millisecond = Duration::from_millis(1);
        millis::check("retention", self.retention.unwrap_or(DAY), millisecond)?;
        millis::check("the idempotency window", self.idempotency_window, millisecond)?;
        millis::check("the undo window", self.undo_window, Duration::ZERO)
    }
}
