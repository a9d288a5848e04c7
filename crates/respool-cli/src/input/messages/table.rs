//! Messages from a table with a header row. Each row becomes an object of strings: a cell does not
//! say whether `007` is a number.

use std::collections::HashSet;
use std::io::Read;

use csv::ByteRecord;

use super::super::error::{ErrorKind, InputError, quote};
use super::source::{Source, too_large};
use super::{FieldPath, Message, Options};

const SEPARATORS: [u8; 4] = *b",;\t|";

pub(super) fn read(
    read: impl Read,
    separator: Option<u8>,
    mut options: Options,
) -> impl Iterator<Item = Result<Message, InputError>> {
    let Options { key_field, idempotency_field, subject_field, .. } = &mut options;
    [key_field, idempotency_field, subject_field]
        .into_iter()
        .flatten()
        .for_each(FieldPath::flatten);
    let mut table = Some(Table {
        source: Source::new(read),
        separator,
        columns: None,
        is_spaced: false,
        options,
    });
    std::iter::from_fn(move || {
        let next = table.as_mut()?.next_message().transpose();
        table.take_if(|_| !matches!(next, Some(Ok(_))));
        next
    })
}

struct Table<R> {
    source: Source<R>,
    separator: Option<u8>,
    columns: Option<Columns>,
    /// The header has a space after a separator, as people type it. Then so may the rows.
    is_spaced: bool,
    options: Options,
}

struct Columns {
    /// `None` for one with no name, which has to stay empty.
    names: Vec<Option<String>>,
    /// A parser takes long to build, and this one is wound back for each row.
    parser: csv::Reader<std::io::Cursor<Vec<u8>>>,
}

fn syntax(cause: impl Into<String>, next_step: &'static str) -> InputError {
    InputError::new(ErrorKind::Syntax, cause, next_step)
}

fn parser(separator: u8) -> csv::Reader<std::io::Cursor<Vec<u8>>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator).from_reader(Default::default())
}

fn split(
    parser: &mut csv::Reader<std::io::Cursor<Vec<u8>>>,
    row: &[u8],
) -> Result<ByteRecord, InputError> {
    let mut cells = ByteRecord::new();
    row.clone_into(parser.get_mut().get_mut());
    let read = parser
        .seek_raw(std::io::SeekFrom::Start(0), csv::Position::new())
        .and_then(|()| parser.read_byte_record(&mut cells));
    read.map_err(|error| InputError::io(&error.into()))?;
    Ok(cells)
}

impl<R: Read> Table<R> {
    fn next_message(&mut self) -> Result<Option<Message>, InputError> {
        loop {
            self.source.skip(b"\r\n")?;
            let line = self.source.line();
            let row = self.next_row().map_err(|error| error.at(line))?;
            let Some(row) = row else { return Ok(None) };
            if let Some(message) = self.take_in(line, &row).map_err(|error| error.at(line))? {
                return Ok(Some(message));
            }
        }
    }

    /// The text of one row, with LF for each line break within its cells.
    fn next_row(&mut self) -> Result<Option<Vec<u8>>, InputError> {
        let (mut row, mut quoting) = (Vec::new(), Quoting::CellStart);
        let mut after_cr = false;
        while let Some(byte) = self.source.peek()? {
            if matches!(byte, b'\r' | b'\n') && quoting != Quoting::Inside {
                break;
            }
            self.source.step();
            let follows_separator = quoting == Quoting::CellStart && !row.is_empty();
            if byte == b' ' && follows_separator && self.separator != Some(b' ') {
                self.is_spaced |= self.columns.is_none();
                if self.is_spaced {
                    continue;
                }
            }
            if !(byte == b'\n' && after_cr) {
                row.push(if byte == b'\r' { b'\n' } else { byte });
            }
            after_cr = byte == b'\r';
            let is_separator = self.separator.map_or(SEPARATORS.contains(&byte), |own| own == byte);
            quoting = quoting.after(byte, is_separator)?;
            if row.len() > self.options.max_bytes.max(64 << 10) {
                return Err(match quoting {
                    Quoting::Inside => syntax(
                        "a quoted cell is never closed, or too large",
                        "Add the closing quote.",
                    ),
                    _ => too_large(self.options.max_bytes),
                });
            }
        }
        if quoting == Quoting::Inside {
            return Err(syntax("a quoted cell is never closed", "Add the closing quote."));
        }
        Ok((!row.is_empty()).then_some(row))
    }

    fn take_in(&mut self, line: u64, row: &[u8]) -> Result<Option<Message>, InputError> {
        let text = str::from_utf8(row).map_err(|_| InputError::encoding())?;
        let Some(columns) = &mut self.columns else {
            match text.trim_start_matches('\u{feff}').trim_end_matches(' ').as_bytes() {
                [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', declared] => {
                    self.separator = Some(*declared)
                }
                blank if blank.iter().all(|byte| SEPARATORS.contains(byte)) => {}
                [b'{', b'"', ..] | [b'[', b'{', ..] | [b'{' | b'['] => {
                    return Err(syntax("this is JSON, and no table", "Leave out --format csv."));
                }
                header => self.columns = Some(self.read_header(header)?),
            }
            return Ok(None);
        };
        let cells = split(&mut columns.parser, row)?;
        let cells: Vec<_> = cells.iter().map(String::from_utf8_lossy).collect();
        if cells.iter().all(|cell| cell.trim().is_empty()) || columns.are_named_by(&cells) {
            return Ok(None);
        }
        let payload = columns.object(&cells)?;
        if payload.len() > self.options.max_bytes {
            return Err(too_large(self.options.max_bytes));
        }
        // An empty cell is all that a table has for "none".
        let mut message = self.options.message(line, payload)?;
        message.key.take_if(|key| key.is_empty());
        message.subject.take_if(|subject| subject.is_empty());
        Ok(Some(message))
    }

    fn read_header(&mut self, header: &[u8]) -> Result<Columns, InputError> {
        let separator = self.separator.map_or_else(|| find_separator(header), Ok)?;
        self.separator = Some(separator);
        let mut parser = parser(separator);
        let cells = split(&mut parser, header)?;
        let name = |cell| {
            Some(String::from_utf8_lossy(cell).trim().to_owned()).filter(|name| !name.is_empty())
        };
        let names: Vec<_> = cells.iter().map(name).collect();
        let mut seen = HashSet::new();
        if let Some(twice) = names.iter().flatten().find(|&name| !seen.insert(name)) {
            return Err(syntax(
                format!("the header has two columns {}", quote(twice)),
                "Rename one.",
            ));
        }
        Ok(Columns { names, parser })
    }
}

/// The only one of the usual separators that stands between the header's names.
fn find_separator(header: &[u8]) -> Result<u8, InputError> {
    let outside_quotes = header.split(|&byte| byte == b'"').step_by(2).flatten();
    let used: HashSet<_> = outside_quotes.filter(|byte| SEPARATORS.contains(byte)).collect();
    if used.len() > 1 {
        return Err(syntax(
            "the header has more than one kind of separator",
            "Name the right one with --delimiter.",
        ));
    }
    Ok(used.into_iter().next().copied().unwrap_or(b','))
}

impl Columns {
    /// Files that were joined have the header once more for each.
    fn are_named_by(&self, cells: &[impl AsRef<str>]) -> bool {
        let cells = cells.iter().map(|cell| cell.as_ref().trim_start_matches('\u{feff}').trim());
        self.names.len() > 1
            && cells.eq(self.names.iter().map(|name| name.as_deref().unwrap_or_default()))
    }

    fn object(&self, cells: &[impl AsRef<str>]) -> Result<Vec<u8>, InputError> {
        let named = self.names.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let has_no_name = |column| self.names.get(column).is_none_or(Option::is_none);
        let spills = cells
            .iter()
            .enumerate()
            .any(|(column, cell)| has_no_name(column) && !cell.as_ref().trim().is_empty());
        if spills || cells.len() < named {
            let names = self.names.iter().flatten().count();
            return Err(syntax(
                format!("the row has {} cells, and the header names {names}", cells.len()),
                "Begin with a header row that names every column, and quote a cell that holds the separator.",
            ));
        }
        let as_json = |text: &str| serde_json::Value::from(text).to_string();
        let fields = self.names.iter().zip(cells).filter_map(|(name, cell)| {
            Some(format!("{}:{}", as_json(name.as_ref()?), as_json(cell.as_ref())))
        });
        Ok(format!("{{{}}}", fields.collect::<Vec<_>>().join(",")).into_bytes())
    }
}

/// Follows a row into and out of its quoted cells. The parser would let a stray quote join two rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    CellStart,
    Plain,
    Inside,
    AfterQuote,
}

impl Quoting {
    fn after(self, byte: u8, is_separator: bool) -> Result<Self, InputError> {
        Ok(match (self, byte) {
            (Self::Inside, b'"') => Self::AfterQuote,
            (Self::Inside, _) | (Self::CellStart | Self::AfterQuote, b'"') => Self::Inside,
            _ if is_separator => Self::CellStart,
            (Self::AfterQuote, _) => {
                return Err(syntax(
                    "text follows the closing quote of a cell",
                    "Write a quote within a cell as two.",
                ));
            }
            _ => Self::Plain,
        })
    }
}
