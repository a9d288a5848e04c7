//! Planning a move: pure code from captured facts to the change on each share.
//!
//! Everything follows from two sets of ids: those that would reach a handler if nothing were
//! moved, and those that will after the move. The sets are ranges that also span other shares'
//! ids, so the store counts the messages in them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::effects::{EffectState, EffectsChoice};
use super::impact::{DeliveryImpact, MoveKind, Uncertain};
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, MoveId, Share};
use crate::group::settings::{Effects, Ordering};
use crate::group::status::GroupStatus;
use crate::log::settings::StreamKind;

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

/// A group's whole place, from one snapshot.
#[derive(Debug, Deserialize)]
pub(crate) struct Facts {
    pub(crate) group_id: i32,
    /// Tells it from a group with the same id in another database.
    pub(crate) group_created: Timestamp,
    /// The latest planned move, or 0.
    pub(crate) latest_move: MoveId,
    pub(crate) kind: StreamKind,
    pub(crate) floor: MessageId,
    #[serde(flatten)]
    pub(crate) mark: Mark,
    pub(crate) status: GroupStatus,
    /// Its handlers commit its position together with their own rows.
    pub(crate) is_transactional: bool,
    pub(crate) shares: Vec<ShareFacts>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct ShareFacts {
    pub(crate) position: MessageId,
    /// The share's newest expired message, or 0.
    pub(crate) expired_id: MessageId,
    pub(crate) handled: IdSet,
    #[serde(flatten)]
    pub(crate) effects: EffectState,
    effects_off: IdSet,
    held: IdSet,
    /// Delivery rows: waiting or retrying, dead, and discarded.
    pub(crate) pending: IdSet,
    dead: IdSet,
    discarded: IdSet,
    /// For an undo: the rows that the undone move closed and that have not run since.
    closed_pending: IdSet,
    closed_given_up: IdSet,
    earlier_effects_off: Option<IdSet>,
    earlier_handled: Option<IdSet>,
    /// Ids ahead of the position that will not arrive: successes behind a slower message, and
    /// what the group had passed in the stream that it came from.
    passed: IdSet,
    earlier_passed: Option<IdSet>,
    /// The share's first message at or after the position.
    pub(crate) next_id: Option<MessageId>,
}

impl ShareFacts {
    /// The delivery rows that stand in for the log.
    pub(crate) fn rows(&self) -> IdSet {
        self.pending.union(&self.dead).union(&self.discarded)
    }
    /// The newest message below `id` that a retry or a redrive could still run.
    pub(crate) fn last_row_below(&self, id: MessageId) -> Option<MessageId> {
        self.pending.union(&self.dead).within(&IdSet::span(MessageId::new(0), id)).last()
    }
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
    /// For a failover: how many messages the old primary may have handled, and each share's
    /// doubted ids that somebody vouches it has not.
    #[serde(skip)]
    pub(crate) uncertain: Option<Uncertain>,
    #[serde(skip)]
    pub(crate) cleared: Vec<IdSet>,
}

impl Request {
    pub(crate) fn new(kind: MoveKind) -> Self {
        let (targets, effects, deliveries, undoes, reason, rebuild, uncertain, cleared) =
            Default::default();
        Self { kind, targets, effects, deliveries, undoes, reason, rebuild, uncertain, cleared }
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
    let shares = (0..).map(Share::new).zip(&facts.shares).zip(&request.targets);
    let mut plans: Vec<_> = shares
        .map(|((share, place), &target)| plan_share(share, place, target, &facts.status, request))
        .collect();
    // The rest of an earlier replay counts as this move's repeats only if this move does anything.
    if !plans.iter().any(|plan| plan.changes_anything) {
        plans.iter_mut().for_each(|plan| plan.affected = Affected::default());
    }
    plans
}

fn plan_share(
    share: Share,
    place: &ShareFacts,
    target: Option<MessageId>,
    group: &GroupStatus,
    request: &Request,
) -> SharePlan {
    let from = place.position;
    let to = target.map_or(from, |target| match request.kind {
        MoveKind::Rewind => target.min(from),
        MoveKind::Skip => target.max(from),
        _ => target,
    });
    let settled = place.dead.union(&place.discarded);
    let unresolved = place.pending.union(&place.dead);

    let rewound_rows = place.pending.union(&settled).within(&IdSet::span(to, from));
    let (reset, kept) = match request.deliveries {
        DeliveryChoice::Reset => (rewound_rows, IdSet::default()),
        DeliveryChoice::Keep | DeliveryChoice::Block => (IdSet::default(), rewound_rows),
    };
    let skipped = target.map(|target| skipped_rows(place, target, to, group, request.kind));
    let skipped = skipped.unwrap_or_default();
    let close = reset.union(&skipped);
    let (reopened_open, reopened_settled) = match target {
        Some(_) => (place.closed_pending.clone(), place.closed_given_up.clone()),
        None => Default::default(),
    };
    let reopen = reopened_open.union(&reopened_settled);

    let passed_before = place.passed.within(&IdSet::span(from, group.head));
    let passed = match (target, &place.earlier_passed) {
        (Some(_), Some(earlier)) => earlier.clone(),
        // A restart may repeat, but what was skipped ahead of the position stays skipped.
        (Some(_), None) if request.kind == MoveKind::Failover => {
            passed_before.without(&place.handled)
        }
        (Some(target), None) if request.kind != MoveKind::Skip => {
            passed_before.within(&IdSet::span(to, target))
        }
        _ => passed_before.clone(),
    };
    let due_before = IdSet::span(from, group.head)
        .without(&passed_before)
        .without(&settled)
        .union(&place.pending);
    let due_after = IdSet::span(to, group.head)
        .without(&passed)
        .without(&settled.without(&close).union(&reopened_settled))
        .union(&place.pending.without(&close).union(&reopened_open));
    let added = due_after.without(&due_before);
    let dropped = due_before.union(&skipped).without(&due_after).without(&reopened_settled);

    let handled = match (target, &place.earlier_handled) {
        (Some(_), _) if request.rebuild => place.handled.without(&due_after),
        (Some(_), Some(earlier)) => place.handled.union(earlier),
        _ => place.handled.clone(),
    };
    let known = place.handled.union(&handled);
    let handled = (handled != place.handled).then_some(handled);

    // A dead letter can be redriven, and a fork's doubt can reach past the head.
    let later = IdSet::span(group.head, MessageId::END);
    let coming_before = due_before.union(&place.dead).union(&later);
    let coming_after =
        due_after.union(&place.dead.without(&close)).union(&reopened_settled).union(&later);
    let cleared = request.cleared.get(share.index()).cloned().unwrap_or_default();
    let cleared = cleared.within(&place.effects.doubted).without(&place.effects.interrupted);
    let state = place.effects.cleared(&cleared);
    let is_one_way = group.config.effects == Effects::OneWay;
    let choice = request.effects.filter(|_| target.is_some());
    let undone_off = place.earlier_effects_off.as_ref().filter(|_| target.is_some());
    let effects_off_before = place.effects_off.within(&coming_before);
    let was_off =
        undone_off.map_or(effects_off_before.clone(), |off| off.union(&effects_off_before));
    let allowed_so_far = match is_one_way || request.effects == Some(EffectsChoice::Suppress) {
        // Only repeats that an earlier move has allowed, and that nothing has put in doubt since.
        true => coming_before.without(&was_off).without(&state.uncertain()),
        false => coming_after.without(&was_off),
    };
    let allowed = state.spent().within(&match choice {
        Some(EffectsChoice::Suppress) => IdSet::default(),
        Some(EffectsChoice::Allow) => allowed_so_far.union(&due_after),
        None => allowed_so_far,
    });
    let effects_off = state.off(&coming_after, &allowed);
    let one_way = |ids: IdSet| if is_one_way { ids } else { IdSet::default() };
    // A handled message still owes its effect, unless that is done or the message is held.
    let owing = known.without(&state.done).without(&place.held.without(&cleared));
    let complete = known.without(&one_way(owing));

    SharePlan {
        expired_rows: (unresolved.union(&place.closed_pending))
            .within(&IdSet::span(MessageId::new(0), place.expired_id.next())),
        affected: Affected {
            repeat: due_after.within(&known),
            skip: dropped.without(&complete),
            recovered: added.without(&known).without(&place.dead),
            cancelled: dropped.within(&complete),
            revived: added.within(&place.dead),
            effects_off: effects_off.within(&due_after),
            held: effects_off.within(&due_after).within(&state.uncertain()),
            effects_on: one_way(added.without(&effects_off)),
            effects_repeated: one_way(allowed.within(&due_after)),
            to_decide: one_way(added.within(&state.spent())),
        },
        deliveries: DeliveryImpact {
            reset: reset.len(),
            kept: kept.len(),
            skipped: skipped.len(),
            reopened: reopen.len(),
        },
        changes_anything: to != from
            || !close.is_empty()
            || !reopen.is_empty()
            || passed != passed_before
            || handled.is_some()
            || effects_off != effects_off_before,
        reaches_expired: to < from && to <= place.expired_id,
        change: Change {
            share,
            from,
            to,
            passed,
            handled,
            allowed,
            cleared,
            close,
            reopen,
            effects_off,
        },
    }
}

/// The delivery rows that a move closes as skipped.
fn skipped_rows(
    place: &ShareFacts,
    target: MessageId,
    to: MessageId,
    group: &GroupStatus,
    kind: MoveKind,
) -> IdSet {
    let unresolved = place.pending.union(&place.dead);
    let passed = unresolved.within(&IdSet::span(place.position, to));
    let below_target = IdSet::span(MessageId::new(0), target);
    match kind {
        // An undo restores a place; what has failed since still needs an answer.
        MoveKind::Undo => IdSet::default(),
        // A position passes a failing message at once, so a skip has to reach behind it.
        MoveKind::Skip if group.config.ordering == Ordering::Strict => {
            unresolved.within(&below_target)
        }
        MoveKind::Skip => place.pending.within(&below_target).union(&passed),
        _ => passed,
    }
}
