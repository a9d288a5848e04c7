//! One thing that needs attention, and the stable names of all such things.

use std::fmt;

use serde::{Serialize, Serializer};

/// How soon somebody has to act.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing, and most likely meant.
    Notice,
    /// It gets worse, or will hurt on a bad day.
    Warning,
    /// Work has stopped, or messages are at risk.
    Critical,
}

macro_rules! kinds {
    ($($variant:ident = $name:literal, $meaning:literal;)*) => {
        /// Names one kind of [`Finding`]. Its text form never changes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FindingKind {
            $(#[doc = $meaning] $variant,)*
        }

        impl FindingKind {
            /// Every kind of this version.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The text form, such as `dead_letters`.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// One sentence on what it means.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

kinds! {
    NoMembers = "no_members", "A group has work and no member.";
    Stalled = "stalled", "A group has members, and its oldest unread message or one of its calls does not move.";
    FallingBehind = "falling_behind", "A group works, but messages wait long for it, and arrive faster than it handles them.";
    StuckRetry = "stuck_retry", "A message keeps failing, and later ones of its key may wait behind it.";
    BackingOff = "backing_off", "So many messages fail that members take a dependency to be down.";
    DeadLetters = "dead_letters", "Messages have used up their attempts. In a strict group, their shares stand still.";
    HeldMessages = "held_messages", "Nobody knows whether some messages have had their effects, so those wait for a decision.";
    LostBatches = "lost_batches", "Members in SQL have lately taken longer than their lease, so their batches ran again.";
    NewerCodeAwaited = "newer_code_awaited", "Messages and their keys wait, since a member does not know their payload version.";
    QueueAwaited = "queue_awaited", "A queue's group waits for the last jobs of the queue that it replaces, so that keys keep their order.";
    Paused = "paused", "A group is paused.";
    Gap = "gap", "Retention has lately removed messages that a group had not read, and may again.";
    RetentionHeldBack = "retention_held_back", "A group, a mirror or an export keeps messages that are due to go.";
    InboxUndrained = "inbox_undrained", "Messages from transactions wait for their ids, and count as nobody's backlog yet.";
    DelaysOverdue = "delays_overdue", "Delayed messages or schedules are due, and nothing runs that would fire them.";
    OccurrencesMissed = "occurrences_missed", "A schedule has lately missed occurrences, as nothing ran at their times.";
    ErasureUnfinished = "erasure_unfinished", "A key that was erased is still in this database, or on a standby.";
    WindowOpen = "window_open", "A cut-over is not finished, so messages are stored twice.";
    KafkaLinkStopped = "kafka_link_stopped", "An import from Kafka or an export to it has halted, or does not run.";
    LiveOnBothSides = "live_on_both_sides", "A group reads both a stream and the topic that is linked with it, and so gets messages twice.";
    NoPolicy = "no_policy", "A stream is mirrored, and nobody has decided where its groups restart.";
    MirrorStale = "mirror_stale", "A mirror has not reported lately.";
    StandbyTooShort = "standby_too_short", "A standby's retention does not cover a policy's margin or a group's place.";
    FailoverUnfinished = "failover_unfinished", "A stream refuses producers, or its groups wait, until a failover ends.";
    FailoverUnreconciled = "failover_unreconciled", "The old primary may hold acknowledged messages that the new one lacks.";
    ForkUndecided = "fork_undecided", "The database was promoted or restored, and may have lost commits.";
    StrandedMessages = "stranded_messages", "This copy holds acknowledged messages that the primary lacks.";
    UpkeepStopped = "upkeep_stopped", "Nobody applies retention or merges history.";
    UnsafeSetting = "unsafe_setting", "A setting of the server can lose commits or let tables grow.";
    DatabaseDown = "database_down", "One of a client's two databases does not answer.";
    SchemaUnusable = "schema_unusable", "The schema is missing, or too old or too new for this version.";
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for FindingKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// One thing that needs attention.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of thing it is.
    pub kind: FindingKind,
    /// How soon somebody has to act.
    pub severity: Severity,
    /// Its stream, unless it concerns the whole database.
    pub stream: Option<String>,
    /// Its group, if it concerns one.
    pub group: Option<String>,
    /// What is wrong.
    pub cause: String,
    /// What a person should do.
    pub next_step: String,
    /// The shell command for that, if there is one. It holds no URL: `$RESPOOL_URL` stands for
    /// this database (`$RESPOOL_STANDBY_URL` for a client's second), and `$PRIMARY` or `$STANDBY` for the other end of a mirror.
    pub command: Option<String>,
}

impl Finding {
    pub(super) fn new(
        kind: FindingKind,
        severity: Severity,
        cause: impl Into<String>,
        next_step: impl Into<String>,
    ) -> Self {
        let (cause, next_step) = (cause.into(), next_step.into());
        Self { kind, severity, stream: None, group: None, cause, next_step, command: None }
    }

    pub(super) fn run(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }

    pub(super) fn of_group(self, group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }
}
