//! Messages for `produce`, from JSON Lines, one JSON array or raw lines.
//!
//! Memory is bounded by a small multiple of the size limit, however long the input. The first
//! error ends the iteration: after a broken value there is no telling where the next one starts.

mod explain;
mod field;
mod layout;
#[cfg(test)]
mod properties;
mod scan;
mod source;
#[cfg(test)]
mod tests;

use std::io::Read;

use super::decode::{Content, UTF8_BOM};
use super::error::{ErrorKind, InputError};
use explain::{as_table, explain};
pub(crate) use field::FieldPath;
use scan::{Found, scan};
use source::{Fault, Source};

/// How to read messages.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    /// The largest payload accepted.
    pub(crate) max_bytes: usize,
    /// Take each line as it is. It has to be JSON only if a field is asked for.
    pub(crate) raw: bool,
    pub(crate) key_field: Option<FieldPath>,
    pub(crate) idempotency_field: Option<FieldPath>,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_bytes: 8 << 20, raw: false, key_field: None, idempotency_field: None }
    }
}

impl Options {
    fn paths(&self) -> [Option<&FieldPath>; 2] {
        [self.key_field.as_ref(), self.idempotency_field.as_ref()]
    }

    fn message(&self, line: u64, payload: Vec<u8>, found: Found) -> Result<Message, Fault> {
        let text = str::from_utf8(&payload).map_err(|_| InputError::encoding("UTF-8"))?;
        let [key, id] = found.map(|range| range.and_then(|range| text.get(range)));
        let [key_field, id_field] = self.paths();
        let key = key_field.map(|path| path.key(key)).transpose()?.flatten();
        let idempotency_key = id_field.map(|path| path.idempotency_key(id)).transpose()?;
        Ok(Message { line, payload, key, idempotency_key })
    }
}

/// One message of the input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Message {
    /// The line it starts on, counted from 1.
    pub(crate) line: u64,
    pub(crate) payload: Vec<u8>,
    pub(crate) key: Option<String>,
    pub(crate) idempotency_key: Option<String>,
}

#[derive(Debug, Clone, Copy)]
enum State {
    Start,
    Lines,
    Array { opened_on: u64, elements: u64 },
    Raw,
    Done,
}

/// Yields each message as soon as it is complete. It does its own buffering.
pub(crate) struct MessageReader<R> {
    source: Source<R>,
    options: Options,
    state: State,
}

type Next = Result<Option<Message>, InputError>;

impl<R: Read> MessageReader<R> {
    pub(crate) fn new(read: R, options: Options) -> Self {
        let (content, state) =
            if options.raw { (Content::Bytes, State::Raw) } else { (Content::Text, State::Start) };
        Self { source: Source::new(read, content, options.max_bytes), options, state }
    }

    fn first(&mut self) -> Next {
        if self.between_values()? == Some(b'[')
            && layout::is_one_array(&mut self.source, self.options.max_bytes)?
        {
            self.source.advance(1);
            return self.next_element(self.source.line(), 0);
        }
        self.state = State::Lines;
        let table = as_table(self.source.unread());
        self.next_line().map_err(|error| match (table, error.line) {
            (Some(table), Some(line)) if error.kind == ErrorKind::Syntax => table.at(line),
            _ => error,
        })
    }

    fn next_line(&mut self) -> Next {
        if self.between_values()?.is_none() {
            return Ok(None);
        }
        let line = self.source.line();
        whole_line(&mut self.source, &self.options)
            .and_then(|(payload, found)| self.options.message(line, payload, found))
            .map(Some)
            .map_err(|fault| explain(fault, &self.source, line, None))
    }

    fn next_element(&mut self, opened_on: u64, elements: u64) -> Next {
        let mut next = self.skip_blank()?;
        if next == Some(b']') {
            self.source.advance(1);
            return self.after_array();
        }
        if elements > 0 && next.is_some() {
            if next != Some(b',') {
                let fault = Fault::Expected("`,` or `]` after the element");
                return Err(explain(fault, &self.source, self.source.line(), Some(elements)));
            }
            self.source.advance(1);
            next = self.skip_blank()?;
        }
        if next.is_none() {
            let cause = "the array that starts here is never closed";
            let next_step = "Check that the input is complete and ends with `]`.";
            return Err(InputError::new(ErrorKind::Syntax, cause, next_step).at(opened_on));
        }
        self.state = State::Array { opened_on, elements: elements + 1 };
        let line = self.source.line();
        element(&mut self.source, &self.options)
            .and_then(|(payload, found)| self.options.message(line, payload, found))
            .map(Some)
            .map_err(|fault| explain(fault, &self.source, line, Some(elements + 1)))
    }

    fn after_array(&mut self) -> Next {
        if self.between_values()?.is_none() {
            return Ok(None);
        }
        let cause = "more input follows an array whose elements were read as the messages";
        let next_step = "Give one array, or JSON Lines with each message on a line of its own.";
        Err(InputError::new(ErrorKind::Syntax, cause, next_step).at(self.source.line()))
    }

    fn next_raw(&mut self) -> Next {
        loop {
            let line = self.source.line();
            let payload = match self.source.raw_line() {
                Ok(None) => return Ok(None),
                Ok(Some(payload)) if payload.is_empty() => continue,
                Ok(Some(payload)) => payload,
                Err(fault) => return Err(explain(fault, &self.source, line, None)),
            };
            if self.options.paths() == [None, None] {
                return Ok(Some(Message { line, payload, key: None, idempotency_key: None }));
            }
            let mut json = Source::over(payload.trim_ascii());
            return whole_line(&mut json, &self.options)
                .and_then(|(value, found)| self.options.message(line, value, found))
                .map(|message| Some(Message { payload, ..message }))
                .map_err(|fault| {
                    let mut error = explain(fault, &json, json.line(), None).at(line);
                    if error.kind != ErrorKind::Value {
                        error.next_step = "Correct the line: fields can be read only from JSON.";
                    }
                    error
                });
        }
    }

    fn skip_blank(&mut self) -> Result<Option<u8>, InputError> {
        self.source.skip_blank().map_err(|fault| self.here(fault))
    }

    /// Also skips the byte-order marks that joining files leaves at the start of a line.
    fn between_values(&mut self) -> Result<Option<u8>, InputError> {
        loop {
            let next = self.skip_blank()?;
            if next != UTF8_BOM.first().copied() {
                return Ok(next);
            }
            while self.source.unread().len() < UTF8_BOM.len()
                && self.source.fill().map_err(|fault| self.here(fault))?
            {}
            if !self.source.unread().starts_with(UTF8_BOM) {
                return Ok(next);
            }
            self.source.advance(UTF8_BOM.len());
        }
    }

    fn here(&self, fault: Fault) -> InputError {
        explain(fault, &self.source, self.source.line(), None)
    }
}

/// A value with nothing after it on its line: the `1` of `1,2,3` is not a message.
fn whole_line<R: Read>(
    source: &mut Source<R>,
    options: &Options,
) -> Result<(Vec<u8>, Found), Fault> {
    let value = scan(source, options.paths())?;
    match source.skip_spaces()? {
        None | Some(b'\n' | b'\r') => Ok(value),
        Some(_) => Err(Fault::Expected("the line to end after its value")),
    }
}

/// An array's element. A number has no closing mark, so only what follows shows it is whole.
fn element<R: Read>(source: &mut Source<R>, options: &Options) -> Result<(Vec<u8>, Found), Fault> {
    let value = scan(source, options.paths())?;
    if matches!(value.0.last(), Some(b'}' | b']' | b'"'))
        || matches!(source.peek()?, Some(b',' | b']' | b' ' | b'\t' | b'\n' | b'\r'))
    {
        return Ok(value);
    }
    Err(Fault::Expected("`,` or `]`"))
}

impl<R: Read> Iterator for MessageReader<R> {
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
