//! How far the mirrors are, and the drill: what a failover would do now. It is never applied here.

use std::time::Duration;

use axum::extract::State;
use maud::{Markup, html};
use respool::{Checkup, Client, Code, FailoverPlan, FindingKind, GroupLanding, Raw, Severity};

use tokio::time::timeout;

use crate::console::frame::{Page, Section};
use crate::console::widgets::{
    self, Tone, age, card, count_cell, counted, empty, notice, prose, table, text,
};
use crate::console::{Console, Shared, findings, links};
use crate::fault::{Fault, Result};
use crate::hints;
use crate::output::{bounds, or_dash};
use crate::views::{failover, policy};

const FINDINGS: [FindingKind; 8] = [
    FindingKind::DatabaseDown,
    FindingKind::MirrorStale,
    FindingKind::NoPolicy,
    FindingKind::StandbyTooShort,
    FindingKind::FailoverUnfinished,
    FindingKind::FailoverUnreconciled,
    FindingKind::ForkUndecided,
    FindingKind::StrandedMessages,
];
/// How long the drill is kept waiting for a primary that may never answer.
const PRIMARY_PATIENCE: Duration = Duration::from_secs(2);
/// A mirror that runs reports every second.
const MIRROR_STOPPED_AFTER: Duration = Duration::from_secs(10);

pub(super) async fn show(State(console): Shared) -> Result<Page> {
    // Either side may be down, and that is when the other's answer is needed.
    let patience = if console.standby.is_some() { PRIMARY_PATIENCE } else { Duration::MAX };
    let (checkup, drill) = tokio::join!(timeout(patience, console.checkup()), drill(&console));
    let checkup = checkup.ok().map(|checkup| checkup.map_err(Fault::from));
    let mut news =
        bad_news(&console, checkup.as_ref(), drill.as_ref().ok().and_then(Option::as_ref));
    let checkup = checkup.and_then(Result::ok);
    let is_troubled = |checkup: &Checkup| {
        checkup
            .findings
            .iter()
            .any(|found| FINDINGS.contains(&found.kind) && found.severity > Severity::Notice)
    };
    let is_well = news.is_empty() && !checkup.as_ref().is_some_and(is_troubled);
    news.extend(drill.as_ref().err().map(widgets::fault));
    let body = html! {
        header.title { h1 { "Standby" } }
        div role="status" { @for notice in news { (notice) } }
        div { @if let Some(checkup) = &checkup { (findings::of_kinds(checkup, &FINDINGS)) } }
        div {
            @match &drill {
                Ok(Some(plan)) => (readiness(plan, is_well)),
                Ok(None) => (notice(Tone::Plain, "Without a standby there is no drill.", html! {
                    p { (prose("Start the console with `--standby-url`, or on the standby.")) }
                })),
                Err(_) => {}
            }
        }
        @if let Some(checkup) = &checkup { (mirrors(checkup)) }
    };
    Ok(Page::new("Standby", body).within(Section::Standby).live())
}

/// What has to be said before the drill. With no `checkup`, that has not come in time.
fn bad_news(
    console: &Console,
    checkup: Option<&Result<Checkup>>,
    drill: Option<&FailoverPlan>,
) -> Vec<Markup> {
    let bad =
        |headline: &str, more: String| notice(Tone::Bad, headline, html! { p { (prose(&more)) } });
    let mut news = Vec::new();
    match checkup {
        None => news.push(bad(
            "The primary does not answer.",
            format!(
                "It has been silent for {} seconds: it hangs, or is very busy.",
                PRIMARY_PATIENCE.as_secs()
            ),
        )),
        Some(Err(fault)) => {
            news.push(bad("The primary is out of reach.", widgets::sentence(&fault.cause)))
        }
        Some(Ok(checkup)) => {
            let names = checkup.streams.iter().map(|stream| stream.stream.as_str());
            let (moved, stayed): (Vec<_>, Vec<_>) =
                names.partition(|name| console.client.stream::<Raw>(name).lives_at_standby_url());
            if !moved.is_empty() && !stayed.is_empty() {
                news.push(notice(Tone::Warning, "Only some streams have failed over.", html! {
                    p { "On the standby: " (moved.join(", ")) ". Still on the first database: " (stayed.join(", ")) "." }
                }));
            }
        }
    }
    let streams = drill.iter().flat_map(|plan| &plan.preview().streams);
    let stale: Vec<_> =
        streams.filter(|stream| stream.fork.staleness > MIRROR_STOPPED_AFTER).collect();
    if let Some(oldest) = stale.iter().map(|stream| stream.fork.staleness).max() {
        let names: Vec<_> = stale.iter().map(|stream| stream.stream.as_str()).collect();
        news.push(bad(
            &format!("The standby's copy is {} old.", widgets::seconds(oldest.as_secs())),
            format!(
                "The mirror of {} has stopped or lags. A failover now strands what came since.",
                names.join(", ")
            ),
        ));
    }
    news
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

fn readiness(plan: &FailoverPlan, is_well: bool) -> Markup {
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
            @let (tone, lead) = if is_well { (Tone::Good, "Ready to take over") } else { (Tone::Plain, "A failover would take over") };
            (notice(tone, &format!("{lead} {stream_count}."), html! {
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
