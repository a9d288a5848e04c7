//! What an erasure takes, and the record of one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What an erasure takes from one stream.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Erased {
    /// Retained messages.
    pub erased: u64,
    /// Delayed messages and schedules.
    pub delayed: u64,
    /// The groups that lose anything by it.
    pub groups: Vec<GroupErased>,
}

/// The erased messages that one group was not through with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupErased {
    /// Its name.
    pub group: String,
    /// Those that it had never handled: unread, waiting or retrying.
    pub unread: u64,
    /// Those that a move had set to arrive again.
    pub repeats: u64,
    /// Its dead letters.
    pub dead: u64,
    /// Its held messages.
    pub held: u64,
}

/// The record of an erasure on one stream. It does not hold the key.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Erasure {
    /// The stream's name.
    pub stream: String,
    /// The same on the stream's twin and on its standbys.
    pub id: String,
    /// When it began. It leaves later messages with the key alone.
    pub time: Timestamp,
    /// The user, host and database role that applied it.
    pub actor: String,
    /// Why, in their words.
    pub reason: Option<String>,
    /// If not, it was interrupted, and upkeep goes on with it.
    pub is_finished: bool,
    /// The standbys that are not known to have finished it. Their mirrors bring it to them.
    pub awaited_standbys: Vec<String>,
    /// What it took where it was applied.
    #[serde(flatten)]
    pub counts: Erased,
}
