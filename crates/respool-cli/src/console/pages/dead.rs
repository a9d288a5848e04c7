//! A group's dead letters with their attempts, and redriving or discarding them.

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use jiff::Timestamp;
use maud::{Markup, html};
use respool::{DeadFilter, DeadLetter, DeadPlan, ErrorCount, MessageId};
use serde::{Deserialize, Serialize};

use super::{GroupName, filled, group, messages};
use crate::console::frame::Page;
use crate::console::widgets::{
    self, Tone, card, clipped, count_cell, counted, empty, notice, stored, stored_start, table,
    time,
};
use crate::console::{Console, Shared, links};
use crate::fault::{self, Fault, Result};
use crate::output::{Fields, or_dash};
use crate::views::group::last_error;

const LETTERS_A_PAGE: usize = 25;
const ATTEMPTS_SHOWN: usize = 20;
const PAYLOAD_BYTES: usize = 8 << 10;
const ERROR_BYTES: usize = 1000;
const TAB: &str = "Dead letters";

/// Which letters a request is about, and what is to become of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    /// A part of the last error.
    error: String,
    id: Option<MessageId>,
    /// The latest death that a preview covered.
    until: Option<Timestamp>,
    /// The last id of the page before.
    after: Option<MessageId>,
    discard: bool,
    /// Why they are discarded.
    #[serde(skip_serializing)]
    reason: String,
    /// How many the reader has just redriven or discarded.
    resolved: Option<u64>,
}

impl Selection {
    fn filter(&self) -> DeadFilter {
        let filter = filled(&self.error).into_iter().fold(DeadFilter::default(), DeadFilter::error);
        let filter = self.id.into_iter().fold(filter, |filter, id| filter.ids([id]));
        self.until.into_iter().fold(filter, DeadFilter::until)
    }

    /// The filter alone.
    fn bare(&self) -> Self {
        Self { error: self.error.clone(), id: self.id, ..Self::default() }
    }

    /// On one line, as a field takes it. The filter does not tell one white space from another.
    fn error_line(&self) -> String {
        self.error.split_ascii_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The list that the reader came from.
    fn list_link(&self, here: &str) -> String {
        links::with(here, Self { error: self.error.clone(), ..Self::default() })
    }

    async fn plan(&self, console: &Console, name: &GroupName) -> Result<DeadPlan> {
        let letters = name.open(console).dead_letters(self.filter());
        Ok(if self.discard { letters.discard().await? } else { letters.redrive().await? })
    }
}

pub(super) async fn list(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(selection): Query<Selection>,
) -> Result<Page> {
    let group = name.open(&console);
    let letters = group.dead_letters(selection.filter());
    let (status, checkup) = tokio::try_join!(group.status(), console.checkup())?;
    let (total, errors, page) =
        tokio::try_join!(letters.count(), letters.count_by_error(), letters.page(selection.after))?;
    let shown = &page[..page.len().min(LETTERS_A_PAGE)];
    let last = shown.last().map(|letter| letter.message.id());
    let here = links::dead(&name.stream, &name.group);
    let list = html! {
        @if shown.is_empty() { (empty("There is no dead letter to show.")) }
        @for dead in shown { (letter(dead, &here, &selection)) }
        @if last.is_some() && last < total.last_id {
            p.actions.padded {
                a.button href=(links::with(&here, Selection { after: last, ..selection.bare() })) {
                    "Next"
                }
            }
        }
    };
    let all = html! { @if total.count > 0 { (actions(&here, &selection.bare(), " all")) } };
    let body = html! {
        (group::heading(&console, &status, &checkup, TAB))
        @if let Some(resolved) = selection.resolved {
            @let done = if selection.discard { "Discarded" } else { "Redrove" };
            div role="status" {
                (notice(
                    Tone::Good,
                    &format!("{done} {}.", counted(resolved, "dead letter")),
                    html! {},
                ))
            }
        }
        form.search role="search" action=(here) {
            label.field {
                "The last error contains"
                input name="error" value=(selection.error_line()) aria-keyshortcuts="/"
                    placeholder="anything";
            }
            button { "Filter" }
        }
        @if total.count > 1 { (card("By last error", html! {}, by_error(&errors, &here))) }
        (card(&counted(total.count, "dead letter"), all, list))
    };
    Ok(Page::new(format!("Dead letters of {}", name.group), body))
}

fn by_error(errors: &[ErrorCount], here: &str) -> Markup {
    let rows = html! {
        @for ErrorCount { error, count, .. } in errors {
            tr {
                (count_cell(Tone::Plain, *count))
                td.fill.wrap { code { (stored_start(error, ERROR_BYTES)) } }
                td { a href=(Selection { error: error.clone(), ..Selection::default() }.list_link(here)) { "Only these" } }
            }
        }
    };
    html! { div.errors { (table("Errors", &["#Letters", "Error", ""], rows)) } }
}

fn actions(here: &str, selection: &Selection, which: &str) -> Markup {
    let link = |discard| {
        links::with(&format!("{here}/resolve"), Selection { discard, ..selection.clone() })
    };
    html! {
        span.actions {
            a.button href=(link(true)) { "Discard" (which) "…" }
            a.button.primary href=(link(false)) { "Redrive" (which) "…" }
        }
    }
}

fn letter(letter: &DeadLetter, here: &str, selection: &Selection) -> Markup {
    let DeadLetter { message, died_at, attempts, .. } = letter;
    let rows = html! {
        @for (n, attempt) in attempts.iter().enumerate().rev().take(ATTEMPTS_SHOWN) {
            tr {
                th scope="row" { (n + 1) }
                td { (time(attempt.time)) }
                td { (clipped(&attempt.member, 100)) }
                td.fill.wrap { (stored(&attempt.error)) }
            }
        }
    };
    let only = Selection { id: Some(message.id()), ..selection.bare() };
    html! {
        details.letter {
            summary {
                strong { (message.id()) }
                span.error { (stored_start(last_error(letter), 200)) }
                span.aside { (counted(attempts.len() as u64, "attempt")) " · " (time(*died_at)) }
            }
            (messages::whole(message, PAYLOAD_BYTES))
            div.attempts { (table("Attempts, the latest first", &["Attempt", "Time", "Member", "Error"], rows)) }
            p.padded { (actions(here, &only, " this one")) }
        }
    }
}

pub(super) async fn preview(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(selection): Query<Selection>,
) -> Result<Page> {
    let group = name.open(&console);
    let (status, checkup) = tokio::try_join!(group.status(), console.checkup())?;
    let plan = selection.plan(&console, &name).await?;
    let (covered, here) = (plan.preview(), links::dead(&name.stream, &name.group));
    let (verb, effect) = match selection.discard {
        true => ("Discard", "They are given up for good. That is recorded."),
        false => ("Redrive", "They arrive again with fresh attempts, out of their keys' order."),
    };
    let title = format!("{verb} {}", counted(covered.count, "dead letter"));
    let fields = Fields::default()
        .with(
            "ids",
            or_dash(covered.first_id.zip(covered.last_id).map(|(a, b)| format!("{a} to {b}"))),
        )
        .with_each("last error has", filled(&selection.error))
        .with_each(
            "died until",
            covered.newest.map(|time| format!("{}; later ones are left alone", widgets::utc(time))),
        )
        .with("database", console.client.stream::<respool::Raw>(&name.stream).database());
    let form = html! {
        (widgets::fields(&fields))
        form.padded.verdict method="post" action={ (here) "/resolve" } data-busy="Applying…" {
            p { (effect) }
            @if selection.discard {
                label.field { "Reason, for the record" input name="reason" maxlength="1000"; }
            }
            input type="hidden" name="error" value=(selection.error);
            input type="hidden" name="discard" value=(selection.discard);
            @if let Some(id) = selection.id { input type="hidden" name="id" value=(id); }
            p.actions {
                @if console.is_read_only() {
                    span.aside { "This console is read-only." }
                } @else if let Some(newest) = covered.newest {
                    input type="hidden" name="until" value=(newest);
                    button.primary.danger[selection.discard] { (title) }
                }
                a.button href=(selection.list_link(&here)) { "Cancel" }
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
    Form(selection): Form<Selection>,
) -> Result<Redirect> {
    if selection.until.is_none() {
        let cause = "the request does not say which letters were previewed";
        return Err(Fault::new(fault::NOT_CONFIRMED, cause, "Preview it first."));
    }
    let plan = filled(&selection.reason)
        .into_iter()
        .fold(selection.plan(&console, &name).await?, DeadPlan::reason);
    let (Selection { error, discard, .. }, resolved) = (selection, Some(plan.apply().await?));
    let outcome = Selection { error, discard, resolved, ..Selection::default() };
    Ok(console.redirect(&links::with(&links::dead(&name.stream, &name.group), outcome)))
}
