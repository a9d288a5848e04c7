//! How a stream stands: its messages, its links, and what holds its retention back.

use jiff::Timestamp;
use serde::Deserialize;
use serde::Serialize;

use crate::base::fields::known_fields;
use crate::base::ids::MessageId;
use crate::links::kafka;
use crate::links::standby::copies::{MirrorStatus, StreamRole};
use crate::log::settings::StreamConfig;

/// A stream at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Its name.
    pub stream: String,
    /// Its stored settings.
    #[serde(deserialize_with = "known_fields")]
    pub config: StreamConfig,
    /// How many messages can be read.
    pub messages: u64,
    /// On a queue whose group was deleted: the waiting, retrying, held and dead jobs that the next
    /// group gets, besides `messages`.
    #[serde(default)]
    pub left_jobs: u64,
    /// How many messages wait for their time, besides `messages`.
    #[serde(default)]
    pub delayed: u64,
    /// The oldest retained id.
    pub earliest: MessageId,
    /// The id that the next message gets.
    pub head: MessageId,
    /// The time of the oldest retained message.
    pub first_time: Option<Timestamp>,
    /// The time of the newest message.
    pub last_time: Option<Timestamp>,
    /// How many repeats of an idempotency key it has dropped.
    pub duplicates: u64,
    /// Acknowledged messages that a failover has left in this copy alone, until they are recovered.
    pub stranded: u64,
    /// What its messages take on disk.
    pub disk_bytes: u64,
    /// The names of its groups.
    pub groups: Vec<String>,
    /// What keeps retention from removing messages that are due.
    pub held_back_by: Option<RetentionHold>,
    /// What this copy of it is for.
    pub role: StreamRole,
    /// How many failovers it has been through.
    pub term: u32,
    /// Where a sealed or former primary has gone.
    pub moved_to: Option<String>,
    /// The other stream of its cut-over.
    pub twin: Option<String>,
    /// The stream that its producers are sent to, once it refuses them.
    pub replaced_by: Option<String>,
    /// The standbys that it feeds.
    pub mirrors: Vec<MirrorStatus>,
    /// The primary that feeds it.
    pub mirrored_from: Option<MirrorStatus>,
    /// Its import from Kafka and its export to it.
    #[serde(default)]
    pub kafka: Vec<kafka::Link>,
}

/// Why retention stops where it does.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RetentionHold {
    /// The group that needs the messages, if one does.
    pub group: Option<String>,
    /// The standby that needs them, if one does.
    pub mirror: Option<String>,
    /// The topic to which they have yet to be exported, if there is one.
    pub topic: Option<String>,
    /// Whatever else needs them, in words.
    pub reason: Option<String>,
    /// The oldest id that it needs.
    pub id: MessageId,
    /// Set if it needs them only for the undo of a move, and so only until then.
    pub undo_until: Option<Timestamp>,
}
