//! The one error of this module. Text from the input enters it only through [`quote`] and
//! [`excerpt`].

use std::{fmt, io};

/// What went wrong, for choosing an exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// Reading failed. Every other kind is a fault in the input itself.
    Io,
    /// The bytes are not UTF-8 or UTF-16.
    Encoding,
    /// The JSON or CSV is malformed.
    Syntax,
    /// Size or nesting is past its limit.
    Limit,
    /// A field or cell is missing or unusable.
    Value,
}

/// Why an input was refused: where, the cause and the next step.
#[derive(Debug)]
pub(crate) struct InputError {
    pub(crate) kind: ErrorKind,
    /// Counted from 1. Absent when the fault is with the input as a whole.
    pub(crate) line: Option<u64>,
    pub(crate) cause: String,
    pub(crate) next_step: &'static str,
}

impl InputError {
    pub(super) fn new(kind: ErrorKind, cause: impl Into<String>, next_step: &'static str) -> Self {
        Self { kind, line: None, cause: cause.into(), next_step }
    }

    pub(super) fn at(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    pub(super) fn io(error: &io::Error) -> Self {
        let cause = format!("the input could not be read: {}", escape(error.to_string().chars()));
        Self::new(ErrorKind::Io, cause, "Check that it is a readable file or pipe.")
    }

    pub(super) fn encoding() -> Self {
        Self::new(ErrorKind::Encoding, "the input is not UTF-8 text", "Save it as UTF-8 text.")
    }

    /// What the parser objects to, without its position. It is never asked to read a value into a
    /// type, so its words do not quote the input.
    pub(super) fn json(error: &serde_json::Error, next_step: &'static str) -> Self {
        let message = error.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        Self::new(ErrorKind::Syntax, format!("invalid JSON: {problem}"), next_step)
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        write!(f, "{}. {}", self.cause, self.next_step)
    }
}

impl std::error::Error for InputError {}

/// A short excerpt that is safe to print on a terminal.
pub(super) fn quote(text: &str) -> String {
    format!("`{}`", excerpt(text, 48))
}

/// The first `shown` characters, safe to print. For a parser's message, which may quote its input.
pub(super) fn excerpt(text: &str, shown: usize) -> String {
    let text = respool::without_passwords(text);
    let more = if text.chars().nth(shown).is_some() { "..." } else { "" };
    escape(text.chars().take(shown)) + more
}

fn escape(text: impl Iterator<Item = char>) -> String {
    let mut safe = String::new();
    for c in text {
        match c {
            '"' | '\'' | '\\' => safe.push(c),
            // Covers direction overrides and other invisible characters as well as controls.
            _ => safe.extend(c.escape_debug()),
        }
    }
    safe
}
