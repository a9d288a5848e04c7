//! The stable error codes, and the kinds that programs branch on.

use std::fmt;

/// What a caller can do about an [`Error`](crate::Error).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong, and will stay wrong.
    Invalid,
    /// A stream, group or move of that name does not exist.
    NotFound,
    /// A safety rule refused it. Nothing has changed.
    Refused,
    /// A passing fault, such as a lost connection.
    TryAgain,
    /// Another member or a move has taken the share. Roll back.
    LeaseLost,
    /// It may or may not have happened.
    OutcomeUnknown,
    /// Anything else. Somebody has to look.
    Failed,
}

macro_rules! codes {
    ($($variant:ident = $name:literal, $kind:ident, $meaning:literal;)*) => {
        /// Names one cause of an [`Error`](crate::Error). Its text form never changes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] $variant,)*
        }

        impl Code {
            /// Every code of this version.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The text form, such as `unknown_stream`.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What a caller can do about it.
            pub fn kind(self) -> ErrorKind {
                match self { $(Self::$variant => ErrorKind::$kind,)* }
            }

            /// One sentence on what it means.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

codes! {
    InvalidUrl = "invalid_url", Invalid, "The connection string or a `PG*` variable is wrong.";
    InvalidName = "invalid_name", Invalid, "A name is empty, too long or has a forbidden character.";
    InvalidSetting = "invalid_setting", Invalid, "A setting or an argument is out of its range.";
    InvalidPosition = "invalid_position", Invalid, "A position cannot be read, or makes no sense here.";
    InvalidMessage = "invalid_message", Invalid, "A message cannot be encoded or stored as it is.";
    InvalidPlan = "invalid_plan", Invalid, "A saved plan is damaged or has been edited.";
    TooLarge = "too_large", Invalid, "A message, a part of it or a batch is past its limit.";
    StreamMismatch = "stream_mismatch", Invalid, "The stream exists with another share count or kind.";
    StartRequired = "start_required", Invalid, "A new group with one-way effects must state its start.";
    ExternalUnreadable = "external_unreadable", Invalid, "The table of an external group does not hold its positions.";

    NotInstalled = "not_installed", NotFound, "The database has no respool schema.";
    UnknownStream = "unknown_stream", NotFound, "No stream has that name.";
    UnknownGroup = "unknown_group", NotFound, "The stream has no group of that name.";
    UnknownMove = "unknown_move", NotFound, "The group has no such move.";

    NoFailover = "no_failover", NotFound, "No failover has promoted this database.";
    UnknownMirror = "unknown_mirror", NotFound, "The stream has no mirror to that database.";

    NoWindow = "no_window", NotFound, "No cut-over replaces that stream.";

    StreamReplaced = "stream_replaced", Refused, "A cut-over has put another stream in this one's place.";
    GroupMoved = "group_moved", Refused, "The group reads the other stream of a cut-over.";
    GroupNotInWindow = "group_not_in_window", Refused, "The group has not reached what the other stream holds.";
    NoWayBack = "no_way_back", Refused, "Groups on the old stream could not read what is produced to the new one.";
    WindowRefused = "window_refused", Refused, "A step of a cut-over is not safe yet.";
    StreamIsStandby = "stream_is_standby", Refused, "This copy of the stream is a standby, and can only be read.";
    StreamMoved = "stream_moved", Refused, "A failover has moved the stream to another database.";
    NotAStandby = "not_a_standby", Refused, "The database has nothing to take over in that way.";
    PolicyMissing = "policy_missing", Refused, "Nobody has decided where a stream's groups restart.";
    GapNotAccepted = "gap_not_accepted", Refused, "The standby lacks messages that a group has not read.";
    ProducersHoldOn = "producers_hold_on", Refused, "A transaction that has produced to the stream did not end in time.";
    TargetExpired = "target_expired", Refused, "Retention has removed messages that the position needs.";
    PlanStale = "plan_stale", Refused, "The group has changed in a way that the preview did not show.";
    GroupIsLive = "group_is_live", Refused, "The group has live members.";
    GroupIsExternal = "group_is_external", Refused, "The application keeps this group's positions, so it has no members.";
    MoveInProgress = "move_in_progress", Refused, "Somebody else is moving the group.";
    MembersHoldOn = "members_hold_on", Refused, "A member did not let go of its shares in time.";
    ReadersNotStopped = "readers_not_stopped", Refused, "The readers of an external group may still be running.";
    EffectsUndecided = "effects_undecided", Refused, "A move would repeat one-way effects, and does not say whether it may.";
    EffectsUnchecked = "effects_unchecked", Refused, "Effects cannot be suppressed for a group whose handlers do not check.";
    DeliveriesBlock = "deliveries_block", Refused, "The span holds delivery rows, and the move was told to stop at any.";
    QueueHasGroup = "queue_has_group", Refused, "A queue has one group, and this would be a second.";
    QueueCannotRewind = "queue_cannot_rewind", Refused, "What a queue has settled is gone.";

    Unavailable = "unavailable", TryAgain, "The database cannot be reached or is busy.";
    StreamChanged = "stream_changed", TryAgain, "The stream's settings changed during a produce.";
    StopLapsed = "stop_lapsed", TryAgain, "A move took so long that the group resumed first.";
    LeaseLost = "lease_lost", LeaseLost, "The member no longer holds the share.";
    OutcomeUnknown = "outcome_unknown", OutcomeUnknown, "The connection was lost, and the database stayed out of reach.";

    LoginFailed = "login_failed", Failed, "The server refused the login, or TLS failed.";
    PermissionDenied = "permission_denied", Failed, "The role lacks a grant.";
    SchemaMismatch = "schema_mismatch", Failed, "The schema is too old or too new for this client.";
    Forked = "forked", Failed, "The database has lost commits, and has given ids out again.";
    CopiesConflict = "copies_conflict", Failed, "Two streams of one name are not a primary and its standby.";
    MirrorOvertaken = "mirror_overtaken", Failed, "Messages expired before the mirror had copied them.";
    Damaged = "damaged", Failed, "Stored data is not in a form that this version reads.";
    Undecodable = "undecodable", Failed, "A payload is not of the stream's type.";
    ShareHalted = "share_halted", Failed, "A strict group stands still at a dead letter.";
    NotVerified = "not_verified", Failed, "The group has unread messages or unresolved deliveries.";
    ReadBackFailed = "read_back_failed", Failed, "The stored positions are not those that the move wrote.";
    Database = "database", Failed, "PostgreSQL reported an error of its own.";
}

impl Code {
    /// The code with this text form.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.as_str() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
