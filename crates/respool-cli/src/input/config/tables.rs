//! The tables of a configuration, each to and from the library's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use respool::{
    CatchUp, Draft, Effects, ExternalTable, FindBy, GroupConfig, Ordering, Policy, Position, Raw,
    Restart, ScheduleConfig, StreamConfig, StreamKind,
};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::Named;
use super::value::{Flag, Patterns, Size};

/// An export leaves defaults out, so that what somebody chose stands out.
fn unless<T: PartialEq>(default: T, value: T) -> Option<T> {
    (value != default).then_some(value)
}

fn given<T: Copy>(flag: Option<Flag<T>>) -> Option<T> {
    flag.map(|flag| flag.0)
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StreamTable {
    shares: Option<Flag<u32>>,
    queue: Option<bool>,
    retention: Option<Flag<Option<Duration>>>,
    retention_size: Option<Flag<Option<Size>>>,
    allow_drop_past_committed: Option<bool>,
    compact: Option<bool>,
    idempotency_window: Option<Flag<Duration>>,
    undo_window: Option<Flag<Duration>>,
    max_message_size: Option<Flag<Size>>,
    pub(super) policy: Option<PolicyTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) group: Named<GroupTable>,
}

impl StreamTable {
    pub(super) fn of(config: &StreamConfig) -> Self {
        let default = StreamConfig::default();
        Self {
            shares: Some(Flag(config.shares.into())),
            queue: unless(false, config.kind == StreamKind::Queue),
            retention: unless(None, config.retention).map(Flag),
            retention_size: config.retention_bytes.map(|bytes| Flag(Some(Size(bytes)))),
            allow_drop_past_committed: unless(false, config.allow_drop_past_committed),
            compact: unless(false, config.compact),
            idempotency_window: unless(default.idempotency_window, config.idempotency_window)
                .map(Flag),
            undo_window: unless(default.undo_window, config.undo_window).map(Flag),
            max_message_size: unless(default.max_message_bytes, config.max_message_bytes)
                .map(|bytes| Flag(Size(bytes as u64))),
            ..Self::default()
        }
    }

    /// Only what is given counts as chosen, and is not inherited in a cut-over.
    pub(super) fn settings(&self) -> StreamConfig {
        let mut config = StreamConfig::default();
        if let Some(shares) = given(self.shares) {
            config = config.shares(shares.try_into().unwrap_or(u16::MAX));
        }
        if self.queue == Some(true) {
            config = config.kind(StreamKind::Queue);
        }
        if let Some(age) = given(self.retention) {
            config = config.retention(age);
        }
        if let Some(size) = given(self.retention_size) {
            config = config.retention_bytes(size.map(|size| size.0));
        }
        if let Some(allow) = self.allow_drop_past_committed {
            config = config.allow_drop_past_committed(allow);
        }
        if let Some(compact) = self.compact {
            config = config.compact(compact);
        }
        if let Some(window) = given(self.idempotency_window) {
            config = config.idempotency_window(window);
        }
        if let Some(window) = given(self.undo_window) {
            config = config.undo_window(window);
        }
        if let Some(Size(bytes)) = given(self.max_message_size) {
            config = config.max_message_bytes(bytes.try_into().unwrap_or(usize::MAX));
        }
        config
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GroupTable {
    effects: Option<Effects>,
    start: Option<Flag<Position>>,
    subject: Option<Patterns>,
    provider_window: Option<Flag<Option<Duration>>>,
    ordering: Option<Ordering>,
    max_attempts: Option<Flag<u32>>,
    backoff: Option<Flag<Duration>>,
    max_backoff: Option<Flag<Duration>>,
    outage_after: Option<Flag<u32>>,
    rate_limit: Option<Flag<Option<u32>>>,
    lease: Option<Flag<Duration>>,
    external_table: Option<String>,
    position_column: Option<String>,
    holds_last_handled: Option<bool>,
    share_column: Option<String>,
    name_column: Option<String>,
    name_value: Option<String>,
    pub(super) policy: Option<PolicyTable>,
}

impl GroupTable {
    pub(super) fn of(config: &GroupConfig) -> Self {
        let (default, external) = (GroupConfig::default(), config.external.as_ref());
        Self {
            effects: unless(default.effects, config.effects),
            start: config.start.map(Flag),
            subject: unless(Vec::new(), config.subjects.clone()).map(Patterns::Many),
            provider_window: unless(None, config.provider_window).map(Flag),
            ordering: unless(default.ordering, config.ordering),
            max_attempts: unless(default.max_attempts, config.max_attempts).map(Flag),
            backoff: unless(default.backoff, config.backoff).map(Flag),
            max_backoff: unless(default.max_backoff, config.max_backoff).map(Flag),
            outage_after: unless(default.outage_after, config.outage_after).map(Flag),
            rate_limit: unless(None, config.rate_limit).map(Flag),
            lease: unless(default.lease, config.lease).map(Flag),
            external_table: external.map(|table| table.table.clone()),
            position_column: external.map(|table| table.position_column.clone()),
            holds_last_handled: external.and_then(|table| unless(false, table.holds_last_handled)),
            share_column: external.and_then(|table| table.share_column.clone()),
            name_column: external.and_then(|table| table.name_column.clone()),
            name_value: external.and_then(|table| table.name_value.clone()),
            policy: None,
        }
    }

    pub(super) fn settings(&self) -> Result<GroupConfig, &'static str> {
        let mut config = GroupConfig::default();
        config.effects = self.effects.unwrap_or(config.effects);
        config.start = given(self.start);
        config.subjects = self.subject.as_ref().map(Patterns::to_vec).unwrap_or_default();
        config.provider_window = given(self.provider_window).flatten();
        config.ordering = self.ordering.unwrap_or(config.ordering);
        config.max_attempts = given(self.max_attempts).unwrap_or(config.max_attempts);
        config.backoff = given(self.backoff).unwrap_or(config.backoff);
        config.max_backoff = given(self.max_backoff).unwrap_or(config.max_backoff);
        config.outage_after = given(self.outage_after).unwrap_or(config.outage_after);
        config.rate_limit = given(self.rate_limit).flatten();
        config.lease = given(self.lease).unwrap_or(config.lease);
        config.external = self.external()?;
        Ok(config)
    }

    fn external(&self) -> Result<Option<ExternalTable>, &'static str> {
        let Self {
            position_column, share_column, name_column, name_value, holds_last_handled, ..
        } = self;
        if name_column.is_some() != name_value.is_some() {
            return Err("name_column and name_value go together");
        }
        let Some((table, column)) = self.external_table.as_ref().zip(position_column.as_ref())
        else {
            let has_any = [&self.external_table, position_column, share_column, name_column]
                .iter()
                .any(|name| name.is_some());
            if has_any || holds_last_handled.is_some() {
                return Err("an external group needs both external_table and position_column");
            }
            return Ok(None);
        };
        let mut table =
            ExternalTable::new(table, column).holds_last_handled(*holds_last_handled == Some(true));
        table.share_column.clone_from(share_column);
        table.name_column.clone_from(name_column);
        table.name_value.clone_from(name_value);
        Ok(Some(table))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyTable {
    restart: Restart,
    owner: String,
    margin: Option<Flag<Duration>>,
    allowance: Option<Flag<Duration>>,
    by: Option<FindBy>,
    lossless: Option<bool>,
}

impl PolicyTable {
    pub(super) fn of(policy: &Policy) -> Self {
        Self {
            restart: policy.restart,
            owner: policy.owner.clone(),
            margin: Some(Flag(policy.margin)),
            allowance: policy.allowance.map(Flag),
            by: unless(FindBy::default(), policy.by),
            lossless: unless(false, policy.lossless),
        }
    }

    pub(super) fn settings(&self) -> Policy {
        let policy = Policy::new(self.restart, &self.owner)
            .allowance(given(self.allowance))
            .by(self.by.unwrap_or_default())
            .lossless(self.lossless == Some(true));
        given(self.margin).into_iter().fold(policy, Policy::margin)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScheduleTable {
    stream: String,
    cron: String,
    zone: Option<String>,
    catch_up: Option<CatchUp>,
    key: Option<String>,
    subject: Option<String>,
    payload_version: Option<Flag<u32>>,
    /// JSON, as text.
    payload: Option<String>,
    payload_base64: Option<String>,
    tombstone: Option<bool>,
    header: Option<BTreeMap<String, String>>,
}

fn is_json(text: &str) -> Result<(), serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).map(drop)
}

impl ScheduleTable {
    pub(super) fn of(schedule: &ScheduleConfig) -> Self {
        let content = &schedule.content;
        let json = str::from_utf8(&content.payload).ok().filter(|text| is_json(text).is_ok());
        Self {
            stream: schedule.stream.clone(),
            cron: schedule.cron.clone(),
            zone: Some(schedule.zone.clone()),
            catch_up: unless(CatchUp::default(), schedule.catch_up),
            key: content.key.clone(),
            subject: content.subject.clone(),
            payload_version: content.version.map(Flag),
            payload: json.map(str::to_owned),
            payload_base64: (json.is_none() && !content.is_tombstone)
                .then(|| BASE64_STANDARD.encode(&*content.payload)),
            tombstone: unless(false, content.is_tombstone),
            header: unless(BTreeMap::new(), content.headers.clone()),
        }
    }

    pub(super) fn settings(&self) -> Result<ScheduleConfig, String> {
        let draft =
            match (&self.payload, &self.payload_base64, self.tombstone == Some(true), &self.key) {
                (Some(json), None, false, _) => {
                    is_json(json).map_err(|error| format!("the payload is not JSON: {error}"))?;
                    Draft::owned(Raw::new(json.clone()))
                }
                (None, Some(text), false, _) => Draft::owned(Raw::new(
                    BASE64_STANDARD.decode(text).map_err(|_| "payload_base64 is not base64")?,
                )),
                (None, None, true, Some(key)) => Draft::tombstone(key),
                _ => {
                    return Err(
                        "a schedule has a payload, or payload_base64, or tombstone with a key"
                            .to_owned(),
                    );
                }
            };
        let draft =
            self.subject.iter().fold(self.key.iter().fold(draft, Draft::key), Draft::subject);
        let draft = given(self.payload_version).into_iter().fold(draft, Draft::version);
        let draft = self
            .header
            .iter()
            .flatten()
            .fold(draft, |draft, (name, value)| draft.header(name, value));
        let mut schedule = ScheduleConfig::new(&self.stream, &self.cron, draft)
            .map_err(|error| error.cause().to_owned())?;
        schedule.zone = self.zone.clone().unwrap_or(schedule.zone);
        schedule.catch_up = self.catch_up.unwrap_or_default();
        Ok(schedule)
    }
}
