//! The outcome of registering, and comparing settings so that a change names only what it changes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::base::fields::known_fields;

/// The outcome of registering a stream or a group.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Registered<Config> {
    /// If not, it existed already, and a group's start was not used.
    pub created: bool,
    /// The stored settings. They win over those that were given, except over one-way effects.
    #[serde(deserialize_with = "known_fields", bound(deserialize = "Config: DeserializeOwned"))]
    pub config: Config,
    /// The settings whose stored value differs from the given one.
    #[serde(default)]
    pub differing: Vec<String>,
}

/// The settings of `new` that `old` has otherwise, by their stored names.
pub(crate) fn changes<Config: Serialize>(old: &Config, new: &Config) -> Map<String, Value> {
    let (old, Value::Object(mut new)) = (json!(old), json!(new)) else { return Map::new() };
    new.retain(|name, value| old.get(name) != Some(value));
    new
}

/// Notes, and warns of, the `given` settings that the stored ones override.
pub(crate) fn note_differences<Config: Serialize>(
    registered: &mut Registered<Config>,
    given: &Config,
    name: &str,
) {
    registered.differing = changes(&registered.config, given).keys().cloned().collect();
    if !registered.differing.is_empty() {
        let settings = registered.differing.join(", ");
        tracing::warn!(name, settings, "the stored settings differ from the given ones, and win");
    }
}
