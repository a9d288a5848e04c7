//! Previewing a configuration.

use futures_util::future::BoxFuture;

use super::Config;
use super::calls::{Stored, read_stored};
use super::diff::{ChangeKind, ConfigChange, ConfigItem, differences};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::status::GroupStatus;
use crate::links::standby::router::Router;
use crate::log::position::Position;
use crate::moves::subjects::SubjectsPlan;

/// A configuration about to be compared with the database. Await it for the [`ConfigPlan`]; that
/// changes nothing.
#[derive(Debug)]
#[must_use = "nothing is planned until this is awaited"]
pub struct ProposeConfig {
    router: Router,
    declared: Config,
    prunes: bool,
    rehearses: bool,
}

impl ProposeConfig {
    pub(crate) fn new(router: Router, declared: Config) -> Self {
        Self { router, declared, prunes: false, rehearses: true }
    }

    /// Also deletes whatever is not declared: streams with their messages, groups, policies and
    /// schedules.
    pub fn prune(self) -> Self {
        Self { prunes: true, ..self }
    }

    /// Only reads. Otherwise the changes are tried in a transaction that is rolled back, so that the
    /// plan knows what the database would refuse.
    pub fn only_compare(self) -> Self {
        Self { rehearses: false, ..self }
    }

    async fn plan(self) -> Result<ConfigPlan> {
        let Self { router, declared, prunes, rehearses } = self;
        if prunes && declared.streams.is_empty() {
            let cause = "the configuration declares no stream, so pruning would delete everything";
            return Err(Error::new(Code::InvalidSetting, cause, "Check that it is the right one."));
        }
        let stored = read_stored(&router).await?;
        let mut changes = differences(&stored, &declared);
        let mut plan = ConfigPlan {
            router,
            stored,
            declared,
            changes: Vec::new(),
            subjects: Vec::new(),
            refusal: None,
        };
        for change in &mut changes {
            if prunes && change.kind == ChangeKind::Keep {
                change.kind = ChangeKind::Delete;
            }
            plan.count(change).await?;
        }
        plan.refusal = changes.iter().find_map(|change| change.refusal.clone());
        plan.changes = changes;
        if rehearses && plan.changes_anything() && plan.refusal.is_none() {
            match plan.rehearse().await {
                Err(error) if error.is_transient() => return Err(error),
                result => plan.refusal = result.err(),
            }
        }
        Ok(plan)
    }
}

impl IntoFuture for ProposeConfig {
    type Output = Result<ConfigPlan>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.plan())
    }
}

/// The differences between a configuration and the database. Applying it is refused if any stored
/// setting has changed since.
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct ConfigPlan {
    pub(super) router: Router,
    pub(super) stored: Stored,
    pub(super) declared: Config,
    pub(super) changes: Vec<ConfigChange>,
    pub(super) subjects: Vec<SubjectsPlan>,
    refusal: Option<Error>,
}

impl ConfigPlan {
    /// Every difference: streams first, then groups, policies and schedules.
    pub fn changes(&self) -> &[ConfigChange] {
        &self.changes
    }

    /// The host and the database that it concerns, with no password.
    pub fn database(&self) -> String {
        self.router.label()
    }

    /// Whether applying it would create, change or delete anything.
    pub fn changes_anything(&self) -> bool {
        self.changes.iter().any(|change| change.kind != ChangeKind::Keep)
    }

    /// The first reason for which applying it would be refused, if there is one.
    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    fn store_of(&self, stream: &str) -> &Store {
        &self.router.database_of(stream).store
    }

    /// Adds what the change means for messages.
    async fn count(&mut self, change: &mut ConfigChange) -> Result<()> {
        match (&change.item, change.kind) {
            (ConfigItem::Stream { stream }, ChangeKind::Delete) => {
                let messages = self.store_of(stream).stream_status(stream).await?.messages;
                change.notes.push(format!("Its messages go for good: {messages}."));
            }
            (ConfigItem::Group { stream, group }, ChangeKind::Delete) => {
                let status =
                    self.store_of(stream).group_status(&GroupName::new(stream, group)).await?;
                let GroupStatus { unread, retrying, waiting, dead, held, .. } = status;
                let unfinished = unread + retrying + waiting;
                change.notes.push(format!(
                    "It has {unfinished} unfinished, {dead} dead and {held} held messages."
                ));
            }
            (ConfigItem::Group { stream, group }, ChangeKind::Create) => {
                let config = &self.declared.groups[&GroupName::new(stream, group)];
                if self.stored.config.streams.contains_key(stream)
                    && config.external.is_none()
                    && change.refusal.is_none()
                {
                    change.notes.push(format!(
                        "It starts at {}.",
                        config.start.unwrap_or(Position::Earliest)
                    ));
                }
            }
            (ConfigItem::Group { stream, group }, ChangeKind::Change)
                if change.refusal.is_none() =>
            {
                let name = GroupName::new(stream, group);
                let subjects = &self.declared.groups[&name].subjects;
                if *subjects != self.stored.config.groups[&name].subjects {
                    match SubjectsPlan::new(self.store_of(stream).clone(), name, subjects.clone())
                        .await
                    {
                        Ok(plan) => {
                            change.impact = Some(plan.preview().clone());
                            self.subjects.push(plan);
                        }
                        Err(error) if error.is_transient() => return Err(error),
                        Err(error) => change.refusal = Some(error),
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
