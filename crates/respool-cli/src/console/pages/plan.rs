//! Showing a plan, and applying it. The confirm form carries the saved plan itself, so what is
//! applied is what was shown, or nothing.

use axum::Form;
use axum::extract::State;
use axum::response::Redirect;
use maud::{Markup, html};
use respool::{Code, GroupStatus, Impact, MoveKind, Plan, Preview, StreamStatus};
use serde::Deserialize;

use super::{filled, group};
use crate::choices::{ApplyChoices, Patience, PlanChoices};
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
    plan: String,
    wait: String,
    fence: bool,
    if_stopped: bool,
    stay_paused: bool,
    readers_stopped: bool,
}

pub(super) async fn apply(
    State(console): Shared,
    Form(form): Form<Confirmation>,
) -> Result<Redirect> {
    let Confirmation { plan, wait, fence, if_stopped, stay_paused, readers_stopped } = form;
    let wait = values::duration(filled(&wait).unwrap_or(Patience::WAIT)).map_err(|advice| {
        Fault::new(fault::BAD_USAGE, "the wait is not a length of time", widgets::sentence(&advice))
    })?;
    let plan = console.client.load_plan(&plan).await?;
    let Preview { stream, group, kind, .. } = plan.preview().clone();
    let apply = ApplyChoices {
        patience: Patience { wait, fence },
        if_stopped,
        stay_paused,
        readers_stopped,
    }
    .apply(plan);
    let applied = console.outlive_tab(apply).await?;
    Ok(console.redirect(&match kind {
        MoveKind::Cutover => "cutovers".to_owned(),
        _ => links::with(&links::group(&stream, &group), [("applied", applied.record().id)]),
    }))
}

pub(super) fn show(
    console: &Console,
    plan: &Plan,
    choices: &PlanChoices,
    stream: &StreamStatus,
    status: &GroupStatus,
) -> Markup {
    let preview = plan.preview();
    let Preview { kind, group, target, impact, .. } = preview;
    let body = html! {
        (figures(preview))
        (widgets::fields(&details(preview, choices)))
        div.padded.verdict {
            @for note in &preview.notes { (notice(Tone::Warning, note, html! {})) }
            @if let Some(refusal) = plan.refusal() {
                (widgets::fault(&in_terms_of_the_form(refusal)))
            } @else if !preview.changes_anything {
                (notice(
                    Tone::Plain,
                    "The group stands there already, so there is nothing to apply.",
                    html! {},
                ))
            } @else if console.is_read_only() {
                (notice(
                    Tone::Plain,
                    "This console is read-only, so it cannot apply the plan.",
                    html! {},
                ))
            } @else {
                (confirm(plan, status))
            }
        }
    };
    html! {
        (card(&format!("Plan: {kind} {group} to {}", text(target)), html! {}, body))
        (card("Share by share", html! {}, shares(impact, stream)))
        (card("Members running now", html! {}, group::members(&preview.members)))
    }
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

fn figures(Preview { impact, replay_time, .. }: &Preview) -> Markup {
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
                    "Replay",
                    seconds(time.as_secs_f64().ceil() as u64),
                    "at the recent rate",
                ))
            }
        }
    }
}

fn details(preview: &Preview, choices: &PlanChoices) -> Fields {
    let impact = &preview.impact;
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
        .with_each("reason", &choices.reason)
        .with("database", &preview.database)
        .with(
            "captured",
            format_args!("{}; the counts are final once the group has stopped", utc(preview.time)),
        )
}

fn confirm(plan: &Plan, status: &GroupStatus) -> Markup {
    let Preview { kind, impact, .. } = plan.preview();
    let option = |name: &str, meaning: &str| {
        // An error's next step names the flag.
        let flag = format!("--{}", name.replace('_', "-"));
        html! {
            label.option {
                input type="checkbox" name=(name) value="true";
                span { (meaning) " " code.aside { (flag) } }
            }
        }
    };
    html! {
        form #confirm method="post" action="apply" data-busy="Stopping the members and moving…" {
            input type="hidden" name="plan" value=(plan.save());
            @if status.config.external.is_some() {
                (option("readers_stopped", "The readers of this external group are not running"))
            }
            details {
                summary { "How to stop the group" }
                label.field {
                    "How long members have to finish" input name="wait" value=(Patience::WAIT);
                }
                (option("fence", "Cut off members that have not let go by then"))
                (option("if_stopped", "Refuse if the group has live members"))
                (option("stay_paused", "Leave the group paused"))
            }
            p.actions {
                button.primary.danger[impact.skip > 0] { "Apply this " (kind) }
                span #outdated.aside hidden { "The choices have changed. Preview them first." }
            }
        }
    }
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
