//! Results go to standard output, and everything else to standard error. Stored text never
//! reaches a terminal as control codes.

mod messages;
mod text;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use respool::{Printable, Step};
use serde::Serialize;

pub(crate) use self::messages::{
    ContentJson, Lines, MessageJson, message_fields, payload_on_one_line,
};
pub(crate) use self::text::{Fields, bounds, bytes, duration, label, or_dash, table};

pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    line(terminal_safe_json(&serde_json::to_string_pretty(value)?))
}

pub(crate) fn json_line(value: &impl Serialize) -> io::Result<()> {
    line(terminal_safe_json(&serde_json::to_string(value)?))
}

pub(crate) fn step(step: Step) {
    match step {
        Step::Turning { .. } => note(step),
        _ => note(format_args!("- {step}")),
    }
}

/// A closed standard error stops no work.
pub(crate) fn note(text: impl Display) {
    writeln!(io::stderr(), "{text}").ok();
}

/// The same JSON, with the control characters escaped that JSON itself lets through.
pub(crate) fn terminal_safe_json(json: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c > '~' && Printable(c.encode_utf8(&mut [0; 4])).to_string().is_ascii();
    if !json.contains(is_unsafe) {
        return Cow::Borrowed(json);
    }
    let escape = |c: char| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Cow::Owned(json.chars().map(escape).collect())
}

/// `base` with the fields of `extra` added, or put in place of its own.
pub(crate) fn merged(base: &impl Serialize, extra: &impl Serialize) -> serde_json::Value {
    let (mut base, mut extra) = (serde_json::json!(base), serde_json::json!(extra));
    if let (Some(base), Some(extra)) = (base.as_object_mut(), extra.as_object_mut()) {
        base.append(extra);
    }
    base
}

/// Prints a JSON array an element a line, so that it need not fit in memory.
#[derive(Debug, Default)]
pub(crate) struct JsonArray {
    has_begun: bool,
}

impl JsonArray {
    pub(crate) fn add(&mut self, element: &impl Serialize) -> io::Result<()> {
        let lead = if std::mem::replace(&mut self.has_begun, true) { ',' } else { '[' };
        line(format_args!("{lead}{}", terminal_safe_json(&serde_json::to_string(element)?)))
    }

    pub(crate) fn end(self) -> io::Result<()> {
        line(if self.has_begun { "]" } else { "[]" })
    }
}
