//! Tells one JSON array from JSON Lines whose first line is an array.
//!
//! Within one array, a line that ends a value can be followed only by punctuation. So if the
//! first line ends a value and the next starts one, the input is JSON Lines. Deciding before the
//! first message is yielded keeps a line's elements from being sent as messages.

use std::io::Read;

use super::super::decode::CHUNK;
use super::super::error::InputError;
use super::explain::explain;
use super::source::Source;

/// Looks ahead from an opening `[`, by little more than one message, and consumes nothing.
pub(super) fn is_one_array<R: Read>(
    source: &mut Source<R>,
    max_bytes: usize,
) -> Result<bool, InputError> {
    let window = max_bytes.saturating_add(CHUNK);
    let is_text = |byte: &u8| !byte.is_ascii_whitespace();
    let line_end = |bytes: &[u8]| memchr::memchr2(b'\n', b'\r', bytes);
    let Some(end) = find(source, 0, window, line_end)? else { return Ok(true) };
    if matches!(source.unread()[..end].trim_ascii_end(), [.., b'[' | b'{' | b',' | b':']) {
        return Ok(true);
    }
    let next = find(source, end, window, |bytes| bytes.iter().position(is_text))?;
    Ok(next.is_none_or(|at| matches!(source.unread()[at], b',' | b':' | b']' | b'}')))
}

fn find<R: Read>(
    source: &mut Source<R>,
    mut from: usize,
    window: usize,
    search: impl Fn(&[u8]) -> Option<usize>,
) -> Result<Option<usize>, InputError> {
    loop {
        if let Some(at) = search(&source.unread()[from..]) {
            return Ok(Some(from + at));
        }
        from = source.unread().len();
        if from > window {
            return Ok(None);
        }
        match source.fill() {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(fault) => {
                // The fault lies past everything looked at so far.
                let breaks = memchr::memchr_iter(b'\n', source.unread()).count() as u64;
                let line = source.line() + breaks;
                return Err(explain(fault, source, line, None));
            }
        }
    }
}
