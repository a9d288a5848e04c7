//! How a group stands.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::settings::GroupConfig;
use crate::base::fields::known_fields;
use crate::base::ids::{MessageId, MoveId, Share};
use crate::links::hooks::StreamRole;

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
    /// Messages that wait until an earlier one of their key is through, or for newer code.
    pub waiting: u64,
    /// The newest payload version that messages wait with, as their member does not know it.
    pub awaits_version: Option<u32>,
    /// Of the messages that await another attempt, the one that has failed most often.
    pub failing: Option<Failing>,
    /// Where work that could go on has stood still for longest.
    pub standstill: Option<Standstill>,
    /// The replay that is under way.
    pub replay: Option<ReplayStatus>,
    /// Dead letters.
    pub dead: u64,
    /// Messages whose effects may or may not have happened: see [`Group::held`](crate::Group::held).
    pub held: u64,
    /// Messages that retention removed before the group had read them.
    pub lost: u64,
    /// Batches of members in SQL whose lease ran out before they were committed.
    pub lost_batches: u64,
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
    /// In a cut-over of queues: the other one, while this group waits for its jobs with keys.
    pub awaits_queue: Option<String>,
    /// In a cut-over: the other stream, if the group is live there, or else `Kafka topic NAME`. Its
    /// figures here are then old.
    pub lives_in: Option<String>,
    /// Its stored settings.
    #[serde(deserialize_with = "known_fields")]
    pub config: GroupConfig,
    /// Its live members, oldest first.
    pub members: Vec<MemberStatus>,
    /// Every share, in order.
    pub shares: Vec<ShareStatus>,
}

impl GroupStatus {
    /// Nothing is unread, and nothing awaits a retry or a replay. There may be dead letters.
    pub fn is_idle(&self) -> bool {
        self.lives_in.is_none()
            && self.replay.is_none()
            && self.shares.iter().all(ShareStatus::is_idle)
    }

    /// It is live on a Kafka topic, which [`lives_in`](Self::lives_in) then names.
    pub fn is_in_kafka(&self) -> bool {
        self.lives_in.as_ref().is_some_and(|home| home.starts_with("Kafka topic "))
    }

    /// The version that messages wait with, if no member knows it.
    pub(crate) fn unknown_version(&self) -> Option<u32> {
        let is_known = |version| {
            self.members
                .iter()
                .any(|member| member.payload_version.is_none_or(|own| own >= version))
        };
        self.awaits_version.filter(|&version| !is_known(version))
    }

    /// All the work that is left lies behind dead letters that halt their shares.
    pub(crate) fn can_go_no_further(&self) -> bool {
        let is_halted = |share: &ShareStatus| share.halted_at.is_some();
        self.lives_in.is_none()
            && (self.replay.is_none() || self.shares.iter().any(is_halted))
            && self.shares.iter().all(|share| share.is_idle() || is_halted(share))
    }
}

/// A message that has failed, and awaits another attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failing {
    /// Its id.
    pub id: MessageId,
    /// Its key.
    pub key: Option<String>,
    /// How often it has failed.
    pub attempts: u32,
    /// When the first of those attempts failed.
    pub since: Timestamp,
    /// What the latest said.
    pub error: String,
}

/// Work that has not moved since some time. In a sound group that is a moment ago.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Standstill {
    /// The share that it lies on.
    pub share: Share,
    /// The message, if the share has gone on without it.
    pub id: Option<MessageId>,
    /// Since when it could have moved.
    pub since: Timestamp,
}

/// How far a [replay](crate::Group::replay) is.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplayStatus {
    /// The move that began it.
    #[serde(rename = "move")]
    pub move_id: MoveId,
    /// How many messages it brings.
    pub total: u64,
    /// How many of them are neither handled nor dead yet.
    pub left: u64,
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
    /// Messages that wait until an earlier one of their key is through.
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
    /// The newest payload version that it knows, unless it takes any.
    pub payload_version: Option<u32>,
    /// When it began, by its own clock.
    pub started_at: Timestamp,
    /// It takes a dependency to be down, and only probes.
    pub backing_off: bool,
    /// The shares that it holds.
    pub shares: Vec<Share>,
    /// How many messages are leased to it one by one: a queue's jobs, or those of a call that it
    /// began before it let go of their share.
    pub jobs: u64,
}

impl MemberStatus {
    /// Whether it holds a share or a message, and so may still commit.
    pub fn holds_on(&self) -> bool {
        !self.shares.is_empty() || self.jobs > 0
    }
}
