//! Positions from JSON. Values stay as source text, which keeps their digits and gives their line.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::super::error::{ErrorKind, InputError};
use super::Lines;
use super::number::Notation;
use super::rows::{Cell, Rows};

const SHAPE: &str = r#"Write it as {"shares": [{"share": 0, "position": 101}]}."#;

/// The fields of the document or of one of its shares.
#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
    group: Option<&'a RawValue>,
    shares: Option<&'a RawValue>,
    share: Option<&'a RawValue>,
    position: Option<&'a RawValue>,
    unread: Option<&'a RawValue>,
}

pub(super) fn read(bytes: &[u8], rows: &mut Rows) -> Result<(), InputError> {
    let mut lines = Lines::new(bytes);
    let text = str::from_utf8(bytes)
        .map_err(|error| InputError::encoding().at(lines.at(error.valid_up_to())))?;
    // Every raw value is a slice of `text`.
    let mut line_of = |raw: &RawValue| lines.at(raw.get().as_ptr().addr() - text.as_ptr().addr());
    let mut shares: &RawValue = parse(text, 1)?;
    let mut line = line_of(shares);
    if shares.get().starts_with('{') {
        let document = object(shares, line, rows)?;
        shares = document.shares.ok_or_else(|| misshapen("there is no `shares` list", line))?;
        line = line_of(shares);
    }
    if !shares.get().starts_with('[') {
        return Err(misshapen("`shares` is not a list", line));
    }
    for entry in parse::<Vec<&RawValue>>(shares.get(), line)? {
        let line = line_of(entry);
        let Object { share, position, unread, .. } = object(entry, line, rows)?;
        let numbers = [share, position, unread].map(number);
        rows.add(line, numbers.each_ref().map(|(text, notation)| Cell(text.trim(), *notation)))?;
    }
    Ok(())
}

/// Reads an object, and notes the stream and group that it names.
fn object<'a>(raw: &'a RawValue, line: u64, rows: &mut Rows) -> Result<Object<'a>, InputError> {
    if !raw.get().starts_with('{') {
        return Err(misshapen("an entry of the list is not an object", line));
    }
    let object: Object<'a> = parse(raw.get(), line)?;
    let name = |what: &str, raw: Option<&RawValue>| {
        raw.map_or(Ok(String::new()), |raw| serde_json::from_str(raw.get()))
            .map_err(|_| misshapen(&format!("`{what}` is not a string"), line))
    };
    rows.name(line, name("stream", object.stream)?.trim(), name("group", object.group)?.trim())?;
    Ok(object)
}

fn number(raw: Option<&RawValue>) -> (String, Notation) {
    let json = raw.map_or("", RawValue::get);
    match serde_json::from_str(json) {
        Ok(text) => (text, Notation::Unknown),
        Err(_) => (json.to_owned(), Notation::Json),
    }
}

/// Parses text that starts on `line`.
fn parse<'a, T: Deserialize<'a>>(json: &'a str, line: u64) -> Result<T, InputError> {
    serde_json::from_str(json).map_err(|error| {
        let next_step = "Look for a stray comma, a comment or an unquoted word, or export again.";
        InputError::json(&error, next_step).at(line + error.line().saturating_sub(1) as u64)
    })
}

fn misshapen(cause: &str, line: u64) -> InputError {
    InputError::new(ErrorKind::Syntax, cause, SHAPE).at(line)
}
