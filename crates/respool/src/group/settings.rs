//! A group's settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::millis;
use crate::log::position::Position;
use crate::log::subject;

/// What waits behind a message that has failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ordering {
    /// Later messages of its key, until it succeeds or is dead.
    #[default]
    Key,
    /// Nothing. Messages of one key still run one at a time.
    None,
    /// Its whole share, which halts if the message ends dead.
    Strict,
}

/// Whether handling a message twice does harm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effects {
    /// It does not.
    #[default]
    Repeatable,
    /// It does (mail, payments), and handlers check
    /// [`effects_allowed`](crate::Delivery::effects_allowed).
    OneWay,
}

/// A group's settings. Each has a method of the same name that sets it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GroupConfig {
    /// Where a new group begins; never used again. Default: the earliest message, but a group with
    /// one-way effects has to say.
    #[serde(skip_serializing)]
    pub start: Option<Position>,
    /// The table in which the application keeps the positions itself. Fixed at creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<ExternalTable>,
    /// Patterns for the [subjects](crate::Draft::subject) of the messages that it gets: at most 64.
    /// `*` is one word, and a last `>` is one or more. Default: none, for all messages.
    ///
    /// Those of an existing group change by [`change_subjects`](crate::Group::change_subjects).
    pub subjects: Vec<String>,
    /// What waits behind a failing message. Default: its key.
    pub ordering: Ordering,
    /// Whether a repeat does harm. Default: it does not.
    pub effects: Effects,
    /// How long the provider of the effects removes duplicates. A plan that reaches further back
    /// says so.
    #[serde(rename = "provider_window_ms", with = "millis::optional")]
    pub provider_window: Option<Duration>,
    /// After this many failures a message is dead. Default: 10.
    pub max_attempts: u32,
    /// The longest wait before the first retry; it doubles with each. Default: 1 second.
    #[serde(rename = "backoff_ms", with = "millis")]
    pub backoff: Duration,
    /// The longest wait before any retry. Default: 10 minutes.
    #[serde(rename = "max_backoff_ms", with = "millis")]
    pub max_backoff: Duration,
    /// When this many messages in a row fail or have to wait, over three keys or more, a member
    /// takes a dependency to be down and only probes. 0 turns that off. Default: 50.
    pub outage_after: u32,
    /// The most messages per second, for all members together. Default: no limit.
    pub rate_limit: Option<u32>,
    /// How long a silent member keeps its shares. Default: 10 seconds.
    #[serde(rename = "lease_ms", with = "millis")]
    pub lease: Duration,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            start: None,
            external: None,
            subjects: Vec::new(),
            ordering: Ordering::Key,
            effects: Effects::Repeatable,
            provider_window: None,
            max_attempts: 10,
            backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(600),
            outage_after: 50,
            rate_limit: None,
            lease: Duration::from_secs(10),
        }
    }
}

impl GroupConfig {
    /// Sets [`start`](#structfield.start).
    #[must_use]
    pub fn start(self, start: Position) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Sets [`external`](#structfield.external).
    #[must_use]
    pub fn external(self, table: ExternalTable) -> Self {
        Self { external: Some(table), ..self }
    }

    /// Sets [`subjects`](#structfield.subjects).
    #[must_use]
    pub fn subjects(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { subjects: subject::owned(patterns), ..self }
    }

    /// Sets [`ordering`](#structfield.ordering).
    #[must_use]
    pub fn ordering(self, ordering: Ordering) -> Self {
        Self { ordering, ..self }
    }

    /// Sets [`effects`](#structfield.effects).
    #[must_use]
    pub fn effects(self, effects: Effects) -> Self {
        Self { effects, ..self }
    }

    /// Sets [`provider_window`](#structfield.provider_window).
    #[must_use]
    pub fn provider_window(self, window: impl Into<Option<Duration>>) -> Self {
        Self { provider_window: window.into(), ..self }
    }

    /// Sets [`max_attempts`](#structfield.max_attempts).
    #[must_use]
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Sets [`backoff`](#structfield.backoff).
    #[must_use]
    pub fn backoff(self, backoff: Duration) -> Self {
        Self { backoff, ..self }
    }

    /// Sets [`max_backoff`](#structfield.max_backoff).
    #[must_use]
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { max_backoff, ..self }
    }

    /// Sets [`outage_after`](#structfield.outage_after).
    #[must_use]
    pub fn outage_after(self, outage_after: u32) -> Self {
        Self { outage_after, ..self }
    }

    /// Sets [`rate_limit`](#structfield.rate_limit).
    #[must_use]
    pub fn rate_limit(self, per_second: impl Into<Option<u32>>) -> Self {
        Self { rate_limit: per_second.into(), ..self }
    }

    /// Sets [`lease`](#structfield.lease).
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=1_000_000).contains(&self.max_attempts) {
            return Err(Error::invalid_setting("a message has 1 to 1,000,000 attempts"));
        }
        if self.rate_limit == Some(0) {
            return Err(Error::invalid_setting("a rate limit is at least 1 message per second"));
        }
        if self.external.is_some() && self.start.is_some() {
            return Err(Error::invalid_setting("an external group starts where its table says"));
        }
        subject::check_patterns(&self.subjects)?;
        let millisecond = Duration::from_millis(1);
        millis::check("the backoff", self.backoff, millisecond)?;
        millis::check("the longest backoff", self.max_backoff, millisecond)?;
        millis::check("the lease", self.lease, 300 * millisecond)?;
        millis::check(
            "the provider's window",
            self.provider_window.unwrap_or_default(),
            Duration::ZERO,
        )
    }

    /// The wait after a message's `failures`th failure, with jitter so that retries spread out.
    pub(crate) fn retry_delay(&self, failures: u32) -> Duration {
        let doublings = 2_u32.saturating_pow(failures.saturating_sub(1));
        let longest = self.backoff.saturating_mul(doublings).min(self.max_backoff);
        longest.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// A table in which an application that reads without a group keeps its positions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct ExternalTable {
    /// As SQL writes it, with its schema if need be.
    pub table: String,
    /// Holds the id from which reading goes on.
    pub position_column: String,
    /// The column holds the last handled id instead, and 0 at first.
    pub holds_last_handled: bool,
    /// Holds the share, if the table has a row for each. Otherwise one row serves all.
    pub share_column: Option<String>,
    /// Picks this reader's rows, in a table that serves several.
    pub name_column: Option<String>,
    /// This reader's value in [`name_column`](Self::name_column).
    pub name_value: Option<String>,
}

impl ExternalTable {
    /// A table with one row, whose `position_column` holds the next id to read.
    pub fn new(table: impl Into<String>, position_column: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            position_column: position_column.into(),
            holds_last_handled: false,
            share_column: None,
            name_column: None,
            name_value: None,
        }
    }

    /// Sets [`holds_last_handled`](#structfield.holds_last_handled).
    pub fn holds_last_handled(self, holds_last_handled: bool) -> Self {
        Self { holds_last_handled, ..self }
    }

    /// Sets [`share_column`](#structfield.share_column).
    pub fn share_column(self, column: impl Into<String>) -> Self {
        Self { share_column: Some(column.into()), ..self }
    }

    /// Uses only the rows whose `column` holds `value`.
    pub fn rows_named(self, column: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name_column: Some(column.into()), name_value: Some(value.into()), ..self }
    }
}
