//! How far the mirrors are, and the drill: what a failover would do now. It is never applied here.

use axum::extract::State;

use maud::{Markup, html};
use respool::{Checkup, Client, Code, FailoverPlan, FindingKind, GroupLanding};

use crate::console::frame::{Page, Section};
use crate::console::widgets::{
    self, Tone, age, card, count_cell, counted, empty, notice, prose, table, text,
};
use crate::console::{Console, Shared, findings, links};
use crate::fault::Result;
use crate::hints;
use crate::output::{bounds, or_dash};
use crate::views::{failover, policy};

const FINDINGS: [FindingKind; 5] = [
    FindingKind::MirrorStale,
    FindingKind::NoPolicy,
    FindingKind::StandbyTooShort,
    FindingKind::FailoverUnfinished,
    FindingKind::FailoverUnreconciled,
];

pub(super) async fn show(State(console): Shared) -> Result<Page> {
    // Either side may be down, and that is when the other's answer is needed.
    let (checkup, drill) = tokio::join!(console.checkup(), drill(&console));
    let body = html! {
        header.title { h1 { "Standby" } }
        @if let Ok(checkup) = &checkup { (findings::of_kinds(checkup, &FINDINGS)) }
        @match &drill {
            Ok(Some(plan)) => (readiness(plan)),
            Ok(None) => (notice(Tone::Plain, "Without a standby there is no drill.", html! {
                p { (prose("Start the console with `--standby-url`, or on the standby.")) }
            })),
            Err(fault) => (widgets::fault(fault)),
        }
        @match checkup {
            Ok(checkup) => (mirrors(&checkup)),
            Err(error) => (widgets::fault(&error.into())),
        }
    };
    Ok(Page::new("Standby", body).within(Section::Standby).live())
}

/// That of the database that is the standby now: after a failover the two have changed places.
async fn drill(console: &Console) -> Result<Option<FailoverPlan>> {
    if let Some(standby) = console.standby().await?
        && let Some(plan) = drill_on(standby).await?
    {
        return Ok(Some(plan));
    }
    drill_on(&console.client).await
}

async fn drill_on(client: &Client) -> Result<Option<FailoverPlan>> {
    match client.failover().await {
        Ok(plan) => Ok(Some(plan).filter(|plan| !plan.preview().streams.is_empty())),
        Err(error) if matches!(error.code(), Code::NotAStandby | Code::NotInstalled) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn readiness(plan: &FailoverPlan) -> Markup {
    let report = plan.preview();
    let notes = failover::notes(report);
    let streams = html! {
        @for stream in &report.streams {
            tr { @for cell in failover::stream_row(stream) { td { (text(&cell)) } } }
        }
    };
    let groups = html! { @for group in &report.groups { (landing(group)) } };
    let headings =
        ["Group", "Policy", "Lands at", "#Repeat", "#Uncertain", "#Skip", "#Effects off"];
    let (stream_count, database) =
        (counted(report.streams.len() as u64, "stream"), &report.database);
    html! {
        @if let Some(refusal) = plan.refusal() {
            (notice(Tone::Bad, "Not ready: a failover would be refused.", html! {
                p { (text(&widgets::sentence(refusal.cause()))) " " (prose(refusal.next_step())) }
                @if let Some(hint) = hints::for_code(refusal.code()) { p { (prose(hint)) } }
            }))
        } @else {
            (notice(Tone::Good, &format!("Ready to take over {stream_count}."), html! {
                p {
                    "If the primary is lost, run " code { "respool failover" } " against " (text(database)) "."
                }
            }))
        }
        @if !notes.is_empty() {
            (notice(
                Tone::Warning,
                "Worth knowing beforehand",
                html! { @for note in &notes { p { (prose(note)) } } },
            ))
        }
        (card("If the primary were lost now: streams", html! {},
            table("Streams", &["Stream", "From", "Fork", "Stale", "Owner"], streams)))
        @if !report.groups.is_empty() {
            (card(
                "If the primary were lost now: groups",
                html! {},
                table("Groups", &headings, groups),
            ))
        }
    }
}

fn landing(GroupLanding { plan, policy, .. }: &GroupLanding) -> Markup {
    let impact = &plan.impact;
    html! {
        tr {
            th scope="row" {
                a href=(links::group(&plan.stream, &plan.group)) { (plan.group) } small {
                    (plan.stream)
                }
            }
            td.wrap {
                @if let Some(policy) = policy {
                    (policy::describe(policy)) small { (text(&policy.owner)) }
                }
                @else { "none" }
            }
            td { (failover::place(impact)) }
            (count_cell(Tone::Warning, impact.repeat))
            td.number { (or_dash(impact.uncertain.map(bounds))) }
            (count_cell(Tone::Bad, impact.skip))
            (count_cell(Tone::Plain, impact.effects_off))
        }
    }
}

fn mirrors(checkup: &Checkup) -> Markup {
    let ends = checkup.streams.iter().flat_map(|status| {
        let outward = status.mirrors.iter().map(|end| ("to", end));
        let ends = outward.chain(status.mirrored_from.iter().map(|end| ("from", end)));
        ends.map(|(way, end)| (&status.stream, way, end))
    });
    let rows = html! {
        @for (stream, way, end) in ends.clone() {
            tr {
                th scope="row" { a href=(links::stream(stream)) { (stream) } }
                td.wrap { (way) " " (text(&end.database)) }
                (count_cell(Tone::Plain, end.lag))
                td.number {
                    (age(end.last_seen, checkup.time)) @if end.last_seen.is_some() { " ago" }
                }
            }
        }
    };
    let body = match ends.count() {
        0 => empty("No stream is mirrored."),
        _ => table("Mirrors", &["Stream", "Mirrored", "#Messages behind", "#Last heard of"], rows),
    };
    card("Mirrors", html! {}, body)
}
