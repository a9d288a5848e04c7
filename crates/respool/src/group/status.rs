//! How streams and groups stand.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::settings::GroupConfig;
use crate::base::ids::{MessageId, Share};
use crate::links::standby::copies::{MirrorStatus, StreamRole};
use crate::log::settings::StreamConfig;

/// The outcome of registering a stream or a group.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Registered<Config> {
    /// If not, it existed already, and a group's start was not used.
    pub created: bool,
    /// The stored settings. They win over those that were given, except over one-way effects.
    pub config: Config,
    /// The settings whose stored value differs from the given one.
    #[serde(default)]
    pub differing: Vec<String>,
}

/// A stream at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Its name.
    pub stream: String,
    /// Its stored settings.
    pub config: StreamConfig,
    /// How many messages can be read.
    pub messages: u64,
    /// On a queue whose group was deleted: the waiting, retrying, held and dead jobs that the next
    /// group gets, besides `messages`.
    #[serde(default)]
    pub left_jobs: u64,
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
}

/// Why retention stops where it does.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RetentionHold {
    /// The group that needs the messages, unless a mirror does.
    pub group: Option<String>,
    /// The standby that needs them, unless a group does.
    pub mirror: Option<String>,
    /// The oldest id that it needs.
    pub id: MessageId,
    /// Set if it needs them only for the undo of a move, and so only until then.
    pub undo_until: Option<Timestamp>,
}

/// A group at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The name of its stream.
    pub stream: String,
    /// Its name.
    pub group: String,
    /// That moment, by the database's clock.
    pub time: Timestamp,
    /// The id that the stream's next message gets.
    pub head: MessageId,
    /// Messages that it has not reached.
    pub unread: u64,
    /// The time of the oldest of them.
    pub oldest_unread_time: Option<Timestamp>,
    /// Messages that await another attempt.
    pub retrying: u64,
    /// Messages set aside until an earlier one of their key is through.
    pub waiting: u64,
    /// Dead letters.
    pub dead: u64,
    /// Messages whose effects may or may not have happened: see [`Group::held`](crate::Group::held).
    pub held: u64,
    /// Messages that retention removed before the group had read them.
    pub lost: u64,
    /// Messages a second over its latest five minutes of work.
    pub rate: Option<f64>,
    /// Somebody has paused it.
    pub paused: bool,
    /// A move is under way.
    pub stopped: bool,
    /// What this copy of its stream is for. Members get shares only on the primary.
    pub role: StreamRole,
    /// Its members wait until a failover has placed it.
    pub awaits_failover: bool,
    /// In a cut-over: the other stream, if the group is live there. Its figures here are then old.
    pub lives_in: Option<String>,
    /// Its stored settings.
    pub config: GroupConfig,
    /// Its live members, oldest first.
    pub members: Vec<MemberStatus>,
    /// Every share, in order.
    pub shares: Vec<ShareStatus>,
}

impl GroupStatus {
    /// Nothing is unread and nothing awaits a retry. There may be dead letters.
    pub fn is_idle(&self) -> bool {
        self.lives_in.is_none() && self.shares.iter().all(ShareStatus::is_idle)
    }

    /// All the work that is left lies behind dead letters that halt their shares.
    pub(crate) fn can_go_no_further(&self) -> bool {
        self.lives_in.is_none()
            && self.shares.iter().all(|share| share.is_idle() || share.halted_at.is_some())
    }
}

/// A group on one share.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShareStatus {
    /// Which share.
    pub share: Share,
    /// The id from which reading goes on.
    pub position: MessageId,
    /// Messages that the group has not reached.
    pub unread: u64,
    /// Messages that await another attempt.
    pub retrying: u64,
    /// Messages set aside until an earlier one of their key is through.
    pub waiting: u64,
    /// Dead letters.
    pub dead: u64,
    /// The dead letter at which a strict group stands still.
    pub halted_at: Option<MessageId>,
    /// The member that holds it.
    pub member: Option<String>,
}

impl ShareStatus {
    pub(crate) fn is_idle(&self) -> bool {
        self.unread == 0 && self.retrying == 0 && self.waiting == 0
    }
}

/// One running process of a group.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its host and process id, unless it gave another name.
    pub name: String,
    /// The label that it gave for the code that it runs.
    pub version: Option<String>,
    /// When it began, by its own clock.
    pub started_at: Timestamp,
    /// It takes a dependency to be down, and only probes.
    pub backing_off: bool,
    /// The shares that it holds.
    pub shares: Vec<Share>,
}
