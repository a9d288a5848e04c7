//! What a failover and a reconcile report.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::copies::{FailoverKind, Fork};
use super::policy::Policy;
use crate::moves::impact::Uncertain;
use crate::moves::preview::Preview;

/// A failover as it would be, or as it was.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FailoverReport {
    /// Whether it has changed anything.
    pub applied: bool,
    /// The host and the database that become the primary.
    pub database: String,
    /// How it comes about.
    pub kind: FailoverKind,
    /// The streams for which something is left to do.
    pub streams: Vec<StreamFailover>,
    /// Their groups.
    pub groups: Vec<GroupLanding>,
    /// The primary's streams that have no standby here, and so do not come along.
    pub unmirrored: Vec<String>,
}

/// One stream's part in a failover.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StreamFailover {
    /// Its name.
    pub stream: String,
    /// Its own policy.
    pub policy: Option<Policy>,
    /// Where it leaves the old primary, and how stale the copy is.
    pub fork: Fork,
    /// What else the operator should know.
    pub notes: Vec<String>,
}

/// Where a failover puts one group.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GroupLanding {
    /// Whether the group has been placed.
    pub applied: bool,
    /// The policy that decides. A queue and a planned failover need none.
    pub policy: Option<Policy>,
    /// Unread messages that the standby's retention has removed. They count as skipped, or as
    /// cancelled if they were repeats.
    pub gap: u64,
    /// It commits in its handlers' transactions, and their tables do not travel with a mirror.
    pub transactional: bool,
    /// The move. `repeat` is what surely repeats, and `uncertain` what the old primary may have
    /// handled since the last copy.
    #[serde(flatten)]
    pub plan: Preview,
}

/// What the two sides of a failover turn out to have done.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ReconcileReport {
    /// The host and the database of the new primary.
    pub database: String,
    /// Messages that the old primary acknowledged and no mirror copied. Unknown without it.
    pub stranded: Option<u64>,
    /// Those of them that have not been recovered. Both count a window's two copies once.
    pub unrecovered: Option<u64>,
    /// Each stream's latest failover, after any earlier one that is not over.
    pub streams: Vec<StreamReconciled>,
    /// Each group that those placed.
    pub groups: Vec<GroupReconciled>,
}

impl ReconcileReport {
    /// How many messages have their effects held back, in the groups that `counts` picks.
    pub fn suppressed(&self, counts: impl Fn(&GroupReconciled) -> bool) -> u64 {
        // A group has a row for each fork, and the later ones count the same messages again.
        let mut most = BTreeMap::new();
        for group in self.groups.iter().filter(|group| counts(group)) {
            let count = most.entry((&group.stream, &group.group)).or_default();
            *count = group.suppressed.max(*count);
        }
        most.values().sum()
    }
}

/// One stream after a failover.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StreamReconciled {
    /// Its name.
    pub stream: String,
    /// Where it left the old primary.
    pub fork: Fork,
    /// Its messages that only the old primary had. Unknown without it.
    pub stranded: Option<u64>,
    /// Those of them that have not been recovered.
    pub unrecovered: Option<u64>,
    /// More that it had, and that its retention removed before it was fenced. No other figure
    /// counts them.
    pub expired: u64,
    /// Delayed messages that only the old primary had, and that had not fired there.
    pub delayed: u64,
    /// The old primary of this failover was at hand.
    pub old_primary_reached: bool,
    /// It has been recovered, or its loss has been accepted.
    pub is_over: bool,
}

/// One group after a failover. Messages that it has yet to reach count as delivered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GroupReconciled {
    /// The stream's name.
    pub stream: String,
    /// The group's name.
    pub group: String,
    /// The term that the failover began.
    pub term: u32,
    /// Messages known to be handled on both sides.
    pub repeated: u64,
    /// Messages known to be handled on neither, stranded ones included.
    pub missed: u64,
    /// Messages that may have run on the old primary with no commit to show it. Each is one more
    /// repeated, or one fewer missed or suppressed.
    pub uncertain: Uncertain,
    /// Messages whose effects were held back, though they are not known to have been handled.
    pub suppressed: u64,
    /// Its held messages, whatever has made them uncertain.
    pub held: u64,
    /// It commits in its own transactions, so a recovery releases nothing that it holds.
    pub transactional: bool,
    /// If not, the figures leave out whatever the old primary alone knows: `missed` can be higher,
    /// and `uncertain` has no upper bound but for the messages that were copied.
    pub is_complete: bool,
}

// By hand, since an unknown bound must not be printed as a number.
impl Serialize for GroupReconciled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Uncertain { min, max } = self.uncertain;
        json!({
            "stream": self.stream, "group": self.group, "term": self.term,
            "repeated": self.repeated, "missed": self.missed, "suppressed": self.suppressed,
            "uncertain": { "min": min, "max": self.is_complete.then_some(max) },
            "held": self.held, "transactional": self.transactional, "is_complete": self.is_complete,
        })
        .serialize(serializer)
    }
}
