//! The copies of one stream in different databases, and where they fork.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::ids::{Mark, MessageId};
use crate::base::millis;

/// What one copy of a stream is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StreamRole {
    /// It takes producers and members.
    Primary,
    /// A mirror feeds it. It can only be read.
    Standby,
    /// A planned failover is moving it away, and can still be called off.
    Sealed,
    /// It was the primary before a failover, and has been fenced.
    Former,
}

impl StreamRole {
    /// No other copy is known to be ahead of it.
    pub(crate) fn leads(self) -> bool {
        matches!(self, Self::Primary | Self::Sealed)
    }
}

/// How a failover came about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailoverKind {
    /// The primary handed everything over.
    Planned,
    /// The primary was lost, and a mirror's standby took over.
    Unplanned,
    /// PostgreSQL's own replica was promoted, or a backup restored.
    Replica,
}

/// The point at which a new primary leaves the old one.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fork {
    /// The number of failovers so far, this one included.
    pub term: u32,
    /// How it came about.
    pub kind: FailoverKind,
    /// The two have every id below this one in common.
    pub fork_id: MessageId,
    /// When it happened.
    pub at: Timestamp,
    /// The last that was heard of the old primary, by its clock. `None` if the mirror never
    /// finished its first copy.
    pub copied_at: Option<Timestamp>,
    /// How long before the fork that was.
    #[serde(rename = "stale_ms", with = "millis")]
    pub staleness: Duration,
    /// The old primary's host and database, as the mirror named it.
    pub primary: Option<String>,
    /// The old primary's messages from `fork_id` up to here have been recovered.
    pub recovered_to: MessageId,
    /// The old primary may have handled any id below this.
    #[serde(skip_serializing)]
    pub(crate) doubt_to: MessageId,
    /// Both sides have the changes to delayed messages up to this one.
    #[serde(default, skip_serializing)]
    pub(crate) delay_changes: Option<i64>,
    /// Unknown until a reconcile has met the old primary.
    #[serde(skip_serializing)]
    pub(crate) stranded: Option<u64>,
    #[serde(skip_serializing)]
    pub(crate) state: ForkState,
}

impl Fork {
    pub(crate) fn recovered(&self) -> u64 {
        self.recovered_to.get().saturating_sub(self.fork_id.get())
    }
}

/// Whether it is known what the groups did on the old primary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ForkState {
    Open,
    /// It is, or the failover has lost nothing.
    Compared,
    GivenUp,
}

/// The other end of a mirror.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MirrorStatus {
    /// Its host and database.
    pub database: String,
    /// How many messages the standby is known to lack.
    pub lag: u64,
    /// When the mirror last reported. On a standby, `None` until its first whole copy.
    pub last_seen: Option<Timestamp>,
}

/// One database's copy of a stream.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct StreamCopy {
    pub(crate) stream: String,
    pub(crate) uid: String,
    pub(crate) role: StreamRole,
    pub(crate) term: u32,
    /// Changes with its settings, and whenever it is given a role.
    pub(crate) revision: String,
    /// The other stream of its window.
    pub(crate) twin: Option<String>,
    pub(crate) replaced_by: Option<String>,
    /// For a window's new stream: the oldest id that it was given.
    pub(crate) begun_at: Option<MessageId>,
    pub(crate) floor: MessageId,
    pub(crate) head: MessageId,
    #[serde(flatten)]
    pub(crate) mark: Mark,
    /// Oldest first.
    pub(crate) forks: Vec<Fork>,
}

impl StreamCopy {
    /// Where this copy left the one that is still in `term`.
    pub(crate) fn fork_after(&self, term: u32) -> Option<&Fork> {
        self.forks.iter().find(|fork| fork.term > term)
    }
}
