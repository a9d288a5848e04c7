//! The checklist of each cut-over under way.

use axum::extract::State;
use maud::{Markup, html};
use respool::{Raw, WindowGroup, WindowMode, WindowState, WindowStatus};

use super::GroupName;
use super::wish::Wish;
use crate::console::frame::{Page, Section};
use crate::console::widgets::{self, Tone, badge, card, count_cell, empty, notice, table, text};
use crate::console::{Shared, links};
use crate::fault::Result;
use crate::output::label;
use crate::views;

pub(super) async fn show(State(console): Shared) -> Result<Page> {
    let mut windows = Vec::new();
    for vitals in console.checkup().await?.streams {
        if vitals.window.is_some() {
            windows.push(console.client.stream::<Raw>(&vitals.stream).cutover().status().await?);
        }
    }
    let body = html! {
        header.title { h1 { "Cut-overs" } }
        @if windows.is_empty() {
            (card(
                "None under way",
                html! {},
                empty("`respool cutover open OLD NEW` begins to replace a stream."),
            ))
        }
        @for status in &windows { (window(status)) }
    };
    Ok(Page::new("Cut-overs", body).within(Section::Cutovers).live())
}

fn window(status: &WindowStatus) -> Markup {
    let rows = html! { @for group in &status.groups { (row(status, group)) } };
    let body = html! {
        div.padded {
            (steps(status))
            (notice(Tone::Plain, "Next", html! { p { (text(&status.next_step)) } }))
        }
        @if !status.groups.is_empty() {
            (table("Groups", &["Group", "Reads", "#Unread", "#Members", "Note", ""], rows))
        }
        (widgets::fields(&views::cutover::fields(status)))
    };
    let title = format!("{} → {}", status.old, status.new);
    card(&title, badge(Tone::Plain, &label(status.state)), body)
}

fn steps(status: &WindowStatus) -> Markup {
    let moved = status.groups.iter().filter(|group| group.reads == status.new).count();
    let is_closed = status.state == WindowState::Closed;
    let backfill = status.backfill_left.map(|left| format!("{left} messages are left to copy"));
    let groups = format!("{moved} of {} read {}", status.groups.len(), status.new);
    let steps = [
        ("Open the window", backfill.is_none(), backfill.as_deref()),
        ("Move the groups", moved == status.groups.len(), Some(groups.as_str())),
        ("Close the window", is_closed, status.close_blocker.as_deref().filter(|_| !is_closed)),
        ("Retire the old stream", false, status.retire_blocker.as_deref()),
    ];
    html! {
        ol.steps {
            @for (name, is_done, remark) in steps {
                li.done[is_done] {
                    strong { (name) @if is_done { span.spoken { " (done)" } } }
                    small { (text(remark.unwrap_or_default())) }
                }
            }
        }
    }
}

fn row(status: &WindowStatus, group: &WindowGroup) -> Markup {
    let name = GroupName { stream: status.old.clone(), group: group.group.clone() };
    html! {
        tr {
            th scope="row" { a href=(links::group(&group.reads, &group.group)) { (group.group) } }
            td { (group.reads) }
            (count_cell(Tone::Plain, group.unread))
            (count_cell(Tone::Plain, group.member_count))
            td.fill.wrap { (views::cutover::note(group)) }
            td {
                @if group.reads == status.old && status.mode == WindowMode::Paired {
                    a href=(Wish::cutover().link(&name)) aria-label={ "Move " (group.group) } {
                        "Move…"
                    }
                }
            }
        }
    }
}
