//! Choosing a move. The form only ever previews; [`plan`] shows and applies the result.

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use respool::{DeliveryChoice, Effects, GroupStatus, Position, Raw};
use serde::Serialize;

use super::wish::{EffectsChoice, Verb, Wish};
use super::{GroupName, group, plan};
use crate::console::frame::Page;
use crate::console::widgets::{self, card, empty};
use crate::console::{Shared, links, picture};
use crate::fault::Result;
use crate::output::label;

const INVITATION: &str =
    "Pick a position to see what would repeat or be skipped. A preview changes nothing.";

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
        (EffectsChoice::Suppress, "Suppress", "off where they are done or uncertain"),
        (EffectsChoice::Allow, "Allow", "mails or charges happen again"),
    ];
    let deliveries = [
        (DeliveryChoice::Reset, "Reset", "they run afresh"),
        (DeliveryChoice::Keep, "Keep", "dead stays dead"),
        (DeliveryChoice::Block, "Block", "any refuses the move"),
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
            details open[wish.deliveries != DeliveryChoice::default() || !wish.shares.is_empty()] {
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
