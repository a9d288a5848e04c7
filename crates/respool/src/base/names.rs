//! Names of streams and groups.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::code::Code;
use super::error::{Error, Result};
use super::passwords::without_passwords;

const MAX_NAME_BYTES: usize = 128;

/// A group's name with that of its stream.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct GroupName {
    pub(crate) stream: Arc<str>,
    pub(crate) group: Arc<str>,
}

impl GroupName {
    pub(crate) fn new(stream: &str, group: &str) -> Self {
        Self { stream: stream.into(), group: group.into() }
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group \"{}\" of stream \"{}\"", self.group, self.stream)
    }
}

/// Admits only names that need no quoting in a shell, so that printed commands can be pasted.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let fits = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "._-:".contains(c));
    if fits {
        return Ok(());
    }
    // Before the cut, which could take away what marks a password.
    let name = without_passwords(name);
    let shown = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    Err(Error::new(
        Code::InvalidName,
        format!("{shown:?} cannot be the name of a {what}"),
        "Use up to 128 bytes of letters, digits and . _ - : and begin with a letter, digit or _.",
    ))
}

/// The known name that `wanted` is most likely a misspelling of.
pub(crate) fn nearest<'a>(wanted: &str, known: &'a [String]) -> Option<&'a str> {
    let wanted = wanted[..wanted.floor_char_boundary(MAX_NAME_BYTES)].to_lowercase();
    known
        .iter()
        .map(|name| (strsim::jaro_winkler(&wanted, &name.to_lowercase()), name.as_str()))
        .filter(|&(likeness, _)| likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
