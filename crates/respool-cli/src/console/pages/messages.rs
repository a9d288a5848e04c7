//! Messages by id, time or key. A payload is shown as it is stored, and never parsed.

use axum::extract::{Path, Query, State};
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use respool::{Browse, Excerpt, Message, MessageId, Position, Raw, Stream, StreamStatus};
use serde::{Deserialize, Serialize};

use super::{filled, stream};
use crate::console::frame::Page;
use crate::console::widgets::{
    self, card, counted, empty, stored, stored_start, table, text, time,
};
use crate::console::{Shared, links};
use crate::fault::Result;
use crate::output::{bytes, message_fields};

const MESSAGES_A_PAGE: usize = 50;
const BYTES_IN_LIST: usize = 240;
const BYTES_ALONE: usize = 256 << 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    from: String,
    /// Without `from`: the id before which to look. Default: the head.
    before: Option<MessageId>,
    /// Not trimmed: a key may begin with a space.
    key: String,
    /// Patterns, with spaces between them.
    subject: String,
}

impl Search {
    fn is_for_all(&self) -> bool {
        self.key.is_empty() && filled(&self.subject).is_none()
    }

    fn browse(&self, stream: &Stream<Raw>) -> Result<Browse> {
        let browse = match filled(&self.from) {
            // Nothing moves here, so a bare number need not be refused.
            Some(id) if id.bytes().all(|c| c.is_ascii_digit()) => {
                stream.browse(format!("id:{id}").parse()?)
            }
            Some(position) => stream.browse(position.parse()?),
            None => stream.browse(self.before.map_or(Position::Head, Position::Id)).backwards(),
        };
        let browse = browse.limit(MESSAGES_A_PAGE).subjects(self.subject.split_whitespace());
        Ok(if self.key.is_empty() { browse } else { browse.key(&self.key) })
    }
}

pub(super) async fn list(
    State(console): Shared,
    Path(name): Path<String>,
    Query(search): Query<Search>,
) -> Result<Page> {
    let stream = console.client.stream::<Raw>(&name);
    let status = stream.status().await?;
    let found = async { Result::<_>::Ok(search.browse(&stream)?.await?) }.await;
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
    let page = |from: String, before| links::with(&here, Search { from, before, ..search.clone() });
    // A search is mostly for what has lately happened to a key.
    let mut messages: Vec<_> = messages.iter().collect();
    if !search.is_for_all() {
        messages.reverse();
    }
    let rows = html! {
        @for message in &messages {
            tr {
                th scope="row" {
                    a href=(links::message(&status.stream, message.id())) { (message.id()) }
                }
                td { (time(message.time())) }
                td.number { (message.share()) }
                td {
                    @if let Some(key) = message.key() {
                        a href=(links::with(&here, [("key", key)])) { (stored_start(key, 60)) }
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
            div.messages { (table("Messages", &["Id", "Time", "#Share", "Key", "Payload"], rows)) }
        }
        p.actions.padded {
            @if *from > status.earliest { a.button href=(page(String::new(), Some(*from))) { "Older" } }
            @if until < head { a.button href=(page(Position::Id(*until).to_string(), None)) { "Newer" } }
            a.button href=(page(String::new(), None)) { "Latest" }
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

/// A page cannot hold a NUL.
fn as_text(payload: &[u8]) -> Option<&str> {
    str::from_utf8(payload).ok().filter(|text| !text.contains('\0'))
}

pub(super) fn glimpse(payload: &[u8], is_tombstone: bool) -> Markup {
    match as_text(payload) {
        _ if is_tombstone => html! { "(a tombstone)" },
        Some(payload) => stored_start(payload, BYTES_IN_LIST),
        None => html! { "(" (bytes(payload.len() as u64)) ", not text)" },
    }
}

/// A message's fields, and the first `max_bytes` of its payload.
pub(super) fn whole(message: &Message<Raw>, max_bytes: usize) -> Markup {
    let (shown, form) = match as_text(message) {
        Some(payload) => (stored(&payload[..payload.floor_char_boundary(max_bytes)]), "as stored"),
        None => (
            html! { (BASE64_STANDARD.encode(&message[..message.len().min(max_bytes)])) },
            "in base64",
        ),
    };
    let size = bytes(message.len() as u64);
    html! {
        (widgets::fields(&message_fields(message).with("payload", format_args!("{size}, {form}"))))
        pre.payload { (shown) }
        p.caption {
            @if message.len() > max_bytes {
                "Cut to " (bytes(max_bytes as u64)) ". The command line prints it whole."
            } @else {
                button.quiet type="button" data-copy { "Copy the payload" }
            }
        }
    }
}
