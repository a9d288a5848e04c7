//! The handle on a schedule.

use super::client::Client;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::{check_name, nearest};
use crate::log::schedule::{Action, ChangeSchedule, ScheduleStatus};

/// A schedule that [`Stream::schedule`](crate::Stream::schedule) has created. Making or cloning the
/// handle touches no database.
#[derive(Debug, Clone)]
pub struct Schedule {
    client: Client,
    name: String,
}

impl Schedule {
    pub(super) fn new(client: Client, name: &str) -> Self {
        Self { client, name: name.to_owned() }
    }

    /// How it stands now.
    pub async fn status(&self) -> Result<ScheduleStatus> {
        check_name("schedule", &self.name)?;
        if let Some(found) = self.client.find_schedules(Some(&self.name)).await?.pop() {
            return Ok(found);
        }
        let known: Vec<_> =
            self.client.schedules().await?.into_iter().map(|one| one.name).collect();
        let next_step = match nearest(&self.name, &known) {
            Some(name) => format!("Did you mean \"{name}\"?"),
            None => Code::UnknownSchedule.remedy().to_owned(),
        };
        let cause = format!("there is no schedule \"{}\"", self.name);
        Err(Error::new(Code::UnknownSchedule, cause, next_step))
    }

    /// Has it produce nothing until it is resumed. What passes meanwhile does not count as missed.
    pub async fn pause(&self) -> Result<ScheduleStatus> {
        self.change(Action::Pause).await
    }

    /// Has it go on with its next occurrence.
    pub async fn resume(&self) -> Result<ScheduleStatus> {
        self.change(Action::Resume).await
    }

    /// Produces its message once, now, even if it is paused. Its occurrences stay as they are.
    pub async fn run(&self) -> Result<ScheduleStatus> {
        self.change(Action::Run).await
    }

    /// Deletes it. What it has produced stays.
    pub async fn delete(&self) -> Result<()> {
        self.change(Action::Delete).await.map(drop)
    }

    async fn change(&self, action: Action) -> Result<ScheduleStatus> {
        let stream = &self.status().await?.stream;
        let store = self.client.store_of(stream);
        // An occurrence that is due has happened, whatever the change does to later ones.
        store.drain(Some(stream)).await?;
        let status = store.call(ChangeSchedule { stream, name: &self.name, action }).await?;
        // This fires a run. If it fails, whoever drains next does.
        store.drain(Some(stream)).await.ok();
        Ok(status)
    }
}
