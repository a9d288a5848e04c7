//! Turns a file's bytes into UTF-8 with no byte-order mark, and recognises files that are not text.
//!
//! UTF-8 passes through unchecked, because the readers above know which bytes matter. Text before
//! a UTF-16 fault is delivered before the fault is, so that they can name its line.

use std::io::{self, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_16BE, UTF_16LE};

use super::error::{ErrorKind, InputError};

pub(super) const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
pub(super) const CHUNK: usize = 64 * 1024;

/// What the text holds, which decides how much evidence unmarked UTF-16 needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// JSON or CSV, where a zero byte has no other explanation.
    Text,
    /// Raw lines, which may hold a zero byte of their own.
    Bytes,
}

pub(super) struct Decoder<R> {
    read: R,
    content: Content,
    sniffed: bool,
    /// Bytes taken from `read` and not yet delivered.
    pending: Vec<u8>,
    /// A terminal reports its end once, so it must not be asked again.
    ended: bool,
    utf16: Option<encoding_rs::Decoder>,
    malformed: bool,
}

impl<R: Read> Decoder<R> {
    pub(super) fn new(read: R, content: Content) -> Self {
        let pending = Vec::new();
        Self { read, content, sniffed: false, pending, ended: false, utf16: None, malformed: false }
    }

    /// Delivers what is at hand, waiting only if that is nothing. Zero means the end.
    /// `out` must have room for one character, which is four bytes.
    pub(super) fn read(&mut self, out: &mut [u8]) -> Result<usize, InputError> {
        if !self.sniffed {
            self.sniffed = true;
            self.sniff()?;
        }
        if self.utf16.is_some() || self.malformed {
            return self.read_utf16(out);
        }
        if self.pending.is_empty() {
            return self.read_bytes(out);
        }
        let count = self.pending.len().min(out.len());
        out[..count].copy_from_slice(&self.pending[..count]);
        self.pending.drain(..count);
        Ok(count)
    }

    fn read_utf16(&mut self, out: &mut [u8]) -> Result<usize, InputError> {
        while !self.malformed {
            if self.pending.is_empty() {
                self.read_pending()?;
            }
            let Some(utf16) = &mut self.utf16 else { break };
            let (result, used, written) =
                utf16.decode_to_utf8_without_replacement(&self.pending, out, self.ended);
            self.pending.drain(..used);
            self.malformed = matches!(result, DecoderResult::Malformed(..));
            if self.ended && result == DecoderResult::InputEmpty {
                // A finished decoder panics when used again.
                self.utf16 = None;
                return Ok(written);
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Err(InputError::encoding("UTF-16"))
    }

    fn sniff(&mut self) -> Result<(), InputError> {
        // Four bytes settle it, but a shorter complete line must not wait for more.
        while !self.ended
            && !matches!(self.pending[..], [_, _, _, _, ..] | [1..=255, .., b'\n' | b'\r'])
        {
            self.read_pending()?;
        }
        if let Some(error) = foreign_format(&self.pending, self.content) {
            return Err(error);
        }
        let (encoding, mark) = match Encoding::for_bom(&self.pending) {
            Some((encoding, mark)) => (Some(encoding), mark),
            None => (unmarked_utf16(&self.pending, self.content), 0),
        };
        self.pending.drain(..mark);
        self.utf16 = encoding
            .filter(|&encoding| encoding == UTF_16LE || encoding == UTF_16BE)
            .map(Encoding::new_decoder_without_bom_handling);
        Ok(())
    }

    fn read_pending(&mut self) -> Result<(), InputError> {
        let mut chunk = [0; 8192];
        let count = self.read_bytes(&mut chunk)?;
        self.pending.extend_from_slice(&chunk[..count]);
        Ok(())
    }

    fn read_bytes(&mut self, out: &mut [u8]) -> Result<usize, InputError> {
        while !self.ended {
            match self.read.read(out) {
                Ok(0) => self.ended = true,
                Ok(count) => return Ok(count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(InputError::io(&error)),
            }
        }
        Ok(0)
    }
}

fn unmarked_utf16(head: &[u8], content: Content) -> Option<&'static Encoding> {
    let ascii = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let units = if content == Content::Text { 1 } else { 2 };
    let (pairs, _) = head.get(..units * 2)?.as_chunks::<2>();
    if pairs.iter().all(|&[low, high]| ascii(low) && high == 0) {
        Some(UTF_16LE)
    } else if pairs.iter().all(|&[high, low]| ascii(low) && high == 0) {
        Some(UTF_16BE)
    } else {
        None
    }
}

fn foreign_format(head: &[u8], content: Content) -> Option<InputError> {
    const UTF32: (&str, &str) = ("UTF-32 text", "Save the file as UTF-8.");
    let (what, next_step) = match head {
        [0x1F, 0x8B, ..] => ("gzip-compressed", "Unpack it first, with `gzip -dc FILE`."),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => {
            ("zstd-compressed", "Unpack it first, with `zstd -dc FILE`.")
        }
        [0xFD, b'7', b'z', b'X', ..] => ("xz-compressed", "Unpack it first, with `xz -dc FILE`."),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] if content == Content::Text => {
            ("bzip2-compressed", "Unpack it first, with `bzip2 -dc FILE`.")
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => (
            "a zip archive or a spreadsheet workbook",
            "Unpack the archive, or export the sheet as text.",
        ),
        [0xD0, 0xCF, 0x11, 0xE0, ..] => ("an Excel workbook", "Export the sheet as text."),
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => UTF32,
        [1..=127, 0, 0, 0, ..] | [0, 0, 0, 1..=127, ..] if content == Content::Text => UTF32,
        _ => return None,
    };
    Some(InputError::new(ErrorKind::Format, format!("the input is {what}"), next_step))
}
