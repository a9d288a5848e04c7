//! Applying a configuration in one transaction.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use super::calls::{LockStreams, read_stored};
use super::diff::{ChangeKind, ConfigChange, ConfigItem};
use super::plan::ConfigPlan;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::db::call::{CallAll, Calls, TryAll};
use crate::group::calls::{
    ConfigureGroup, CreateGroup, DeleteGroup, DeleteStream, LockGroups, client_name,
};
use crate::links::standby::calls::failover::SetPolicies;
use crate::links::standby::policy::PolicyEntry;
use crate::log::calls::{ConfigureStream, RegisterStream};
use crate::log::draft::Draft;
use crate::log::locate::locate;
use crate::log::position::Position;
use crate::log::schedule::{Action, ChangeSchedule, StoreSchedule, record_of};
use crate::moves::{Stop, StopOptions};

/// A configuration about to be applied. Await it to make all of its changes, or none.
#[derive(Debug)]
#[must_use = "nothing changes until this is awaited"]
pub struct ApplyConfig {
    plan: ConfigPlan,
    stop_options: StopOptions,
}

impl ApplyConfig {
    /// How long the members of a group whose subjects change have to let go. Default: 30 seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.stop_options.wait = wait;
        self
    }

    /// Cuts off such members if they do not. What they had in hand is then uncertain.
    pub fn fence(mut self) -> Self {
        self.stop_options.fence = true;
        self
    }

    async fn run(self) -> Result<()> {
        let Self { plan, stop_options } = self;
        plan.refusal().cloned().map_or(Ok(()), Err)?;
        if !plan.changes_anything() {
            return Ok(());
        }
        let store = plan.find_store().await?;
        store.install_if_missing().await?;

        let mut stop = Stop::new(&store);
        let applied = async {
            let groups: Vec<_> = plan.subjects.iter().map(|change| change.name().clone()).collect();
            stop.begin(&groups, false, &stop_options).await?;
            stop.keep_alive_during(plan.write(&store, stop.token)).await
        };
        let applied = applied.await;
        // If this fails, the stop lapses.
        stop.lift().await.ok();
        applied?;
        if plan.changes.iter().any(|change| change.kind == ChangeKind::Delete) {
            store.erase_deleted().await;
        }
        Ok(())
    }
}

impl IntoFuture for ApplyConfig {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl ConfigPlan {
    /// Makes its changes in one transaction, and installs the schema first if that is missing.
    pub fn apply(self) -> ApplyConfig {
        ApplyConfig { plan: self, stop_options: StopOptions::default() }
    }

    fn to_make(&self) -> impl DoubleEndedIterator<Item = &ConfigChange> {
        self.changes.iter().filter(|change| change.kind != ChangeKind::Keep)
    }

    fn streams_touched(&self) -> BTreeSet<&str> {
        let mut streams = BTreeSet::new();
        for change in self.to_make() {
            match &change.item {
                ConfigItem::Stream { stream }
                | ConfigItem::Group { stream, .. }
                | ConfigItem::Policy { stream, .. } => {
                    streams.insert(stream.as_str());
                }
                ConfigItem::Schedule { schedule } => {
                    let both = [&self.stored.config, &self.declared]
                        .map(|config| config.schedules.get(schedule));
                    streams.extend(
                        both.into_iter().flatten().map(|schedule| schedule.stream.as_str()),
                    );
                }
            }
        }
        streams
    }

    async fn find_store(&self) -> Result<Store> {
        let streams = self.streams_touched();
        for new in streams.iter().filter(|&&name| !self.stored.config.streams.contains_key(name)) {
            self.router.database_for_new(new).await?;
        }
        Ok(self.router.database_of_all(streams.into_iter())?.store.clone())
    }

    async fn write(&self, store: &Store, token: i64) -> Result<()> {
        if read_stored(&self.router).await?.config != self.stored.config {
            let cause = "stored settings have changed since the preview";
            return Err(Error::new(Code::PlanStale, cause, "Compare the configuration again."));
        }
        let mut calls = self.calls(store).await?;
        for subjects in &self.subjects {
            calls.push(subjects.call(token, Some("declared in a configuration")));
        }
        match store.call(CallAll { calls: &calls }).await {
            Err(error) if error.code() == Code::Unavailable => Err(Error::new(
                Code::OutcomeUnknown,
                format!(
                    "the configuration is either wholly applied or not at all: {}",
                    error.cause()
                ),
                "Compare it again once the database is back.",
            )),
            result => result.map(drop),
        }
    }

    /// Fails as applying would, for what only the database can judge.
    pub(super) async fn rehearse(&self) -> Result<()> {
        let store = self.find_store().await?;
        match store.call(TryAll { calls: &self.calls(&store).await? }).await {
            Err(error) if error.code() == Code::NotInstalled => Ok(()),
            result => result,
        }
    }

    /// All but the changes of subjects, which need their groups stopped.
    async fn calls(&self, store: &Store) -> Result<Calls> {
        let mut calls = Calls::default();
        calls.push(LockStreams { streams: &self.streams_touched() });
        let groups = self.to_make().filter_map(|change| match &change.item {
            ConfigItem::Group { stream, group } if change.kind != ChangeKind::Create => {
                Some(GroupName::new(stream, group))
            }
            _ => None,
        });
        calls.push(LockGroups { groups: &groups.collect::<Vec<_>>() });
        // What depends on another thing goes before it, and comes after it.
        for change in self.to_make().rev().filter(|change| change.kind == ChangeKind::Delete) {
            self.add_deletion(&mut calls, &change.item);
        }
        for change in self.to_make().filter(|change| change.kind != ChangeKind::Delete) {
            self.add_setting(&mut calls, store, change).await?;
        }
        Ok(calls)
    }

    fn add_deletion(&self, calls: &mut Calls, item: &ConfigItem) {
        match item {
            ConfigItem::Stream { stream } => {
                calls.push(DeleteStream { stream, accept_loss: false })
            }
            ConfigItem::Group { stream, group } => {
                calls
                    .push(DeleteGroup { name: &GroupName::new(stream, group), accept_loss: false });
            }
            ConfigItem::Policy { stream, group } => {
                calls.push(SetPolicies {
                    entries: &[PolicyEntry::new(stream, group.as_deref(), None)],
                });
            }
            ConfigItem::Schedule { schedule: name } => {
                let stream = &self.stored.config.schedules[name].stream;
                calls.push(ChangeSchedule { stream, name, action: Action::Delete });
            }
        }
    }

    async fn add_setting(
        &self,
        calls: &mut Calls,
        store: &Store,
        change: &ConfigChange,
    ) -> Result<()> {
        let is_new = change.kind == ChangeKind::Create;
        let changed = change.settings.iter().filter(|setting| setting.name != "subjects");
        let changes = Value::Object(
            changed.map(|one| (one.name.clone(), one.to.clone())).collect::<Map<_, _>>(),
        );
        match &change.item {
            ConfigItem::Stream { stream } if is_new => {
                calls.push(RegisterStream {
                    stream,
                    settings: self.declared.streams[stream].to_store(),
                });
            }
            ConfigItem::Stream { stream } => calls.push(ConfigureStream { stream, changes }),
            ConfigItem::Group { stream, group } if is_new => {
                let name = &GroupName::new(stream, group);
                let settings = &self.declared.groups[name];
                let start = self.start_of(store, stream, settings.start).await?;
                calls.push(CreateGroup { name, settings, start, client: client_name() });
            }
            ConfigItem::Group { stream, group } => {
                calls.push(ConfigureGroup {
                    name: &GroupName::new(stream, group),
                    changes,
                    paused: None,
                });
            }
            ConfigItem::Policy { stream, group } => {
                let policy = self.declared.policy(stream, group.as_deref()).cloned();
                calls.push(SetPolicies {
                    entries: &[PolicyEntry::new(stream, group.as_deref(), policy)],
                });
            }
            ConfigItem::Schedule { schedule } => self.add_schedule(calls, schedule)?,
        }
        Ok(())
    }

    async fn start_of(
        &self,
        store: &Store,
        stream: &str,
        start: Option<Position>,
    ) -> Result<Option<MessageId>> {
        // In a new stream, every start is the earliest.
        match start.filter(|_| self.stored.config.streams.contains_key(stream)) {
            None | Some(Position::Earliest) => Ok(None),
            Some(start) => {
                locate(store, stream, &store.bounds(stream).await?, start).await.map(Some)
            }
        }
    }

    fn add_schedule(&self, calls: &mut Calls, name: &str) -> Result<()> {
        let new = &self.declared.schedules[name];
        let old = self.stored.config.schedules.get(name);
        // Pruning its old stream has taken it along already.
        let is_there = |stream: &str| {
            !self.changes.iter().any(|change| {
                change.kind == ChangeKind::Delete
                    && change.item == ConfigItem::Stream { stream: stream.to_owned() }
            })
        };
        if let Some(old) = old.filter(|old| old.stream != new.stream && is_there(&old.stream)) {
            calls.push(ChangeSchedule { stream: &old.stream, name, action: Action::Delete });
        }
        let (stream, record) = (&new.stream, record_of(&Draft::of_content(&new.content), None)?);
        calls.push(StoreSchedule {
            stream,
            schedule: new.definition(name)?,
            record: hex::encode(record),
            replace: true,
        });
        if self.stored.paused_schedules.contains(name) {
            calls.push(ChangeSchedule { stream, name, action: Action::Pause });
        }
        Ok(())
    }
}
