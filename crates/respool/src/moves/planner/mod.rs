//! Planning a move: pure code from captured facts to the change on each share.
//!
//! Everything follows from two sets of ids: those that would reach a handler if nothing were
//! moved, and those that will after the move. The sets are ranges that also span other shares'
//! ids, so the store counts the messages in them.

mod facts;
mod share_move;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::effects::EffectsChoice;
use super::impact::{DeliveryImpact, MoveKind, Uncertain};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId, Share};
use crate::group::settings::GroupConfig;
pub(crate) use facts::{Facts, ShareFacts};
use share_move::ShareMove;

/// What a rewind does with the waiting, retrying and dead messages in its span.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DeliveryChoice {
    /// Their rows are closed and they run afresh. Their history is kept.
    #[default]
    Reset,
    /// Attempts carry over, and dead stays dead.
    Keep,
    /// Any such message refuses the move.
    Block,
}

/// What the operator asked for, with the target fixed to ids.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) kind: MoveKind,
    /// One for each share; `None` leaves it alone.
    pub(crate) targets: Vec<Option<MessageId>>,
    pub(crate) effects: Option<EffectsChoice>,
    pub(crate) deliveries: DeliveryChoice,
    pub(crate) undoes: Option<MoveId>,
    pub(crate) reason: Option<String>,
    /// The repeats arrive as first deliveries.
    #[serde(default)]
    pub(crate) rebuild: bool,
    /// Each share's messages to pass over, wherever they lie.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) named: Vec<IdSet>,
    /// For a failover: how many messages the old primary may have handled, and each share's
    /// doubted ids that somebody vouches it has not.
    #[serde(skip)]
    pub(crate) uncertain: Option<Uncertain>,
    #[serde(skip)]
    pub(crate) cleared: Vec<IdSet>,
}

impl Request {
    pub(crate) fn new(kind: MoveKind) -> Self {
        Self {
            kind,
            targets: Vec::new(),
            effects: None,
            deliveries: DeliveryChoice::default(),
            undoes: None,
            reason: None,
            rebuild: false,
            named: Vec::new(),
            uncertain: None,
            cleared: Vec::new(),
        }
    }
}

/// What to store for one share.
#[derive(Debug, Serialize)]
pub(crate) struct Change {
    pub(crate) share: Share,
    pub(crate) from: MessageId,
    pub(crate) to: MessageId,
    pub(crate) passed: IdSet,
    /// Only if the move changes it.
    pub(crate) handled: Option<IdSet>,
    /// The done and uncertain ids that have their effects all the same.
    allowed: IdSet,
    pub(crate) cleared: IdSet,
    pub(crate) close: IdSet,
    reopen: IdSet,
    /// What the database will make of `allowed`.
    #[serde(skip)]
    pub(crate) effects_off: IdSet,
}

/// The ids of one share that a move affects, by what happens to them.
#[derive(Debug, Default)]
pub(crate) struct Affected {
    pub(crate) repeat: IdSet,
    pub(crate) skip: IdSet,
    pub(crate) recovered: IdSet,
    pub(crate) cancelled: IdSet,
    /// Dead letters that run again.
    pub(crate) revived: IdSet,
    pub(crate) effects_off: IdSet,
    pub(crate) held: IdSet,
    /// The rest are empty unless the group is one-way.
    pub(crate) effects_on: IdSet,
    pub(crate) effects_repeated: IdSet,
    /// Done or uncertain ids that only this move brings back, so that it needs a choice of effects.
    pub(crate) to_decide: IdSet,
}

#[derive(Debug)]
pub(crate) struct SharePlan {
    pub(crate) change: Change,
    pub(crate) affected: Affected,
    pub(crate) deliveries: DeliveryImpact,
    /// Delivery rows that have outlived their messages, so that the log cannot count them.
    pub(crate) expired_rows: IdSet,
    pub(crate) changes_anything: bool,
    pub(crate) reaches_expired: bool,
}

pub(crate) fn plan(facts: &Facts, request: &Request) -> Vec<SharePlan> {
    plan_shares(&facts.shares, facts.status.head, &facts.status.config, request)
}

pub(crate) fn plan_shares(
    shares: &[ShareFacts],
    head: MessageId,
    config: &GroupConfig,
    request: &Request,
) -> Vec<SharePlan> {
    let shares = (0..).map(Share::new).zip(shares).zip(&request.targets);
    let mut plans: Vec<_> = shares
        .map(|((share, place), &target)| {
            ShareMove { share, place, target, head, config, request }.plan()
        })
        .collect();
    // The rest of an earlier rewind counts as this move's repeats only if this move does anything.
    if request.kind != MoveKind::Replay && !plans.iter().any(|plan| plan.changes_anything) {
        plans.iter_mut().for_each(|plan| plan.affected = Affected::default());
    }
    plans
}
