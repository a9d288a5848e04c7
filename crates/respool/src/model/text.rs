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

/// `text` as PostgreSQL can store it: without NUL, and cut to about `max_bytes`.
pub(crate) fn storable(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let ellipsis = if kept.len() < text.len() { "…" } else { "" };
    kept.replace('\0', "\\0") + ellipsis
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
    fn stored_text_has_no_nul_and_is_cut_between_characters() {
        assert_eq!(storable("a\0éé", 5), "a\\0é…");
    }
}
