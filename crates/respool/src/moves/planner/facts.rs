//! What the planner is told of a group.

use jiff::Timestamp;
use serde::Deserialize;

use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, MoveId};
use crate::group::status::GroupStatus;
use crate::log::settings::StreamKind;
use crate::moves::effects::EffectState;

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
    /// What a replay under way has yet to make rows of: handled messages, and others.
    pub(crate) unfed_repeats: u64,
    pub(crate) unfed_others: u64,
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
    pub(crate) effects_off: IdSet,
    pub(super) held: IdSet,
    /// Delivery rows: waiting or retrying, dead, and discarded.
    pub(crate) pending: IdSet,
    pub(super) dead: IdSet,
    pub(super) discarded: IdSet,
    /// The pending rows of a replay that is under way.
    pub(crate) replayed: IdSet,
    /// For an undo: the rows that the undone move closed and that have not run since.
    pub(super) closed_pending: IdSet,
    pub(super) closed_given_up: IdSet,
    pub(super) earlier_effects_off: Option<IdSet>,
    pub(super) earlier_handled: Option<IdSet>,
    /// Ids ahead of the position that will not arrive: successes behind a slower message, and
    /// what the group had passed in the stream that it came from.
    pub(crate) passed: IdSet,
    pub(super) earlier_passed: Option<IdSet>,
    /// The share's first message at or after the position.
    pub(crate) next_id: Option<MessageId>,
}

impl ShareFacts {
    /// A place with no delivery rows, whose `handled` ids have all had their effects.
    pub(crate) fn plain(position: MessageId, handled: IdSet) -> Self {
        let none = IdSet::default;
        Self {
            position,
            expired_id: MessageId::new(0),
            effects: EffectState { done: handled.clone(), ..EffectState::default() },
            handled,
            effects_off: none(),
            held: none(),
            pending: none(),
            dead: none(),
            discarded: none(),
            replayed: none(),
            closed_pending: none(),
            closed_given_up: none(),
            earlier_effects_off: None,
            earlier_handled: None,
            passed: none(),
            earlier_passed: None,
            next_id: None,
        }
    }

    /// The delivery rows that stand in for the log.
    pub(crate) fn rows(&self) -> IdSet {
        self.pending.union(&self.given_up())
    }

    /// The rows that a retry or a redrive could still run.
    pub(crate) fn unresolved(&self) -> IdSet {
        self.pending.union(&self.dead)
    }

    /// The rows that run only if somebody asks for it.
    pub(super) fn given_up(&self) -> IdSet {
        self.dead.union(&self.discarded)
    }

    /// The newest message below `id` that a retry or a redrive could still run.
    pub(crate) fn last_row_below(&self, id: MessageId) -> Option<MessageId> {
        self.unresolved().within(&IdSet::below(id)).last()
    }
}
