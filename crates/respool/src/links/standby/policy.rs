//! Where groups restart when their primary is lost.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::millis;

const MAX_OWNER_BYTES: usize = 256;

/// Whether a group would rather repeat messages or miss them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Restart {
    /// Where it stood a margin before its last copied position. It repeats, and misses nothing.
    /// A one-way group has effects off for whatever the old primary may have handled.
    Early,
    /// At the standby's head, for feeds where only the present matters.
    Newest,
    /// As `Early`, with those effects off in any group.
    SuppressEffects,
}

/// How the place for an early restart is found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindBy {
    /// The group's own positions, a margin ago. Exact however far it lags.
    #[default]
    Map,
    /// The first message at or after the time of the group's next message, less the margin.
    Time,
}

/// A decision, made beforehand, on where groups restart after an unplanned failover.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// Where they restart.
    pub restart: Restart,
    /// Who decided, and answers for it.
    pub owner: String,
    /// How much earlier than the last copied position. Default: 10 minutes.
    #[serde(rename = "margin_ms", with = "millis")]
    pub margin: Duration,
    /// Past that position, only as many messages are uncertain as the group's recent rate covers in
    /// this time. After a burst that repeats effects. Default: all up to the fork are uncertain.
    #[serde(rename = "allowance_ms", with = "millis::optional")]
    pub allowance: Option<Duration>,
    /// How the place is found. Default: by the map.
    pub by: FindBy,
    /// The database fails over synchronously, so a promotion of its own replica loses nothing and
    /// places no group. Default: it may lose commits.
    #[serde(default)]
    pub lossless: bool,
}

impl Policy {
    /// A policy with the default margin.
    pub fn new(restart: Restart, owner: impl Into<String>) -> Self {
        let margin = Duration::from_secs(600);
        Self {
            restart,
            owner: owner.into(),
            margin,
            allowance: None,
            by: FindBy::Map,
            lossless: false,
        }
    }

    /// Sets [`margin`](#structfield.margin).
    #[must_use]
    pub fn margin(self, margin: Duration) -> Self {
        Self { margin, ..self }
    }

    /// Sets [`allowance`](#structfield.allowance).
    #[must_use]
    pub fn allowance(self, allowance: impl Into<Option<Duration>>) -> Self {
        Self { allowance: allowance.into(), ..self }
    }

    /// Sets [`by`](#structfield.by).
    #[must_use]
    pub fn by(self, by: FindBy) -> Self {
        Self { by, ..self }
    }

    /// Sets [`lossless`](#structfield.lossless).
    #[must_use]
    pub fn lossless(self, lossless: bool) -> Self {
        Self { lossless, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.owner.trim().is_empty()
            || self.owner.len() > MAX_OWNER_BYTES
            || self.owner.contains('\0')
        {
            return Err(Error::invalid_setting("a policy's owner has 1 to 256 bytes of text"));
        }
        millis::check("the margin", self.margin, Duration::ZERO)?;
        millis::check("the allowance", self.allowance.unwrap_or_default(), Duration::ZERO)
    }
}

/// The policy of a stream, or of one of its groups.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PolicyEntry {
    /// The stream's name.
    pub stream: String,
    /// `None` for the stream's own, which every group without one-way effects inherits.
    pub group: Option<String>,
    /// Setting `None` removes it.
    pub policy: Option<Policy>,
}

impl PolicyEntry {
    /// An entry for [`Client::set_policies`](crate::Client::set_policies).
    pub fn new(stream: &str, group: Option<&str>, policy: impl Into<Option<Policy>>) -> Self {
        Self { stream: stream.to_owned(), group: group.map(str::to_owned), policy: policy.into() }
    }
}
