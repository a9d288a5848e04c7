//! Groups: their settings, status and dead letters.

use jiff::Timestamp;
use serde::Deserialize;
use serde::Serialize;
use serde_json::{Value, json};

use super::curve::LagCurve;
use super::dead::{Attempt, DeadCount, ErrorCount};
use super::settings::GroupConfig;
use super::status::GroupStatus;
use crate::base::error::Result;
use crate::base::fields::{Stored, known_fields};
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::db::call::{CallAll, Calls, calls};
use crate::log::message::Envelope;
use crate::log::registered::Registered;
use crate::log::versions::VersionStatus;

/// The user and the host behind this process, for the record.
pub(crate) fn client_name() -> String {
    let user = whoami::username().unwrap_or_else(|_| "unknown".to_owned());
    format!("{user}@{}", gethostname::gethostname().to_string_lossy())
}

#[derive(Deserialize)]
pub(crate) struct StoredGroup {
    #[serde(deserialize_with = "known_fields")]
    settings: GroupConfig,
}

#[derive(Deserialize)]
pub(crate) struct StoredLetter {
    #[serde(flatten)]
    pub(super) envelope: Envelope,
    pub(super) died_at: Timestamp,
    pub(super) attempts: Vec<Attempt>,
}

/// A [`DeadFilter`](crate::DeadFilter) as SQL reads it.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct DeadConditions {
    pub(super) ids: Option<Vec<MessageId>>,
    pub(super) since: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
    pub(super) error: Option<String>,
}

calls! {
    RegisterGroup<'a> = register_group(
        #[serde(flatten)] name: &'a GroupName,
        settings: &'a GroupConfig,
        start: Option<MessageId>,
        client: String,
    ) -> Registered<GroupConfig>;
    /// The same for an operator, who alone may name a table.
    CreateGroup<'a> = add_group(
        #[serde(flatten)] name: &'a GroupName,
        settings: &'a GroupConfig,
        start: Option<MessageId>,
        client: String,
    ) -> Registered<GroupConfig>;
    FindGroup<'a> = find_group(#[serde(flatten)] name: &'a GroupName) -> StoredGroup, reads;
    ConfigureGroup<'a> = configure_group(
        #[serde(flatten)] name: &'a GroupName,
        changes: Value,
        paused: Option<bool>,
    ) -> Stored<GroupConfig>;
    LockGroups<'a> = lock_groups(groups: &'a [GroupName]);
    /// The unread, waiting and retrying messages below `id`.
    CountLeftBelow<'a> = count_left_below(#[serde(flatten)] name: &'a GroupName, id: MessageId) -> u64, reads;
    DeclareOneWay<'a> = declare_one_way(#[serde(flatten)] name: &'a GroupName);
    DeleteGroup<'a> = delete_group(#[serde(flatten)] name: &'a GroupName, accept_loss: bool);
    DeleteStream<'a> = delete_stream(stream: &'a str, accept_loss: bool);
    ReadGroupStatus<'a> = refreshed_status(#[serde(flatten)] name: &'a GroupName) -> GroupStatus;
    ReadLagCurve<'a> = lag_curve(
        #[serde(flatten)] name: &'a GroupName,
        span_ms: u64,
        points: u16,
    ) -> LagCurve, reads;
    /// Evicts expired members, lifts a lapsed stop, records gaps and samples external positions.
    RefreshGroup<'a> = refresh_group(#[serde(flatten)] name: &'a GroupName);
    StreamVersions<'a> = stream_versions(stream: &'a str) -> Vec<VersionStatus>, reads;
    ListDead<'a> = list_dead(
        #[serde(flatten)] name: &'a GroupName,
        filter: &'a DeadConditions,
        after: MessageId,
        limit: u32,
    ) -> Vec<StoredLetter>, reads;
    CountDead<'a> = count_dead(
        #[serde(flatten)] name: &'a GroupName,
        filter: &'a DeadConditions,
    ) -> DeadCount;
    CountErrors<'a> = count_errors(
        #[serde(flatten)] name: &'a GroupName,
        filter: &'a DeadConditions,
    ) -> Vec<ErrorCount>, reads;
    /// Redrives or discards dead letters, and says how many.
    ResolveDead<'a> = resolve_dead(
        #[serde(flatten)] name: &'a GroupName,
        filter: &'a DeadConditions,
        redrive: bool,
        client: String,
        reason: Option<&'a str>,
    ) -> u64;
}

impl Store {
    pub(crate) async fn register_group(
        &self,
        name: &GroupName,
        settings: &GroupConfig,
        start: Option<MessageId>,
    ) -> Result<Registered<GroupConfig>> {
        let client = client_name();
        if settings.external.is_some() {
            return self.call(CreateGroup { name, settings, start, client }).await;
        }
        self.call(RegisterGroup { name, settings, start, client }).await
    }

    pub(crate) async fn group_config(&self, name: &GroupName) -> Result<GroupConfig> {
        Ok(self.call(FindGroup { name }).await?.settings)
    }

    pub(crate) async fn pause_group(&self, name: &GroupName, paused: bool) -> Result<()> {
        self.call(ConfigureGroup { name, changes: json!({}), paused: Some(paused) }).await.map(drop)
    }

    /// All or none.
    pub(crate) async fn pause_groups(&self, groups: &[GroupName], paused: bool) -> Result<()> {
        let mut calls = Calls::default();
        calls.push(LockGroups { groups });
        for name in groups {
            calls.push(ConfigureGroup { name, changes: json!({}), paused: Some(paused) });
        }
        self.call(CallAll { calls: &calls }).await.map(drop)
    }

    pub(crate) async fn group_status(&self, name: &GroupName) -> Result<GroupStatus> {
        self.drain(Some(&name.stream)).await?;
        self.call(ReadGroupStatus { name }).await
    }
}
