//! Comparing settings, so that a change names only what it changes.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::group::status::Registered;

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
