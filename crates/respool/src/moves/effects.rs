//! The state of a group's effects, and what a move makes of it.
//!
//! Each id is done, uncertain or not run. The database stores what the rule in
//! `sql/effects.sql` makes of that and of the ids that a move allows; a plan
//! foretells it with [`EffectState::off`].

use serde::{Deserialize, Serialize};

use crate::base::id_set::IdSet;

/// What an operator chose for the effects of the messages that a move brings back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EffectsChoice {
    /// Off where they are done or uncertain.
    Suppress,
    /// On, even for a second time.
    Allow,
}

/// One share's ids that are not simply "not run".
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct EffectState {
    /// The effect has happened, or somebody has decided that it must not.
    pub(crate) done: IdSet,
    /// Uncertain, for being in hand at a crash or a fence.
    pub(crate) interrupted: IdSet,
    /// Uncertain, for being within a lost primary's reach.
    pub(crate) doubted: IdSet,
}

impl EffectState {
    pub(crate) fn uncertain(&self) -> IdSet {
        self.interrupted.union(&self.doubted)
    }

    /// The ids whose effects would be, or might be, a second one.
    pub(crate) fn spent(&self) -> IdSet {
        self.done.union(&self.uncertain())
    }

    /// Those of `coming` that arrive with effects off.
    pub(crate) fn off(&self, coming: &IdSet, allowed: &IdSet) -> IdSet {
        self.spent().within(coming).without(allowed)
    }

    /// The state once `ids` are known not to have run on a lost primary.
    pub(crate) fn cleared(&self, ids: &IdSet) -> Self {
        Self { doubted: self.doubted.without(ids), ..self.clone() }
    }
}
