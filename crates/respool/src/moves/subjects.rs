//! Changing a group's subjects: previewed, made while the group is stopped, and recorded.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::calls::{EnterSubjects, PreviewSubjects, StoreSubjects};
use super::impact::{Impact, Move};
use super::step::Step;
use super::stop::{PATIENCE, Stop, StopOptions};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MoveId;
use crate::base::names::GroupName;
use crate::base::retry::retrying;
use crate::base::text::storable_reason;
use crate::db::Store;
use crate::group::calls::client_name;
use crate::log::subject::check_patterns;

/// A previewed change of a group's subjects. Printing it shows what applying it would do.
///
/// No position moves, and no effect runs twice. Applying it is refused if the group has been moved
/// since the preview.
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct SubjectsPlan {
    store: Store,
    name: GroupName,
    subjects: Vec<String>,
    latest_move: MoveId,
    preview: Impact,
}

impl SubjectsPlan {
    pub(crate) async fn new(store: Store, name: GroupName, subjects: Vec<String>) -> Result<Self> {
        check_patterns(&subjects)?;
        store.drain(Some(&name.stream)).await?;
        let latest_move = store.call(EnterSubjects { name: &name }).await?;
        let preview = store.call(PreviewSubjects { name: &name, subjects: &subjects }).await?;
        Ok(Self { store, name, subjects, latest_move, preview })
    }

    /// What it would do. `skip` counts the unread messages that no longer match, and `recovered`
    /// those that now do.
    pub fn preview(&self) -> &Impact {
        &self.preview
    }

    pub(crate) fn name(&self) -> &GroupName {
        &self.name
    }

    /// The call that makes the change under the stop `token`.
    pub(crate) fn call<'a>(&'a self, token: i64, reason: Option<&'a str>) -> StoreSubjects<'a> {
        let Self { name, subjects, latest_move, .. } = self;
        StoreSubjects {
            name,
            token,
            latest_move: *latest_move,
            subjects,
            client: client_name(),
            reason,
        }
    }

    /// Stops the group, changes its subjects and resumes it.
    pub fn apply(self) -> ApplySubjects {
        ApplySubjects { plan: self, reason: None, stop_options: StopOptions::default() }
    }
}

impl fmt::Display for SubjectsPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan: change the subjects of {}\n{}", self.name, self.preview)
    }
}

/// A change of subjects about to be applied. Await it for its record, which has the final counts.
///
/// If the future is dropped, the change is made wholly or not at all, and the group resumes within
/// about ten seconds.
#[derive(Debug)]
#[must_use = "nothing changes until this is awaited"]
pub struct ApplySubjects {
    plan: SubjectsPlan,
    reason: Option<String>,
    stop_options: StopOptions,
}

impl ApplySubjects {
    /// Why, for the record. It is cut to 4 KiB.
    pub fn reason(self, reason: &str) -> Self {
        Self { reason: Some(storable_reason(reason)), ..self }
    }

    /// How long members have to let go. Default: 30 seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.stop_options.wait = wait;
        self
    }

    /// Cuts off members that do not let go in time. What they had in hand is then uncertain.
    pub fn fence(mut self) -> Self {
        self.stop_options.fence = true;
        self
    }

    /// Reports each step as it happens.
    pub fn on_step(mut self, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        self.stop_options.on_step = Arc::new(report);
        self
    }

    async fn run(self) -> Result<Move> {
        let SubjectsPlan { store, name, .. } = &self.plan;
        let mut stop = Stop::new(store);
        let changed = self.stop_and_change(&mut stop).await;
        // If this fails, the stop lapses.
        stop.lift().await.ok();
        let id = changed?;
        self.stop_options.report(Step::Applied(id));
        let records = retrying(PATIENCE, || store.history(name, Some(id), 1)).await;
        records.ok().and_then(|mut records| records.pop()).ok_or_else(|| {
            let cause = format!("the subjects of {name} are changed, but that cannot be read back");
            Error::new(Code::NotReadBack, cause, "See the group's history.")
        })
    }

    async fn stop_and_change(&self, stop: &mut Stop<'_>) -> Result<MoveId> {
        let SubjectsPlan { store, name, .. } = &self.plan;
        stop.begin(std::slice::from_ref(name), false, &self.stop_options).await?;
        let change = store.call(self.plan.call(stop.token, self.reason.as_deref()));
        stop.keep_alive_during(change).await.map_err(|error| match error.code() {
            Code::Unavailable => Error::new(
                Code::OutcomeUnknown,
                format!("the subjects are either untouched or wholly changed: {}", error.cause()),
                "See the group's history once the database is back.",
            ),
            _ => error,
        })
    }
}

impl IntoFuture for ApplySubjects {
    type Output = Result<Move>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
