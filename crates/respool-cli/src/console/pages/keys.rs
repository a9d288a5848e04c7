//! One key of a stream: its latest value, and erasing it.

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use maud::{Markup, html};
use respool::{ApplyErasure, Erasure, Raw};
use serde::Deserialize;

use super::{filled, messages, stream};
use crate::console::frame::Page;
use crate::console::widgets::{
    self, Tone, badge, card, clipped, count_cell, empty, table, text, time,
};
use crate::console::{Shared, links};
use crate::fault::{self, Fault, Result};
use crate::views::erasure::{OUT_OF_REACH, counts, state};

pub(super) const TAB: &str = "Keys";
const PAYLOAD_BYTES: usize = 64 << 10;
const ERASURES_SHOWN: u32 = 50;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Request {
    /// Not trimmed: a key may begin with a space.
    key: String,
    reason: String,
    is_previewed: bool,
}

pub(super) async fn show(
    State(console): Shared,
    Path(name): Path<String>,
    Query(Request { key, .. }): Query<Request>,
) -> Result<Page> {
    let (stream, here) = (console.client.stream::<Raw>(&name), links::keys(&name));
    let erasures = stream.erasures(ERASURES_SHOWN).await?;
    let latest = if key.is_empty() { None } else { Some(stream.latest(&key).await) };
    let actions = html! {
        span.actions {
            a.button href=(links::with(&links::messages(&name), [("key", &key)])) { "All its messages" }
            a.button href=(links::with(&format!("{here}/erase"), [("key", &key)])) { "Erase…" }
        }
    };
    let body = html! {
        (stream::heading(&name, TAB))
        form.search role="search" action=(here) {
            label.field {
                "Key" input name="key" value=(key) required spellcheck="false" aria-keyshortcuts="/";
            }
            button.primary { "Look up" }
        }
        @if let Some(latest) = latest {
            (card("Latest value", actions, match latest {
                Ok(Some(message)) => messages::whole(&message, PAYLOAD_BYTES),
                Ok(None) => empty("That key has no value."),
                Err(error) => widgets::fault(&error.into()),
            }))
        }
        (card("Erasures", html! {}, history(&erasures)))
    };
    Ok(Page::new(format!("Keys of {name}"), body))
}

fn history(erasures: &[Erasure]) -> Markup {
    let rows = html! {
        @for record in erasures {
            @let is_over = record.is_finished && record.awaited_standbys.is_empty();
            tr {
                th scope="row" { (time(record.time)) }
                (count_cell(Tone::Plain, record.counts.erased))
                (count_cell(Tone::Plain, record.counts.delayed))
                td { (badge(if is_over { Tone::Good } else { Tone::Warning }, &text(&state(record)))) }
                td.fill.wrap {
                    (clipped(record.reason.as_deref().unwrap_or_default(), 500))
                    small { (text(&record.actor)) }
                }
            }
        }
    };
    match erasures {
        [] => empty("No key has been erased."),
        _ => table("Erasures", &["Time", "#Erased", "#Delayed", "State", "Why, and who"], rows),
    }
}

pub(super) async fn preview(
    State(console): Shared,
    Path(name): Path<String>,
    Query(Request { key, .. }): Query<Request>,
) -> Result<Page> {
    let (stream, here) = (console.client.stream::<Raw>(&name), links::keys(&name));
    let plan = stream.erase(&key).await?;
    let fields = counts(plan.preview()).with("key", &key).with("database", stream.database());
    let form = html! {
        (widgets::fields(&fields))
        form.padded.verdict method="post" action={ (here) "/erase" } data-busy="Erasing…" {
            p { "This cannot be undone. " (OUT_OF_REACH) }
            input type="hidden" name="key" value=(key);
            input type="hidden" name="is_previewed" value="true";
            label.field {
                "Reason, for the record; leave the key out"
                input name="reason" maxlength="1000";
            }
            p.actions {
                @if console.is_read_only() {
                    span.aside { "This console is read-only." }
                } @else {
                    button.primary.danger { "Erase the key" }
                }
                a.button href=(here) { "Cancel" }
            }
        }
    };
    let body = html! { (stream::heading(&name, TAB)) (card("Plan: erase a key", html! {}, form)) };
    Ok(Page::new("Erase a key", body))
}

pub(super) async fn erase(
    State(console): Shared,
    Path(name): Path<String>,
    Form(request): Form<Request>,
) -> Result<Redirect> {
    if !request.is_previewed {
        let cause = "the request does not come from a preview";
        return Err(Fault::new(fault::NOT_CONFIRMED, cause, "Preview it first."));
    }
    let plan = console.client.stream::<Raw>(&name).erase(&request.key).await?;
    let apply = filled(&request.reason).into_iter().fold(plan.apply(), ApplyErasure::reason);
    console.outlive_tab(apply).await?;
    Ok(console.redirect(&links::keys(&name)))
}
