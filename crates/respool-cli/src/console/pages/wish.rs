//! A move as a link or a form asks for it.

use respool::{DeliveryChoice, MoveId, Placement, Plan, Position, Raw};
use serde::{Deserialize, Serialize};

use super::{GroupName, filled};
use crate::choices::PlanChoices;
use crate::console::{Console, links};
use crate::fault::{self, Fault, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verb {
    #[default]
    Rewind,
    Skip,
    Move,
    Undo,
    Cutover,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum EffectsChoice {
    Suppress,
    Allow,
}

/// What the form asks for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Wish {
    pub(super) verb: Verb,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) to: String,
    /// The move to undo.
    pub(super) id: Option<MoveId>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) shares: String,
    pub(super) effects: Option<EffectsChoice>,
    pub(super) deliveries: DeliveryChoice,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) reason: String,
}

impl Wish {
    pub(super) fn rewind(to: Position) -> Self {
        Self::default().aimed(Verb::Rewind, to)
    }

    pub(super) fn undo(id: MoveId) -> Self {
        Self { verb: Verb::Undo, id: Some(id), ..Self::default() }
    }

    pub(super) fn cutover() -> Self {
        Self { verb: Verb::Cutover, ..Self::default() }
    }

    pub(super) fn link(&self, name: &GroupName) -> String {
        links::with(&links::moves(&name.stream, &name.group), self)
    }

    /// The same choices for another target.
    pub(super) fn aimed(&self, verb: Verb, to: impl ToString) -> Self {
        Self { verb, to: to.to_string(), id: None, ..self.clone() }
    }

    pub(super) fn choices(&self) -> Result<PlanChoices> {
        let shares = self.shares.split([',', ' ']).filter_map(filled).map(str::parse);
        let share = shares.collect::<Result<_, _>>().map_err(|_| {
            let next_step = "Write them as in 0, 3, or leave the field empty for all.";
            Fault::new(fault::BAD_USAGE, "the shares are not a list of numbers", next_step)
        })?;
        Ok(PlanChoices {
            share,
            suppress_effects: self.effects == Some(EffectsChoice::Suppress),
            allow_effects: self.effects == Some(EffectsChoice::Allow),
            deliveries: self.deliveries,
            reason: filled(&self.reason).map(str::to_owned),
        })
    }

    /// `None` until there is a target.
    pub(super) async fn plan(&self, console: &Console, name: &GroupName) -> Result<Option<Plan>> {
        let (stream, group) = (console.client.stream::<Raw>(&name.stream), name.open(console));
        let propose = match (self.verb, filled(&self.to)) {
            (Verb::Undo, _) => group.undo(self.id),
            (Verb::Cutover, _) => stream.cutover().move_group(&name.group, Placement::Exact),
            (_, None) => return Ok(None),
            (Verb::Rewind, Some(to)) => group.rewind(to.parse()?),
            (Verb::Skip, Some(to)) => group.skip(to.parse()?),
            (Verb::Move, Some(to)) => group.move_to(to.parse()?),
        };
        self.choices()?.plan(propose).await.map(Some)
    }
}
