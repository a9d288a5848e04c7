//! The steps that plan a move on one share. Each uses only those before it.

use super::{Affected, Change, DeliveryChoice, Request, ShareFacts, SharePlan};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::group::settings::{Effects, GroupConfig, Ordering};
use crate::moves::effects::{EffectState, EffectsChoice};
use crate::moves::impact::{DeliveryImpact, MoveKind};

pub(super) struct ShareMove<'a> {
    pub(super) share: Share,
    pub(super) place: &'a ShareFacts,
    /// `None` leaves the share alone, though what is left of an earlier replay is still counted.
    pub(super) target: Option<MessageId>,
    pub(super) head: MessageId,
    pub(super) config: &'a GroupConfig,
    pub(super) request: &'a Request,
}

/// A set of ids without the move, and with it.
struct BeforeAfter {
    before: IdSet,
    after: IdSet,
}

impl BeforeAfter {
    fn differs(&self) -> bool {
        self.before != self.after
    }
}

/// What becomes of the delivery rows.
#[derive(Default)]
struct Rows {
    reset: IdSet,
    kept: IdSet,
    skipped: IdSet,
    /// An undo gives back the rows that the undone move closed.
    reopened_pending: IdSet,
    reopened_given_up: IdSet,
}

impl Rows {
    fn closed(&self) -> IdSet {
        self.reset.union(&self.skipped)
    }

    fn reopened(&self) -> IdSet {
        self.reopened_pending.union(&self.reopened_given_up)
    }
}

/// What becomes of the effects.
struct EffectsPlan {
    /// Doubted ids that somebody vouches have not run.
    cleared: IdSet,
    /// With those cleared.
    state: EffectState,
    allowed: IdSet,
    off: BeforeAfter,
}

impl ShareMove<'_> {
    pub(super) fn plan(&self) -> SharePlan {
        let (from, to) = (self.place.position, self.new_position());
        let rows = self.rows(to);
        let passed = self.passed(to);
        let due = self.due(to, &rows, &passed);
        let handled = self.handled(&due.after);
        let effects = self.effects(&due, &rows);

        let (close, reopen) = (rows.closed(), rows.reopened());
        let expired = IdSet::below(self.place.expired_id.next());
        SharePlan {
            affected: self.affected(&due, &rows, &handled, &effects),
            deliveries: DeliveryImpact {
                reset: rows.reset.len(),
                kept: rows.kept.len(),
                skipped: rows.skipped.len(),
                reopened: reopen.len(),
            },
            expired_rows: self
                .place
                .unresolved()
                .union(&self.place.closed_pending)
                .within(&expired),
            changes_anything: to != from
                || !close.is_empty()
                || !reopen.is_empty()
                || [&passed, &handled, &effects.off].iter().any(|ids| ids.differs()),
            reaches_expired: to < from && to <= self.place.expired_id,
            change: Change {
                share: self.share,
                from,
                to,
                passed: passed.after,
                handled: handled.differs().then_some(handled.after),
                allowed: effects.allowed,
                cleared: effects.cleared,
                close,
                reopen,
                effects_off: effects.off.after,
            },
        }
    }

    /// A rewind never moves a share forward, nor a skip back.
    fn new_position(&self) -> MessageId {
        let from = self.place.position;
        self.target.map_or(from, |target| match self.request.kind {
            MoveKind::Rewind => target.min(from),
            MoveKind::Skip => target.max(from),
            _ => target,
        })
    }

    fn named(&self) -> IdSet {
        self.request.named.get(self.share.index()).cloned().unwrap_or_default()
    }

    fn rows(&self, to: MessageId) -> Rows {
        let Some(target) = self.target else {
            return Rows {
                skipped: self.place.unresolved().within(&self.named()),
                ..Rows::default()
            };
        };
        let rewound = self.place.rows().within(&IdSet::span(to, self.place.position));
        let (reset, kept) = match self.request.deliveries {
            DeliveryChoice::Reset => (rewound, IdSet::default()),
            DeliveryChoice::Keep | DeliveryChoice::Block => (IdSet::default(), rewound),
        };
        Rows {
            reset,
            kept,
            skipped: self.skipped_rows(target, to),
            reopened_pending: self.place.closed_pending.clone(),
            reopened_given_up: self.place.closed_given_up.clone(),
        }
    }

    fn skipped_rows(&self, target: MessageId, to: MessageId) -> IdSet {
        let unresolved = self.place.unresolved();
        let passed_over = unresolved.within(&IdSet::span(self.place.position, to));
        match self.request.kind {
            // An undo restores a place; what has failed since still needs an answer.
            MoveKind::Undo => IdSet::default(),
            // A position passes a failing message at once, so a skip has to reach behind it.
            MoveKind::Skip if self.config.ordering == Ordering::Strict => {
                unresolved.within(&IdSet::below(target))
            }
            MoveKind::Skip => self.place.pending.within(&IdSet::below(target)).union(&passed_over),
            _ => passed_over,
        }
    }

    /// The ids ahead of the position that will not arrive.
    fn passed(&self, to: MessageId) -> BeforeAfter {
        let ahead = IdSet::span(self.place.position, self.head);
        let before = self.place.passed.within(&ahead);
        let after = match (self.target, &self.place.earlier_passed, self.request.kind) {
            (Some(_), Some(earlier), _) => earlier.clone(),
            (None, ..) | (_, _, MoveKind::Skip) => before.union(&self.named().within(&ahead)),
            // A restart may repeat, but what was skipped ahead of the position stays skipped.
            (_, _, MoveKind::Failover) => before.without(&self.place.handled),
            (Some(target), ..) => before.within(&IdSet::span(to, target)),
        };
        BeforeAfter { before, after }
    }

    /// The ids that reach a handler with nobody's help.
    fn due(&self, to: MessageId, rows: &Rows, passed: &BeforeAfter) -> BeforeAfter {
        let due = |position, passed: &IdSet, given_up: &IdSet, pending: &IdSet| {
            IdSet::span(position, self.head).without(passed).without(given_up).union(pending)
        };
        let (given_up, pending) = (self.place.given_up(), &self.place.pending);
        let given_up_after = given_up.without(&rows.closed()).union(&rows.reopened_given_up);
        let pending_after = pending.without(&rows.closed()).union(&rows.reopened_pending);
        BeforeAfter {
            before: due(self.place.position, &passed.before, &given_up, pending),
            after: due(to, &passed.after, &given_up_after, &pending_after),
        }
    }

    /// A rebuild forgets that its repeats were handled, and its undo remembers again.
    fn handled(&self, due_after: &IdSet) -> BeforeAfter {
        let before = self.place.handled.clone();
        let after = match (self.target, &self.place.earlier_handled) {
            (Some(_), _) if self.request.rebuild => before.without(due_after),
            (Some(_), Some(earlier)) => before.union(earlier),
            _ => before.clone(),
        };
        BeforeAfter { before, after }
    }

    /// The ids that may ever reach a handler. A dead letter can be redriven, and a fork's doubt can
    /// reach past the head.
    fn coming(&self, due: &BeforeAfter, rows: &Rows) -> BeforeAfter {
        let later = IdSet::span(self.head, MessageId::END);
        let dead_after = self.place.dead.without(&rows.closed()).union(&rows.reopened_given_up);
        BeforeAfter {
            before: due.before.union(&self.place.dead).union(&later),
            after: due.after.union(&dead_after).union(&later),
        }
    }

    fn effects(&self, due: &BeforeAfter, rows: &Rows) -> EffectsPlan {
        let known = &self.place.effects;
        let vouched = self.request.cleared.get(self.share.index()).cloned().unwrap_or_default();
        let cleared = vouched.within(&known.doubted).without(&known.interrupted);
        let state = known.cleared(&cleared);

        let coming = self.coming(due, rows);
        let off_before = self.place.effects_off.within(&coming.before);
        let still_allowed = self.still_allowed(&coming, &off_before, &state);
        let allowed = state.spent().within(&match self.effects_choice() {
            Some(EffectsChoice::Suppress) => IdSet::default(),
            Some(EffectsChoice::Allow) => still_allowed.union(&due.after),
            None => still_allowed,
        });
        let off = BeforeAfter { before: off_before, after: state.off(&coming.after, &allowed) };
        EffectsPlan { cleared, state, allowed, off }
    }

    /// A move that selects messages has no target. Its suppression still covers all that is coming.
    fn effects_choice(&self) -> Option<EffectsChoice> {
        let selects = self.request.kind == MoveKind::Replay || !self.request.named.is_empty();
        let suppresses = self.request.effects == Some(EffectsChoice::Suppress);
        self.request.effects.filter(|_| self.target.is_some() || (selects && suppresses))
    }

    /// The ids that keep their effects even if the move makes no choice.
    fn still_allowed(&self, coming: &BeforeAfter, off: &IdSet, state: &EffectState) -> IdSet {
        let off_before_undone = self.target.and(self.place.earlier_effects_off.as_ref());
        let was_off = off_before_undone.map_or(off.clone(), |earlier| earlier.union(off));
        if self.is_one_way() || self.request.effects == Some(EffectsChoice::Suppress) {
            // Only repeats that an earlier move has allowed, and that nothing has put in doubt since.
            coming.before.without(&was_off).without(&state.uncertain())
        } else {
            coming.after.without(&was_off)
        }
    }

    fn affected(
        &self,
        due: &BeforeAfter,
        rows: &Rows,
        handled: &BeforeAfter,
        effects: &EffectsPlan,
    ) -> Affected {
        let EffectsPlan { cleared, state, allowed, off } = effects;
        let one_way = |ids: IdSet| if self.is_one_way() { ids } else { IdSet::default() };
        let added = due.after.without(&due.before);
        let dropped =
            due.before.union(&rows.skipped).without(&due.after).without(&rows.reopened_given_up);
        let ever_handled = handled.before.union(&handled.after);
        // A handled message still owes its effect, unless that is done or the message is held.
        let owing = ever_handled.without(&state.done).without(&self.place.held.without(cleared));
        let complete = ever_handled.without(&one_way(owing));
        let effects_off = off.after.within(&due.after);
        Affected {
            repeat: due.after.within(&ever_handled),
            skip: dropped.without(&complete),
            recovered: added.without(&ever_handled).without(&self.place.dead),
            cancelled: dropped.within(&complete),
            revived: added.within(&self.place.dead),
            held: effects_off.within(&state.uncertain()),
            effects_off,
            effects_on: one_way(added.without(&off.after)),
            effects_repeated: one_way(allowed.within(&due.after)),
            to_decide: one_way(added.within(&state.spent())),
        }
    }

    fn is_one_way(&self) -> bool {
        self.config.effects == Effects::OneWay
    }
}
