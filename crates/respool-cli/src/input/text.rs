//! Bytes as text, and a whole small file at once.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::error::{ErrorKind, InputError};

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
/// Room for the positions or the plan of a stream with the most shares, as indented JSON.
const MAX_BYTES: usize = 16 << 20;

/// Honours a byte-order mark. Without one the bytes pass unchecked, since a raw line may be binary.
pub(super) fn decoded(read: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(read)
}

/// Reads a file with every line ending in LF. `what` names the file, as in "a plan".
pub(crate) fn read_text(read: impl Read, what: &str) -> Result<String, InputError> {
    String::from_utf8(read_unchecked(read, what)?).map_err(|error| {
        let line = Lines::new(error.as_bytes()).at(error.utf8_error().valid_up_to());
        InputError::encoding().at(line)
    })
}

/// As [`read_text`], but bytes that are not UTF-8 pass, for a reader that may have no use for them.
pub(super) fn read_unchecked(read: impl Read, what: &str) -> Result<Vec<u8>, InputError> {
    let mut text = Vec::new();
    let mut bounded = decoded(read).take(MAX_BYTES as u64 + 1);
    bounded.read_to_end(&mut text).map_err(|error| InputError::io(&error))?;
    if text.len() > MAX_BYTES {
        let cause = format!("{what} holds at most {} MiB", MAX_BYTES >> 20);
        return Err(InputError::new(ErrorKind::Limit, cause, "Check that this is the right file."));
    }
    // An editor that does not know the mark adds a second one.
    Ok(with_lf(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text)))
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
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn an_endless_file_is_read_no_further_than_the_limit() {
        for byte in *b"x\r " {
            let mut input = io::repeat(byte).take(u64::MAX);
            assert_eq!(read_text(&mut input, "a plan").unwrap_err().kind, ErrorKind::Limit);
            assert_eq!(u64::MAX - input.limit(), MAX_BYTES as u64 + 1);
        }
    }

    #[test]
    fn invalid_text_is_refused_by_line() {
        let error = read_text(&b"a\r\nb\r\xE9"[..], "a plan").unwrap_err();
        assert_eq!((error.kind, error.line), (ErrorKind::Encoding, Some(3)));
    }
}
