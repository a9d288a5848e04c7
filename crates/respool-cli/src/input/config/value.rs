//! Single values of a configuration, read by the parsers of the flags.

use std::time::Duration;

use respool::Position;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{output, values};

/// A value with the spelling that its flag takes.
pub(super) trait Spelled: Sized {
    fn read(text: &str) -> Result<Self, String>;
    fn write(&self) -> toml::Value;
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Flag<T>(pub(super) T);

impl<'de, T: Spelled> Deserialize<'de> for Flag<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        T::read(text.trim()).map(Self).map_err(D::Error::custom)
    }
}

impl<T: Spelled> Serialize for Flag<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.write().serialize(serializer)
    }
}

impl Spelled for Duration {
    fn read(text: &str) -> Result<Self, String> {
        values::duration(text)
    }

    fn write(&self) -> toml::Value {
        output::duration(*self).into()
    }
}

/// A number of bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Size(pub(super) u64);

impl Spelled for Size {
    fn read(text: &str) -> Result<Self, String> {
        values::size(text).map(Self)
    }

    fn write(&self) -> toml::Value {
        values::exact_size(self.0).into()
    }
}

/// A count, or so many a second.
impl Spelled for u32 {
    fn read(text: &str) -> Result<Self, String> {
        text.trim_end_matches("/s").parse().map_err(|_| "write a whole number, as in 16".to_owned())
    }

    fn write(&self) -> toml::Value {
        (*self).into()
    }
}

impl Spelled for Position {
    fn read(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error: respool::Error| error.cause().to_owned())
    }

    fn write(&self) -> toml::Value {
        self.to_string().into()
    }
}

/// A limit that can be lifted.
impl<T: Spelled> Spelled for Option<T> {
    fn read(text: &str) -> Result<Self, String> {
        values::limit(text, T::read).map(|limit| limit.0)
    }

    fn write(&self) -> toml::Value {
        self.as_ref().map_or_else(|| "none".into(), T::write)
    }
}

/// One pattern, or a list of them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "write a pattern in quotes, or a list of them")]
pub(super) enum Patterns {
    One(String),
    Many(Vec<String>),
}

impl Patterns {
    pub(super) fn to_vec(&self) -> Vec<String> {
        match self {
            Self::One(pattern) => vec![pattern.clone()],
            Self::Many(patterns) => patterns.clone(),
        }
    }
}
