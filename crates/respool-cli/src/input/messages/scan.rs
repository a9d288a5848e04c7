//! Checks one JSON value and finds the wanted fields in it, in a single pass.
//!
//! A general parser will not do here: it either reads a pipe a byte at a time or needs the whole
//! value first, and where a value ends is the very thing to find out.

use std::io::Read;
use std::ops::Range;

use super::field::{FieldPath, names_match};
use super::source::{Fault, Source};

pub(super) const MAX_DEPTH: usize = 128;

/// What is left of each wanted path at some point in a value.
type Wanted<'a> = [Option<&'a [String]>; 2];
/// Where each wanted field lies in the payload.
pub(super) type Found = [Option<Range<usize>>; 2];

/// Reads the value at the source's next byte, and returns its payload and fields.
pub(super) fn scan<R: Read>(
    source: &mut Source<R>,
    paths: [Option<&FieldPath>; 2],
) -> Result<(Vec<u8>, Found), Fault> {
    source.start_value();
    let mut scanner = Scanner { source, spans_lines: false, found: [None, None] };
    scanner.value(0, paths.map(|path| path.map(FieldPath::names)))?;
    let payload = scanner.source.pause()?.clone();
    if scanner.spans_lines && paths.iter().any(Option::is_some) {
        // Compacting moved the fields of the first line. The payload is one line now.
        return scan(&mut Source::over(&payload), paths);
    }
    Ok((payload, scanner.found))
}

struct Scanner<'a, R> {
    source: &'a mut Source<R>,
    spans_lines: bool,
    found: Found,
}

impl<R: Read> Scanner<'_, R> {
    #[inline]
    fn value(&mut self, depth: usize, wanted: Wanted<'_>) -> Result<(), Fault> {
        match self.source.peek()? {
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b'{' | b'[') if depth == MAX_DEPTH => Err(Fault::TooDeep),
            Some(b'{') => self.object(depth + 1, wanted),
            Some(b'[') => self.array(depth + 1),
            Some(b't') => self.word(b"true", "`true`"),
            Some(b'f') => self.word(b"false", "`false`"),
            Some(b'n') => self.word(b"null", "`null`"),
            _ => Err(Fault::Expected("a value")),
        }
    }

    fn object(&mut self, depth: usize, wanted: Wanted<'_>) -> Result<(), Fault> {
        let searching = wanted.iter().any(Option::is_some);
        self.source.advance(1);
        if self.token(b'}')? {
            return Ok(());
        }
        loop {
            if self.skip_whitespace()? != Some(b'"') {
                return Err(Fault::Expected("a field name in double quotes"));
            }
            let name_start = self.source.offset();
            self.string()?;
            let inner = if searching { self.descend(name_start, wanted)? } else { [None, None] };
            if !self.token(b':')? {
                return Err(Fault::Expected("`:`"));
            }
            self.skip_whitespace()?;
            let start = self.source.offset();
            self.value(depth, inner.map(|rest| rest.filter(|rest| !rest.is_empty())))?;
            for (found, rest) in self.found.iter_mut().zip(inner) {
                if matches!(rest, Some([])) {
                    *found = Some(start..self.source.offset());
                }
            }
            if !self.token(b',')? {
                return self.close(b'}', "`,` or `}`");
            }
        }
    }

    /// Follows each path through the field name just read.
    fn descend<'p>(&mut self, start: usize, wanted: Wanted<'p>) -> Result<Wanted<'p>, Fault> {
        let name = &self.source.value()?[start..];
        let mut inner = [None, None];
        for (index, path) in wanted.into_iter().enumerate() {
            if let Some([first, rest @ ..]) = path
                && names_match(name, first)
            {
                // Of repeated names the last counts, as it does for most consumers.
                self.found[index] = None;
                inner[index] = Some(rest);
            }
        }
        Ok(inner)
    }

    fn array(&mut self, depth: usize) -> Result<(), Fault> {
        self.source.advance(1);
        if self.token(b']')? {
            return Ok(());
        }
        loop {
            self.skip_whitespace()?;
            self.value(depth, [None, None])?;
            if !self.token(b',')? {
                return self.close(b']', "`,` or `]`");
            }
        }
    }

    fn close(&mut self, bracket: u8, expected: &'static str) -> Result<(), Fault> {
        if self.token(bracket)? { Ok(()) } else { Err(Fault::Expected(expected)) }
    }

    #[inline]
    fn string(&mut self) -> Result<(), Fault> {
        self.source.advance(1);
        loop {
            self.source.advance(plain_prefix(self.source.unread()));
            match self.source.peek()? {
                Some(b'"') => {
                    self.source.advance(1);
                    return Ok(());
                }
                Some(b'\\') => self.escape()?,
                None | Some(b'\n' | b'\r') => return Err(Fault::Expected("a closing `\"`")),
                Some(0..0x20) => return Err(Fault::Expected("control characters to be escaped")),
                Some(_) => {}
            }
        }
    }

    fn escape(&mut self) -> Result<(), Fault> {
        self.source.advance(1);
        if self.take(|byte| b"\"\\/bfnrt".contains(&byte))? {
            return Ok(());
        }
        if !self.take(|byte| byte == b'u')? {
            return Err(Fault::Expected("an escape such as `\\\\` or `\\n` after the backslash"));
        }
        for _ in 0..4 {
            if !self.take(|byte| byte.is_ascii_hexdigit())? {
                return Err(Fault::Expected("four hexadecimal digits after `\\u`"));
            }
        }
        Ok(())
    }

    fn number(&mut self) -> Result<(), Fault> {
        self.take(|byte| byte == b'-')?;
        if !self.take(|byte| byte == b'0')? {
            self.digits()?;
        }
        if self.take(|byte| byte == b'.')? {
            self.digits()?;
        }
        if self.take(|byte| matches!(byte, b'e' | b'E'))? {
            self.take(|byte| matches!(byte, b'+' | b'-'))?;
            self.digits()?;
        }
        Ok(())
    }

    #[inline]
    fn digits(&mut self) -> Result<(), Fault> {
        if !self.take(|byte| byte.is_ascii_digit())? {
            return Err(Fault::Expected("a digit"));
        }
        while self.take(|byte| byte.is_ascii_digit())? {}
        Ok(())
    }

    fn word(&mut self, word: &[u8], expected: &'static str) -> Result<(), Fault> {
        for &letter in word {
            if !self.take(|byte| byte == letter)? {
                return Err(Fault::Expected(expected));
            }
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, accept: impl Fn(u8) -> bool) -> Result<bool, Fault> {
        let taken = self.source.peek()?.is_some_and(accept);
        if taken {
            self.source.advance(1);
        }
        Ok(taken)
    }

    #[inline]
    fn token(&mut self, token: u8) -> Result<bool, Fault> {
        let taken = self.skip_whitespace()? == Some(token);
        if taken {
            self.source.advance(1);
        }
        Ok(taken)
    }

    #[inline]
    fn skip_whitespace(&mut self) -> Result<Option<u8>, Fault> {
        match self.source.peek()? {
            Some(..=b' ') => self.whitespace(),
            other => Ok(other),
        }
    }

    /// Keeps whitespace until the value turns out to span lines, and from then on drops it.
    fn whitespace(&mut self) -> Result<Option<u8>, Fault> {
        if !self.spans_lines {
            match self.source.skip_spaces()? {
                Some(b'\n' | b'\r') => self.spans_lines = true,
                other => return Ok(other),
            }
            compact(self.source.pause()?);
        }
        self.source.pause()?;
        let next = self.source.skip_blank()?;
        self.source.resume();
        Ok(next)
    }
}

/// Removes the whitespace outside strings from the checked start of a value.
fn compact(json: &mut Vec<u8>) {
    let (mut in_string, mut escaped) = (false, false);
    json.retain(|&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    });
}

/// Counts the bytes before the first quote, backslash or control character.
///
/// Most strings are too short to repay a vector search, so this tests eight bytes in one word.
#[inline]
fn plain_prefix(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte under `limit`. Borrows disturb only later bytes.
    let under = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| under(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        let special = under(word, 0x20) | equal(word, b'"') | equal(word, b'\\');
        if special != 0 {
            return index * 8 + special.trailing_zeros() as usize / 8;
        }
    }
    let plain = tail.iter().take_while(|byte| !matches!(byte, 0..0x20 | b'"' | b'\\'));
    words.len() * 8 + plain.count()
}
