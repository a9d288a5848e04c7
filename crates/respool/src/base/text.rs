//! Making other people's text safe to show and to store.

use std::fmt::{self, Write};

/// Displays text with control and direction-changing characters escaped, so that it cannot take
/// over a terminal or forge a line of a log.
#[derive(Debug, Clone, Copy)]
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

/// Displays text as one word of a POSIX shell, quoted only if it has to be.
pub(crate) struct ShellWord<'a>(pub(crate) &'a str);

impl fmt::Display for ShellWord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_alphanumeric() || "._-:/@".contains(c);
        if !self.0.is_empty() && self.0.chars().all(is_plain) {
            return f.write_str(self.0);
        }
        write!(f, "'{}'", self.0.replace('\'', r"'\''"))
    }
}

/// `text` as PostgreSQL can store it: without NUL, and cut to about `max_bytes`.
pub(crate) fn storable(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let ellipsis = if kept.len() < text.len() { "…" } else { "" };
    kept.replace('\0', "\\0") + ellipsis
}

/// Why somebody did something, as the history keeps it.
pub(crate) fn storable_reason(reason: &str) -> String {
    storable(reason, 4096)
}

/// An error with all its causes.
pub(crate) fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).take(16) {
        let cause = cause.to_string();
        // Many errors already quote their source.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_are_escaped_and_letters_are_not() {
        assert_eq!(Printable("é\x1b[2J\n\u{202e}").to_string(), "é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn a_shell_reads_a_word_back_as_it_was() {
        for word in ["", "db:5432/shop", "a b", "it's", "$(echo x) `y` \\ \" * ~ ; #", "é\n"] {
            let script = format!("set -- {}; printf %s \"$#$1\"", ShellWord(word));
            let read = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(read.stdout).unwrap(), format!("1{word}"));
        }
    }

    #[test]
    fn stored_text_has_no_nul_and_is_cut_between_characters() {
        assert_eq!(storable("a\0éé", 5), "a\\0é…");
    }
}
