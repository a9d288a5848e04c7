//! A whole small file as text.

use std::io::Read;

use super::decode::{CHUNK, Content, Decoder};
use super::error::{ErrorKind, InputError};

/// Reads at most `max_bytes` of UTF-8 or UTF-16.
pub(crate) fn read_text(read: impl Read, max_bytes: u64) -> Result<String, InputError> {
    let mut decoder = Decoder::new(read, Content::Text);
    let (mut text, mut chunk) = (Vec::new(), vec![0; CHUNK]);
    while let count @ 1.. = decoder.read(&mut chunk)? {
        text.extend_from_slice(&chunk[..count]);
        if text.len() as u64 > max_bytes {
            let cause = format!("such a file holds at most {} MiB", max_bytes >> 20);
            return Err(InputError::new(
                ErrorKind::Limit,
                cause,
                "Check that this is the right file.",
            ));
        }
    }
    String::from_utf8(text).map_err(|_| InputError::encoding("UTF-8"))
}
