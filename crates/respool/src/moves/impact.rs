//! What a move does, and the record of one.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::effects::EffectsChoice;
use crate::base::fields::is_zero;
use crate::base::ids::{MessageId, MoveId, Share};

/// Why a group's positions changed without its members.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MoveKind {
    /// Back, and no share forward.
    Rewind,
    /// Forward, and no share back.
    Skip,
    /// In either direction.
    Move,
    /// To where the group stood before another move.
    Undo,
    /// Chosen messages are delivered again, and no position moves.
    Replay,
    /// The group was made with a start that passes over messages, or a backfill has since put
    /// messages before its start.
    Start,
    /// Retention removed messages that the group had not read.
    Gap,
    /// The group went to the other stream of a window or to Kafka, or came from there.
    Cutover,
    /// A failover placed the group by its policy.
    Failover,
    /// A reconcile brought back stranded messages, or effects that had been held back.
    Recovery,
    /// Held messages were delivered again, with effects on.
    Release,
    /// The effects of held messages were declared done.
    Dismiss,
    /// Dead letters were given up for good.
    Discard,
    /// The group's subjects changed, so other messages arrive.
    Subjects,
    /// A key was erased, with messages that the group had yet to handle.
    Erasure,
    /// A kind that only a newer version knows. Match it with `_`.
    #[doc(hidden)]
    #[serde(other)]
    Other,
}

impl MoveKind {
    /// Somebody planned it, so an undo can concern it.
    pub(crate) fn was_planned(self) -> bool {
        !matches!(
            self,
            Self::Start
                | Self::Gap
                | Self::Recovery
                | Self::Release
                | Self::Dismiss
                | Self::Discard
                | Self::Subjects
                | Self::Erasure
        )
    }
}

impl fmt::Display for MoveKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a move repeats, skips and recovers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Impact {
    /// Messages handled before that will arrive again.
    pub repeat: u64,
    /// Messages never handled that will not arrive.
    pub skip: u64,
    /// Messages once skipped that now will arrive.
    pub recovered: u64,
    /// Repeats that were on their way, and now will not arrive.
    pub cancelled: u64,
    /// Messages that will arrive with effects off.
    pub effects_off: u64,
    /// Those among them that are uncertain, and so will be held.
    pub held: u64,
    /// In a one-way group: messages that the move brings back with effects on.
    pub effects_on: u64,
    /// In a one-way group: messages that will arrive with effects on, though those are done or
    /// uncertain.
    pub effects_repeated: u64,
    /// The choice of effects, if one was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effects_choice: Option<EffectsChoice>,
    /// Dead letters that were given up for good.
    #[serde(skip_serializing_if = "is_zero")]
    pub discarded: u64,
    /// Held messages whose effects were declared done.
    #[serde(skip_serializing_if = "is_zero")]
    pub dismissed: u64,
    /// Messages in a rewound span that have been compacted or erased, whatever their subjects.
    #[serde(skip_serializing_if = "is_zero")]
    pub gone: u64,
    /// For a change of subjects: messages before the position that now match, and that the group
    /// has never handled. They arrive only after a rewind, and then as first deliveries.
    #[serde(skip_serializing_if = "is_zero")]
    pub unseen: u64,
    /// For a change of subjects: the patterns before it. Empty for all messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subjects_before: Option<Vec<String>>,
    /// For a change of subjects: the patterns after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subjects_after: Option<Vec<String>>,
    /// For a move that changes no position: the messages that it concerns, in words. It never
    /// holds a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// The repeats arrive as first deliveries.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebuild: bool,
    /// For a failover: messages that the old primary may have handled since the last copy. For
    /// an unpaired cut-over: the bounds of the overlap or the gap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncertain: Option<Uncertain>,
    /// For a move that crosses to or from Kafka, and for one of Kafka's own groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaImpact>,
    /// The lowest id that it affects.
    pub first_id: Option<MessageId>,
    /// The highest id that it affects.
    pub last_id: Option<MessageId>,
    /// The time of `first_id`, if the log still holds that message.
    pub first_time: Option<Timestamp>,
    /// The time of `last_id`, if the log still holds that message.
    pub last_time: Option<Timestamp>,
    /// What becomes of delivery rows.
    pub deliveries: DeliveryImpact,
    /// Every share, in order; for a gap, those that lost messages.
    pub shares: Vec<ShareImpact>,
}

impl Impact {
    /// Lists one more share, and adds its counts to the totals.
    pub(crate) fn add_share(&mut self, share: ShareImpact) {
        self.repeat += share.repeat;
        self.skip += share.skip;
        self.recovered += share.recovered;
        self.cancelled += share.cancelled;
        self.shares.push(share);
    }

    /// Takes in another group's counts and times. Its ids and shares are not carried over.
    pub(crate) fn add(&mut self, other: &Self) {
        self.repeat += other.repeat;
        self.skip += other.skip;
        self.recovered += other.recovered;
        self.cancelled += other.cancelled;
        self.effects_off += other.effects_off;
        self.held += other.held;
        self.effects_on += other.effects_on;
        self.effects_repeated += other.effects_repeated;
        self.gone += other.gone;
        self.rebuild |= other.rebuild;
        self.first_time = self.first_time.into_iter().chain(other.first_time).min();
        self.last_time = self.last_time.max(other.last_time);
        self.deliveries.add(other.deliveries);
    }
}

/// Kafka's side of a move.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KafkaImpact {
    /// The topic's name.
    pub topic: String,
    /// Tells it from any other topic of that name.
    pub topic_id: String,
    /// For a crossing: each partition's next offset, where the Kafka group stood or is put. A move of
    /// Kafka's own group has partitions and offsets in place of shares and ids instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<u64>>,
    /// The counts are differences between offsets. A compacted or transactional topic has fewer records.
    pub is_bound: bool,
}

/// A count of which only the bounds are known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Uncertain {
    /// At least this many.
    pub min: u64,
    /// At most this many.
    pub max: u64,
}

/// What a move does on one share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShareImpact {
    /// Which share.
    pub share: Share,
    /// Its position before.
    pub from: MessageId,
    /// Its position after.
    pub to: MessageId,
    /// Its unread messages before.
    #[serde(default)]
    pub unread: u64,
    /// Messages handled before that will arrive again.
    #[serde(default)]
    pub repeat: u64,
    /// Messages never handled that will not arrive.
    pub skip: u64,
    /// Messages once skipped that now will arrive.
    #[serde(default)]
    pub recovered: u64,
    /// Repeats that were on their way, and now will not arrive.
    #[serde(default)]
    pub cancelled: u64,
}

/// What a move does to delivery rows: the waiting, retrying and dead messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeliveryImpact {
    /// Closed, so that their messages run afresh.
    pub reset: u64,
    /// In a rewound span, and left as they are.
    pub kept: u64,
    /// Closed as skipped.
    pub skipped: u64,
    /// Closed by the move that is being undone, and opened again.
    pub reopened: u64,
}

impl DeliveryImpact {
    pub(crate) fn add(&mut self, other: Self) {
        self.reset += other.reset;
        self.kept += other.kept;
        self.skipped += other.skipped;
        self.reopened += other.reopened;
    }
}

/// One entry of a group's history.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Move {
    /// Its number within the group, by which it can be undone.
    pub id: MoveId,
    /// What kind of move it was.
    pub kind: MoveKind,
    /// When it was applied.
    pub time: Timestamp,
    /// The user, host and database role that applied it.
    pub actor: String,
    /// Why, in their words.
    pub reason: Option<String>,
    /// The move that it undid.
    pub undoes: Option<MoveId>,
    /// Until when retention keeps what its undo needs.
    pub undo_until: Option<Timestamp>,
    /// How many repeats members have really handled between it and the next move.
    pub repeated: u64,
    /// Its counts, taken once the group had stopped.
    #[serde(flatten)]
    pub impact: Impact,
}
