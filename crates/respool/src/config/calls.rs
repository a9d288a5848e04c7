//! The settings that a database holds.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Config, ScheduleConfig};
use crate::base::code::Code;
use crate::base::error::Result;
use crate::base::fields::known_fields;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::db::call::calls;
use crate::group::settings::{Effects, GroupConfig};
use crate::links::standby::calls::failover::PolicyRow;
use crate::links::standby::router::Router;
use crate::log::position::Position;
use crate::log::schedule::ScheduleStatus;
use crate::log::settings::StreamConfig;

#[derive(Default, Deserialize)]
pub(crate) struct Rows {
    streams: Vec<StreamRow>,
    groups: Vec<GroupRow>,
    policy_entries: Vec<PolicyRow>,
    schedules: Vec<ScheduleStatus>,
}

#[derive(Deserialize)]
struct StreamRow {
    stream: String,
    #[serde(deserialize_with = "known_fields")]
    config: StreamConfig,
}

#[derive(Deserialize)]
struct GroupRow {
    stream: String,
    group: String,
    #[serde(deserialize_with = "known_fields")]
    config: GroupConfig,
    is_stand_in: bool,
}

calls! {
    ReadConfig = stored_config() -> Rows, reads;
    LockStreams<'a> = lock_streams(streams: &'a BTreeSet<&'a str>);
}

#[derive(Debug, Default)]
pub(crate) struct Stored {
    pub(crate) config: Config,
    /// In a cut-over: the groups that are live on the other stream.
    pub(super) stand_ins: BTreeSet<GroupName>,
    pub(super) paused_schedules: BTreeSet<String>,
}

/// Each stream's part, from the database in which it lives.
pub(crate) async fn read_stored(router: &Router) -> Result<Stored> {
    let read = |store: Store| async move {
        match store.call(ReadConfig {}).await {
            Err(error) if error.code() == Code::NotInstalled => Ok(Rows::default()),
            rows => rows,
        }
    };
    let mut stored = Stored::default();
    for (database, rows) in router.ask_each(read).await {
        stored.take_in(rows?, |stream| router.lives_in(stream, database));
    }
    Ok(stored)
}

impl Stored {
    fn take_in(&mut self, rows: Rows, lives_here: impl Fn(&str) -> bool) {
        let Self { config, stand_ins, paused_schedules } = self;
        for row in rows.streams.into_iter().filter(|row| lives_here(&row.stream)) {
            config.streams.insert(row.stream, row.config);
        }
        for mut row in rows.groups.into_iter().filter(|row| lives_here(&row.stream)) {
            let name = GroupName::new(&row.stream, &row.group);
            // Where it is made anew, it needs a start, and only this one acts on no history.
            if row.config.effects == Effects::OneWay && row.config.external.is_none() {
                row.config.start = Some(Position::Head);
            }
            stand_ins.extend(row.is_stand_in.then(|| name.clone()));
            config.groups.insert(name, row.config);
        }
        for entry in rows.policy_entries.into_iter().filter(|entry| lives_here(&entry.stream)) {
            config.policies.insert((entry.stream, entry.group), entry.policy);
        }
        for status in rows.schedules.into_iter().filter(|status| lives_here(&status.stream)) {
            let ScheduleStatus { name, stream, cron, zone, catch_up, content, paused, .. } = status;
            paused_schedules.extend(paused.then(|| name.clone()));
            config.schedules.insert(name, ScheduleConfig { stream, cron, zone, catch_up, content });
        }
    }
}
