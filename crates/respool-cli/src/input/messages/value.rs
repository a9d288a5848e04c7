//! Reads one JSON value as a payload. `serde_json` checks it and finds its end.

use std::io::{self, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::super::error::{ErrorKind, InputError};
use super::source::{Source, too_large};

const MAX_DEPTH: usize = 128;

pub(super) const CORRECT_THE_JSON: &str =
    "Correct the JSON, or use --raw to send lines that are not JSON.";

/// Reads the value at the next byte: as it stands, or without white space if it spans lines.
pub(super) fn read<R: Read>(
    source: &mut Source<R>,
    max_bytes: usize,
) -> Result<Vec<u8>, InputError> {
    let payload = match one_line_at_hand(source.unread()) {
        Some(value) => {
            let payload = value.to_vec();
            source.advance(payload.len());
            payload
        }
        None => read_bytewise(source, max_bytes)?,
    };
    if payload.len() > max_bytes {
        return Err(too_large(max_bytes));
    }
    if is_too_deep(&payload) {
        let cause = format!("the message is nested more than {MAX_DEPTH} levels deep");
        return Err(InputError::new(ErrorKind::Limit, cause, "Flatten it, or send it with --raw."));
    }
    Ok(payload)
}

/// The usual case, and several times as fast: a sound value on one line, all in the buffer.
fn one_line_at_hand(unread: &[u8]) -> Option<&[u8]> {
    let mut values = Deserializer::from_slice(unread).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (value, rest) = unread.split_at(values.byte_offset());
    // A number at the end of the buffer may go on.
    (!rest.is_empty() && memchr::memchr2(b'\n', b'\r', value).is_none()).then_some(value)
}

fn read_bytewise<R: Read>(source: &mut Source<R>, max_bytes: usize) -> Result<Vec<u8>, InputError> {
    let line = source.line();
    let mut recorder = Recorder { source, max_bytes, lent: None, payload: Payload::default() };
    match IgnoredAny::deserialize(&mut Deserializer::from_reader(&mut recorder)) {
        Ok(_) => Ok(recorder.finish()),
        Err(error) if error.is_io() => {
            Err(io::Error::from(error).downcast().unwrap_or_else(|error| InputError::io(&error)))
        }
        Err(error) => Err(source.point_out(InputError::json(&error, CORRECT_THE_JSON), line)),
    }
}

/// Gives the parser one byte at a time, so that it takes nothing beyond the value, and keeps them.
struct Recorder<'a, R> {
    source: &'a mut Source<R>,
    max_bytes: usize,
    /// The byte that the parser has now. It stays in the source, for an error to point at.
    lent: Option<u8>,
    payload: Payload,
}

impl<R: Read> Recorder<'_, R> {
    fn finish(mut self) -> Vec<u8> {
        // The parser has looked past a number for its end, and that byte is not the number's.
        let is_number = matches!(self.payload.bytes.first(), Some(b'-' | b'0'..=b'9'));
        if !is_number {
            self.keep_lent();
        }
        self.payload.bytes
    }

    fn keep_lent(&mut self) {
        if let Some(byte) = self.lent.take() {
            self.payload.push(byte);
            self.source.step();
        }
    }

    fn next_byte(&mut self) -> Result<Option<u8>, InputError> {
        self.keep_lent();
        if self.payload.bytes.len() > self.max_bytes {
            return Err(too_large(self.max_bytes));
        }
        self.lent = self.source.peek()?;
        Ok(self.lent)
    }
}

impl<R: Read> Read for Recorder<'_, R> {
    fn read(&mut self, mut out: &mut [u8]) -> io::Result<usize> {
        let byte = self.next_byte().map_err(io::Error::other)?;
        io::Write::write(&mut out, byte.as_slice())
    }
}

/// A value's bytes, which lose the white space outside their strings once a line ends among them.
#[derive(Default)]
struct Payload {
    bytes: Vec<u8>,
    compacting: Option<Quoting>,
}

impl Payload {
    fn push(&mut self, byte: u8) {
        if self.compacting.is_none() && matches!(byte, b'\n' | b'\r') {
            let quoting = self.compacting.insert(Quoting::Outside);
            self.bytes.retain(|&byte| quoting.matters(byte));
        }
        if self.compacting.as_mut().is_none_or(|quoting| quoting.matters(byte)) {
            self.bytes.push(byte);
        }
    }
}

/// Follows JSON text into and out of its strings.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Outside,
    Inside,
    AfterBackslash,
}

impl Quoting {
    fn is_outside_after(&mut self, byte: u8) -> bool {
        *self = match (*self, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => Self::Inside,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::AfterBackslash,
            (same, _) => same,
        };
        *self == Self::Outside
    }

    fn matters(&mut self, byte: u8) -> bool {
        !(self.is_outside_after(byte) && byte.is_ascii_whitespace())
    }
}

/// The parser has no limit for a value that it only checks, but a consumer's will have.
fn is_too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut quoting, mut depth) = (Quoting::Outside, 0);
    json.iter().filter(|&&byte| quoting.is_outside_after(byte)).any(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        depth > MAX_DEPTH
    })
}
