//! Messages for `produce`, from JSON Lines, one JSON array, raw lines, a table or envelopes.
//!
//! Memory is bounded by a small multiple of the size limit, however long the input. The first
//! error ends the iteration: after a broken value there is no telling where the next one starts.

mod envelope;
mod field;
mod layout;
#[cfg(test)]
mod properties;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::io::Read;

use serde::de::IgnoredAny;

use super::error::{ErrorKind, InputError};
use super::text::decoded;
pub(crate) use field::FieldPath;
use source::Source;
use value::CORRECT_THE_JSON;

/// What the input holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    /// Each line as it is. It has to be JSON only if a field is asked for.
    Raw,
    /// Each row becomes an object of strings. The separator is found in the header unless it is given.
    Csv(Option<u8>),
    /// Whole messages, as `read --json` prints them.
    Envelope,
}

/// How to read messages.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    /// The largest payload accepted.
    pub(crate) max_bytes: usize,
    pub(crate) format: Format,
    pub(crate) key_field: Option<FieldPath>,
    pub(crate) idempotency_field: Option<FieldPath>,
    pub(crate) subject_field: Option<FieldPath>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_bytes: 8 << 20,
            format: Format::Json,
            key_field: None,
            idempotency_field: None,
            subject_field: None,
        }
    }
}

impl Options {
    /// The largest value of the input.
    fn max_value_bytes(&self) -> usize {
        match self.format {
            Format::Envelope => envelope::max_bytes_for(self.max_bytes),
            _ => self.max_bytes,
        }
    }

    fn message(&self, line: u64, payload: Vec<u8>) -> Result<Message, InputError> {
        if self.format == Format::Envelope {
            return envelope::open(line, &payload, self.max_bytes);
        }
        let is_raw = self.format == Format::Raw;
        let (key_field, id_field) = (self.key_field.as_ref(), self.idempotency_field.as_ref());
        let subject_field = self.subject_field.as_ref();
        if is_raw && key_field.or(id_field).or(subject_field).is_none() {
            return Ok(Message { line, payload, ..Message::default() });
        }
        let json = str::from_utf8(&payload).map_err(|_| InputError::encoding())?;
        if is_raw {
            serde_json::from_str::<IgnoredAny>(json).map_err(|error| {
                InputError::json(&error, "Correct the line: fields can be read only from JSON.")
            })?;
        }
        let key = key_field.map(|path| path.key(json)).transpose()?.flatten();
        let idempotency_key = id_field.map(|path| path.idempotency_key(json)).transpose()?;
        let subject = subject_field.map(|path| path.key(json)).transpose()?.flatten();
        Ok(Message { line, payload, key, idempotency_key, subject, ..Message::default() })
    }
}

/// One message of the input.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Message {
    /// The line it starts on, counted from 1.
    pub(crate) line: u64,
    pub(crate) payload: Vec<u8>,
    pub(crate) key: Option<String>,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) subject: Option<String>,
    /// Only an envelope has these.
    pub(crate) version: Option<u32>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) is_tombstone: bool,
}

/// Yields each message as soon as it is complete. It does its own buffering.
pub(crate) fn read_messages<'a>(
    read: impl Read + 'a,
    options: Options,
) -> Box<dyn Iterator<Item = Result<Message, InputError>> + 'a> {
    let state = match options.format {
        Format::Csv(separator) => return Box::new(table::read(decoded(read), separator, options)),
        Format::Raw => State::Raw,
        Format::Json | Format::Envelope => State::Start,
    };
    Box::new(Reader { source: Source::new(decoded(read)), options, state })
}

#[derive(Debug, Clone, Copy)]
enum State {
    Start,
    Lines,
    Array { opened_on: u64, elements: u64 },
    Raw,
    Done,
}

struct Reader<R> {
    source: Source<R>,
    options: Options,
    state: State,
}

type Next = Result<Option<Message>, InputError>;

impl<R: Read> Reader<R> {
    fn first(&mut self) -> Next {
        if self.source.skip_blank()? == Some(b'[')
            && layout::is_one_array(&mut self.source, self.options.max_value_bytes())?
        {
            self.source.step();
            return self.next_element(self.source.line(), 0);
        }
        self.state = State::Lines;
        self.next_line()
    }

    fn next_line(&mut self) -> Next {
        if self.source.skip_blank()?.is_none() {
            return Ok(None);
        }
        let line = self.source.line();
        self.whole_line(line).map(Some).map_err(|error| error.at(line))
    }

    /// A value with nothing after it on its line: the `1` of `1,2,3` is not a message.
    fn whole_line(&mut self, line: u64) -> Result<Message, InputError> {
        let payload = value::read(&mut self.source, self.options.max_value_bytes())?;
        match self.source.skip(b" \t")? {
            None | Some(b'\n' | b'\r') => self.options.message(line, payload),
            Some(_) => Err(self.expected("the line to end after its value", line)),
        }
    }

    fn next_element(&mut self, opened_on: u64, elements: u64) -> Next {
        let mut next = self.source.skip_blank()?;
        if next == Some(b']') {
            self.source.step();
            return self.after_array();
        }
        if elements > 0 && next.is_some() {
            if next != Some(b',') {
                let line = self.source.line();
                return Err(in_element(self.expected("`,` or `]`", line), elements).at(line));
            }
            self.source.step();
            next = self.source.skip_blank()?;
        }
        if next.is_none() {
            let cause = "the array that starts here is never closed";
            let next_step = "Check that the input is complete and ends with `]`.";
            return Err(InputError::new(ErrorKind::Syntax, cause, next_step).at(opened_on));
        }
        self.state = State::Array { opened_on, elements: elements + 1 };
        let line = self.source.line();
        self.element(line).map(Some).map_err(|error| in_element(error, elements + 1).at(line))
    }

    fn element(&mut self, line: u64) -> Result<Message, InputError> {
        let payload = value::read(&mut self.source, self.options.max_value_bytes())?;
        // A number has no closing mark, so only what follows shows that it is whole.
        let is_whole = matches!(payload.last(), Some(b'}' | b']' | b'"'))
            || self.source.peek()?.is_some_and(|byte| b",] \t\r\n".contains(&byte));
        if !is_whole {
            return Err(self.expected("`,` or `]`", line));
        }
        self.options.message(line, payload)
    }

    fn after_array(&mut self) -> Next {
        if self.source.skip_blank()?.is_none() {
            return Ok(None);
        }
        let cause = "more input follows an array whose elements were read as the messages";
        let next_step = "Give one array, or JSON Lines with each message on a line of its own.";
        Err(InputError::new(ErrorKind::Syntax, cause, next_step).at(self.source.line()))
    }

    fn next_raw(&mut self) -> Next {
        while self.source.peek()?.is_some() {
            let line = self.source.line();
            let payload =
                self.source.raw_line(self.options.max_bytes).map_err(|error| error.at(line))?;
            if !payload.is_empty() {
                return self
                    .options
                    .message(line, payload)
                    .map(Some)
                    .map_err(|error| error.at(line));
            }
        }
        Ok(None)
    }

    fn expected(&mut self, what: &str, line: u64) -> InputError {
        let cause = format!("invalid JSON: expected {what}");
        self.source.point_out(InputError::new(ErrorKind::Syntax, cause, CORRECT_THE_JSON), line)
    }
}

/// A whole array is often one line, where the line alone would not help.
fn in_element(error: InputError, element: u64) -> InputError {
    InputError { cause: format!("{} (element {element} of the array)", error.cause), ..error }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Message, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = match self.state {
            State::Start => self.first(),
            State::Lines => self.next_line(),
            State::Array { opened_on, elements } => self.next_element(opened_on, elements),
            State::Raw => self.next_raw(),
            State::Done => Ok(None),
        };
        if !matches!(next, Ok(Some(_))) {
            self.state = State::Done;
        }
        next.transpose()
    }
}
