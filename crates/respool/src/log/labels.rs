//! What a message says about itself: its subject, its payload's version, and whether it is one.

use std::collections::HashMap;

use serde::Serialize;

use super::record::Layout;
use super::subject::check_subject;
use crate::base::code::Code;
use crate::base::error::{Error, Result};

/// PostgreSQL's `integer` is the limit.
const MAX_VERSION: u32 = i32::MAX.unsigned_abs();
/// The kind, the version in 4 bytes, and the subject's length.
const FIXED_BYTES: usize = 6;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Value = 0,
    Tombstone = 1,
    /// What is left of a message that was compacted or erased. No reader is given it.
    Stub = 2,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Label<'a> {
    pub(crate) kind: Kind,
    pub(crate) version: Option<u32>,
    pub(crate) subject: Option<&'a str>,
}

impl<'a> Label<'a> {
    /// The label at the start of `bytes`, and its length. `None` if it is damaged.
    pub(crate) fn read(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let &[kind, a, b, c, d, subject_bytes] = bytes.first_chunk::<FIXED_BYTES>()?;
        let kind = *[Kind::Value, Kind::Tombstone, Kind::Stub].get(usize::from(kind))?;
        let length = FIXED_BYTES + usize::from(subject_bytes);
        let subject = str::from_utf8(bytes.get(FIXED_BYTES..length)?).ok()?;
        let label = Self {
            kind,
            version: Some(u32::from_be_bytes([a, b, c, d])).filter(|&version| version > 0),
            subject: Some(subject).filter(|subject| !subject.is_empty()),
        };
        Some((label, length))
    }

    /// Appends a label that has been checked, or nothing if it has nothing to say.
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        if self != Self::default() {
            let subject = self.subject.unwrap_or_default();
            out.push(self.kind as u8);
            out.extend(self.version.unwrap_or(0).to_be_bytes());
            out.push(subject.len() as u8);
            out.extend_from_slice(subject.as_bytes());
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        self.subject.map_or(Ok(()), check_subject)?;
        self.version.map_or(Ok(()), |version| check_version(version, Code::InvalidMessage))
    }
}

pub(crate) fn check_version(version: u32, code: Code) -> Result<()> {
    if (1..=MAX_VERSION).contains(&version) {
        return Ok(());
    }
    Err(Error::new(code, format!("{version} is not a payload version"), "Count versions from 1."))
}

/// As `respool.labels`: message N has the subject and the version at `places[N]`, counted from 1,
/// or is a stub if that is 0.
#[derive(Default, Serialize)]
struct ChunkLabels<'a> {
    subjects: Vec<Option<&'a str>>,
    versions: Vec<Option<u32>>,
    places: Vec<usize>,
}

/// The labels of a chunk's body as JSON, unless no message has a subject or a version or is a stub.
pub(crate) fn of_chunk(mut body: &[u8]) -> Option<String> {
    let (mut labels, mut known) = (ChunkLabels::default(), HashMap::new());
    let mut says_anything = false;
    while let Some(record) = Layout::of(body) {
        body = &body[record.length()..];
        let Label { kind, version, subject } = record.label();
        says_anything |= kind == Kind::Stub || version.is_some() || subject.is_some();
        let add = || {
            labels.subjects.push(subject);
            labels.versions.push(version);
            labels.subjects.len()
        };
        let place = if kind == Kind::Stub {
            0
        } else {
            *known.entry((subject, version)).or_insert_with(add)
        };
        labels.places.push(place);
    }
    serde_json::to_string(&labels).ok().filter(|_| says_anything)
}
