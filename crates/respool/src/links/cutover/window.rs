//! A cut-over's window, and how it stands.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::fields::known_fields;
use crate::base::ids::MessageId;
use crate::log::settings::StreamConfig;

/// How messages get into the two streams of a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WindowMode {
    /// Whatever is produced to either lands in both, with the same id.
    Paired,
    /// The application writes both by itself, so there is no map between them.
    Unpaired,
    /// Whatever is produced to either lands in the new queue, and the old one is drained.
    Queue,
}

/// How far a cut-over has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WindowState {
    /// Both streams take producers.
    Open,
    /// A close has begun: the old stream refuses producers.
    Closing,
    /// The old stream gets nothing more, and can still be read.
    Closed,
    /// An abort has begun: the new stream refuses producers.
    Aborting,
}

/// Where a group lands in the other stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Placement {
    /// Nothing repeats, nothing is skipped, and key order holds.
    #[default]
    Exact,
    /// At its oldest message.
    Earliest,
    /// At its head.
    Newest,
}

/// A cut-over's checklist.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WindowStatus {
    /// The stream that is being replaced.
    pub old: String,
    /// Its replacement.
    pub new: String,
    /// The old stream's settings.
    #[serde(deserialize_with = "known_fields")]
    pub old_config: StreamConfig,
    /// The new one's, with what it has inherited.
    #[serde(deserialize_with = "known_fields")]
    pub new_config: StreamConfig,
    /// How messages get into the two.
    pub mode: WindowMode,
    /// How far it has come.
    pub state: WindowState,
    /// The moment of this status, by the database's clock.
    pub time: Timestamp,
    /// When the window opened.
    pub opened_at: Timestamp,
    /// The old stream's head at that time.
    pub start_id: MessageId,
    /// The SQL function that converts a payload for the new stream.
    pub convert: Option<String>,
    /// The one for the way back.
    pub convert_back: Option<String>,
    /// How many messages an unfinished backfill has left.
    pub backfill_left: Option<u64>,
    /// When the window closed.
    pub closed_at: Option<Timestamp>,
    /// When the quiet period ends, unless somebody reads the old stream before.
    pub quiet_until: Option<Timestamp>,
    /// Every group, where it is live.
    pub groups: Vec<WindowGroup>,
    /// The latest 100 who have produced to the old stream since the window opened.
    pub writers: Vec<StreamUser>,
    /// The latest 100 who have read it without a group.
    pub readers: Vec<StreamUser>,
    /// Messages that would be gone with the old stream: history, what a conversion rejected, or a
    /// queue's unfinished work.
    pub only_in_old: u64,
    /// About how many bytes are on disk twice.
    pub bytes_twice: u64,
    /// How many messages a conversion has rejected.
    pub rejected: u64,
    /// The first 100 of them.
    pub rejects: Vec<Reject>,
    /// What stands in the way of closing.
    pub close_blocker: Option<String>,
    /// A failover may have stranded messages that can be recovered only while the old stream exists.
    pub awaits_recovery: bool,
    /// What stands in the way of retiring, apart from a loss that can be accepted.
    pub retire_blocker: Option<String>,
    /// The next safe step, in words.
    #[serde(default)]
    pub next_step: String,
}

/// One group in a cut-over.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WindowGroup {
    /// Its name.
    pub group: String,
    /// The stream on which it is live.
    pub reads: String,
    /// Messages that it has not reached.
    pub unread: u64,
    /// How many live members it has.
    pub member_count: u64,
    /// How many members have started on the other stream, and wait for the move.
    pub waiting_count: u64,
    /// The application keeps its positions, so it cannot be moved.
    pub external: bool,
    /// It never read the old stream. If it is a renamed twin, work is done twice.
    pub only_on_new: bool,
    /// How many messages it has to handle before it reaches what the new stream holds.
    pub short_by: u64,
}

/// Somebody who uses a stream.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamUser {
    /// Their database role, `application_name` and address.
    pub who: String,
    /// When they last did, to within a few seconds.
    pub last_seen: Timestamp,
}

/// A message that a conversion rejected. Its copy keeps the payload as it was, and is a dead
/// letter for every group that reaches it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reject {
    /// The stream that lacks a converted copy.
    pub stream: String,
    /// Its id in both streams.
    pub id: MessageId,
    /// What the function said.
    pub error: String,
}
