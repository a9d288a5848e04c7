//! A group's settings as flags.

use std::time::Duration;

use respool::{Effects, ExternalTable, GroupConfig, Ordering};

use crate::values::{self, Limit, choice};

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// one-way: a repeat does harm, and handlers check whether effects are allowed [default: repeatable]
    #[arg(long, value_parser = choice::<Effects>(&["repeatable", "one-way"]))]
    effects: Option<Effects>,
    /// How long the provider of the effects removes duplicates
    #[arg(long, value_name = "DURATION", value_parser = values::duration_limit)]
    provider_window: Option<Limit<Duration>>,
    /// What waits behind a failing message: its key, nothing, or its whole share [default: key]
    #[arg(long, value_parser = choice::<Ordering>(&["key", "none", "strict"]))]
    ordering: Option<Ordering>,
    /// The failures after which a message is dead [default: 10]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The wait before the first retry; it doubles with each [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    backoff: Option<Duration>,
    /// The longest wait before a retry [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    max_backoff: Option<Duration>,
    /// Back off and probe once N messages in a row are in trouble; 0 for never [default: 50]
    #[arg(long, value_name = "N")]
    outage_after: Option<u32>,
    /// The most messages per second, for all members together [default: none]
    #[arg(long, value_name = "N", value_parser = values::rate_limit)]
    rate_limit: Option<Limit<u32>>,
    /// How long a silent member keeps its shares [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    lease: Option<Duration>,
}

impl Settings {
    pub(super) fn over(&self, mut config: GroupConfig) -> GroupConfig {
        config.effects = self.effects.unwrap_or(config.effects);
        config.provider_window =
            self.provider_window.map_or(config.provider_window, |limit| limit.0);
        config.ordering = self.ordering.unwrap_or(config.ordering);
        config.max_attempts = self.max_attempts.unwrap_or(config.max_attempts);
        config.backoff = self.backoff.unwrap_or(config.backoff);
        config.max_backoff = self.max_backoff.unwrap_or(config.max_backoff);
        config.outage_after = self.outage_after.unwrap_or(config.outage_after);
        config.rate_limit = self.rate_limit.map_or(config.rate_limit, |limit| limit.0);
        config.lease = self.lease.unwrap_or(config.lease);
        config
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Positions that the application keeps")]
pub(crate) struct External {
    /// The table that holds them
    #[arg(long, value_name = "TABLE", requires = "position_column")]
    external_table: Option<String>,
    /// The column with the id from which reading goes on
    #[arg(long, value_name = "COLUMN", requires = "external_table")]
    position_column: Option<String>,
    /// That column holds the last handled id instead
    #[arg(long, requires = "external_table")]
    holds_last_handled: bool,
    /// The column with the share, if each has a row
    #[arg(long, value_name = "COLUMN", requires = "external_table")]
    share_column: Option<String>,
    /// The column that tells this reader's rows from others'
    #[arg(long, value_name = "COLUMN", requires_all = ["external_table", "name_value"])]
    name_column: Option<String>,
    /// This reader's value in that column
    #[arg(long, value_name = "TEXT", requires = "name_column")]
    name_value: Option<String>,
}

impl External {
    pub(super) fn table(&self) -> Option<ExternalTable> {
        let mut table =
            ExternalTable::new(self.external_table.as_ref()?, self.position_column.as_ref()?);
        table.holds_last_handled = self.holds_last_handled;
        table.share_column.clone_from(&self.share_column);
        table.name_column.clone_from(&self.name_column);
        table.name_value.clone_from(&self.name_value);
        Some(table)
    }
}
