//! The facts of a checkup. The public ones are figures to show; the rest serve only the rules.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::fields::{known_fields, known_fields_if_any};
use crate::base::ids::MessageId;
use crate::group::settings::Effects;
use crate::group::status::{Failing, Standstill};
use crate::links::cutover::window::WindowStatus;
use crate::links::kafka;
use crate::links::standby::copies::{MirrorStatus, StreamRole};
use crate::links::standby::policy::Policy;
use crate::log::settings::StreamConfig;

#[derive(Debug, Deserialize)]
pub(crate) struct Vitals {
    pub(super) time: Timestamp,
    pub(super) installed_at: Timestamp,
    pub(super) upkeep_at: Option<Timestamp>,
    /// Messages that a pass of upkeep would remove; 0 while a client keeps making them.
    pub(super) expirable: u64,
    /// The oldest commit that has never been merged.
    pub(super) unmerged_since: Option<Timestamp>,
    pub(super) settings_off: Vec<Setting>,
    pub(super) streams: Vec<StreamVitals>,
}

/// A setting of the server that should be on.
#[derive(Debug, Deserialize)]
pub(super) struct Setting {
    pub(super) name: String,
    /// Where its value comes from, as `pg_settings` says.
    pub(super) source: String,
    /// Both quoted for SQL.
    pub(super) database: String,
    pub(super) role: String,
}

/// A stream's figures in a [`Checkup`](crate::Checkup).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamVitals {
    /// Its name.
    pub stream: String,
    /// Its stored settings.
    #[serde(deserialize_with = "known_fields")]
    pub config: StreamConfig,
    /// What this copy of it is for.
    pub role: StreamRole,
    /// The oldest retained id.
    pub earliest: MessageId,
    /// The id that the next message gets.
    pub head: MessageId,
    /// Committed messages that have no id yet, counted up to a million.
    pub inbox: u64,
    /// When the oldest of them was produced.
    pub inbox_since: Option<Timestamp>,
    /// Messages that are due to go, and that a group or a mirror keeps.
    pub held_back: u64,
    /// Messages that wait for their time.
    pub delayed: u64,
    /// When the next of those, or of its schedules, is due. A time in the past is overdue.
    pub next_due: Option<Timestamp>,
    /// About how many superseded messages compaction has yet to drop.
    pub superseded: u64,
    /// The standbys that it feeds.
    pub mirrors: Vec<MirrorStatus>,
    /// The primary that feeds it.
    pub mirrored_from: Option<MirrorStatus>,
    /// Its import from Kafka and its export to it.
    pub kafka: Vec<kafka::Link>,
    /// Its groups, in order, without those that a cut-over has made live elsewhere.
    pub groups: Vec<GroupVitals>,
    /// The cut-over that replaces it, on the primary.
    pub window: Option<WindowStatus>,
    #[serde(skip_serializing)]
    pub(super) hold: Option<Hold>,
    #[serde(skip_serializing, default, deserialize_with = "known_fields_if_any")]
    pub(super) policy: Option<Policy>,
    /// How the database has gone back in time, until a failover has decided on that.
    #[serde(skip_serializing)]
    pub(super) undecided_fork: Option<String>,
    /// Its latest failover was of that kind.
    #[serde(skip_serializing)]
    pub(super) is_promoted_replica: bool,
    #[serde(skip_serializing)]
    pub(super) losses: Vec<Loss>,
    /// Acknowledged messages that a failover has left in this copy alone.
    #[serde(skip_serializing)]
    pub(super) only_here: u64,
    #[serde(skip_serializing)]
    pub(super) misses: Vec<LatestMiss>,
    /// When its oldest unfinished erasure began.
    #[serde(skip_serializing)]
    pub(super) erasing_since: Option<Timestamp>,
    #[serde(skip_serializing)]
    pub(super) unerased_standby: Option<Unerased>,
}

/// The latest occurrences that a schedule has missed.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct LatestMiss {
    pub(super) schedule: String,
    pub(super) last: Timestamp,
    pub(super) count: u64,
}

/// The oldest erasure that a standby has not finished.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Unerased {
    pub(super) standby: String,
    pub(super) since: Timestamp,
}

/// Who holds retention back.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Hold {
    /// Where the floor would be otherwise.
    pub(super) target: MessageId,
    /// With the stream on which it is live first.
    pub(super) group: Option<(String, String)>,
    pub(super) mirror: Option<String>,
    pub(super) topic: Option<String>,
}

/// A failover that has not been recovered.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Loss {
    pub(super) at: Timestamp,
    /// Unknown until a reconcile has met the old primary.
    pub(super) unrecovered: Option<u64>,
}

/// A group's figures in a [`Checkup`](crate::Checkup).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupVitals {
    /// Its name.
    pub group: String,
    /// Messages that it has not reached.
    pub unread: u64,
    /// The time of the oldest of them.
    pub oldest_unread_time: Option<Timestamp>,
    /// Messages that await another attempt.
    pub retrying: u64,
    /// Messages set aside until an earlier one of their key is through, or for newer code.
    pub waiting: u64,
    /// The newest payload version that messages wait with, as their member does not know it.
    pub awaits_version: Option<u32>,
    /// Messages that a replay has yet to bring.
    pub to_replay: u64,
    /// Dead letters.
    pub dead: u64,
    /// Messages whose effects may or may not have happened.
    pub held: u64,
    /// Shares that stand still at a dead letter.
    pub halted: u64,
    /// Messages that retention removed before the group had read them.
    pub lost: u64,
    /// Batches of members in SQL whose lease ran out before they were committed.
    pub lost_batches: u64,
    /// How many live members it has.
    pub member_count: u64,
    /// How many of them take a dependency to be down.
    pub backing_off_count: u64,
    /// When it was paused, if it is.
    pub paused_since: Option<Timestamp>,
    #[serde(skip_serializing)]
    pub(super) standstill: Option<Standstill>,
    #[serde(skip_serializing)]
    pub(super) failing: Option<Failing>,
    /// The share of its oldest unread message is given more than it passes.
    #[serde(skip_serializing)]
    pub(super) is_losing_ground: bool,
    #[serde(skip_serializing)]
    pub(super) batch_lost_at: Option<Timestamp>,
    /// When retention last overtook it, or may have.
    #[serde(skip_serializing)]
    pub(super) gap_at: Option<Timestamp>,
    /// This standby no longer holds its place.
    #[serde(skip_serializing)]
    pub(super) is_overtaken: bool,
    #[serde(skip_serializing)]
    pub(super) is_external: bool,
    #[serde(skip_serializing)]
    pub(super) awaits_failover: bool,
    #[serde(skip_serializing)]
    pub(super) awaits_queue: Option<String>,
    #[serde(skip_serializing)]
    pub(super) effects: Effects,
    #[serde(skip_serializing, default, deserialize_with = "known_fields_if_any")]
    pub(super) policy: Option<Policy>,
}
