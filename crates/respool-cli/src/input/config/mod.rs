//! All settings as a TOML file: written by `config export`, read by `config diff` and `apply`.
//!
//! Settings have the names and spellings of the flags. One that is left out has its default, and a
//! misspelt one is refused.

mod tables;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::io::{self, Read};

use respool::Config;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use self::tables::{GroupTable, PolicyTable, ScheduleTable, StreamTable};
use super::error::{ErrorKind, InputError, excerpt};
use super::text::read_text;
use super::toml_file::TomlFile;

const HEADING: &str = "# Streams, groups, policies and schedules, for `respool config apply`.\n";
const NEXT_STEP: &str = "Write it as `respool config export` does.";

/// A table's name knows its line.
type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConfigFile {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    stream: Named<StreamTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    schedule: Named<ScheduleTable>,
}

impl ConfigFile {
    pub(crate) fn of(config: &Config) -> Self {
        let named = |name: &str| Spanned::new(0..0, name.to_owned());
        let mut file = Self::default();
        for (stream, settings) in config.streams() {
            let mut table = StreamTable::of(settings);
            table.policy = config.policy(stream, None).map(PolicyTable::of);
            for (group, settings) in config.groups(stream) {
                let mut own = GroupTable::of(settings);
                own.policy = config.policy(stream, Some(group)).map(PolicyTable::of);
                table.group.insert(named(group), own);
            }
            file.stream.insert(named(stream), table);
        }
        file.schedule.extend(
            config.schedules().map(|(name, schedule)| (named(name), ScheduleTable::of(schedule))),
        );
        file
    }

    pub(crate) fn to_toml(&self) -> io::Result<String> {
        Ok(format!("{HEADING}\n{}", toml::to_string(self).map_err(io::Error::other)?))
    }
}

pub(crate) fn read_config(read: impl Read) -> Result<Config, InputError> {
    let source = TomlFile { text: read_text(read, "a configuration")?, next_step: NEXT_STEP };
    // As from an export that has failed at the other end of a pipe.
    if source.text.trim().is_empty() {
        return Err(InputError::new(ErrorKind::Value, "the configuration is empty", NEXT_STEP));
    }
    let file: ConfigFile = source.parse()?;
    let at = |name: &Spanned<String>, cause: &str| {
        source.fault(
            ErrorKind::Value,
            format!("in {}: {}", excerpt(name.get_ref(), 128), excerpt(cause, 300)),
            name.span().start,
        )
    };

    let mut config = Config::default();
    for (name, table) in &file.stream {
        let (stream, refused) = (name.get_ref(), |error: respool::Error| at(name, error.cause()));
        config.add_stream(stream, table.settings()).map_err(refused)?;
        if let Some(policy) = &table.policy {
            config.add_policy(stream, None, policy.settings()).map_err(refused)?;
        }
        for (name, table) in &table.group {
            let (group, refused) =
                (name.get_ref(), |error: respool::Error| at(name, error.cause()));
            let settings = table.settings().map_err(|cause| at(name, cause))?;
            config.add_group(stream, group, settings).map_err(refused)?;
            if let Some(policy) = &table.policy {
                config.add_policy(stream, Some(group), policy.settings()).map_err(refused)?;
            }
        }
    }
    for (name, table) in &file.schedule {
        let settings = table.settings().map_err(|cause| at(name, &cause))?;
        config.add_schedule(name.get_ref(), settings).map_err(|error| at(name, error.cause()))?;
    }
    Ok(config)
}
