//! A move as a link or a form asks for it.

use respool::{DeliveryChoice, EffectsChoice, MessageId, MoveId, Placement, Plan, Position, Raw};
use serde::{Deserialize, Serialize};

use super::{GroupName, filled};
use crate::choices::{Movement, PlanChoices};
use crate::console::{Console, links};
use crate::fault::{self, Fault, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verb {
    #[default]
    Rewind,
    Skip,
    Move,
    Replay,
    /// Over the messages that `to` lists.
    Pass,
    Undo,
    Cutover,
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
    /// These three narrow a replay. The key is not trimmed, and the patterns have spaces between them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) until: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) subject: String,
    /// The position of a preset's button, which takes the place of the one that was typed.
    #[serde(skip_serializing)]
    preset: String,
}

impl Wish {
    pub(super) fn rewind(to: Position) -> Self {
        Self::default().aimed(Verb::Rewind, to)
    }

    pub(super) fn undo(id: MoveId) -> Self {
        Self { verb: Verb::Undo, id: Some(id), ..Self::default() }
    }

    pub(super) fn pass(id: MessageId) -> Self {
        Self::default().aimed(Verb::Pass, id)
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

    /// As the form is to show it.
    pub(super) fn with_preset(self) -> Self {
        match filled(&self.preset) {
            None => self,
            Some("head") => self.aimed(Verb::Skip, "head"),
            Some(to) if self.verb == Verb::Replay => self.aimed(Verb::Replay, to),
            Some(to) => self.aimed(Verb::Rewind, to),
        }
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

    /// `None` until there is a target, and for what only one group can do.
    pub(super) fn movement(&self) -> Result<Option<Movement>> {
        let key = Some(self.key.clone()).filter(|key| !key.is_empty());
        let subjects: Vec<_> = self.subject.split_whitespace().map(str::to_owned).collect();
        let until = filled(&self.until).map(str::parse).transpose()?;
        // Whoever has typed a key does not mean all keys.
        if self.verb != Verb::Replay && (key.is_some() || until.is_some() || !subjects.is_empty()) {
            let cause = "only a replay takes an end, a key or a subject";
            return Err(Fault::new(
                fault::BAD_USAGE,
                cause,
                "Choose Replay, or empty those fields.",
            ));
        }
        Ok(Some(match (self.verb, filled(&self.to)) {
            (Verb::Undo, _) => Movement::Undo(self.id),
            (Verb::Cutover | Verb::Pass, _) | (_, None) => return Ok(None),
            (Verb::Rewind, Some(to)) => Movement::Rewind { to: to.parse()?, rebuild: false },
            (Verb::Skip, Some(to)) => Movement::Skip(to.parse()?),
            (Verb::Move, Some(to)) => Movement::Move(to.parse()?),
            (Verb::Replay, Some(from)) => {
                Movement::Replay { from: from.parse()?, until, key, subjects }
            }
        }))
    }

    /// `None` until there is a target.
    pub(super) async fn plan(&self, console: &Console, name: &GroupName) -> Result<Option<Plan>> {
        let (stream, group) = (console.client.stream::<Raw>(&name.stream), name.open(console));
        let propose = match (self.movement()?, self.verb) {
            (Some(movement), _) => movement.of_group(&group),
            (None, Verb::Cutover) => stream.cutover().move_group(&name.group, Placement::Exact),
            (None, Verb::Pass) => group.skip_messages(self.ids()?),
            (None, _) => return Ok(None),
        };
        Ok(Some(self.choices()?.onto(propose).await?))
    }

    fn ids(&self) -> Result<Vec<MessageId>> {
        let words = self.to.split([',', ' ']).filter_map(filled);
        let ids = words.map(|word| word.trim_start_matches("id:").parse().map(MessageId::new));
        ids.collect::<Result<_, _>>().map_err(|_| {
            Fault::new(
                fault::BAD_USAGE,
                "the messages are not a list of ids",
                "Write them as in 17, 20.",
            )
        })
    }
}
