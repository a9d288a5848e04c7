//! Schedules: a message that is produced at every occurrence of a cron expression.
//!
//! The database keeps and fires them, so no process has to be the one that does.

mod cron;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::cron::Times;
use super::draft::{Draft, check_size};
use super::message::Content;
use super::payload::Encode;
use super::record::Record;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::check_name;
use crate::base::text::storable;
use crate::db::Store;
use crate::db::call::calls;

const MAX_PAYLOAD_BYTES: usize = 64 << 10;

/// What a schedule does about the occurrences that passed while nothing was there to fire them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CatchUp {
    /// It produces the latest, and records the others as missed.
    #[default]
    One,
    /// It produces them all.
    All,
    /// It records as missed all that are more than a minute late.
    None,
}

/// A schedule at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name, which no other schedule of the database has.
    pub name: String,
    /// The stream that it produces to.
    pub stream: String,
    /// Its expression.
    pub cron: String,
    /// The time zone in which that is read.
    pub zone: String,
    /// What it does after downtime.
    pub catch_up: CatchUp,
    /// Somebody has paused it.
    pub paused: bool,
    /// Its next occurrence, unless it is paused.
    pub next_at: Option<Timestamp>,
    /// The latest occurrence that it has produced.
    pub last_at: Option<Timestamp>,
    /// How many occurrences it has ever missed.
    pub missed: u64,
    /// The latest 100 times that it missed some, newest first.
    pub missed_spans: Vec<Missed>,
    /// The message that it produces.
    #[serde(rename = "record", skip_serializing)]
    pub content: Content,
}

/// Occurrences in a row that a schedule did not produce.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Missed {
    /// The first of them.
    pub first: Timestamp,
    /// The last of them.
    pub last: Timestamp,
    /// Their number.
    pub count: u64,
}

#[derive(Serialize)]
pub(crate) struct Definition {
    name: String,
    cron: String,
    zone: String,
    catch_up: CatchUp,
    times: Times,
}

impl Definition {
    pub(crate) fn new(name: &str, cron: &str, zone: &str, catch_up: CatchUp) -> Result<Self> {
        check_name("schedule", name)?;
        let (times, zone) = (Times::of(cron)?, storable(zone, 80));
        Ok(Self { name: name.to_owned(), cron: cron.to_owned(), zone, catch_up, times })
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    Pause,
    Resume,
    Run,
    Delete,
}

calls! {
    StoreSchedule<'a> = create_schedule(
        stream: &'a str,
        schedule: Definition,
        record: String,
        replace: bool,
    ) -> ScheduleStatus;
    ChangeSchedule<'a> = change_schedule(
        stream: &'a str,
        name: &'a str,
        action: Action,
    ) -> ScheduleStatus;
    /// All, or the one with this name.
    ListSchedules<'a> = list_schedules(name: Option<&'a str>) -> Vec<ScheduleStatus>, reads;
}

/// A schedule about to be created. Await it to create it, unless it exists as it is.
#[derive(Debug)]
#[must_use = "nothing is scheduled until this is awaited"]
pub struct CreateSchedule {
    store: Store,
    stream: Arc<str>,
    name: String,
    cron: String,
    record: Result<Vec<u8>>,
    zone: String,
    catch_up: CatchUp,
    replace: bool,
}

impl CreateSchedule {
    /// `version` is for a draft that states none.
    pub(crate) fn new<T: Encode>(
        store: Store,
        stream: Arc<str>,
        name: &str,
        cron: &str,
        draft: &Draft<'_, T>,
        version: Option<u32>,
    ) -> Self {
        Self {
            store,
            stream,
            name: name.to_owned(),
            cron: cron.split_whitespace().collect::<Vec<_>>().join(" "),
            record: record_of(draft, version),
            zone: "UTC".to_owned(),
            catch_up: CatchUp::default(),
            replace: false,
        }
    }

    /// The time zone of the expression, such as `Europe/Berlin`. Default: UTC.
    pub fn zone(self, zone: &str) -> Self {
        Self { zone: zone.to_owned(), ..self }
    }

    /// What it does after downtime. Default: one catch-up.
    pub fn catch_up(self, catch_up: CatchUp) -> Self {
        Self { catch_up, ..self }
    }

    /// Changes a schedule of this name that has other times or another message, which is otherwise
    /// an error. A paused one stays paused.
    pub fn replace(self) -> Self {
        Self { replace: true, ..self }
    }

    async fn create(self) -> Result<ScheduleStatus> {
        let Self { store, stream, name, cron, record, zone, catch_up, replace } = self;
        let schedule = Definition::new(&name, &cron, &zone, catch_up)?;
        let record = hex::encode(record?);
        store.call(StoreSchedule { stream: &stream, schedule, record, replace }).await
    }
}

pub(crate) fn record_of<T: Encode>(draft: &Draft<'_, T>, version: Option<u32>) -> Result<Vec<u8>> {
    if draft.due.is_some() || draft.idempotency_key.is_some() {
        let cause = "a schedule gives each of its messages a time and an idempotency key";
        return Err(Error::new(Code::InvalidMessage, cause, "Leave both out."));
    }
    let mut record = Vec::new();
    check_size("payload of a schedule", draft.write(&mut record, version)?, MAX_PAYLOAD_BYTES)?;
    Ok(record)
}

pub(crate) fn content_of<T: Encode>(draft: &Draft<'_, T>) -> Result<Content> {
    let record = Record::split_from(&mut record_of(draft, None)?.into());
    record
        .map(Content::from)
        .ok_or_else(|| Error::damaged("a schedule's message cannot be read back"))
}

impl IntoFuture for CreateSchedule {
    type Output = Result<ScheduleStatus>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.create())
    }
}
