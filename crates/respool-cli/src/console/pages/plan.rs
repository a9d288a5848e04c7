//! Showing a plan, and applying it. The confirm form carries the saved plan itself, so what is
//! applied is what was shown, or nothing.

use std::time::Duration;

use axum::Form;
use axum::extract::State;
use axum::response::Redirect;
use maud::{Markup, html};
use respool::{Apply, Code, GroupStatus, Impact, MoveKind, Plan, Preview, StreamStatus};
use serde::Deserialize;

use super::wish::Wish;
use super::{GroupName, filled, group};
use crate::choices::{ApplyChoices, Patience};
use crate::console::picture::Axis;
use crate::console::widgets::{
    self, Tone, card, count, count_cell, counted, figure, notice, seconds, table, text, utc,
};
use crate::console::{Console, Shared, links};
use crate::fault::{self, Fault, Result};
use crate::output::{Fields, bounds};
use crate::values;
use crate::views;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Confirmation {
    pub(super) plan: String,
    /// The counts that the page showed.
    pub(super) repeat: u64,
    pub(super) skip: u64,
    wait: String,
    fence: bool,
    if_stopped: bool,
    stay_paused: bool,
    readers_stopped: bool,
}

impl Confirmation {
    pub(super) fn onto<P>(&self, apply: Apply<P>) -> Result<Apply<P>> {
        let Self { fence, if_stopped, stay_paused, readers_stopped, .. } = *self;
        let wait =
            values::duration(filled(&self.wait).unwrap_or(Patience::WAIT)).map_err(|advice| {
                Fault::new(
                    fault::BAD_USAGE,
                    "the wait is not a length of time",
                    widgets::sentence(&advice),
                )
            })?;
        Ok(ApplyChoices {
            patience: Patience { wait: Some(wait), fence },
            if_stopped,
            stay_paused,
            readers_stopped,
        }
        .onto(apply))
    }
}

pub(super) async fn apply(
    State(console): Shared,
    Form(form): Form<Confirmation>,
) -> Result<Redirect> {
    let plan = console.client.load_plan(&form.plan).await?;
    let Preview { stream, group, kind, .. } = plan.preview().clone();
    let applied = console.outlive_tab(form.onto(plan.apply())?).await?;
    let query =
        [("applied", applied.record().id.get()), ("repeat", form.repeat), ("skip", form.skip)];
    Ok(console.redirect(&match kind {
        MoveKind::Cutover => "cutovers".to_owned(),
        _ => links::with(&links::group(&stream, &group), query),
    }))
}

pub(super) fn show(
    console: &Console,
    plan: &Plan,
    wish: &Wish,
    stream: &StreamStatus,
    status: &GroupStatus,
) -> Markup {
    let preview = plan.preview();
    let Preview { kind, group, impact, .. } = preview;
    let is_running = !status.paused && !status.members.is_empty();
    let offer = Offer {
        kind: *kind,
        impact,
        changes_anything: preview.changes_anything,
        refusal: plan.refusal(),
        saved: plan.save(),
        action: "apply",
        has_external: status.config.external.is_some(),
    };
    let body = html! {
        (figures(impact, preview.replay_time))
        (widgets::fields(&details(impact, wish)
            .with("database", &preview.database)
            .with("captured", utc(preview.time))))
        div.padded.verdict {
            (notes(&preview.notes, *kind, impact))
            @if is_running && preview.changes_anything { (still_running(console, status, wish)) }
            (offer.verdict(console))
        }
    };
    html! {
        div.answer { (card(&format!("Plan: {}", text(&preview.action(group))), html! {}, body)) }
        @if impact.selection.is_none() { (card("Share by share", html! {}, shares(impact, stream))) }
        (card("Members running now", html! {}, group::members(&preview.members)))
    }
}

/// They warn only beside a plan that loses, holds or may stop something.
pub(super) fn notes(notes: &[String], kind: MoveKind, impact: &Impact) -> Markup {
    let is_grave =
        kind == MoveKind::Cutover || impact.skip + impact.held + impact.effects_repeated > 0;
    let tone = if is_grave { Tone::Warning } else { Tone::Plain };
    html! { @for note in notes { (notice(tone, note, html! {})) } }
}

fn still_running(console: &Console, status: &GroupStatus, wish: &Wish) -> Markup {
    let name = GroupName { stream: status.stream.clone(), group: status.group.clone() };
    let action = links::with(&(links::group(&name.stream, &name.group) + "/pause"), wish);
    let more = html! {
        p { "The counts are final once it has stopped. A pause makes them stand still." }
        @if !console.is_read_only() {
            form.actions method="post" action=(action) { button { "Pause the group" } }
        }
    };
    notice(Tone::Plain, "The group is running, so the counts grow until the plan is applied.", more)
}

/// What can be done with a plan, for one group or for several.
pub(super) struct Offer<'a> {
    pub(super) kind: MoveKind,
    pub(super) impact: &'a Impact,
    pub(super) changes_anything: bool,
    pub(super) refusal: Option<&'a respool::Error>,
    pub(super) saved: String,
    pub(super) action: &'static str,
    pub(super) has_external: bool,
}

impl Offer<'_> {
    pub(super) fn verdict(&self, console: &Console) -> Markup {
        let reason = match self.refusal {
            Some(refusal) => return widgets::fault(&in_terms_of_the_form(refusal)),
            None if !self.changes_anything => {
                "That would change nothing, so there is nothing to apply."
            }
            None if console.is_read_only() => {
                "This console is read-only, so it cannot apply the plan."
            }
            None => return self.confirm(),
        };
        notice(Tone::Plain, reason, html! {})
    }

    fn confirm(&self) -> Markup {
        let option = |name: &str, meaning: &str| {
            // An error's next step names the flag.
            let flag = format!("--{}", name.replace('_', "-"));
            widgets::checkbox(name, "true", false, html! { (meaning) " " code.aside { (flag) } })
        };
        html! {
            form #confirm method="post" action=(self.action) data-busy="Stopping the members and moving…" {
                input type="hidden" name="plan" value=(self.saved);
                input type="hidden" name="repeat" value=(self.impact.repeat);
                input type="hidden" name="skip" value=(self.impact.skip);
                @if self.has_external {
                    (option("readers_stopped", "The readers of an external group are not running"))
                }
                details {
                    summary { "How to stop the members" }
                    label.field {
                        "How long members have to finish" input name="wait" value=(Patience::WAIT);
                    }
                    (option("fence", "Cut off members that have not let go by then"))
                    (option("if_stopped", "Refuse if there are live members"))
                    (option("stay_paused", "Stay paused afterwards"))
                }
                p.actions {
                    button.primary.danger[self.impact.skip > 0] { "Apply this " (self.kind) }
                    span #outdated.aside hidden { "The choices have changed. Preview them first." }
                }
            }
        }
    }
}

/// The repeats and skips that a preview showed, beside those that were recorded.
pub(super) fn final_counts(previewed: (u64, u64), recorded: (u64, u64)) -> String {
    format!(
        "Previewed: {} to repeat and {} to skip. Final: {} and {}.",
        count(previewed.0),
        count(previewed.1),
        count(recorded.0),
        count(recorded.1),
    )
}

fn in_terms_of_the_form(refusal: &respool::Error) -> Fault {
    let fault = Fault::from(refusal.clone());
    match refusal.code() {
        Code::EffectsUndecided => {
            Fault { next_step: "Choose Suppress or Allow, and preview again.".to_owned(), ..fault }
        }
        _ => fault,
    }
}

pub(super) fn figures(impact: &Impact, replay_time: Option<Duration>) -> Markup {
    let Impact { repeat, skip, recovered, cancelled, .. } = *impact;
    html! {
        dl.figures {
            (figure(
                Tone::Warning.if_any(repeat),
                "Repeat",
                count(repeat),
                "handled before, arrive again",
            ))
            (figure(Tone::Bad.if_any(skip), "Skip", count(skip), "never handled, do not arrive"))
            @if recovered > 0 {
                (figure(Tone::Good, "Recover", count(recovered), "once skipped, now arrive"))
            }
            @if cancelled > 0 {
                (figure(Tone::Warning, "Cancel", count(cancelled), "repeats that do not arrive"))
            }
            @if let Some(time) = replay_time {
                (figure(
                    Tone::Plain,
                    "Takes",
                    seconds(time.as_secs_f64().ceil() as u64),
                    "at the recent rate",
                ))
            }
        }
    }
}

pub(super) fn details(impact: &Impact, wish: &Wish) -> Fields {
    let times = impact.first_time.zip(impact.last_time);
    let effects = [
        ("off for", impact.effects_off),
        ("run for", impact.effects_on),
        ("run again for", impact.effects_repeated),
    ];
    let effects = effects.into_iter().filter(|&(_, count)| count > 0);
    let effects = effects.map(|(what, count)| format!("{what} {}", counted(count, "message")));
    Fields::default()
        .with_each("ids", impact.first_id.map(|_| views::moves::ids(impact)))
        .with_each(
            "produced",
            times.map(|(first, last)| format!("{} to {}", utc(first), utc(last))),
        )
        .with_each("uncertain", impact.uncertain.filter(|range| range.max > 0).map(bounds))
        .with_each("effects", effects)
        .with_each(
            "deliveries",
            Some(impact.deliveries.to_string()).filter(|text| !text.is_empty()),
        )
        .with_each("reason", filled(&wish.reason))
}

fn shares(impact: &Impact, stream: &StreamStatus) -> Markup {
    let axis = Axis::around(&impact.shares, stream);
    let rows = html! {
        @for share in &impact.shares {
            tr {
                th scope="row" { (share.share) }
                td.fill { (axis.track(share)) }
                td.number { (share.from) }
                td.number { (share.to) }
                (count_cell(Tone::Warning, share.repeat))
                (count_cell(Tone::Bad, share.skip))
                (count_cell(Tone::Good, share.recovered))
            }
        }
    };
    table("Shares", &["Share", "Span", "#From", "#To", "#Repeat", "#Skip", "#Recover"], rows)
}
