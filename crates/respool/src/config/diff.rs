//! What sets a declared configuration apart from the stored one. This touches no database.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::calls::Stored;
use super::{Config, ScheduleConfig};
use crate::base::code::Code;
use crate::base::error::Error;
use crate::base::names::GroupName;
use crate::group::settings::{Effects, GroupConfig};
use crate::log::message::Content;
use crate::log::position::Position;
use crate::log::settings::StreamConfig;
use crate::moves::impact::Impact;

/// One thing that a configuration can declare.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "item", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ConfigItem {
    /// A stream.
    #[non_exhaustive]
    Stream {
        /// Its name.
        stream: String,
    },
    /// A group.
    #[non_exhaustive]
    Group {
        /// The name of its stream.
        stream: String,
        /// Its name.
        group: String,
    },
    /// A restart policy.
    #[non_exhaustive]
    Policy {
        /// The name of its stream.
        stream: String,
        /// The name of its group, unless it is the stream's own.
        group: Option<String>,
    },
    /// A schedule.
    #[non_exhaustive]
    Schedule {
        /// Its name.
        schedule: String,
    },
}

impl fmt::Display for ConfigItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream { stream } => write!(f, "stream {stream}"),
            Self::Group { stream, group } => write!(f, "group {stream}/{group}"),
            Self::Policy { stream, group: None } => write!(f, "the policy of {stream}"),
            Self::Policy { stream, group: Some(group) } => {
                write!(f, "the policy of {stream}/{group}")
            }
            Self::Schedule { schedule } => write!(f, "schedule {schedule}"),
        }
    }
}

/// What applying a configuration does about one difference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is declared, and missing.
    Create,
    /// It has other settings than are declared.
    Change,
    /// It is not declared, and goes.
    Delete,
    /// It is not declared, and stays, since nobody has asked to prune.
    Keep,
}

/// One difference between a configuration and a database.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ConfigChange {
    /// What becomes of it.
    pub kind: ChangeKind,
    /// What it concerns.
    #[serde(flatten)]
    pub item: ConfigItem,
    /// The settings that change. For something new, those that are not the default.
    pub settings: Vec<SettingChange>,
    /// For a change of a group's subjects: what it then gets, and no longer gets.
    pub impact: Option<Impact>,
    /// What else the operator should know.
    pub notes: Vec<String>,
    /// Why it cannot be applied, if it cannot.
    pub refusal: Option<Error>,
}

/// One setting, by the name and in the form that it has in JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SettingChange {
    /// Its name, such as `retention_ms`.
    pub name: String,
    /// What is stored, or the default.
    pub from: Value,
    /// What is declared.
    pub to: Value,
}

/// What is stored and what is declared under one name.
type Pair<'a, T> = (Option<&'a T>, Option<&'a T>);

fn pairs<'a, K: Ord, T>(
    stored: &'a BTreeMap<K, T>,
    declared: &'a BTreeMap<K, T>,
) -> impl Iterator<Item = (&'a K, Pair<'a, T>)> {
    let names: BTreeSet<_> = stored.keys().chain(declared.keys()).collect();
    names.into_iter().map(|name| (name, (stored.get(name), declared.get(name))))
}

/// Streams first, then groups, policies and schedules. Nothing is marked for deletion yet.
pub(super) fn differences(stored: &Stored, declared: &Config) -> Vec<ConfigChange> {
    let mut changes = Vec::new();
    for (name, pair) in pairs(&stored.config.streams, &declared.streams) {
        let item = ConfigItem::Stream { stream: name.clone() };
        let found = compare(item, pair, json!(StreamConfig::default()), |config| json!(config));
        changes.extend(found.map(|change| judge_stream(change, pair)));
    }
    for (name, pair) in pairs(&stored.config.groups, &declared.groups) {
        let item =
            ConfigItem::Group { stream: name.stream.to_string(), group: name.group.to_string() };
        let is_stand_in = stored.stand_ins.contains(name);
        // A stand-in goes with its group, or with the end of the cut-over.
        let found = compare(item, pair, json!(GroupConfig::default()), |config| json!(config))
            .filter(|change| !(is_stand_in && change.kind == ChangeKind::Keep));
        let found = found.map(|change| judge_group(change, name, pair, is_stand_in));
        changes.extend(found.map(|change| refuse_renaming(change, name, stored, declared)));
    }
    for ((stream, group), pair) in pairs(&stored.config.policies, &declared.policies) {
        let item = ConfigItem::Policy { stream: stream.clone(), group: group.clone() };
        changes.extend(compare(item, pair, json!({ "lossless": false }), |policy| json!(policy)));
    }
    for (name, pair) in pairs(&stored.config.schedules, &declared.schedules) {
        let item = ConfigItem::Schedule { schedule: name.clone() };
        changes.extend(compare(
            item,
            pair,
            json!({ "tombstone": false, "headers": {} }),
            schedule_as_json,
        ));
    }
    changes
}

fn compare<T>(
    item: ConfigItem,
    pair: Pair<'_, T>,
    defaults: Value,
    as_json: impl Fn(&T) -> Value,
) -> Option<ConfigChange> {
    let (kind, settings) = match pair {
        (_, None) => (ChangeKind::Keep, Vec::new()),
        (None, Some(declared)) => (ChangeKind::Create, differing(&defaults, &as_json(declared))),
        (Some(stored), Some(declared)) => {
            (ChangeKind::Change, differing(&as_json(stored), &as_json(declared)))
        }
    };
    let differs = kind != ChangeKind::Change || !settings.is_empty();
    differs.then_some(ConfigChange {
        kind,
        item,
        settings,
        impact: None,
        notes: Vec::new(),
        refusal: None,
    })
}

fn differing(from: &Value, to: &Value) -> Vec<SettingChange> {
    let names: BTreeSet<_> =
        [from, to].into_iter().filter_map(Value::as_object).flat_map(|all| all.keys()).collect();
    let change = |name: &String| SettingChange {
        name: name.clone(),
        from: from[name].clone(),
        to: to[name].clone(),
    };
    names.into_iter().map(change).filter(|change| change.from != change.to).collect()
}

fn schedule_as_json(schedule: &ScheduleConfig) -> Value {
    let ScheduleConfig { stream, cron, zone, catch_up, content } = schedule;
    let Content { key, subject, version, is_tombstone, headers, payload, .. } = content;
    let mut json = json!({
        "stream": stream, "cron": cron, "zone": zone, "catch_up": catch_up, "key": key, "subject": subject,
        "payload_version": version, "tombstone": is_tombstone, "headers": headers,
    });
    match str::from_utf8(payload) {
        Ok(text) => json["payload"] = text.into(),
        Err(_) => json["payload_hex"] = hex::encode(&**payload).into(),
    }
    json
}

fn judge_stream(mut change: ConfigChange, pair: Pair<'_, StreamConfig>) -> ConfigChange {
    let (Some(old), Some(new)) = pair else { return change };
    if (old.kind, old.shares) != (new.kind, new.shares) {
        change.refusal = Some(Error::new(
            Code::NeedsCutover,
            format!("{} cannot change its shares or its kind: that takes a cut-over", change.item),
            "Declare it as it is stored, and a new stream beside it. Then replace it by that one.",
        ));
    }
    let keeps_less = is_lower(new.retention, old.retention)
        || is_lower(new.retention_bytes, old.retention_bytes)
        || (new.compact && !old.compact)
        || (new.allow_drop_past_committed && !old.allow_drop_past_committed);
    if keeps_less {
        change
            .notes
            .push("It then keeps less, and upkeep soon removes the rest for good.".to_owned());
    }
    change
}

/// `None` is no limit.
fn is_lower<T: Ord>(limit: Option<T>, other: Option<T>) -> bool {
    limit.is_some_and(|limit| other.is_none_or(|other| limit < other))
}

fn judge_group(
    mut change: ConfigChange,
    name: &GroupName,
    pair: Pair<'_, GroupConfig>,
    is_stand_in: bool,
) -> ConfigChange {
    let is_one_way = |config: &GroupConfig| config.effects == Effects::OneWay;
    let (code, cause, next_step) = match pair {
        (None, Some(new)) if is_one_way(new) && new.start.is_none() && new.external.is_none() => (
            Code::StartRequired,
            format!("{name} has one-way effects, and no start"),
            "Give it one: `earliest` acts on all history, `head` on none.",
        ),
        (Some(_), Some(_)) if is_stand_in => (
            Code::GroupMoved,
            format!("{name} is live on the other stream of a cut-over"),
            "Change it under that stream.",
        ),
        // A line that was left out must not take a group's guard away.
        (Some(old), Some(new)) if is_one_way(old) && !is_one_way(new) => (
            Code::EffectsUnchecked,
            format!("{name} has one-way effects, and a configuration never makes it repeatable"),
            "Declare them one-way. If a repeat does no harm any more, change the group by itself first.",
        ),
        (Some(old), Some(new)) if old.external != new.external => (
            Code::NeedsCutover,
            format!("the table of {name} is fixed when the group is made"),
            "Declare it as it is stored, or declare a group with another name.",
        ),
        _ => return change,
    };
    change.refusal = Some(Error::new(code, cause, next_step));
    change
}

/// A one-way group whose name was edited is a new one, which knows nothing of what the old has done.
fn refuse_renaming(
    mut change: ConfigChange,
    name: &GroupName,
    stored: &Stored,
    declared: &Config,
) -> ConfigChange {
    let acts_on_history = declared
        .groups
        .get(name)
        .is_some_and(|new| new.effects == Effects::OneWay && new.start != Some(Position::Head));
    let left_out = stored.config.groups.iter().find(|(old, config)| {
        old.stream == name.stream
            && config.effects == Effects::OneWay
            && !declared.groups.contains_key(old)
    });
    if let (ChangeKind::Create, true, Some((old, _))) = (change.kind, acts_on_history, left_out) {
        change.refusal.get_or_insert(Error::new(
            Code::EffectsUndecided,
            format!(
                "{name} is new and {old} is no longer declared, so its effects could all run again"
            ),
            "A group cannot be renamed. Keep the old name, or start the new group at `head`. \
             If it does another job, declare both for now.",
        ));
    }
    change
}
