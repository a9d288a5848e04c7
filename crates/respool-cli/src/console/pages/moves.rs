//! Choosing a move. The form only ever previews; [`plan`] shows and applies the result.

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use respool::{Deliveries, Effects, GroupStatus, MoveId, Place, Plan, Position, Raw};
use serde::{Deserialize, Serialize};

use super::{GroupName, filled, group, plan};
use crate::commands::moves::PlanChoices;
use crate::console::frame::Page;
use crate::console::widgets::{self, card, empty};
use crate::console::{Console, Shared, links, picture};
use crate::fault::{self, Fault, Result};
use crate::output::label;

const INVITATION: &str =
    "Pick a position to see what would repeat or be skipped. A preview changes nothing.";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Verb {
    #[default]
    Rewind,
    Skip,
    Move,
    Undo,
    Cutover,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum EffectsChoice {
    Suppress,
    Allow,
}

/// What the form asks for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Wish {
    verb: Verb,
    #[serde(skip_serializing_if = "String::is_empty")]
    to: String,
    /// The move to undo.
    id: Option<MoveId>,
    #[serde(skip_serializing_if = "String::is_empty")]
    shares: String,
    effects: Option<EffectsChoice>,
    deliveries: Deliveries,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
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
    fn aimed(&self, verb: Verb, to: impl ToString) -> Self {
        Self { verb, to: to.to_string(), id: None, ..self.clone() }
    }

    fn choices(&self) -> Result<PlanChoices> {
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
    async fn plan(&self, console: &Console, name: &GroupName) -> Result<Option<Plan>> {
        let (stream, group) = (console.client.stream::<Raw>(&name.stream), name.open(console));
        let propose = match (self.verb, filled(&self.to)) {
            (Verb::Undo, _) => group.undo(self.id),
            (Verb::Cutover, _) => stream.cutover().move_group(&name.group, Place::Exact),
            (_, None) => return Ok(None),
            (Verb::Rewind, Some(to)) => group.rewind(to.parse()?),
            (Verb::Skip, Some(to)) => group.skip(to.parse()?),
            (Verb::Move, Some(to)) => group.move_to(to.parse()?),
        };
        self.choices()?.plan(propose).await.map(Some)
    }
}

pub(super) async fn show(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(wish): Query<Wish>,
) -> Result<Page> {
    let group = name.open(&console);
    let (status, checkup) = tokio::try_join!(group.status(), console.checkup())?;
    let planned = wish.plan(&console, &name).await;
    // After the plan, so that the picture reaches as far as that does.
    let stream = console.client.stream::<Raw>(&name.stream).status().await?;

    let plan = planned.as_ref().ok().and_then(Option::as_ref);
    let moved = plan.map_or(&[][..], |plan| &plan.preview().impact.shares);
    let pick = |id, is_behind| {
        wish.aimed(if is_behind { Verb::Rewind } else { Verb::Skip }, Position::Id(id)).link(&name)
    };
    let hint = html! { span.aside { "Click the bar to pick a position" } };
    let body = html! {
        (group::heading(&console, &status, &checkup, "Move"))
        (card("The stream", hint, picture::stream(&stream, &status, moved, pick)))
        div.columns.move {
            (card("Choose", html! {}, form(&name, &wish, &status)))
            div {
                @match &planned {
                    Ok(Some(plan)) => (plan::show(
                        &console,
                        plan,
                        &wish.choices()?,
                        &stream,
                        &status,
                    )),
                    Ok(None) => (card("Plan", html! {}, empty(INVITATION))),
                    Err(fault) => (widgets::fault(fault)),
                }
            }
        }
    };
    Ok(Page::new(format!("Move {}", name.group), body))
}

fn form(name: &GroupName, wish: &Wish, status: &GroupStatus) -> Markup {
    let effects = [
        (EffectsChoice::Suppress, "Suppress", "off for what was handled before"),
        (EffectsChoice::Allow, "Allow", "mails or charges happen again"),
    ];
    let deliveries = [
        (Deliveries::Reset, "Reset", "they run afresh"),
        (Deliveries::Keep, "Keep", "dead stays dead"),
        (Deliveries::Block, "Block", "any refuses the move"),
    ];
    html! {
        // Were a browser to restore other choices, the form would not match the plan beside it.
        form #wish.padded action=(links::moves(&name.stream, &name.group)) autocomplete="off" {
            (target(name, wish))
            @if status.config.effects == Effects::OneWay {
                (radios("One-way effects of repeats", "effects", wish.effects, &effects))
            }
            label.field {
                "Reason, for the record"
                input name="reason" value=(wish.reason) maxlength="1000";
            }
            details open[wish.deliveries != Deliveries::default() || !wish.shares.is_empty()] {
                summary { "More choices" }
                (radios(
                    "Retrying and dead messages in the span",
                    "deliveries",
                    Some(wish.deliveries),
                    &deliveries,
                ))
                label.field {
                    "Only these shares" input name="shares" value=(wish.shares) placeholder="all";
                }
            }
            button { "Preview" }
        }
    }
}

fn target(name: &GroupName, wish: &Wish) -> Markup {
    let verbs = [
        (Verb::Rewind, "Rewind", "no share goes forward"),
        (Verb::Skip, "Skip", "no share goes back"),
        (Verb::Move, "Move", "in either direction"),
    ];
    let presets = [
        (Verb::Rewind, "earliest"),
        (Verb::Rewind, "as-of:10m ago"),
        (Verb::Rewind, "back:500"),
        (Verb::Skip, "head"),
    ];
    html! {
        @if matches!(wish.verb, Verb::Undo | Verb::Cutover) {
            input type="hidden" name="verb" value=(label(wish.verb));
            @if let Some(id) = wish.id { input type="hidden" name="id" value=(id); }
            p {
                @if wish.verb == Verb::Undo { "An undo" } @else { "A cut-over" }
                " finds its own target. "
                a href=(Wish::default().link(name)) { "Pick a position instead" }
            }
        } @else {
            (radios("Direction", "verb", Some(wish.verb), &verbs))
            label.field {
                "Position"
                input name="to" value=(wish.to) required spellcheck="false"
                    placeholder="id:101, 10m ago, 2026-03-03 09:14Z" aria-keyshortcuts="/";
            }
            p.presets {
                @for (verb, to) in presets { a href=(wish.aimed(verb, to).link(name)) { (to) } }
            }
        }
    }
}

fn radios<T>(legend: &str, name: &str, chosen: Option<T>, options: &[(T, &str, &str)]) -> Markup
where
    T: Copy + PartialEq + Serialize,
{
    html! {
        fieldset {
            legend { (legend) }
            @for &(value, word, meaning) in options {
                label.option {
                    input type="radio" name=(name) value=(label(value))
                        checked[chosen == Some(value)];
                    span { (word) " " span.aside { (meaning) } }
                }
            }
        }
    }
}
