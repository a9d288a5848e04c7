//! Subjects, and the patterns that choose among them. `sql/labels.sql` has the same rules.

use super::draft::check_size;
use super::labels::{Kind, Label};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::text::storable;

const MAX_BYTES: usize = 255;
const MAX_PATTERNS: usize = 64;

fn is_word(word: &str) -> bool {
    let is_forbidden = |c: char| c.is_ascii_control() || " *>".contains(c);
    !word.is_empty() && !word.contains(is_forbidden)
}

pub(crate) fn check_subject(subject: &str) -> Result<()> {
    check_size("subject", subject.len(), MAX_BYTES)?;
    if subject.split('.').all(is_word) {
        return Ok(());
    }
    Err(Error::new(
        Code::InvalidMessage,
        format!("{subject:?} is not a subject"),
        "Write words with dots between them, and no spaces, `*` or `>`: order.paid, say.",
    ))
}

pub(crate) fn check_patterns(patterns: &[String]) -> Result<()> {
    if patterns.len() > MAX_PATTERNS {
        let cause = format!("there are more than {MAX_PATTERNS} patterns");
        let next_step = "Cover several with one, such as order.>";
        return Err(Error::new(Code::InvalidSetting, cause, next_step));
    }
    let is_pattern = |pattern: &str| {
        let mut words = pattern.strip_suffix(".>").unwrap_or(pattern).split('.');
        pattern.len() <= MAX_BYTES
            && (pattern == ">" || words.all(|word| word == "*" || is_word(word)))
    };
    let Some(bad) = patterns.iter().find(|pattern| !is_pattern(pattern)) else { return Ok(()) };
    Err(Error::new(
        Code::InvalidSetting,
        format!("{:?} is not a pattern of up to {MAX_BYTES} bytes", storable(bad, 80)),
        "Write words with dots between them. `*` is one word, and a last `>` is one or more: \
         order.*.paid or order.>",
    ))
}

fn matches(pattern: &str, subject: &str) -> bool {
    let mut words = subject.split('.');
    for wanted in pattern.split('.') {
        match words.next() {
            Some(_) if wanted == ">" => return true,
            Some(word) if wanted == "*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}

/// Whether a reader with `patterns` is given this message. With none, it gets all but stubs.
pub(crate) fn is_visible(label: Label<'_>, patterns: &[String]) -> bool {
    let is_wanted = |subject| patterns.iter().any(|pattern| matches(pattern, subject));
    label.kind != Kind::Stub && (patterns.is_empty() || label.subject.is_some_and(is_wanted))
}

pub(crate) fn owned(patterns: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    patterns.into_iter().map(Into::into).collect()
}
