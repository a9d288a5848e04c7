//! Reading TOML, with every fault named by its line.

use serde::de::DeserializeOwned;

use super::error::{ErrorKind, InputError, excerpt};
use super::text::Lines;

pub(super) struct TomlFile {
    pub(super) text: String,
    pub(super) next_step: &'static str,
}

impl TomlFile {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            // What a word processor or a web page leaves behind looks right on the screen.
            let cause = match self.text.get(offset..).and_then(|rest| rest.chars().next()) {
                Some(odd) if !odd.is_ascii() && !odd.is_alphanumeric() => {
                    format!("U+{:04X} is no plain space or quote", u32::from(odd))
                }
                _ => excerpt(error.message(), 400),
            };
            self.fault(ErrorKind::Syntax, cause, offset)
        })
    }

    pub(super) fn fault(&self, kind: ErrorKind, cause: String, offset: usize) -> InputError {
        InputError::new(kind, cause, self.next_step).at(Lines::new(self.text.as_bytes()).at(offset))
    }
}
