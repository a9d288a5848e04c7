//! Choosing a move. The form only ever previews; [`plan`] shows and applies the result.

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use respool::{DeliveryChoice, Effects, EffectsChoice, Position, Raw};
use serde::Serialize;

use super::wish::{Verb, Wish};
use super::{GroupName, group, plan};
use crate::console::frame::Page;
use crate::console::widgets::{self, card, empty};
use crate::console::{Shared, links, picture};
use crate::fault::Result;
use crate::output::label;

pub(super) const INVITATION: &str =
    "Pick a position to see what would repeat or be skipped. A preview changes nothing.";

pub(super) async fn show(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(wish): Query<Wish>,
) -> Result<Page> {
    let (group, wish) = (name.open(&console), wish.with_preset());
    let (status, checkup) = tokio::try_join!(group.status(), console.checkup())?;
    let planned = wish.plan(&console, &name).await;
    // After the plan, so that the picture reaches as far as that does.
    let stream = console.client.stream::<Raw>(&name.stream).status().await?;

    let plan = planned.as_ref().ok().and_then(Option::as_ref);
    let impact = plan.map(|plan| &plan.preview().impact);
    let pick = |id, is_behind| {
        let back = if wish.verb == Verb::Replay { Verb::Replay } else { Verb::Rewind };
        wish.aimed(if is_behind { back } else { Verb::Skip }, Position::Id(id)).link(&name)
    };
    let hint = html! { span.aside { "Click the bar to pick a position" } };
    let body = html! {
        (group::heading(&console, &status, &checkup, "Move"))
        div.planning {
            (card("The stream", hint, picture::stream(&stream, &status, impact, pick)))
            div.columns.move {
                (card("Choose", html! {}, html! {
                    // Were a browser to restore other choices, the form would not match the plan beside it.
                    form #wish.padded action=(links::moves(&name.stream, &name.group)) autocomplete="off" {
                        (fields(&wish, Some(&name), status.config.effects == Effects::OneWay))
                    }
                }))
                div.result {
                    @match &planned {
                        Ok(Some(plan)) => (plan::show(&console, plan, &wish, &stream, &status)),
                        Ok(None) => (card("Plan", html! {}, empty(INVITATION))),
                        Err(fault) => div.answer { (widgets::fault(fault)) },
                    }
                }
            }
        }
    };
    Ok(Page::new(format!("Move {}", name.group), body))
}

/// The fields of a move of the group `name`, or else of several groups.
pub(super) fn fields(wish: &Wish, name: Option<&GroupName>, is_one_way: bool) -> Markup {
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
        // The Enter key presses the first button, which must not be a preset.
        button.spoken tabindex="-1" aria-hidden="true" {}
        (target(wish, name))
        @if is_one_way { (radios("One-way effects of repeats", "effects", wish.effects, &effects)) }
        label.field { "Reason, for the record" input name="reason" value=(wish.reason) maxlength="1000"; }
        details open[wish.deliveries != DeliveryChoice::default() || !wish.shares.is_empty()] {
            summary { "More choices" }
            (radios("Retrying and dead messages in the span", "deliveries", Some(wish.deliveries), &deliveries))
            label.field { "Only these shares" input name="shares" value=(wish.shares) placeholder="all"; }
        }
        button { "Preview" }
    }
}

fn target(wish: &Wish, name: Option<&GroupName>) -> Markup {
    let verbs = [
        (Verb::Rewind, "Rewind", "no share goes forward"),
        (Verb::Skip, "Skip", "no share goes back"),
        (Verb::Move, "Move", "in either direction"),
        (Verb::Replay, "Replay", "again, beside new messages"),
        match name {
            Some(_) => (Verb::Pass, "Pass over", "only the ids given below"),
            None => (Verb::Undo, "Undo", "the latest plan"),
        },
    ];
    let is_narrowed = [&wish.until, &wish.key, &wish.subject].iter().any(|field| !field.is_empty());
    html! {
        @if let Some(name) = name.filter(|_| matches!(wish.verb, Verb::Undo | Verb::Cutover)) {
            input type="hidden" name="verb" value=(label(wish.verb));
            @if let Some(id) = wish.id { input type="hidden" name="id" value=(id); }
            p {
                @if wish.verb == Verb::Undo { "An undo" } @else { "A cut-over" }
                " finds its own target. "
                a href=(Wish::default().link(name)) { "Pick a position instead" }
            }
        } @else {
            (radios("What to do", "verb", Some(wish.verb), &verbs))
            label.field {
                "Position"
                input name="to" value=(wish.to) required[name.is_some()] spellcheck="false"
                    placeholder="id:101, 10m ago, 2026-03-03 09:14Z" aria-keyshortcuts="/";
            }
            // Buttons, so that what has been typed goes along.
            p.presets {
                @for to in ["earliest", "as-of:10m ago", "back:500", "head"] {
                    button name="preset" value=(to) formnovalidate { (to) }
                }
            }
            details open[wish.verb == Verb::Replay || is_narrowed] {
                summary { "Narrow a replay" }
                label.field { "End before" input name="until" value=(wish.until) spellcheck="false" placeholder="head"; }
                label.field { "Only this key" input name="key" value=(wish.key) spellcheck="false" placeholder="any"; }
                label.field { "Only these subjects" input name="subject" value=(wish.subject) spellcheck="false" placeholder="any"; }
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
