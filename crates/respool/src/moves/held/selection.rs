//! Held messages, and how they are selected.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::ids::MessageId;
use crate::log::message::Message;
use crate::log::payload::Raw;

/// A message whose effect may or may not have happened. It outlives retention.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HeldMessage {
    /// The whole message.
    pub message: Message<Raw>,
    /// When the group handled it with effects off.
    pub held_at: Timestamp,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct HeldFilter {
    pub(crate) ids: Option<Vec<MessageId>>,
    pub(crate) until: Option<Timestamp>,
}

/// How many held messages are selected.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldCount {
    /// Their number.
    pub count: u64,
    /// The lowest id among them.
    pub first_id: Option<MessageId>,
    /// The highest id among them.
    pub last_id: Option<MessageId>,
    /// When the latest of them was held.
    pub newest: Option<Timestamp>,
    /// The group commits in its own transactions, so it has written their rows already.
    pub transactional: bool,
}
