//! A group's positions as a file: written by `group export`, read by `move --from-file`.
//!
//! A misread position skips or repeats messages, so every row is either understood or refused.

mod json;
mod number;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod write;

use std::io::Read;

use super::decode::{CHUNK, Content, Decoder, UTF8_BOM};
use super::error::{ErrorKind, InputError};
pub(crate) use write::{write_csv, write_json};

/// Room for the most shares a stream can have, as indented JSON.
const MAX_BYTES: usize = 16 << 20;

/// Where a group stands. A file need not name its stream and group, nor list every share.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Positions {
    pub(crate) stream: Option<String>,
    pub(crate) group: Option<String>,
    /// In the order of the file.
    pub(crate) shares: Vec<SharePosition>,
}

/// Where a group stands on one share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SharePosition {
    /// The line it was read from, counted from 1. Writing ignores it.
    pub(crate) line: u64,
    pub(crate) share: u16,
    /// The id from which reading goes on.
    pub(crate) position: u64,
    pub(crate) unread: Option<u64>,
}

/// Reads CSV or JSON for a stream whose shares are `0..share_count`.
pub(crate) fn read_positions(read: impl Read, share_count: u16) -> Result<Positions, InputError> {
    let text = read_text(read)?;
    let mut rows = rows::Rows::new(share_count);
    match text.trim_ascii_start() {
        [] => {}
        [b'{' | b'[', ..] => json::read(&text, &mut rows)?,
        _ => table::read(&text, &mut rows)?,
    }
    rows.finish()
}

/// The whole input, with every line ending in LF.
fn read_text(read: impl Read) -> Result<Vec<u8>, InputError> {
    let mut decoder = Decoder::new(read, Content::Text);
    let (mut text, mut chunk) = (Vec::new(), vec![0; CHUNK]);
    let mut after_cr = false;
    loop {
        let count = decoder.read(&mut chunk).map_err(|error| match error.kind {
            ErrorKind::Encoding => error.at(Lines::new(&text).at(text.len())),
            _ => error,
        })?;
        if count == 0 {
            // An editor that does not know the mark adds a second one.
            return Ok(text.strip_prefix(UTF8_BOM).map(<[u8]>::to_vec).unwrap_or(text));
        }
        for &byte in &chunk[..count] {
            match byte {
                b'\n' if after_cr => {}
                b'\r' => text.push(b'\n'),
                _ => text.push(byte),
            }
            after_cr = byte == b'\r';
        }
        if text.len() > MAX_BYTES {
            let cause = format!("a positions file holds at most {} MiB", MAX_BYTES >> 20);
            let next_step = "Check that this is the file that `respool group export` wrote.";
            return Err(InputError::new(ErrorKind::Limit, cause, next_step));
        }
    }
}

/// Gives the lines of rising offsets without counting from the top each time.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: u64,
}

impl<'a> Lines<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    fn at(&mut self, offset: usize) -> u64 {
        if let Some(passed) = self.text.get(self.offset..offset) {
            self.line += memchr::memchr_iter(b'\n', passed).count() as u64;
            self.offset = offset;
        }
        self.line
    }
}
