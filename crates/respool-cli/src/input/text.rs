//! A whole small file as text.

use std::io::Read;

use super::decode::{CHUNK, Content, Decoder, UTF8_BOM};
use super::error::{ErrorKind, InputError};

/// Room for the positions or the plan of a stream with the most shares, as indented JSON.
const MAX_BYTES: usize = 16 << 20;

/// Reads UTF-8 or UTF-16, with every line ending in LF. `what` names the file, as in "a plan".
pub(crate) fn read_text(read: impl Read, what: &str) -> Result<String, InputError> {
    String::from_utf8(read_unchecked(read, what)?).map_err(|error| {
        let line = Lines::new(error.as_bytes()).at(error.utf8_error().valid_up_to());
        InputError::encoding("UTF-8").at(line)
    })
}

/// As [`read_text`], but bytes that are not UTF-8 pass, for a reader that may have no use for them.
pub(super) fn read_unchecked(read: impl Read, what: &str) -> Result<Vec<u8>, InputError> {
    let mut decoder = Decoder::new(read, Content::Text);
    let (mut text, mut chunk) = (Vec::new(), vec![0; CHUNK]);
    loop {
        let count = decoder.read(&mut chunk).map_err(|error| match error.kind {
            ErrorKind::Encoding => error.at(Lines::new(&with_lf(&text)).at_end()),
            _ => error,
        })?;
        if count == 0 {
            // An editor that does not know the mark adds a second one.
            return Ok(with_lf(text.strip_prefix(UTF8_BOM).unwrap_or(&text)));
        }
        if text.len() + count > MAX_BYTES {
            let cause = format!("{what} holds at most {} MiB", MAX_BYTES >> 20);
            let next_step = "Check that this is the right file.";
            return Err(InputError::new(ErrorKind::Limit, cause, next_step));
        }
        text.extend_from_slice(&chunk[..count]);
    }
}

fn with_lf(text: &[u8]) -> Vec<u8> {
    let mut lines = text.split(|&byte| byte == b'\r');
    let mut joined = lines.next().unwrap_or_default().to_vec();
    for line in lines {
        joined.push(b'\n');
        joined.extend_from_slice(line.strip_prefix(b"\n").unwrap_or(line));
    }
    joined
}

/// Gives the lines of rising offsets without counting from the top each time.
pub(super) struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    pub(super) fn at(&mut self, offset: usize) -> u64 {
        if let Some(passed) = self.text.get(self.offset..offset) {
            self.line += memchr::memchr_iter(b'\n', passed).count() as u64;
            self.offset = offset;
        }
        self.line
    }

    fn at_end(mut self) -> u64 {
        self.at(self.text.len())
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::super::testing::utf16le;
    use super::*;

    #[test]
    fn an_endless_file_is_read_no_further_than_the_limit() {
        for byte in *b"x\r " {
            let mut input = io::repeat(byte).take(u64::MAX);
            assert_eq!(read_text(&mut input, "a plan").unwrap_err().kind, ErrorKind::Limit);
            assert!(u64::MAX - input.limit() <= (MAX_BYTES + CHUNK) as u64);
        }
    }

    #[test]
    fn invalid_text_is_refused_by_line() {
        let half_a_pair = [utf16le("\u{feff}a\r\nb\r"), vec![0, 0xDC]].concat();
        for file in [b"a\r\nb\r\xE9".to_vec(), half_a_pair] {
            let error = read_text(&file[..], "a plan").unwrap_err();
            assert_eq!((error.kind, error.line), (ErrorKind::Encoding, Some(3)));
        }
    }
}
