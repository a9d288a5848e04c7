//! Durations as whole milliseconds, the form that they have in SQL and JSON.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::error::{Error, Result};

/// A hundred years: long enough for any setting, and safe to add to any time.
pub(crate) const LONGEST: Duration = Duration::from_secs(36_500 * 86_400);

pub(crate) fn of(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

pub(crate) fn check(what: &str, value: Duration, shortest: Duration) -> Result<()> {
    if (shortest..=LONGEST).contains(&value) {
        return Ok(());
    }
    Err(Error::invalid_setting(format!("{what} must be between {shortest:?} and 100 years")))
}

pub(crate) fn serialize<S: Serializer>(value: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    of(*value).serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Duration, D::Error> {
    u64::deserialize(source).map(Duration::from_millis)
}

pub(crate) mod optional {
    use super::{Deserialize, Deserializer, Duration, Serialize, Serializer, of};

    pub(crate) fn serialize<S: Serializer>(
        value: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        value.map(of).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        source: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(source)?.map(Duration::from_millis))
    }
}
