//! Previewing and applying a change of a group's subjects.

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use maud::{Markup, html};
use respool::{ApplySubjects, Impact};
use serde::Deserialize;

use super::{GroupName, filled, group};
use crate::console::frame::Page;
use crate::console::widgets::{self, Tone, card, count, empty, figure};
use crate::console::{Console, Shared, links};
use crate::fault::{self, Fault, Result};

pub(super) const TAB: &str = "Subjects";

/// Patterns have spaces between them, and none stands for all messages.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Request {
    patterns: Option<String>,
    /// Those that the group had at the preview.
    before: Option<String>,
    reason: String,
}

pub(super) async fn show(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(request): Query<Request>,
) -> Result<Page> {
    let (group, here) = (name.open(&console), links::subjects(&name.stream, &name.group));
    let (status, checkup) = tokio::try_join!(group.status(), console.checkup())?;
    let plan = match &request.patterns {
        Some(patterns) => Some(group.change_subjects(patterns.split_whitespace()).await),
        None => None,
    };
    let patterns = request.patterns.unwrap_or_else(|| status.config.subjects.join(" "));
    let body = html! {
        (group::heading(&console, &status, &checkup, TAB))
        form.search action=(here) {
            label.field {
                "Patterns, such as order.* or order.>"
                input name="patterns" value=(patterns) spellcheck="false" aria-keyshortcuts="/"
                    placeholder="none, for all messages";
            }
            button { "Preview" }
        }
        @match plan {
            Some(Ok(plan)) => (card("Plan: change the subjects", html! {}, verdict(&console, &here, plan.preview()))),
            Some(Err(error)) => (widgets::fault(&error.into())),
            None => (card("Plan", html! {}, empty("Change the patterns to see what would arrive, and what no longer would."))),
        }
    };
    Ok(Page::new(format!("Subjects of {}", name.group), body))
}

fn joined(patterns: Option<&Vec<String>>) -> String {
    patterns.map(|patterns| patterns.join(" ")).unwrap_or_default()
}

fn verdict(console: &Console, here: &str, impact: &Impact) -> Markup {
    if impact.subjects_before == impact.subjects_after {
        return empty("The group has those subjects already.");
    }
    html! {
        dl.figures.padded {
            (figure(Tone::Bad.if_any(impact.skip), "Skipped", count(impact.skip), "unread, and no longer match"))
            (figure(Tone::Plain, "Added", count(impact.recovered), "now match, and will arrive"))
            (figure(Tone::Plain, "Unseen", count(impact.unseen), "now match, and take a rewind"))
            @if impact.repeat > 0 {
                (figure(Tone::Warning, "Repeated", count(impact.repeat), "handled before, and will arrive"))
            }
            @if impact.effects_off > 0 {
                (figure(Tone::Warning, "Effects off", count(impact.effects_off), "done or uncertain"))
            }
        }
        form.padded.verdict method="post" action=(here) data-busy="Applying…" {
            input type="hidden" name="before" value=(joined(impact.subjects_before.as_ref()));
            input type="hidden" name="patterns" value=(joined(impact.subjects_after.as_ref()));
            label.field { "Reason, for the record" input name="reason" maxlength="1000"; }
            p.actions {
                @if console.is_read_only() {
                    span.aside { "This console is read-only." }
                } @else {
                    button.primary.danger[impact.skip > 0] { "Change the subjects" }
                }
            }
        }
    }
}

pub(super) async fn apply(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Form(request): Form<Request>,
) -> Result<Redirect> {
    let patterns = request.patterns.as_deref().unwrap_or_default().split_whitespace();
    let plan = name.open(&console).change_subjects(patterns).await?;
    if request.before != Some(joined(plan.preview().subjects_before.as_ref())) {
        let cause = "the group's subjects are not those of the preview";
        return Err(Fault::new(fault::NOT_CONFIRMED, cause, "Preview the change again."));
    }
    let apply = filled(&request.reason).into_iter().fold(plan.apply(), ApplySubjects::reason);
    let record = console.outlive_tab(apply).await?;
    let status = links::group(&name.stream, &name.group);
    Ok(console.redirect(&links::with(&status, [("applied", record.id)])))
}
