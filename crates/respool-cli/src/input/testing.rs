//! Readers and encodings shared by this module's tests.

use std::io::{self, Read};

/// Delivers a few bytes at a time, with the interruptions of a real pipe.
pub(super) struct Trickle<'a>(pub(super) &'a [u8], pub(super) fastrand::Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.1.usize(0..12).min(out.len()) {
            0 => Err(io::ErrorKind::Interrupted.into()),
            count => self.0.read(&mut out[..count]),
        }
    }
}

/// Fails where a silent pipe would block, which shows a read that came too early.
pub(super) struct Stalled;

impl Read for Stalled {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("stalled"))
    }
}

pub(super) fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The text with each line ending: as plain UTF-8, and in each encoding that has a byte-order mark.
pub(super) fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let mut files = Vec::new();
    for ending in ["\n", "\r\n", "\r"] {
        let plain = text.replace('\n', ending);
        let marked = format!("\u{FEFF}{plain}");
        files.push(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
        files.extend([utf16le(&marked), marked.into_bytes(), plain.into_bytes()]);
    }
    files
}

/// Changes, adds or removes a few bytes.
pub(super) fn damage(bytes: &mut Vec<u8>, rng: &mut fastrand::Rng) {
    const LIKELY: &[u8] = b"{}[]\",:;\\ \t\n019.eE-+u\x1B\x00\xFF";
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..=bytes.len());
        let byte = if rng.bool() { LIKELY[rng.usize(..LIKELY.len())] } else { rng.u8(..) };
        let end = bytes.len().min(at + rng.usize(0..2));
        bytes.splice(at..end, rng.bool().then_some(byte));
    }
}
