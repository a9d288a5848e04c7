//! A window on the decoded input that counts lines and copies out the value being read.
//!
//! It asks for more input only when it has none, and checks the size limit before it does. That
//! keeps a slow pipe prompt and an endless value bounded.

use std::io::Read;

use super::super::decode::{CHUNK, Content, Decoder};
use super::super::error::{ErrorKind, InputError};

/// Why scanning stopped. Small, because every step of the scanner returns it.
#[derive(Debug)]
pub(super) enum Fault {
    /// The next byte is not this.
    Expected(&'static str),
    TooDeep,
    Input(Box<InputError>),
}

impl From<InputError> for Fault {
    fn from(error: InputError) -> Self {
        Self::Input(Box::new(error))
    }
}

pub(super) struct Source<R> {
    decoder: Decoder<R>,
    buffer: Vec<u8>,
    next: usize,
    end: usize,
    line: u64,
    /// Whether the last line break was a CR with nothing read since, so that an LF completes it.
    after_cr: bool,
    /// Where the bytes that still have to be copied to `held` start.
    mark: Option<usize>,
    held: Vec<u8>,
    max_bytes: usize,
}

impl<R: Read> Source<R> {
    pub(super) fn new(read: R, content: Content, max_bytes: usize) -> Self {
        Self {
            decoder: Decoder::new(read, content),
            buffer: Vec::new(),
            next: 0,
            end: 0,
            line: 1,
            after_cr: false,
            mark: None,
            held: Vec::new(),
            max_bytes,
        }
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    #[inline]
    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.next..self.end]
    }

    #[inline]
    pub(super) fn advance(&mut self, count: usize) {
        self.next += count;
    }

    #[inline]
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Fault> {
        if self.next == self.end && !self.fill()? {
            return Ok(None);
        }
        Ok(Some(self.buffer[self.next]))
    }

    /// Skips spaces and tabs, and returns the byte after them.
    pub(super) fn skip_spaces(&mut self) -> Result<Option<u8>, Fault> {
        loop {
            match self.peek()? {
                Some(b' ' | b'\t') => self.next += 1,
                other => return Ok(other),
            }
        }
    }

    /// Skips all whitespace, and returns the byte after it.
    pub(super) fn skip_blank(&mut self) -> Result<Option<u8>, Fault> {
        loop {
            let byte = self.peek()?;
            let after_cr = std::mem::replace(&mut self.after_cr, byte == Some(b'\r'));
            match byte {
                Some(b' ' | b'\t') => {}
                Some(b'\n') if after_cr => {}
                Some(b'\n' | b'\r') => self.line += 1,
                other => return Ok(other),
            }
            self.next += 1;
        }
    }

    /// Reads a line without its LF or CRLF, or nothing at the end of the input.
    pub(super) fn raw_line(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let mut line = Vec::new();
        if self.peek()?.is_none() {
            return Ok(None);
        }
        loop {
            let unread = self.unread();
            let found = memchr::memchr(b'\n', unread);
            line.extend_from_slice(&unread[..found.unwrap_or(unread.len())]);
            self.advance(found.map_or(unread.len(), |at| at + 1));
            let length = line.len() - usize::from(line.ends_with(b"\r"));
            self.check_size(length)?;
            if found.is_some() || !self.fill()? {
                line.truncate(length);
                self.line += 1;
                return Ok(Some(line));
            }
        }
    }

    /// Starts a new value at the next byte.
    pub(super) fn start_value(&mut self) {
        self.held.clear();
        self.resume();
    }

    /// Keeps the bytes from here on.
    pub(super) fn resume(&mut self) {
        self.mark = Some(self.next);
    }

    /// Stops keeping bytes, and returns the value so far.
    pub(super) fn pause(&mut self) -> Result<&mut Vec<u8>, Fault> {
        self.value()?;
        self.mark = None;
        Ok(&mut self.held)
    }

    /// The value so far.
    pub(super) fn value(&mut self) -> Result<&[u8], Fault> {
        if let Some(mark) = self.mark {
            self.check_size(self.offset())?;
            self.held.extend_from_slice(&self.buffer[mark..self.next]);
            self.resume();
        }
        Ok(&self.held)
    }

    /// The length of the value so far.
    #[inline]
    pub(super) fn offset(&self) -> usize {
        self.held.len() + self.mark.map_or(0, |mark| self.next - mark)
    }

    /// Adds to the unread bytes, or returns false at the end of the input.
    #[cold]
    pub(super) fn fill(&mut self) -> Result<bool, Fault> {
        self.value()?;
        if self.next > 0 {
            self.buffer.copy_within(self.next..self.end, 0);
            self.end -= self.next;
            self.next = 0;
            self.mark = self.mark.map(|_| 0);
        }
        if self.buffer.len() < self.end + CHUNK {
            self.buffer.resize(self.end + CHUNK, 0);
        }
        let count = self.decoder.read(&mut self.buffer[self.end..])?;
        self.end += count;
        Ok(count > 0)
    }

    fn check_size(&self, length: usize) -> Result<(), Fault> {
        if length <= self.max_bytes {
            return Ok(());
        }
        let cause = format!("the message is larger than the limit of {} bytes", self.max_bytes);
        let next_step = "Split it, or store the body elsewhere and send a reference.";
        Err(InputError::new(ErrorKind::Limit, cause, next_step).into())
    }
}

impl Source<std::io::Empty> {
    /// A source over bytes that are decoded and within the limit already.
    pub(super) fn over(bytes: &[u8]) -> Self {
        let empty = Self::new(std::io::empty(), Content::Bytes, usize::MAX);
        Self { buffer: bytes.to_vec(), end: bytes.len(), ..empty }
    }
}
