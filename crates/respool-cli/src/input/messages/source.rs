//! A buffer over the input that counts lines.
//!
//! It asks for more only when it has too little, which keeps a slow pipe prompt.

use std::io::{self, Read};

use super::super::error::{ErrorKind, InputError, quote};
use super::super::text::BYTE_ORDER_MARK;

/// How much is asked for at a time.
pub(super) const CHUNK: usize = 64 * 1024;
const EXCERPT_BYTES: usize = 256;

pub(super) struct Source<R> {
    read: R,
    buffer: Vec<u8>,
    /// The unread part of the buffer.
    start: usize,
    end: usize,
    line: u64,
    /// Whether the last byte was a CR, so that an LF ends no further line.
    after_cr: bool,
    /// A terminal reports its end once, so it must not be asked again.
    ended: bool,
}

impl<R: Read> Source<R> {
    pub(super) fn new(read: R) -> Self {
        Self { read, buffer: Vec::new(), start: 0, end: 0, line: 1, after_cr: false, ended: false }
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Adds to what is unread, and says whether there was anything to add.
    pub(super) fn fill(&mut self) -> Result<bool, InputError> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.buffer.resize(self.buffer.len().max(self.end + CHUNK), 0);
        while !self.ended {
            match self.read.read(&mut self.buffer[self.end..][..CHUNK]) {
                Ok(0) => self.ended = true,
                Ok(count) => {
                    self.end += count;
                    return Ok(true);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(InputError::io(&error)),
            }
        }
        Ok(false)
    }

    pub(super) fn peek(&mut self) -> Result<Option<u8>, InputError> {
        if self.unread().is_empty() {
            self.fill()?;
        }
        Ok(self.unread().first().copied())
    }

    /// Passes over bytes that end no line.
    pub(super) fn advance(&mut self, count: usize) {
        self.start += count;
        self.after_cr = false;
    }

    /// Passes over the byte that was just peeked at.
    pub(super) fn step(&mut self) {
        let byte = self.buffer[self.start];
        self.line += u64::from(byte == b'\r' || byte == b'\n' && !self.after_cr);
        self.start += 1;
        self.after_cr = byte == b'\r';
    }

    /// Passes over any of `bytes`, and gives the byte after them.
    pub(super) fn skip(&mut self, bytes: &[u8]) -> Result<Option<u8>, InputError> {
        loop {
            match self.peek()? {
                Some(byte) if bytes.contains(&byte) => self.step(),
                other => return Ok(other),
            }
        }
    }

    /// Passes over white space, and over the byte-order marks that joining files leaves in it.
    pub(super) fn skip_blank(&mut self) -> Result<Option<u8>, InputError> {
        loop {
            let next = self.skip(b" \t\r\n")?;
            if next == BYTE_ORDER_MARK.first().copied() {
                while self.unread().len() < BYTE_ORDER_MARK.len() && self.fill()? {}
            }
            if !self.unread().starts_with(BYTE_ORDER_MARK) {
                return Ok(next);
            }
            self.advance(BYTE_ORDER_MARK.len());
        }
    }

    /// Looks ahead from `from`, about as far as `within`, for what `search` finds.
    pub(super) fn find(
        &mut self,
        mut from: usize,
        within: usize,
        search: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<Option<usize>, InputError> {
        loop {
            if let Some(at) = search(&self.unread()[from..]) {
                return Ok(Some(from + at));
            }
            from = self.unread().len();
            if from > within || !self.fill()? {
                return Ok(None);
            }
        }
    }

    /// Reads a line without its LF or CRLF. A CR elsewhere is data.
    pub(super) fn raw_line(&mut self, max_bytes: usize) -> Result<Vec<u8>, InputError> {
        let end =
            self.find(0, max_bytes.saturating_add(1), |bytes| memchr::memchr(b'\n', bytes))?;
        let line = &self.unread()[..end.unwrap_or(self.unread().len())];
        let payload = line.strip_suffix(b"\r").unwrap_or(line).to_vec();
        if payload.len() > max_bytes {
            return Err(too_large(max_bytes));
        }
        self.advance(line.len() + usize::from(end.is_some()));
        self.line += 1;
        Ok(payload)
    }

    /// Adds to `error` what stands at the next byte, and its line unless that is `known_line`.
    pub(super) fn point_out(&mut self, mut error: InputError, known_line: u64) -> InputError {
        // A failure to read further only shortens the excerpt.
        self.find(0, EXCERPT_BYTES, |bytes| memchr::memchr2(b'\n', b'\r', bytes)).ok();
        let mut lines = self.unread().split(|byte| b"\r\n".contains(byte));
        let found = match lines.next().unwrap_or_default().utf8_chunks().next() {
            None if self.unread().is_empty() => "the end of the input".to_owned(),
            None => "the end of the line".to_owned(),
            Some(chunk) if chunk.valid().is_empty() => return InputError::encoding(),
            Some(chunk) => quote(chunk.valid()),
        };
        error.cause += &format!(", at {found}");
        if self.line != known_line {
            error.cause += &format!(" on line {}", self.line);
        }
        error
    }
}

pub(super) fn too_large(max_bytes: usize) -> InputError {
    let cause = format!("the message is larger than the limit of {max_bytes} bytes");
    InputError::new(
        ErrorKind::Limit,
        cause,
        "Split it, or store the body elsewhere and send a reference.",
    )
}
