//! Where the pages are, relative to the console's base path. The result is plain ASCII.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use respool::MessageId;
use serde::Serialize;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn stream(stream: &str) -> String {
    format!("streams/{}", utf8_percent_encode(stream, RESERVED))
}

pub(super) fn messages(name: &str) -> String {
    stream(name) + "/messages"
}

pub(super) fn message(stream: &str, id: MessageId) -> String {
    format!("{}/{id}", messages(stream))
}

pub(super) fn group(name: &str, group: &str) -> String {
    format!("{}/groups/{}", stream(name), utf8_percent_encode(group, RESERVED))
}

pub(super) fn moves(stream: &str, name: &str) -> String {
    group(stream, name) + "/move"
}

pub(super) fn dead(stream: &str, name: &str) -> String {
    group(stream, name) + "/dead"
}

/// For a link that has a query already.
pub(super) fn with_more(link: &str, query: impl Serialize) -> String {
    format!("{link}&{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

/// `query` is a flat struct, or a list of pairs.
pub(super) fn with(link: &str, query: impl Serialize) -> String {
    format!("{link}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

pub(super) fn held(stream: &str, name: &str) -> String {
    group(stream, name) + "/held"
}

pub(super) fn subjects(stream: &str, name: &str) -> String {
    group(stream, name) + "/subjects"
}

pub(super) fn later(name: &str) -> String {
    stream(name) + "/later"
}

pub(super) fn keys(name: &str) -> String {
    stream(name) + "/keys"
}
