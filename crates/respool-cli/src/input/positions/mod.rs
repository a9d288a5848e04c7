//! A group's positions as a file: written by `group export`, read by `move --from-file`.
//!
//! A misread position skips or repeats messages, so every row is either understood or refused.

mod json;
mod number;
mod offsets;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod write;

use std::io::Read;

use super::error::InputError;
use super::text::{Lines, read_unchecked};
pub(crate) use offsets::read_offsets;
pub(crate) use write::{write_csv, write_json};

/// Where a group stands. A file need not name its stream and group, nor list every share.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Positions {
    pub(crate) stream: Option<String>,
    pub(crate) group: Option<String>,
    /// In the order of the file.
    pub(crate) shares: Vec<SharePosition>,
}

/// Where a group stands on one share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SharePosition {
    /// The line it was read from, counted from 1. Writing ignores it.
    pub(crate) line: u64,
    pub(crate) share: u16,
    /// The id from which reading goes on.
    pub(crate) position: u64,
    pub(crate) unread: Option<u64>,
}

/// Reads CSV or JSON for a stream whose shares are `0..share_count`.
pub(crate) fn read_positions(read: impl Read, share_count: u16) -> Result<Positions, InputError> {
    let text = read_unchecked(read, "a positions file")?;
    let mut rows = rows::Rows::new(share_count);
    match text.trim_ascii_start() {
        [] => {}
        [b'{' | b'[', ..] => json::read(&text, &mut rows)?,
        _ => table::read(&text, &mut rows)?,
    }
    rows.finish()
}
