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
    ($($variant:ident = $name:literal, $kind:ident, $meaning:literal, $remedy:literal;)*) => {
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

            /// What usually mends it. An error's own next step is more exact.
            pub fn remedy(self) -> &'static str {
                match self { $(Self::$variant => $remedy,)* }
            }
        }
    };
}

codes! {
    InvalidUrl = "invalid_url", Invalid, "The connection string or a `PG*` variable is wrong.",
        "Check the connection string, and percent-encode odd characters in a password.";
    InvalidName = "invalid_name", Invalid, "A name is empty, too long or has a forbidden character.",
        "Use up to 128 bytes of letters, digits and `. _ - :`, beginning with a letter, a digit or `_`.";
    InvalidSetting = "invalid_setting", Invalid, "A setting or an argument is out of its range.",
        "Choose a value within the range that the error gives.";
    InvalidPosition = "invalid_position", Invalid, "A position cannot be read, or makes no sense here.",
        "Write `earliest`, `head`, `id:101`, `back:500`, `10m ago` or a time with its zone.";
    InvalidMessage = "invalid_message", Invalid, "A message cannot be encoded or stored as it is.",
        "Keep NUL out of keys and headers, and make the payload serialize as JSON or send it raw.";
    InvalidPlan = "invalid_plan", Invalid, "A saved plan is damaged or has been edited.",
        "Preview the move again, and save a new plan.";
    TooLarge = "too_large", Invalid, "A message, a part of it or a batch is past its limit.",
        "Send less at once, keep large data elsewhere, or raise the stream's limit.";
    StreamMismatch = "stream_mismatch", Invalid, "The stream exists with another share count or kind.",
        "Register it as it is. Changing either takes a cut-over.";
    ScheduleExists = "schedule_exists", Invalid, "A schedule of that name has other times, another message or another stream.",
        "Replace it, or choose another name.";
    StartRequired = "start_required", Invalid, "A new group with one-way effects must state its start.",
        "Start it at `head` for new messages only, or at `earliest` to act on all history.";
    ExternalUnreadable = "external_unreadable", Invalid, "The table of an external group does not hold its positions.",
        "Check the table's and columns' names, the role's grants, and that it has one row, or one per share.";

    NotInstalled = "not_installed", NotFound, "The database has no respool schema.",
        "Check the URL and the schema's name, or install it.";
    UnknownStream = "unknown_stream", NotFound, "No stream has that name.",
        "Check its name, or create it.";
    UnknownGroup = "unknown_group", NotFound, "The stream has no group of that name.",
        "Check its name, or create it.";
    UnknownMove = "unknown_move", NotFound, "The group has no such move.",
        "Take its number from the group's history.";

    UnknownSchedule = "unknown_schedule", NotFound, "No schedule has that name.",
        "Check its name, or create it.";
    NoFailover = "no_failover", NotFound, "No failover has promoted this database.",
        "Reconcile on the new primary, and name the old one.";
    UnknownMirror = "unknown_mirror", NotFound, "The stream has no mirror to that database.",
        "Name the standby as the stream's status does.";

    NoWindow = "no_window", NotFound, "No cut-over replaces that stream.",
        "Name the old stream of the two, or open a window.";

    UnknownTopic = "unknown_topic", NotFound, "Kafka has no topic of that name.",
        "Check its name and the brokers, or create it.";
    NoLink = "no_link", NotFound, "The stream has no such import from Kafka or export to it.",
        "Check the names of the stream and the topic, or begin one.";

    LinkRefused = "link_refused", Refused, "A step of a link with Kafka is not safe yet.",
        "The link's status shows what remains, and the next safe step.";
    StreamReplaced = "stream_replaced", Refused, "A cut-over has put another stream in this one's place.",
        "Use the stream that the error names.";
    GroupMoved = "group_moved", Refused, "The group reads the other stream of a cut-over, or the other side of a link with Kafka.",
        "Point its members there, or move it back.";
    GroupNotInWindow = "group_not_in_window", Refused, "The group has not reached what the other stream holds.",
        "Let it catch up, or backfill the history.";
    NoWayBack = "no_way_back", Refused, "Groups on the old stream could not read what is produced to the new one.",
        "Produce to the old stream until every group has moved, or give the window a conversion back.";
    WindowRefused = "window_refused", Refused, "A step of a cut-over is not safe yet.",
        "The window's status shows what remains, and the next safe step.";
    StreamIsStandby = "stream_is_standby", Refused, "This copy of the stream is a standby, and can only be read.",
        "Use the primary. If that is lost, fail over to this one.";
    StreamMoved = "stream_moved", Refused, "A failover has moved the stream to another database.",
        "Use the database that the error names, or give the client both.";
    NotAStandby = "not_a_standby", Refused, "The database has nothing to take over in that way.",
        "Fail over on the standby, or say that the database was promoted or restored.";
    NoFork = "no_fork", Refused, "Nothing shows that the database was promoted or restored.",
        "Check the URL. After a disk snapshot, or on a server that hides its timeline, force it.";
    PrimaryAlive = "primary_alive", Refused, "The primary still answers, so a failover would make a second one.",
        "Let it hand over, or replace it by force.";
    PolicyMissing = "policy_missing", Refused, "Nobody has decided where a stream's groups restart.",
        "Set a policy, which works on the standby too, or leave the stream out.";
    GapNotAccepted = "gap_not_accepted", Refused, "The standby lacks messages that a group has not read.",
        "Wait for the primary, or accept the gap.";
    LossNotAccepted = "loss_not_accepted", Refused, "It would lose stranded or held messages.",
        "Recover stranded ones, and release or dismiss held ones. Or accept their loss.";
    ProducersHoldOn = "producers_hold_on", Refused, "A transaction that has produced to the stream did not end in time.",
        "End the transactions that the error names, or allow more time, and try again.";
    TargetExpired = "target_expired", Refused, "Retention has removed messages that the position needs.",
        "Choose `earliest` or a later position.";
    PlanStale = "plan_stale", Refused, "The group has changed in a way that the preview did not show.",
        "Preview it again, and check the new counts before you apply it.";
    GroupIsLive = "group_is_live", Refused, "The group has live members.",
        "Stop its members, and try again.";
    GroupIsExternal = "group_is_external", Refused, "The application keeps this group's positions, so it has no members.",
        "Read without a group from the stored position, or consume with another group.";
    MoveInProgress = "move_in_progress", Refused, "Somebody else is moving the group.",
        "Wait, and preview again. A dead operator's hold lapses in ten seconds.";
    ReplayInProgress = "replay_in_progress", Refused, "A replay is under way, and the group takes no other move meanwhile.",
        "Let it finish, or call it off with an undo. Its dead letters can be discarded meanwhile.";
    NeedsCutover = "needs_cutover", Refused, "A configuration asks for what an existing stream or group cannot become.",
        "Declare what is stored. To change a stream's shares or kind, replace it by a cut-over.";
    MembersHoldOn = "members_hold_on", Refused, "A member did not let go of its shares in time.",
        "Allow more time, or fence it; what it has in hand then arrives again.";
    ReadersNotStopped = "readers_not_stopped", Refused, "The readers of an external group may still be running.",
        "Stop them yourself, and say so.";
    EffectsUndecided = "effects_undecided", Refused, "A move or a recovery would repeat one-way effects, and does not say whether it may.",
        "Suppress them, or allow them if they should happen again.";
    EffectsUnchecked = "effects_unchecked", Refused, "Effects cannot be suppressed for a group whose handlers do not check.",
        "Make them check `effects_allowed`, then declare the group's effects one-way.";
    DeliveriesBlock = "deliveries_block", Refused, "The span holds delivery rows, and the move was told to stop at any.",
        "Resolve them, or choose to reset or keep them.";
    QueueHasGroup = "queue_has_group", Refused, "A queue has one group, and this would be a second.",
        "Join the group that it has. For several groups, create a stream that is no queue.";
    QueueCannotRewind = "queue_cannot_rewind", Refused, "What a queue has finished is gone.",
        "Produce the work again, or redrive what failed.";

    Unavailable = "unavailable", TryAgain, "The database or Kafka cannot be reached or is busy.",
        "Try again shortly. If it lasts, check the server, the network and its limit on connections.";
    StreamChanged = "stream_changed", TryAgain, "The stream's settings changed during a produce.",
        "Try again; the client reads the settings anew.";
    StopLapsed = "stop_lapsed", TryAgain, "A move took so long that the group resumed first.",
        "Nothing has changed. Apply the move again when the database is less busy.";
    LeaseLost = "lease_lost", LeaseLost, "The member no longer holds the share.",
        "Roll the transaction back. The messages arrive again, at whichever member holds the share.";
    OutcomeUnknown = "outcome_unknown", OutcomeUnknown, "The answer was lost, and the database or its synchronous standby stayed out of reach.",
        "Look before you repeat a move. Producing again is safe with idempotency keys.";

    LoginFailed = "login_failed", Failed, "The server refused the login, or TLS failed.",
        "Check the user, the password, `pg_hba.conf`, and `sslmode` with its root certificate.";
    PermissionDenied = "permission_denied", Failed, "The role lacks a grant.",
        "Have the schema's owner grant what the error names.";
    SchemaMismatch = "schema_mismatch", Failed, "The schema is too old or too new for this client.",
        "If it is too old, migrate it. If it is too new, upgrade respool.";
    Forked = "forked", Failed, "The database has gone back in time, and may have lost commits.",
        "Decide in a failover where its groups restart, and start again from stored positions.";
    CopiesConflict = "copies_conflict", Failed, "Two streams of one name are not a primary and its standby.",
        "Check both URLs. If they are right, delete the stream on the standby, and mirror it afresh.";
    MirrorOvertaken = "mirror_overtaken", Failed, "Messages expired before the mirror had copied them.",
        "Delete the stream on the standby, and mirror it afresh.";
    TopicReplaced = "topic_replaced", Failed, "A linked topic has been made again or has lost records, or the brokers are another cluster's.",
        "Check the brokers. To begin anew with this topic, end the link first.";
    LinkOvertaken = "link_overtaken", Failed, "Records or messages expired before an import or an export had copied them.",
        "Get them from their source if you can, and then accept the gap.";
    NotCopied = "not_copied", Failed, "The other side refuses a record or a message, so an import or an export has halted at it.",
        "Raise the limit that the error names, or tell the link to pass over it.";
    LinkTakenOver = "link_taken_over", Failed, "Another process has begun the same import or export.",
        "Run one at a time. Nothing was copied twice.";
    Kafka = "kafka", Failed, "Kafka refused the login or a request.",
        "Check the client properties and the user's rights, and read the broker's log.";
    Damaged = "damaged", Failed, "Stored data is not in a form that this version reads.",
        "If a newer respool wrote it, upgrade; otherwise restore it from a backup.";
    Undecodable = "undecodable", Failed, "A payload is not of the stream's type.",
        "Read it raw, mend the type, and redrive it if it is a dead letter.";
    VersionUnknown = "version_unknown", Failed, "A payload's version is newer than this code knows.",
        "Run code that knows it. In a group, the message and its key wait until then.";
    ShareHalted = "share_halted", Failed, "A strict group stands still at a dead letter.",
        "Redrive or discard it.";
    NothingSucceeds = "nothing_succeeds", Failed, "A member that is to end when idle has only messages that fail.",
        "Mend the handler or what it depends on. To let broken messages end dead, turn outage detection off.";
    StillWorking = "still_working", Failed, "A member of a paused group has not finished what is in hand.",
        "The group stays paused. Allow more time, or stop that member.";
    NotPaused = "not_paused", Failed, "A pause was awaited, but the group is not paused.",
        "Somebody may have resumed it. Pause it again.";
    NotVerified = "not_verified", Failed, "The group has unread messages or unresolved deliveries.",
        "Let it catch up, and resolve its dead letters and held messages.";
    ReadBackFailed = "read_back_failed", Failed, "The stored positions are not those that the move wrote.",
        "Compare its positions with its history, and find what else writes them.";
    NotReadBack = "not_read_back", Failed, "The move is applied, but the database went out of reach before it was read back.",
        "Once it is back, see whether the group went on from there.";
    Database = "database", Failed, "PostgreSQL reported an error of its own.",
        "Read its message and the server's log.";
}

impl Code {
    /// The code with this text form.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.as_str() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
