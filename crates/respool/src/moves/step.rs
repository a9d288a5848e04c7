//! What a procedure reports as it goes.

use std::fmt;

use crate::base::ids::{MessageId, MoveId};
use crate::base::text::Printable;

/// One step of a move or a failover, reported as it happens.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// The steps that follow concern this stream, or one of its groups.
    #[non_exhaustive]
    Turning {
        /// The stream's name.
        stream: String,
        /// The group's name.
        group: Option<String>,
    },
    /// The members have been told to finish what is in hand, commit and let go.
    Stopping,
    /// These members still hold shares, or these transactions are still open.
    WaitingFor(Vec<String>),
    /// These members did not let go in time, and were cut off.
    Fenced(Vec<String>),
    /// No member holds a share.
    Stopped,
    /// The members go on up to this id, so that all shares stand at one place.
    RunningUpTo(MessageId),
    /// Kafka has taken the group's offsets, and has given the same back.
    OffsetsWritten,
    /// All shares have moved, and the record is written.
    Applied(MoveId),
    /// This many groups have moved together, and their records are written.
    AppliedToGroups(usize),
    /// Another connection has read the same positions.
    ReadBack,
    /// The members may go on.
    Resumed,
    /// The group waits for [`resume`](crate::Group::resume).
    StaysPaused,
    /// The stream refuses producers, and those that had begun have ended.
    Sealed,
    /// A backfill has this many messages left.
    Backfilling(u64),
    /// The standby has everything.
    Drained,
    /// The standby is now the primary.
    Promoted,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turning { stream, group: None } => write!(f, "stream \"{}\":", Printable(stream)),
            Self::Turning { group: Some(group), .. } => {
                write!(f, "group \"{}\":", Printable(group))
            }
            Self::Stopping => write!(f, "stopping the members"),
            Self::WaitingFor(names) => write!(f, "waiting for {}", Printable(&names.join(", "))),
            Self::Fenced(names) => write!(f, "cut off {}", Printable(&names.join(", "))),
            Self::Stopped => write!(f, "stopped: no member holds a share"),
            Self::RunningUpTo(id) => write!(f, "letting the members go on up to id {id}"),
            Self::OffsetsWritten => write!(f, "wrote the offsets to Kafka, and read them back"),
            Self::Applied(id) => write!(f, "applied to all shares, as move {id}"),
            Self::AppliedToGroups(count) => write!(f, "applied to {count} groups at once"),
            Self::ReadBack => write!(f, "read back on another connection"),
            Self::Resumed => write!(f, "resumed"),
            Self::StaysPaused => write!(f, "the group stays paused"),
            Self::Sealed => write!(f, "producers are refused"),
            Self::Backfilling(left) => write!(f, "{left} messages of history are left to copy"),
            Self::Drained => write!(f, "the standby has everything"),
            Self::Promoted => write!(f, "promoted"),
        }
    }
}
