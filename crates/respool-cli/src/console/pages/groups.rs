//! Many groups at once: one plan for all that are ticked, and how they go on from it.

use axum::Form;
use axum::extract::{Query, State};
use axum::response::Redirect;
use maud::{Markup, html};
use respool::{Checkup, Effects, GroupStatus, Groups, GroupsPlan, Impact, Observation, Preview};
use serde::Deserialize;

use super::plan::{self, Confirmation, Offer};
use super::wish::Wish;
use super::{group, moves};
use crate::console::frame::{Page, Section};
use crate::console::widgets::{
    self, Tone, card, count_cell, counted, empty, notice, prose, table, text,
};
use crate::console::{Console, Shared, links};
use crate::fault::Result;

const HERE: &str = "groups";
/// The name of each tick in a query, whose value is `stream/group`.
const TICK: &str = "group";

/// The page with nothing ticked, or all groups of one stream.
pub(super) fn link(stream: Option<&str>) -> String {
    stream.map_or_else(|| HERE.to_owned(), |stream| links::with(HERE, [("all", stream)]))
}

/// The groups that a query names, one by one or by their stream.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Ticks(Vec<(String, String)>);

impl Ticks {
    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    fn has(&self, stream: &str, group: &str) -> bool {
        self.values(TICK).any(|tick| tick.split_once('/') == Some((stream, group)))
            || self.values("all").any(|all| all == stream || all == "*")
    }

    /// Those of them that exist, and read these streams.
    fn open(&self, console: &Console, checkup: &Checkup) -> Groups {
        let all = checkup
            .streams
            .iter()
            .flat_map(|stream| stream.groups.iter().map(|group| (&stream.stream, &group.group)));
        console.client.groups(all.filter(|(stream, group)| self.has(stream, group)))
    }
}

fn ticks_of(groups: &Groups) -> Vec<(&'static str, String)> {
    groups
        .each()
        .iter()
        .map(|group| (TICK, format!("{}/{}", group.stream_name(), group.name())))
        .collect()
}

pub(super) async fn show(
    State(console): Shared,
    Query(ticks): Query<Ticks>,
    Query(wish): Query<Wish>,
) -> Result<Page> {
    let (checkup, wish) = (console.checkup().await?, wish.with_preset());
    let groups = ticks.open(&console, &checkup);
    let mut statuses = Vec::new();
    for group in groups.each() {
        statuses.push(group.status().await?);
    }
    let planned = async {
        let Some(movement) = wish.movement()? else { return Ok(None) };
        Result::<_>::Ok(Some(wish.choices()?.onto(movement.of_groups(&groups)).await?))
    };
    let planned = planned.await;
    let has_one_way = statuses.is_empty()
        || statuses.iter().any(|status| status.config.effects == Effects::OneWay);
    let body = html! {
        header.title {
            h1 { "Many groups" }
            @if !statuses.is_empty() { (actions(&console, &groups)) }
        }
        div.planning { div.columns.move {
            (card("Choose", html! { a href=(links::with(HERE, [("all", "*")])) { "Tick all" } }, html! {
                form #wish.padded action=(HERE) autocomplete="off" {
                    (choice(&checkup, &ticks))
                    (moves::fields(&wish, None, has_one_way))
                }
            }))
            div.result {
                @match &planned {
                    Ok(Some(plan)) => (show_plan(&console, plan, &wish, &statuses)),
                    Ok(None) => (card("Plan", html! {}, empty(moves::INVITATION))),
                    Err(fault) => div.answer { (widgets::fault(fault)) },
                }
            }
        } }
    };
    Ok(Page::new("Many groups", body).within(Section::Groups))
}

fn choice(checkup: &Checkup, ticks: &Ticks) -> Markup {
    html! {
        div.ticks {
            @for stream in checkup.streams.iter().filter(|stream| !stream.groups.is_empty()) {
                fieldset {
                    legend { (stream.stream) }
                    @for group in &stream.groups {
                        @let tick = format!("{}/{}", stream.stream, group.group);
                        (widgets::checkbox(TICK, &tick, ticks.has(&stream.stream, &group.group), html! { (group.group) }))
                    }
                }
            }
        }
    }
}

fn actions(console: &Console, groups: &Groups) -> Markup {
    let (ticks, these) = (ticks_of(groups), counted(groups.each().len() as u64, "group"));
    html! {
        div.actions {
            @if !console.is_read_only() {
                @for (verb, paused) in [("Pause", true), ("Resume", false)] {
                    form method="post" action=(links::with_more(&links::with("groups/pause", &ticks), [("paused", paused)])) {
                        button { (verb) " " (these) }
                    }
                }
            }
            a.button href=(links::with("groups/watch", &ticks)) { "Watch" }
        }
    }
}

fn show_plan(
    console: &Console,
    plan: &GroupsPlan,
    wish: &Wish,
    statuses: &[GroupStatus],
) -> Markup {
    let preview = plan.preview();
    let (kind, totals) = (preview.groups[0].kind, &preview.totals);
    let offer = Offer {
        kind,
        impact: totals,
        changes_anything: preview.changes_anything,
        refusal: plan.refusal(),
        saved: plan.save(),
        action: "groups/apply",
        has_external: statuses.iter().any(|status| status.config.external.is_some()),
    };
    let running =
        statuses.iter().filter(|status| !status.paused && !status.members.is_empty()).count();
    let body = html! {
        (plan::figures(totals, None))
        (widgets::fields(&plan::details(totals, wish).with("database", &preview.database)))
        div.padded.verdict {
            (plan::notes(&preview.all_notes(), kind, totals))
            @if running > 0 && preview.changes_anything {
                (notice(Tone::Plain, &format!("{running} of them are running, so the counts grow until the plan is applied."), html! {}))
            }
            (offer.verdict(console))
        }
    };
    let rows = html! {
        @for Preview { stream, group, impact, members, .. } in &preview.groups {
            tr {
                (name_cell(stream, group))
                (count_cell(Tone::Warning, impact.repeat))
                (count_cell(Tone::Bad, impact.skip))
                (count_cell(Tone::Plain, impact.effects_off))
                (count_cell(Tone::Bad, impact.effects_repeated))
                (count_cell(Tone::Plain, members.len() as u64))
            }
        }
    };
    let headings = ["Group", "#Repeat", "#Skip", "#Effects off", "#Effects again", "#Members"];
    html! {
        div.answer { (card(&format!("Plan: {}", text(&preview.action())), html! {}, body)) }
        (card("Group by group", html! {}, table("Groups", &headings, rows)))
    }
}

fn name_cell(stream: &str, group: &str) -> Markup {
    html! { th scope="row" { a href=(links::group(stream, group)) { (group) } small { (stream) } } }
}

pub(super) async fn apply(
    State(console): Shared,
    Form(form): Form<Confirmation>,
) -> Result<Redirect> {
    let plan = console.client.load_groups_plan(&form.plan).await?;
    let groups =
        console.client.groups(plan.preview().groups.iter().map(|plan| (&plan.stream, &plan.group)));
    let Impact { repeat, skip, .. } = console.outlive_tab(form.onto(plan.apply())?).await?.totals;
    let counts = [
        ("previewed_repeat", form.repeat),
        ("previewed_skip", form.skip),
        ("repeat", repeat),
        ("skip", skip),
    ];
    Ok(console.redirect(&links::with_more(&links::with("groups/watch", ticks_of(&groups)), counts)))
}

#[derive(Debug, Deserialize)]
pub(super) struct Pause {
    paused: bool,
}

pub(super) async fn pause(
    State(console): Shared,
    Query(ticks): Query<Ticks>,
    Query(Pause { paused }): Query<Pause>,
) -> Result<Redirect> {
    let groups = ticks.open(&console, &console.checkup().await?);
    if paused {
        groups.pause().await?
    } else {
        groups.resume().await?
    }
    Ok(console.redirect(&links::with("groups/watch", ticks_of(&groups))))
}

/// The totals of the plan that the reader has just applied.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Applied {
    previewed_repeat: Option<u64>,
    previewed_skip: Option<u64>,
    repeat: u64,
    skip: u64,
}

pub(super) async fn watch(
    State(console): Shared,
    Query(ticks): Query<Ticks>,
    Query(applied): Query<Applied>,
) -> Result<Page> {
    let checkup = console.checkup().await?;
    let groups = ticks.open(&console, &checkup);
    let mut seen = Vec::new();
    for group in groups.each() {
        seen.push(group.observe().await?);
    }
    let is_verified =
        |one: &&Observation| one.status.is_idle() && one.status.dead + one.status.held == 0;
    let verified = seen.iter().filter(is_verified).count();
    let rows = html! { @for one in &seen { (watched(one, &checkup)) } };
    let back = links::with(HERE, ticks_of(&groups));
    let body = html! {
        header.title { h1 { "Many groups" } (actions(&console, &groups)) }
        div role="status" {
            @if let Some(previewed) = applied.previewed_repeat.zip(applied.previewed_skip) {
                (notice(Tone::Plain, "The plan is applied.", html! {
                    p {
                        (plan::final_counts(previewed, (applied.repeat, applied.skip))) " "
                        a href=(links::with_more(&back, [("verb", "undo")])) { "Undo…" }
                    }
                }))
            }
        }
        (card(
            &format!("{verified} of {} caught up, with nothing unresolved", counted(seen.len() as u64, "group")),
            html! { a href=(back) { "Move them…" } },
            table("Groups", &["Group", "State", "#Left", "#Dead or held", "Since its latest move"], rows),
        ))
    };
    Ok(Page::new("Many groups", body).within(Section::Groups).live())
}

fn watched(seen: &Observation, checkup: &Checkup) -> Markup {
    let (status, (tone, verdict)) = (&seen.status, group::verdict(seen));
    let to_replay = status.replay.as_ref().map_or(0, |replay| replay.left);
    html! {
        tr.(tone.class()) {
            (name_cell(&status.stream, &status.group))
            td { (group::state(status, checkup)) }
            (count_cell(Tone::Plain, status.unread + status.retrying + status.waiting + to_replay))
            (count_cell(Tone::Bad, status.dead + status.held))
            td.fill.wrap { (prose(&verdict)) }
        }
    }
}
