//! A group's lag over time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How many messages a group had yet to reach, over a span that ends now.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LagCurve {
    /// The end of the span, by the database's clock.
    pub time: Timestamp,
    /// Oldest first. There are none from before the group was made, and none at which it needed
    /// messages whose space retention has since returned.
    pub points: Vec<LagPoint>,
    /// Messages handled a second, over the last minute.
    pub rate: f64,
}

/// One moment of a [`LagCurve`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LagPoint {
    /// That moment.
    pub time: Timestamp,
    /// The messages between the group's positions and the head.
    pub unread: u64,
}
