//! Tells one JSON array from JSON Lines whose first line is an array.
//!
//! Within one array, a line that ends a value can be followed only by punctuation. So if the
//! first line ends a value and the next starts one, the input is JSON Lines. Deciding before the
//! first message is yielded keeps a line's elements from being sent as messages.

use std::io::Read;

use super::super::error::InputError;
use super::source::{CHUNK, Source};

/// Looks ahead from an opening `[`, by little more than one message, and consumes nothing.
pub(super) fn is_one_array<R: Read>(
    source: &mut Source<R>,
    max_bytes: usize,
) -> Result<bool, InputError> {
    let within = max_bytes.saturating_add(CHUNK);
    let line_end = |bytes: &[u8]| memchr::memchr2(b'\n', b'\r', bytes);
    let Some(end) = source.find(0, within, line_end)? else { return Ok(true) };
    if matches!(source.unread()[..end].trim_ascii_end(), [.., b'[' | b'{' | b',' | b':']) {
        return Ok(true);
    }
    let text = |bytes: &[u8]| bytes.iter().position(|byte| !byte.is_ascii_whitespace());
    let next = source.find(end, within, text)?;
    Ok(next.is_none_or(|at| matches!(source.unread()[at], b',' | b':' | b']' | b'}')))
}
