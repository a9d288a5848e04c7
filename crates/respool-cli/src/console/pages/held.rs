//! A group's held messages, and releasing or dismissing them.

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use jiff::Timestamp;
use maud::{Markup, html};
use respool::{HeldMessage, HeldMessages, MessageId};
use serde::{Deserialize, Serialize};

use super::{GroupName, filled, group, messages};
use crate::console::frame::Page;
use crate::console::widgets::{self, Tone, card, clipped, counted, empty, notice, time};
use crate::console::{Console, Shared, links};
use crate::fault::{self, Fault, Result};
use crate::output::{Fields, or_dash};
use crate::views::held::Decision;

const MESSAGES_A_PAGE: usize = 25;
const PAYLOAD_BYTES: usize = 8 << 10;
pub(super) const TAB: &str = "Held";
const WHY: &str = "Nobody knows whether these have had their effects. After a failover, a recovery \
    with the old primary decides most of them. Ask the provider about the rest.";

/// What the list shows.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    /// The last id of the page before.
    after: Option<MessageId>,
    /// What the reader has just decided, and on how many.
    decided: Option<Decision>,
    count: Option<u64>,
}

/// Which messages a request is about, and what is to become of them.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    decision: Decision,
    id: Option<MessageId>,
    /// When the latest message that the preview covered was held.
    newest: Option<Timestamp>,
    reason: Option<String>,
}

impl Request {
    fn select(&self, console: &Console, name: &GroupName) -> HeldMessages {
        let all = name.open(console).held();
        if let Some(id) = self.id { all.ids([id]) } else { all }
    }
}

pub(super) async fn list(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(listing): Query<Listing>,
) -> Result<Page> {
    let group = name.open(&console);
    let held = group.held();
    let (status, checkup) = tokio::try_join!(group.status(), console.checkup())?;
    let (total, page) = tokio::try_join!(held.count(), held.page(listing.after))?;
    let shown = &page[..page.len().min(MESSAGES_A_PAGE)];
    let last = shown.last().map(|held| held.message.id());
    let here = links::held(&name.stream, &name.group);
    let list = html! {
        @if shown.is_empty() { (empty("No message is held.")) } @else { p.padded { (WHY) } }
        @for held in shown { (entry(held, &here)) }
        @if last.is_some() && last < total.last_id {
            p.actions.padded {
                a.button href=(links::with(&here, Listing { after: last, ..Listing::default() })) {
                    "Next"
                }
            }
        }
    };
    let all = html! { @if total.count > 0 { (actions(&here, None, " all")) } };
    let body = html! {
        (group::heading(&console, &status, &checkup, TAB))
        @if let Some((decision, count)) = listing.decided.zip(listing.count) {
            @let done = format!("{} {}.", decision.past(), counted(count, "held message"));
            div role="status" { (notice(Tone::Good, &done, html! {})) }
        }
        (card(&counted(total.count, "held message"), all, list))
    };
    Ok(Page::new(format!("Held messages of {}", name.group), body))
}

fn actions(here: &str, id: Option<MessageId>, which: &str) -> Markup {
    html! {
        span.actions {
            @for decision in [Decision::Dismiss, Decision::Release] {
                @let request = Request { decision, id, newest: None, reason: None };
                a.button href=(links::with(&format!("{here}/resolve"), request)) {
                    (decision.verb()) (which) "…"
                }
            }
        }
    }
}

fn entry(HeldMessage { message, held_at, .. }: &HeldMessage, here: &str) -> Markup {
    html! {
        details.letter {
            summary {
                strong { (message.id()) }
                span.error { (clipped(message.key().unwrap_or("no key"), 200)) }
                span.aside { "held " (time(*held_at)) }
            }
            (messages::whole(message, PAYLOAD_BYTES))
            p.padded { (actions(here, Some(message.id()), " this one")) }
        }
    }
}

pub(super) async fn preview(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(request): Query<Request>,
) -> Result<Page> {
    let group = name.open(&console);
    let (status, checkup) = tokio::try_join!(group.status(), console.checkup())?;
    let covered = request.select(&console, &name).count().await?;
    let (decision, here) = (request.decision, links::held(&name.stream, &name.group));
    let title = format!("{} {}", decision.verb(), counted(covered.count, "held message"));
    let ids = covered.first_id.zip(covered.last_id).map(|(a, b)| format!("{a} to {b}"));
    let database = console.client.stream::<respool::Raw>(&name.stream).database();
    let fields = Fields::default().with("ids", or_dash(ids)).with("database", database);
    let form = html! {
        (widgets::fields(&fields))
        form.padded.verdict method="post" action={ (here) "/resolve" } data-busy="Applying…" {
            p { (widgets::prose(decision.consequence(&covered))) }
            input type="hidden" name="decision" value=(decision.verb().to_lowercase());
            @if let Some(id) = request.id { input type="hidden" name="id" value=(id); }
            label.field { "Reason, for the record" input name="reason" maxlength="1000"; }
            p.actions {
                @if console.is_read_only() {
                    span.aside { "This console is read-only." }
                } @else if let Some(newest) = covered.newest {
                    input type="hidden" name="newest" value=(newest);
                    button.primary.danger { (title) }
                }
                a.button href=(here) { "Cancel" }
            }
        }
    };
    let body = html! {
        (group::heading(&console, &status, &checkup, TAB))
        (card(&format!("Plan: {}", title.to_lowercase()), html! {}, form))
    };
    Ok(Page::new(title, body))
}

pub(super) async fn resolve(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Form(request): Form<Request>,
) -> Result<Redirect> {
    let Some(newest) = request.newest else {
        let cause = "the request does not say which messages were previewed";
        return Err(Fault::new(fault::NOT_CONFIRMED, cause, "Preview it first."));
    };
    let previewed = request.select(&console, &name).held_until(newest);
    let mut apply = request.decision.plan(previewed).await?.apply();
    if let Some(reason) = request.reason.as_deref().and_then(filled) {
        apply = apply.reason(reason);
    }
    let outcome =
        Listing { after: None, decided: Some(request.decision), count: Some(apply.await?) };
    Ok(console.redirect(&links::with(&links::held(&name.stream, &name.group), outcome)))
}
