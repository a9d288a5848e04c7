//! What a stream gets later: its schedules, and its delayed messages.

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use jiff::Timestamp;
use maud::{Markup, html};
use respool::{DelayedMessage, DelayedMessages, Raw, ScheduleStatus};
use serde::{Deserialize, Serialize};

use super::{messages, stream};
use crate::console::frame::Page;
use crate::console::widgets::{
    self, Tone, badge, card, clipped, count_cell, counted, empty, notice, table, text, time,
};
use crate::console::{Console, Shared, links};
use crate::fault::{self, Fault, Result};
use crate::output::{Fields, label};

pub(super) const TAB: &str = "Later";
const MESSAGES_SHOWN: usize = 50;

/// Which delayed messages a request is about.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    key: String,
    idempotency_key: String,
    /// When the newest that a preview covered was produced.
    until: Option<Timestamp>,
    /// How many the reader has just cancelled.
    cancelled: Option<u64>,
}

impl Selection {
    fn open(&self, console: &Console, stream: &str) -> DelayedMessages {
        let mut delayed = console.client.stream::<Raw>(stream).delayed();
        if !self.key.is_empty() {
            delayed = delayed.key(&self.key);
        }
        if !self.idempotency_key.is_empty() {
            delayed = delayed.idempotency_key(&self.idempotency_key);
        }
        self.until.into_iter().fold(delayed, DelayedMessages::produced_until)
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Change {
    name: String,
    action: Action,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Pause,
    Resume,
    Run,
}

pub(super) async fn show(
    State(console): Shared,
    Path(name): Path<String>,
    Query(selection): Query<Selection>,
) -> Result<Page> {
    let delayed = selection.open(&console, &name);
    let (total, page, mut schedules) =
        tokio::try_join!(delayed.count(), delayed.page(None), console.client.schedules())?;
    schedules.retain(|schedule| schedule.stream == name);
    let here = links::later(&name);
    let all = Selection { cancelled: None, ..selection.clone() };
    let cancel_all = html! {
        @if total.count > 0 { a.button href=(cancel_link(&here, &all)) { "Cancel all…" } }
    };
    let body = html! {
        (stream::heading(&name, TAB))
        @if let Some(cancelled) = selection.cancelled {
            @let done = format!("Cancelled {}.", counted(cancelled, "delayed message"));
            div role="status" { (notice(Tone::Good, &done, html! {})) }
        }
        (card("Schedules", html! {}, schedules_table(&console, &here, &schedules)))
        form.search role="search" action=(here) {
            label.field {
                "With the key"
                input name="key" value=(selection.key) spellcheck="false" aria-keyshortcuts="/"
                    placeholder="any";
            }
            button { "Filter" }
        }
        (card(&counted(total.count, "delayed message"), cancel_all, delayed_table(&here, &page)))
    };
    Ok(Page::new(format!("Later on {name}"), body))
}

fn cancel_link(here: &str, selection: &Selection) -> String {
    links::with(&format!("{here}/cancel"), selection)
}

fn schedules_table(console: &Console, here: &str, schedules: &[ScheduleStatus]) -> Markup {
    if schedules.is_empty() {
        return empty("This stream has none. See `respool schedule create`.");
    }
    let button = |action: Action, verb: &str, name: &str| {
        html! { button name="action" value=(label(action)) aria-label={ (verb) " " (name) } { (verb) } }
    };
    let rows = html! {
        @for schedule in schedules {
            tr {
                th scope="row" { (schedule.name) }
                td { code { (text(&schedule.cron)) } small { (text(&schedule.zone)) } }
                td {
                    @match schedule.next_at {
                        Some(next) => (time(next)),
                        None => (badge(Tone::Warning, "paused")),
                    }
                }
                td { @if let Some(last) = schedule.last_at { (time(last)) } }
                (count_cell(Tone::Warning, schedule.missed))
                td {
                    @if !console.is_read_only() {
                        form.actions method="post" action={ (here) "/schedule" } {
                            input type="hidden" name="name" value=(schedule.name);
                            @if schedule.paused { (button(Action::Resume, "Resume", &schedule.name)) }
                            @else { (button(Action::Pause, "Pause", &schedule.name)) }
                            (button(Action::Run, "Run", &schedule.name))
                        }
                    }
                }
            }
        }
    };
    table("Schedules", &["Schedule", "Cron", "Next", "Last", "#Missed", ""], rows)
}

fn delayed_table(here: &str, page: &[DelayedMessage]) -> Markup {
    let rows = html! {
        @for DelayedMessage { deliver_at, content, .. } in page.iter().take(MESSAGES_SHOWN) {
            @let idempotency_key = content.idempotency_key.clone().unwrap_or_default();
            tr {
                th scope="row" { (time(*deliver_at)) }
                td { (clipped(content.key.as_deref().unwrap_or_default(), 60)) }
                td.fill.wrap {
                    code.payload { (messages::glimpse(&content.payload, content.is_tombstone)) }
                    @if let Some(subject) = &content.subject { small { (text(subject)) } }
                }
                td {
                    a href=(cancel_link(here, &Selection { idempotency_key, ..Selection::default() })) {
                        "Cancel…"
                    }
                }
            }
        }
    };
    html! {
        @if page.is_empty() { (empty("No such message waits for its time.")) }
        @else { (table("Delayed messages", &["Due", "Key", "Payload", ""], rows)) }
        @if page.len() > MESSAGES_SHOWN {
            p.caption { (widgets::prose("These are due next. For all: `respool delayed list`")) }
        }
    }
}

pub(super) async fn preview(
    State(console): Shared,
    Path(name): Path<String>,
    Query(selection): Query<Selection>,
) -> Result<Page> {
    let (covered, here) = (selection.open(&console, &name).count().await?, links::later(&name));
    let title = format!("Cancel {}", counted(covered.count, "delayed message"));
    let fields = Fields::default()
        .with_each("key", Some(&selection.key).filter(|key| !key.is_empty()))
        .with_each("first due", covered.first_due.map(widgets::utc))
        .with_each("last due", covered.last_due.map(widgets::utc))
        .with("database", console.client.stream::<Raw>(&name).database());
    let form = html! {
        (widgets::fields(&fields))
        form.padded.verdict method="post" action={ (here) "/cancel" } data-busy="Applying…" {
            p { "They never arrive. Those that are produced from now on are left alone." }
            input type="hidden" name="key" value=(selection.key);
            input type="hidden" name="idempotency_key" value=(selection.idempotency_key);
            p.actions {
                @if console.is_read_only() {
                    span.aside { "This console is read-only." }
                } @else if let Some(newest) = covered.newest {
                    input type="hidden" name="until" value=(newest);
                    button.primary.danger { (title) }
                }
                a.button href=(here) { "Keep them" }
            }
        }
    };
    let body = html! {
        (stream::heading(&name, TAB))
        (card(&format!("Plan: {}", title.to_lowercase()), html! {}, form))
    };
    Ok(Page::new(title, body))
}

pub(super) async fn cancel(
    State(console): Shared,
    Path(name): Path<String>,
    Form(selection): Form<Selection>,
) -> Result<Redirect> {
    if selection.until.is_none() {
        let cause = "the request does not say which messages were previewed";
        return Err(Fault::new(fault::NOT_CONFIRMED, cause, "Preview it first."));
    }
    let cancelled = selection.open(&console, &name).cancel().await?;
    Ok(console.redirect(&links::with(&links::later(&name), [("cancelled", cancelled)])))
}

pub(super) async fn change_schedule(
    State(console): Shared,
    Path(stream): Path<String>,
    Form(Change { name, action }): Form<Change>,
) -> Result<Redirect> {
    let schedule = console.client.schedule(&name);
    match action {
        Action::Pause => schedule.pause().await?,
        Action::Resume => schedule.resume().await?,
        Action::Run => schedule.run().await?,
    };
    Ok(console.redirect(&links::later(&stream)))
}
