//! All streams and groups, the troubled ones first.

use std::cmp::Reverse;
use std::time::Duration;

use axum::extract::{Query, State};
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{Markup, html};
use respool::{
    Checkup, ErrorKind, GroupStatus, GroupVitals, LagCurve, Raw, StreamStatus, StreamVitals,
};
use serde::{Deserialize, Serialize};

use super::{GroupName, group};
use crate::console::frame::Page;
use crate::console::widgets::{Tone, age, card, count_cell, counted, empty, rate, table};
use crate::console::{Console, Shared, chart, findings, links};
use crate::fault::Result;
use crate::output::{bytes, label};
use crate::views::stream::retention;

const GROUPS_A_PAGE: usize = 25;
const STREAMS_SHOWN: usize = 50;
const SPARKLINE: (Duration, u16) = (Duration::from_secs(15 * 60), 30);
/// How many of the pool's connections one page takes.
const AT_ONCE: usize = 3;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    /// A part of a stream's or a group's name.
    name: String,
    /// How many groups earlier pages have shown.
    after: usize,
}

impl Selection {
    fn admits(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.name.trim().to_lowercase())
    }
}

pub(super) async fn show(
    State(console): Shared,
    Query(selection): Query<Selection>,
) -> Result<Page> {
    let checkup = console.checkup().await?;
    let groups = groups(&console, &checkup, None, &selection).await?;
    let streams = streams(&console, &checkup, &selection).await?;
    let body = html! {
        header.title {
            h1 { "Overview" }
            form role="search" action="./" {
                input type="search" name="name" value=(selection.name) placeholder="Filter by name"
                    aria-label="Filter by name" aria-keyshortcuts="/";
            }
        }
        (findings::of_all(&checkup))
        @if checkup.streams.is_empty() {
            (card(
                "Streams",
                html! {},
                empty("There is none yet. Make one with `respool stream create orders`."),
            ))
        } @else {
            (groups)
            (streams)
        }
    };
    Ok(Page::new("Overview", body).live())
}

/// Asks about each of `names`, a few at a time, and leaves out what has been deleted meanwhile.
async fn ask_each<N, T, F>(names: Vec<N>, ask: impl Fn(N) -> F) -> respool::Result<Vec<T>>
where
    F: Future<Output = respool::Result<T>>,
{
    let answers = stream::iter(names).map(ask).buffered(AT_ONCE);
    let is_gone = |answer: &respool::Result<T>| {
        answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    answers.filter(|answer| std::future::ready(!is_gone(answer))).try_collect().await
}

/// The selected groups: by their worst finding, then by how far behind they are.
fn ranked(checkup: &Checkup, only: Option<&str>, selection: &Selection) -> Vec<GroupName> {
    let mut ranked = Vec::new();
    for StreamVitals { stream, groups, .. } in &checkup.streams {
        for GroupVitals { group, oldest_unread_time, .. } in groups {
            if only.is_none_or(|only| only == stream)
                && (selection.admits(stream) || selection.admits(group))
            {
                // Whole minutes, so that healthy groups do not change places at every update.
                let behind =
                    oldest_unread_time.map_or(0, |time| checkup.age_of(time).as_secs() / 60);
                let rank = Reverse((findings::worst(checkup, stream, Some(group)), behind));
                ranked.push((rank, GroupName { stream: stream.clone(), group: group.clone() }));
            }
        }
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, name)| name).collect()
}

/// One page of the groups of all streams, or `only` of one.
pub(super) async fn groups(
    console: &Console,
    checkup: &Checkup,
    only: Option<&str>,
    selection: &Selection,
) -> Result<Markup> {
    let names = ranked(checkup, only, selection);
    let (total, after) = (names.len(), selection.after.min(names.len()));
    let until = total.min(after + GROUPS_A_PAGE);
    let ask = |name: GroupName| async move {
        let (group, (span, points)) = (name.open(console), SPARKLINE);
        let produced = console.client.stream::<Raw>(&name.stream).rate().await?;
        Ok(group_row(
            &group.status().await?,
            &group.lag_curve(span, points).await?,
            produced,
            checkup,
        ))
    };
    let rows = ask_each(names[after..until].to_vec(), ask).await?;

    let here = only.map_or_else(|| "./".to_owned(), links::stream);
    let page = |after| links::with(&here, Selection { after, ..selection.clone() });
    let aside = html! {
        span.aside {
            @if after > 0 {
                a href=(page(after.saturating_sub(GROUPS_A_PAGE))) { "Previous" } " · "
            }
            @if until - after < total { (after + 1) " to " (until) " of " }
            (counted(total as u64, "group"))
            @if total > 1 { " · " a href=(super::groups::link(only)) { "Move several…" } }
            @if until < total { " · " a href=(page(until)) { "Next" } }
        }
    };
    let headings = [
        "Group",
        "State",
        "#Unread",
        "#Oldest",
        "Last 15 minutes",
        "#Produced",
        "#Handled",
        "#Retrying",
        "#Dead",
    ];
    let body = match total {
        0 => empty("There is no group to show."),
        _ => {
            let rows = html! { @for row in rows { (row) } };
            html! { div.groups { (table("Groups", &headings, rows)) } }
        }
    };
    Ok(card("Groups", aside, body))
}

fn group_row(
    status: &GroupStatus,
    curve: &LagCurve,
    produced: Option<f64>,
    checkup: &Checkup,
) -> Markup {
    let GroupStatus { stream, group, .. } = status;
    let tone = findings::worst(checkup, stream, Some(group));
    html! {
        tr.(tone.class()) {
            th scope="row" { a href=(links::group(stream, group)) { (group) } small { (stream) } }
            td { (group::state(status, checkup)) }
            (count_cell(Tone::Plain, status.unread))
            td.number.zero[status.unread == 0] { (age(status.oldest_unread_time, status.time)) }
            td { (chart::sparkline(curve)) }
            td.number { (rate(produced)) }
            td.number { (rate(Some(curve.rate))) }
            (count_cell(Tone::Warning, status.retrying + status.waiting))
            (count_cell(Tone::Bad, status.dead))
        }
    }
}

async fn streams(console: &Console, checkup: &Checkup, selection: &Selection) -> Result<Markup> {
    let is_selected = |stream: &&StreamVitals| {
        selection.admits(&stream.stream)
            || stream.groups.iter().any(|group| selection.admits(&group.group))
    };
    let mut names: Vec<_> = (checkup.streams.iter().filter(is_selected))
        .map(|stream| {
            (Reverse(findings::worst(checkup, &stream.stream, None)), stream.stream.clone())
        })
        .collect();
    names.sort();
    let total = names.len();
    names.truncate(STREAMS_SHOWN);
    let ask = |(Reverse(tone), name): (Reverse<Tone>, String)| async move {
        let stream = console.client.stream::<Raw>(&name);
        Ok(stream_row(&stream.status().await?, stream.rate().await?, tone))
    };
    let rows = ask_each(names, ask).await?;

    let aside = html! {
        span.aside {
            @if total > STREAMS_SHOWN { "Filter to see the rest: " (STREAMS_SHOWN) " of " }
            (counted(total as u64, "stream"))
        }
    };
    let headings = ["Stream", "Role", "#Messages", "#Produced", "#On disk", "Retention"];
    let body = match total {
        0 => empty("There is no stream to show."),
        _ => table("Streams", &headings, html! { @for row in rows { (row) } }),
    };
    Ok(card("Streams", aside, body))
}

fn stream_row(status: &StreamStatus, produced: Option<f64>, tone: Tone) -> Markup {
    html! {
        tr.(tone.class()) {
            th scope="row" {
                a href=(links::stream(&status.stream)) { (status.stream) }
                small {
                    (label(status.config.kind)) ", " (counted(status.config.shares.into(), "share"))
                }
            }
            td {
                (label(status.role))
                @if !status.mirrors.is_empty() { ", " a href="standby" { "mirrored" } }
                @if status.twin.is_some() { ", " a href="cutovers" { "in a cut-over" } }
            }
            (count_cell(Tone::Plain, status.messages))
            td.number { (rate(produced)) }
            td.number { (bytes(status.disk_bytes)) }
            td { (retention(&status.config)) }
        }
    }
}
