//! One stream: its figures, its groups and its settings.

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use respool::Raw;

use super::overview::{self, Selection};
use crate::views::stream::{fields, versions};

use crate::console::frame::Page;
use crate::console::widgets::{self, Tone, card, count, figure, rate};
use crate::console::{Shared, findings, links};
use crate::fault::Result;
use crate::output::bytes;

pub(super) async fn show(
    State(console): Shared,
    Path(name): Path<String>,
    Query(selection): Query<Selection>,
) -> Result<Page> {
    let stream = console.client.stream::<Raw>(&name);
    let (status, in_use, produced, checkup) =
        tokio::try_join!(stream.status(), stream.versions(), stream.rate(), console.checkup())?;
    let groups = overview::groups(&console, &checkup, Some(&name), &selection).await?;
    let body = html! {
        (heading(&name, "Status"))
        (findings::of(&checkup, &name, None))
        dl.figures {
            (figure(Tone::Plain, "Messages", count(status.messages), "retained"))
            @if status.delayed > 0 {
                (figure(Tone::Plain, "Delayed", count(status.delayed), "wait for their time"))
            }
            (figure(Tone::Plain, "Produced", rate(produced), "over the last minute"))
            (figure(Tone::Plain, "On disk", bytes(status.disk_bytes), "after compression"))
            (figure(Tone::Plain, "Shares", status.config.shares, "fixed for this stream"))
        }
        (groups)
        (card("Details", html! {}, widgets::fields(&versions(fields(&status), &in_use))))
    };
    Ok(Page::new(name, body).live())
}

pub(super) fn heading(name: &str, tab: &str) -> Markup {
    let tabs = [
        ("Status", links::stream(name)),
        ("Messages", links::messages(name)),
        (super::later::TAB, links::later(name)),
        (super::keys::TAB, links::keys(name)),
    ];
    html! {
        header.title { div { p.above { "Stream" } h1 { (widgets::text(name)) } } }
        (widgets::tabs("tabs", tab, &tabs))
    }
}
