//! Positions from CSV and its relatives. The header row reveals the separator.
//!
//! Cells stay bytes until they are used, so a title or a note in a legacy encoding does no harm.

use csv::ByteRecord;

use super::super::error::{ErrorKind, InputError};
use super::Lines;
use super::number::{Notation, is_digits};
use super::rows::{Cell, Rows};

pub(super) const COLUMNS: [&str; 5] = ["stream", "group", "share", "position", "unread"];
const SHARE: usize = 2;
const POSITION: usize = 3;
/// How many lines with letters in them may be searched for the header.
const HEADER_WITHIN: usize = 50;

struct Header {
    offset: usize,
    separator: u8,
    width: usize,
    /// Where each of [`COLUMNS`] is.
    columns: [Option<usize>; 5],
}

pub(super) fn read(text: &[u8], rows: &mut Rows) -> Result<(), InputError> {
    let header = find_header(text)?;
    let notation = if header.separator == b',' { Notation::CommaGroups } else { Notation::Unknown };
    let mut lines = Lines::new(text);
    let mut reader = reader(&text[header.offset..], header.separator);
    let mut record = ByteRecord::new();
    let mut start = header.offset;
    while reader.read_byte_record(&mut record).map_err(|error| InputError::io(&error.into()))? {
        // The parser's own line numbers leave out the blank lines before a record.
        let end = header.offset + reader.position().byte() as usize;
        start += text[start..end].iter().take_while(|&&byte| byte == b'\n').count();
        let (line, source) = (lines.at(start), &text[start..end]);
        start = end;
        check_quotes(&record, source).map_err(|error| error.at(line))?;
        if is_filler(&record) || columns(&record) == header.columns {
            continue;
        }
        let [stream, group, share, position, unread] =
            header.columns.map(|column| cell(&record, column));
        let used = |cell: Option<_>| cell.ok_or_else(|| InputError::encoding().at(line));
        check_width(&record, &header, source).map_err(|error| error.at(line))?;
        rows.name(line, used(stream)?, used(group)?)?;
        let numbers = [used(share)?, used(position)?, unread.unwrap_or_default()];
        rows.add(line, numbers.map(|text| Cell(text, notation)))?;
    }
    Ok(())
}

pub(super) fn reader(text: &[u8], separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text)
}

fn find_header(text: &[u8]) -> Result<Header, InputError> {
    let mut separators = b",;\t|".to_vec();
    let lines = text
        .split_inclusive(|&byte| byte == b'\n')
        .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)));
    let filled = lines.filter(|(_, line)| line.iter().any(u8::is_ascii_alphabetic));
    for (offset, line) in filled.take(HEADER_WITHIN) {
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', declared, ..] = line {
            separators = [&[*declared], &b",;\t|"[..]].concat();
        }
        for &separator in &separators {
            let Some(Ok(record)) = reader(line, separator).byte_records().next() else { continue };
            let columns = columns(&record);
            if columns[SHARE].is_none() || columns[POSITION].is_none() {
                continue;
            }
            if let Some(name) = COLUMNS.iter().find(|name| named(&record, name).count() > 1) {
                let cause = format!("the header has more than one `{name}` column");
                let error = InputError::new(ErrorKind::Syntax, cause, "Remove or rename one.");
                return Err(error.at(Lines::new(text).at(offset)));
            }
            return Ok(Header { offset, separator, width: record.len(), columns });
        }
    }
    let json = text.split(|&byte| byte == b'\n').any(|line| matches!(line, [b'{' | b'[', ..]));
    let (cause, next_step) = if json {
        ("other text comes before the JSON", "Remove comments, titles and Markdown fences.")
    } else {
        (
            "no header row names both a `share` and a `position` column",
            "Add one, such as `share,position`, or start from `respool group export`.",
        )
    };
    let first = text.len() - text.trim_ascii_start().len();
    Err(InputError::new(ErrorKind::Syntax, cause, next_step).at(Lines::new(text).at(first)))
}

fn columns(record: &ByteRecord) -> [Option<usize>; 5] {
    COLUMNS.map(|name| named(record, name).next())
}

fn named(record: &ByteRecord, name: &str) -> impl Iterator<Item = usize> {
    let matches = |text: &str| text.eq_ignore_ascii_case(name);
    (0..record.len()).filter(move |&column| cell(record, Some(column)).is_some_and(matches))
}

/// A cell without its padding and the marks that keep it text. Nothing if it is not UTF-8.
pub(super) fn cell(record: &ByteRecord, column: Option<usize>) -> Option<&str> {
    let bytes = column.and_then(|column| record.get(column)).unwrap_or_default();
    let padding = |c: char| c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}');
    let text = str::from_utf8(bytes).ok()?.trim_matches(padding);
    let opened = text.strip_prefix("=\"").or_else(|| text.strip_prefix('"'));
    let text = opened.and_then(|text| text.strip_suffix('"')).unwrap_or(text);
    Some(text.strip_prefix('\'').unwrap_or(text))
}

/// A blank row or a comment. Any other row might be a mistyped position, and is not skipped.
pub(super) fn is_filler(record: &ByteRecord) -> bool {
    let mut cells = (0..record.len()).map(|column| cell(record, Some(column)));
    cells.next().flatten().is_some_and(|first| first.is_empty() || first.starts_with('#'))
        && cells.all(|text| text == Some(""))
}

/// The parser lets an open quote swallow the rows after it.
fn check_quotes(record: &ByteRecord, source: &[u8]) -> Result<(), InputError> {
    if record.as_slice().contains(&b'\n') && memchr::memchr_iter(b'"', source).count() % 2 == 1 {
        let cause = "a quoted cell is never closed";
        return Err(InputError::new(ErrorKind::Syntax, cause, "Add the closing quote."));
    }
    Ok(())
}

/// Catches the rows whose position cell holds only the first digits of the position.
fn check_width(record: &ByteRecord, header: &Header, source: &[u8]) -> Result<(), InputError> {
    let after_position = header.columns[POSITION].map(|column| column + 1);
    let digits = |column| cell(record, column).filter(|text| is_digits(text)).map(str::len);
    let split = header.separator == b','
        && matches!(digits(header.columns[POSITION]), Some(1..=3))
        && digits(after_position) == Some(3);
    let spills = (header.width..record.len()).any(|at| split || cell(record, Some(at)) != Some(""));
    if spills {
        let cause =
            format!("the row has {} cells but the header has {}", record.len(), header.width);
        let next_step = "Remove thousands separators and extra cells, or name the extra column.";
        return Err(InputError::new(ErrorKind::Syntax, cause, next_step));
    }
    if record.len() < header.width
        && after_position == Some(record.len())
        && !source.ends_with(b"\n")
    {
        let cause = "the file ends in the middle of a row";
        let next_step = "Check that the position is complete, and end the line.";
        return Err(InputError::new(ErrorKind::Syntax, cause, next_step));
    }
    Ok(())
}
