//! Groups: their settings, status and dead letters.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::curve::LagCurve;
use super::dead::{Attempt, DeadCount, DeadFilter, DeadLetter};
use super::settings::GroupConfig;
use super::status::{GroupStatus, Registered};
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::base::millis;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::log::message::Envelope;

/// The user and the host behind this process, for the record.
pub(crate) fn client_name() -> String {
    let user = whoami::username().unwrap_or_else(|_| "unknown".to_owned());
    format!("{user}@{}", gethostname::gethostname().to_string_lossy())
}

fn conditions(DeadFilter { ids, since, until, error }: &DeadFilter) -> Value {
    json!({ "ids": ids, "since": since, "until": until, "error": error })
}

impl Store {
    pub(crate) async fn register_group(
        &self,
        name: &GroupName,
        config: &GroupConfig,
        start: Option<MessageId>,
    ) -> Result<Registered<GroupConfig>> {
        let arguments = json!({
            "settings": config, "start": start, "external": config.external, "client": client_name(),
        });
        self.call_on(name, "register_group", arguments).await
    }

    pub(crate) async fn group_config(&self, name: &GroupName) -> Result<GroupConfig> {
        #[derive(Deserialize)]
        struct Stored {
            settings: GroupConfig,
        }
        Ok(self.call_on::<Stored>(name, "find_group", json!({})).await?.settings)
    }

    pub(crate) async fn configure_group(
        &self,
        name: &GroupName,
        changes: Value,
    ) -> Result<GroupConfig> {
        self.call_on(name, "configure_group", json!({ "changes": changes })).await
    }

    pub(crate) async fn declare_one_way(&self, name: &GroupName) -> Result<()> {
        self.perform("declare_one_way", json!(name)).await
    }

    pub(crate) async fn pause_group(&self, name: &GroupName, paused: bool) -> Result<()> {
        self.call_on::<IgnoredAny>(name, "configure_group", json!({ "paused": paused }))
            .await
            .map(drop)
    }

    pub(crate) async fn delete_group(&self, name: &GroupName, accept_loss: bool) -> Result<()> {
        let arguments = json!({ "accept_loss": accept_loss });
        self.call_on::<serde::de::IgnoredAny>(name, "delete_group", arguments).await.map(drop)
    }

    pub(crate) async fn group_names(&self, stream: &str) -> Result<Vec<String>> {
        self.call("group_names", json!({ "stream": stream })).await
    }

    pub(crate) async fn group_status(&self, name: &GroupName) -> Result<GroupStatus> {
        self.drain(Some(&name.stream)).await?;
        self.call("group_status", json!(name)).await
    }

    pub(crate) async fn lag_curve(
        &self,
        name: &GroupName,
        span: Duration,
        points: u16,
    ) -> Result<LagCurve> {
        self.call_on(name, "lag_curve", json!({ "span_ms": millis::of(span), "points": points }))
            .await
    }

    /// Evicts expired members, lifts a lapsed stop, records gaps and samples external positions.
    pub(crate) async fn refresh_group(&self, name: &GroupName) -> Result<()> {
        self.perform("refresh_group", json!(name)).await
    }

    pub(crate) async fn list_dead(
        &self,
        name: &GroupName,
        filter: &DeadFilter,
        after: Option<MessageId>,
        limit: u32,
    ) -> Result<Vec<DeadLetter>> {
        #[derive(Deserialize)]
        struct Stored {
            #[serde(flatten)]
            envelope: Envelope,
            died_at: Timestamp,
            attempts: Vec<Attempt>,
        }
        let after = after.map_or(0, MessageId::get);
        let arguments = json!({ "filter": conditions(filter), "after": after, "limit": limit });
        let page: Vec<Stored> = self.call_on(name, "list_dead", arguments).await?;
        page.into_iter()
            .map(|Stored { envelope, died_at, attempts }| {
                Ok(DeadLetter { message: envelope.open_raw(), died_at, attempts })
            })
            .collect()
    }

    pub(crate) async fn count_dead(
        &self,
        name: &GroupName,
        filter: &DeadFilter,
    ) -> Result<DeadCount> {
        self.call_on(name, "count_dead", json!({ "filter": conditions(filter) })).await
    }

    /// Redrives or discards dead letters, and says how many.
    pub(crate) async fn resolve_dead(
        &self,
        name: &GroupName,
        filter: &DeadFilter,
        redrive: bool,
    ) -> Result<u64> {
        let arguments =
            json!({ "filter": conditions(filter), "redrive": redrive, "client": client_name() });
        self.call_on(name, "resolve_dead", arguments).await
    }
}
