//! One group: its lag curve, history, shares and members.

use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use jiff::SignedDuration;
use maud::{Markup, html};
use respool::{
    Checkup, Failing, GroupStatus, LagCurve, MemberStatus, Move, MoveId, Observation, Position,
    Raw, Verdict,
};
use serde::Deserialize;

use super::wish::{Verb, Wish};
use super::{GroupName, plan};
use crate::console::frame::Page;
use crate::console::widgets::{
    self, Tone, age, badge, card, count, count_cell, counted, empty, figure, notice, prose, rate,
    sentence, table, text, time,
};
use crate::console::{Console, Shared, chart, findings, links};
use crate::fault::Result;
use crate::output::Fields;
use crate::views;

const MOVES_SHOWN: u32 = 50;
const POINTS: u16 = 150;
/// The spans of the curve, in minutes.
const SPANS: [(&str, u64); 6] =
    [("2m", 2), ("10m", 10), ("1h", 60), ("6h", 360), ("24h", 1440), ("7d", 10_080)];
const USUAL_SPAN: (&str, u64) = SPANS[1];
/// How long members may take to commit after a move, before that is a warning.
const FIRST_COMMIT_WITHIN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct View {
    span: String,
    /// The move that the reader has just applied.
    applied: Option<MoveId>,
    /// What its preview showed.
    repeat: Option<u64>,
    skip: Option<u64>,
}

pub(super) async fn show(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(view): Query<View>,
) -> Result<Page> {
    let (stream, group) = (console.client.stream::<Raw>(&name.stream), name.open(&console));
    let (span, minutes) = SPANS.into_iter().find(|span| span.0 == view.span).unwrap_or(USUAL_SPAN);
    let seen = group.observe().await?;
    let (curve, moves, produced, checkup) = tokio::try_join!(
        group.lag_curve(Duration::from_secs(minutes * 60), POINTS),
        group.history(MOVES_SHOWN),
        stream.rate(),
        console.checkup(),
    )?;
    let status = &seen.status;
    let body = html! {
        (heading(&console, status, &checkup, "Status"))
        div role="status" { (outcome(&name, &seen, &view)) }
        div { (pausing(status)) (replay(&name, status)) }
        (findings::of(&checkup, &name.stream, Some(&name.group)))
        div { @if let Some(message) = &status.failing { (failing(&name, message)) } }
        (figures(status, produced, curve.rate))
        (lag(&name, &curve, &moves, span))
        (moves_card(&name, &moves))
        div.columns {
            (shares(status))
            div {
                (card("Members", html! {}, members(&status.members)))
                (card(
                    "Settings",
                    html! {},
                    widgets::fields(&views::group::settings(Fields::default(), &status.config)),
                ))
            }
        }
    };
    Ok(Page::new(name.group, body).live())
}

/// From a plan, it leads back to that.
pub(super) async fn pause(
    State(console): Shared,
    Path(name): Path<GroupName>,
    Query(wish): Query<Wish>,
) -> Result<Redirect> {
    name.open(&console).pause().await?;
    let is_from_plan = !wish.to.is_empty() || wish.verb != Verb::default();
    Ok(console.redirect(&if is_from_plan {
        wish.link(&name)
    } else {
        links::group(&name.stream, &name.group)
    }))
}

pub(super) async fn resume(
    State(console): Shared,
    Path(name): Path<GroupName>,
) -> Result<Redirect> {
    name.open(&console).resume().await?;
    Ok(console.redirect(&links::group(&name.stream, &name.group)))
}

/// The command line's word for it, unless that is "running" and the doctor knows better.
pub(super) fn state(status: &GroupStatus, checkup: &Checkup) -> Markup {
    let tone = findings::worst(checkup, &status.stream, Some(&status.group));
    match (views::group::state(status), findings::trouble(checkup, status)) {
        (views::group::RUNNING, None) => badge(Tone::Good, views::group::RUNNING),
        (views::group::RUNNING | views::group::BEHIND | views::group::REPLAYING, Some(found)) => {
            badge(tone, &found.kind.as_str().replace('_', " "))
        }
        (word, _) => badge(tone, word),
    }
}

pub(super) fn heading(
    console: &Console,
    status: &GroupStatus,
    checkup: &Checkup,
    tab: &str,
) -> Markup {
    let GroupStatus { stream, group, .. } = status;
    let here = links::group(stream, group);
    let tabs = [
        ("Status", here.clone()),
        ("Move", links::moves(stream, group)),
        (super::subjects::TAB, links::subjects(stream, group)),
        ("Dead letters", links::dead(stream, group)),
        (super::held::TAB, links::held(stream, group)),
    ];
    let (action, verb) = if status.paused { ("resume", "Resume") } else { ("pause", "Pause") };
    html! {
        header.title {
            div {
                p.above { "Group of " a href=(links::stream(stream)) { (stream) } }
                h1 { (group) " " (state(status, checkup)) }
            }
            @if tab == tabs[0].0 {
                div.actions {
                    @if !console.is_read_only() {
                        form method="post" action={ (here) "/" (action) } {
                            button { (verb) " the group" }
                        }
                    }
                    a.button.primary href=(tabs[1].1) { "Rewind, skip or replay…" }
                }
            }
        }
        (widgets::tabs("tabs", tab, &tabs))
        @if let Some(topic) = status.lives_in.as_ref().filter(|_| status.is_in_kafka()) {
            (notice(Tone::Warning, "These figures are old: the group is in Kafka.", html! { p { "It reads " (topic) "." } }))
        } @else if let Some(other) = &status.lives_in {
            (notice(Tone::Warning, "These figures are old: the group reads another stream.", html! {
                p { a href=(links::group(other, group)) { "See " (group) " of " (other) } }
            }))
        }
    }
}

/// What has become of the move that the reader applied, for as long as it is the latest.
fn outcome(name: &GroupName, seen: &Observation, view: &View) -> Markup {
    let Some(record) = seen.latest_move.as_ref().filter(|record| Some(record.id) == view.applied)
    else {
        return html! {};
    };
    let (tone, verdict) = verdict(seen);
    let headline = format!("Move {} ({}) is applied.", record.id, views::moves::kind(record));
    let more = html! {
        @if let Some(previewed) = view.repeat.zip(view.skip) { p { (plan::final_counts(previewed, (record.impact.repeat, record.impact.skip))) } }
        p { (prose(&verdict)) " " (undo(name, record)) }
    };
    notice(tone, &headline, more)
}

/// Members that have only just been let go on, or that were told to wait, are no cause for alarm.
pub(super) fn verdict(seen: &Observation) -> (Tone, String) {
    let status = &seen.status;
    let is_fresh = seen
        .latest_move
        .as_ref()
        .is_some_and(|record| status.time.duration_since(record.time) < FIRST_COMMIT_WITHIN);
    match views::moves::verdict(seen) {
        Ok(verdict) => (Tone::Good, verdict),
        Err(_) if seen.verdict == Verdict::NotResumed && status.paused => {
            (Tone::Plain, "The group goes on from there once it is resumed.".to_owned())
        }
        Err(_) if seen.verdict == Verdict::NotResumed && is_fresh && !status.members.is_empty() => {
            (Tone::Plain, "Its members have yet to commit from there.".to_owned())
        }
        Err(fault) => (Tone::Warning, format!("{} {}", sentence(&fault.cause), fault.next_step)),
    }
}

fn pausing(status: &GroupStatus) -> Markup {
    let names: Vec<_> = views::group::holding_on(status).collect();
    let more =
        html! { p { "It waits for " (text(&names.join(", "))) " to finish what is in hand." } };
    html! { @if !names.is_empty() { (notice(Tone::Warning, "Pausing: the group may still commit.", more)) } }
}

fn replay(name: &GroupName, status: &GroupStatus) -> Markup {
    let Some(replay) = &status.replay else { return html! {} };
    let (left, total) = (count(replay.left), count(replay.total));
    let more = html! {
        p { progress max=(replay.total) value=(replay.total.saturating_sub(replay.left)) {} }
        p { a href=(Wish::undo(replay.move_id).link(name)) { "Call it off…" } }
    };
    notice(
        Tone::Plain,
        &format!("Replay {} has {left} of {total} messages left.", replay.move_id),
        more,
    )
}

fn failing(name: &GroupName, Failing { id, key, attempts, since, error, .. }: &Failing) -> Markup {
    let fields = Fields::default().with_each("key", key).with(
        "failed",
        format_args!("{} since {}", counted((*attempts).into(), "time"), widgets::utc(*since)),
    );
    let actions = html! {
        span.actions {
            a.button href=(links::message(&name.stream, *id)) { "See it" }
            a.button href=(Wish::pass(*id).link(name)) { "Pass over it…" }
        }
    };
    let body = html! { (widgets::fields(&fields)) pre.payload { (widgets::stored(error)) } };
    card(&format!("Message {id} is failing"), actions, body)
}

fn undo(name: &GroupName, record: &Move) -> Markup {
    html! {
        @if record.undo_until.is_some() {
            a href=(Wish::undo(record.id).link(name)) aria-label={ "Undo move " (record.id) } {
                "Undo…"
            }
        }
    }
}

fn figures(status: &GroupStatus, produced: Option<f64>, handled: f64) -> Markup {
    let waiting = format!("{} waiting behind", count(status.waiting));
    let oldest = age(status.oldest_unread_time, status.time);
    html! {
        dl.figures {
            (figure(Tone::Plain, "Unread", count(status.unread), "not reached yet"))
            (figure(Tone::Plain, "Oldest unread", oldest, "since it was produced"))
            (figure(Tone::Plain, "Produced", rate(produced), "over the last minute"))
            (figure(Tone::Plain, "Handled", rate(Some(handled)), "over the last minute"))
            (figure(
                Tone::Warning.if_any(status.retrying),
                "Retrying",
                count(status.retrying),
                &waiting,
            ))
            (figure(
                Tone::Bad.if_any(status.dead),
                "Dead letters",
                count(status.dead),
                "given up on",
            ))
            @if status.held > 0 {
                (figure(Tone::Warning, "Held", count(status.held), "effects are uncertain"))
            }
        }
    }
}

fn lag(name: &GroupName, curve: &LagCurve, moves: &[Move], span: &str) -> Markup {
    let here = links::group(&name.stream, &name.group);
    let spans = SPANS.map(|(span, _)| (span, links::with(&here, [("span", span)])));
    let rewind = |time| Wish::rewind(Position::AsOf(time)).link(name);
    let body = html! {
        @if curve.points.is_empty() {
            (empty("Retention has removed what this curve would be drawn from."))
        } @else {
            div.plot { (chart::lag(curve, moves, rewind)) }
            p.caption {
                "Times are in UTC. Click a moment to preview a rewind over all that the group has handled since then."
            }
        }
    };
    card("Unread messages", widgets::tabs("choices", span, &spans), body)
}

fn moves_card(name: &GroupName, moves: &[Move]) -> Markup {
    let headings = ["Move", "Time", "Ids", "#Repeated", "#Skipped", "#Recovered", "Why, and who"];
    let rows = html! {
        @for record in moves {
            @let impact = &record.impact;
            tr {
                th scope="row" {
                    span.aside { "#" (record.id) } " " (views::moves::kind(record)) " " (undo(name, record))
                    @for remark in views::moves::remarks(impact) { small.wrap { (text(&remark)) } }
                }
                td { (time(record.time)) }
                td { (views::moves::ids(impact)) }
                td.number.zero[impact.repeat == 0] {
                    (count(record.repeated)) " of " (count(impact.repeat))
                }
                (count_cell(Tone::Bad, impact.skip))
                (count_cell(Tone::Plain, impact.recovered))
                td.wrap {
                    (widgets::clipped(record.reason.as_deref().unwrap_or_default(), 500))
                    small { (text(&record.actor)) }
                }
            }
        }
    };
    let is_cut = moves.len() == MOVES_SHOWN as usize;
    let aside =
        html! { @if is_cut { span.aside { (prose("For older moves: `respool history`")) } } };
    let body = match moves {
        [] => empty("The group has never been moved."),
        _ => table("History", &headings, rows),
    };
    card("History", aside, body)
}

fn shares(status: &GroupStatus) -> Markup {
    let headings = ["Share", "#Position", "#Unread", "#Retrying", "#Dead", "Held by"];
    let messages = links::messages(&status.stream);
    let rows = html! {
        @for share in &status.shares {
            tr {
                th scope="row" { (share.share) }
                td.number {
                    a href=(links::with(&messages, [("from", share.position)])) { (share.position) }
                }
                (count_cell(Tone::Plain, share.unread))
                (count_cell(Tone::Warning, share.retrying + share.waiting))
                (count_cell(Tone::Bad, share.dead))
                td.zero[share.member.is_none()] {
                    (widgets::clipped(share.member.as_deref().unwrap_or("nobody"), 100))
                    @if let Some(id) = share.halted_at {
                        " " (badge(Tone::Bad, &format!("halted at {id}")))
                    }
                }
            }
        }
    };
    card("Shares", html! {}, table("Shares", &headings, rows))
}

pub(super) fn members(members: &[MemberStatus]) -> Markup {
    let rows = html! {
        @for member in members {
            tr {
                th.wrap scope="row" {
                    (text(&member.name))
                    @if member.backing_off { " " (badge(Tone::Warning, "backing off")) }
                    small {
                        (counted(member.shares.len() as u64, "share"))
                        @if member.jobs > 0 { ", " (counted(member.jobs, "message")) " in hand" }
                    }
                }
                td.wrap.zero[member.version.is_none()] {
                    (text(member.version.as_deref().unwrap_or("not given")))
                }
                td { (time(member.started_at)) }
            }
        }
    };
    match members {
        [] => empty("No member is running."),
        _ => table("Members", &["Member", "Version", "Since"], rows),
    }
}
