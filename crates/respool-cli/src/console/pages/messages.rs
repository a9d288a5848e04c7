//! Messages by id, time or key. A payload is shown as it is stored, and never parsed.

use axum::extract::{Path, Query, State};
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use respool::{Excerpt, Message, MessageId, Position, Raw, StreamStatus};
use serde::{Deserialize, Serialize};

use super::{filled, stream};
use crate::console::frame::Page;
use crate::console::widgets::{self, card, clipped, counted, empty, table, text, time};
use crate::console::{Shared, links};
use crate::fault::Result;
use crate::output::{bytes, message_fields};

const MESSAGES_A_PAGE: u64 = 50;
const BYTES_IN_LIST: usize = 240;
const BYTES_ALONE: usize = 256 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    from: String,
    /// Not trimmed: a key may begin with a space.
    key: String,
    /// Patterns, with spaces between them.
    subject: String,
}

impl Search {
    fn is_for_all(&self) -> bool {
        self.key.is_empty() && filled(&self.subject).is_none()
    }

    fn position(&self, status: &StreamStatus) -> Result<Position> {
        Ok(match filled(&self.from) {
            // Nothing moves here, so a bare number need not be refused.
            Some(id) if id.bytes().all(|c| c.is_ascii_digit()) => format!("id:{id}").parse()?,
            Some(position) => position.parse()?,
            None if self.is_for_all() => page_before(status.head, status),
            None => Position::Earliest,
        })
    }
}

fn page_before(id: MessageId, status: &StreamStatus) -> Position {
    let start = MessageId::new(id.get().saturating_sub(MESSAGES_A_PAGE));
    if start > status.earliest { Position::Id(start) } else { Position::Earliest }
}

pub(super) async fn list(
    State(console): Shared,
    Path(name): Path<String>,
    Query(search): Query<Search>,
) -> Result<Page> {
    let stream = console.client.stream::<Raw>(&name);
    let status = stream.status().await?;
    let found = async {
        let browse = stream.browse(search.position(&status)?).limit(MESSAGES_A_PAGE as usize);
        let browse = browse.subjects(search.subject.split_whitespace());
        Result::<_>::Ok(if search.key.is_empty() { browse } else { browse.key(&search.key) }.await?)
    };
    let found = found.await;
    let body = html! {
        (stream::heading(&name, "Messages"))
        form.search role="search" action=(links::messages(&name)) {
            label.field {
                "From an id or a time"
                input name="from" value=(search.from) spellcheck="false" aria-keyshortcuts="/"
                    placeholder="101, 10m ago, 2026-03-03 09:14Z";
            }
            label.field {
                "With the key" input name="key" value=(search.key) spellcheck="false"
                    placeholder="any";
            }
            label.field {
                "With the subject" input name="subject" value=(search.subject) spellcheck="false"
                    placeholder="any";
            }
            button.primary { "Find" }
        }
        @match &found {
            Ok(excerpt) => (results(excerpt, &search, &status)),
            Err(fault) => (widgets::fault(fault)),
        }
    };
    Ok(Page::new(format!("Messages of {name}"), body))
}

fn results(excerpt: &Excerpt, search: &Search, status: &StreamStatus) -> Markup {
    let Excerpt { messages, from, until, head, .. } = excerpt;
    let here = links::messages(&status.stream);
    let page = |from: Position| {
        links::with(
            &here,
            Search {
                from: from.to_string(),
                key: search.key.clone(),
                subject: search.subject.clone(),
            },
        )
    };
    let rows = html! {
        @for message in messages {
            tr {
                th scope="row" {
                    a href=(links::message(&status.stream, message.id())) { (message.id()) }
                }
                td { (time(message.time())) }
                td.number { (message.share()) }
                td {
                    @if let Some(key) = message.key() {
                        a href=(links::with(&here, [("key", key)])) { (clipped(key, 60)) }
                    }
                }
                td.fill.wrap {
                    code.payload { (glimpse(message, Message::is_tombstone(message))) }
                    @if let Some(subject) = Message::subject(message) { small { (text(subject)) } }
                }
            }
        }
    };
    let aside = html! {
        span.aside {
            @if from < until { "Looked at ids " (from) " to " (until.get() - 1) ". " }
            @if until < head {
                (counted(head.get() - until.get(), "later message")) " not looked at."
            }
            @else { "That reaches the head." }
        }
    };
    let body = html! {
        @if messages.is_empty() {
            (empty("There is no such message in that span."))
        } @else {
            (table("Messages", &["Id", "Time", "#Share", "Key", "Payload"], rows))
        }
        p.actions.padded {
            @if search.is_for_all() && *from > status.earliest {
                a.button href=(page(page_before(*from, status))) { "Older" }
            }
            @if until < head {
                a.button href=(page(Position::Id(*until))) {
                    @if search.is_for_all() { "Newer" } @else { "Search on" }
                }
            }
            a.button href=(here) { "Latest" }
        }
    };
    card(&counted(messages.len() as u64, "message"), aside, body)
}

pub(super) async fn show(
    State(console): Shared,
    Path((name, id)): Path<(String, String)>,
) -> Result<Page> {
    let stream = console.client.stream::<Raw>(&name);
    let excerpt = stream.browse(format!("id:{id}").parse()?).limit(1).await?;
    let title = format!("Message {}", excerpt.from);
    let around = links::with(&links::messages(&name), [("from", excerpt.from)]);
    let body = html! {
        (stream::heading(&name, "Messages"))
        (card(&title, html! { a href=(around) { "List from here" } }, html! {
            @match excerpt.messages.iter().find(|message| message.id() == excerpt.from) {
                Some(message) => (whole(message, BYTES_ALONE)),
                None => (empty("The stream does not hold this message.")),
            }
        }))
    };
    Ok(Page::new(title, body))
}

pub(super) fn glimpse(payload: &[u8], is_tombstone: bool) -> String {
    match str::from_utf8(payload) {
        _ if is_tombstone => "(a tombstone)".to_owned(),
        Ok(payload) => clipped(payload, BYTES_IN_LIST),
        Err(_) => format!("({}, not text)", bytes(payload.len() as u64)),
    }
}

/// A message's fields, and the first `max_bytes` of its payload.
pub(super) fn whole(message: &Message<Raw>, max_bytes: usize) -> Markup {
    let (shown, form) = match str::from_utf8(message) {
        Ok(payload) => {
            let lines = payload[..payload.floor_char_boundary(max_bytes)].split('\n').map(text);
            (lines.collect::<Vec<_>>().join("\n"), "as stored")
        }
        Err(_) => (BASE64_STANDARD.encode(&message[..message.len().min(max_bytes)]), "in base64"),
    };
    let size = bytes(message.len() as u64);
    html! {
        (widgets::fields(&message_fields(message).with("payload", format_args!("{size}, {form}"))))
        // A browser drops a line break that follows the opening tag.
        pre.payload { "\n" (shown) }
        @if message.len() > max_bytes {
            p.caption { "Cut to " (bytes(max_bytes as u64)) ". The command line prints it whole." }
        }
    }
}
