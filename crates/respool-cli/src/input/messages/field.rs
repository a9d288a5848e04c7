//! Paths such as `customer.id`, and the key that the value at one stands for.

use std::fmt;
use std::str::FromStr;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::super::error::{ErrorKind, InputError, quote};

/// Field names joined by dots. A backslash makes the dot or backslash after it part of a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FieldPath {
    names: Vec<String>,
}

impl FieldPath {
    /// A table has no nesting, so a dot is part of a column's name.
    pub(super) fn flatten(&mut self) {
        self.names = vec![self.names.join(".")];
    }

    /// The text of this field in the JSON `message`.
    fn find<'a>(&self, message: &'a str) -> Option<&'a str> {
        self.names.iter().try_fold(message, |object, name| {
            serde_json::Deserializer::from_str(object).deserialize_map(Field(name)).ok()?
        })
    }

    /// The key that this field gives the JSON `message`. Null is no key.
    pub(super) fn key(&self, message: &str) -> Result<Option<String>, InputError> {
        const SCALAR: &str = "Name a field that holds a string, a number or a boolean.";
        let Some(json) = self.find(message) else {
            return Err(
                self.error("is missing", "Check the field's name, or add it to the message.")
            );
        };
        match json.as_bytes() {
            b"null" => Ok(None),
            [b'{', ..] => Err(self.error("is an object", SCALAR)),
            [b'[', ..] => Err(self.error("is an array", SCALAR)),
            [b'"', ..] => serde_json::from_str(json).map_err(|_| {
                self.error("holds half of a surrogate pair", "Complete or remove the `\\u` escape.")
            }),
            // Going through a float would merge ids that differ past the 17th digit.
            _ => Ok(Some(json.to_owned())),
        }
    }

    /// As [`Self::key`], but a message without one could be stored twice, so null is refused.
    pub(super) fn idempotency_key(&self, message: &str) -> Result<String, InputError> {
        self.key(message)?
            .ok_or_else(|| self.error("is null", "Give every message an idempotency key."))
    }

    fn error(&self, problem: &str, next_step: &'static str) -> InputError {
        let cause = format!("the field {} {problem}", quote(&self.to_string()));
        InputError::new(ErrorKind::Value, cause, next_step)
    }
}

/// Finds one field of an object, and decodes no other.
struct Field<'a>(&'a str);

impl<'de> Visitor<'de> for Field<'_> {
    type Value = Option<&'de str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        // Of repeated names the last counts, as it does for most consumers.
        while let Some((name, value)) = object.next_entry::<&RawValue, &RawValue>()? {
            if spells(name.get(), self.0) {
                found = Some(value.get());
            }
        }
        Ok(found)
    }
}

/// Whether a JSON string, quotes included, stands for `name`.
fn spells(json: &str, name: &str) -> bool {
    if json.contains('\\') {
        return serde_json::from_str::<String>(json).is_ok_and(|text| text == name);
    }
    json.trim_matches('"') == name
}

impl FromStr for FieldPath {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let invalid = || {
            let cause = format!("{} is not a field path", quote(text));
            let next_step =
                "Join names with dots, as in `customer.id`; write a dot in a name as `\\.`.";
            InputError::new(ErrorKind::Value, cause, next_step)
        };
        let (mut names, mut name) = (Vec::new(), String::new());
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            match c {
                '.' => names.push(std::mem::take(&mut name)),
                '\\' => name.push(chars.next().filter(|c| ".\\".contains(*c)).ok_or_else(invalid)?),
                _ => name.push(c),
            }
        }
        names.push(name);
        if names.iter().any(String::is_empty) { Err(invalid()) } else { Ok(Self { names }) }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = self.names.iter().map(|name| name.replace('\\', "\\\\").replace('.', "\\."));
        f.write_str(&escaped.collect::<Vec<_>>().join("."))
    }
}
