//! Dead letters, and how they are selected.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::calls::DeadConditions;
use crate::base::ids::MessageId;
use crate::base::text::storable;
use crate::log::message::Message;
use crate::log::payload::Raw;

/// A message that a group has given up on. It outlives retention.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The whole message. It is raw, since it may be dead for not decoding.
    pub message: Message<Raw>,
    /// When it ended dead.
    pub died_at: Timestamp,
    /// Its latest 1,000 attempts, oldest first.
    pub attempts: Vec<Attempt>,
}

/// One failed run of a handler.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// When it was recorded.
    pub time: Timestamp,
    /// The member that made it.
    pub member: String,
    /// The handler's error, cut to 4 KiB.
    pub error: String,
}

/// Selects the dead letters that meet every condition. The default selects all.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct DeadFilter(pub(super) DeadConditions);

impl DeadFilter {
    /// Only those with one of these ids.
    pub fn ids(self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self(DeadConditions { ids: Some(ids.into_iter().collect()), ..self.0 })
    }

    /// Only those that died at or after `time`.
    pub fn since(self, time: Timestamp) -> Self {
        Self(DeadConditions { since: Some(time), ..self.0 })
    }

    /// Only those that died at or before `time`.
    pub fn until(self, time: Timestamp) -> Self {
        Self(DeadConditions { until: Some(time), ..self.0 })
    }

    /// Only those whose last error contains `text`.
    pub fn error(self, text: impl Into<String>) -> Self {
        Self(DeadConditions { error: Some(storable(&text.into(), usize::MAX)), ..self.0 })
    }
}

/// How many dead letters a filter selects.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadCount {
    /// Their number.
    pub count: u64,
    /// The lowest id among them.
    pub first_id: Option<MessageId>,
    /// The highest id among them.
    pub last_id: Option<MessageId>,
    /// When the latest of them died.
    pub newest: Option<Timestamp>,
}

/// How many dead letters have one last error.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorCount {
    /// The error.
    pub error: String,
    /// Their number.
    pub count: u64,
}
