//! Applying a plan: the choices beforehand, and the result.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::impact::{Move, MoveKind};
use super::plan::Plan;
use super::procedure::{Options, Procedure};
use super::propose::Propose;
use super::step::Step;
use super::stop::StopOptions;
use super::target::Target;
use crate::base::error::Result;
use crate::base::names::GroupName;
use crate::db::Store;

impl Plan {
    /// Stops the group, moves it, reads the move back and resumes it.
    pub fn apply(self) -> Apply {
        Apply { plan: self, options: Options::default() }
    }
}

/// A plan about to be applied. Await it to move its group, or all of its groups.
///
/// If the future is dropped, they are untouched or wholly moved, and resume within about ten
/// seconds.
#[derive(Debug)]
#[must_use = "nothing moves until this is awaited"]
pub struct Apply<P = Plan> {
    pub(crate) plan: P,
    pub(crate) options: Options,
}

impl<P> Apply<P> {
    pub(crate) fn with_options(mut self, stop_options: StopOptions) -> Self {
        self.options.stop = stop_options;
        self
    }

    /// How long members have to let go. Default: 30 seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.stop.wait = wait;
        self
    }

    /// Cuts off members that do not let go in time, where the move would otherwise fail. What
    /// they had in hand is then uncertain.
    pub fn fence(mut self) -> Self {
        self.options.stop.fence = true;
        self
    }

    /// Refuses a group that has live members.
    pub fn if_stopped(mut self) -> Self {
        self.options.if_stopped = true;
        self
    }

    /// Leaves the group paused.
    pub fn stay_paused(mut self) -> Self {
        self.options.stay_paused = true;
        self
    }

    /// Confirms that an external group's readers are not running. Nothing can fence them.
    pub fn readers_stopped(mut self) -> Self {
        self.options.readers_stopped = true;
        self
    }

    /// Reports each step as it happens.
    pub fn on_step(mut self, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        self.options.stop.on_step = Arc::new(report);
        self
    }
}

impl IntoFuture for Apply {
    type Output = Result<Applied>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Self { plan, options } = self;
            let plans = std::slice::from_ref(&plan);
            let procedure = Procedure { store: &plan.store, plans, options, is_joint: false };
            let (_, record) = procedure.run().await?.pop().expect("a plan by itself is written");
            Ok(Applied { store: plan.store.clone(), name: plan.name.clone(), record })
        })
    }
}

/// A move that has been applied and read back.
#[derive(Debug)]
pub struct Applied {
    store: Store,
    name: GroupName,
    record: Move,
}

impl Applied {
    /// Its entry in the group's history, with the final counts.
    pub fn record(&self) -> &Move {
        &self.record
    }

    /// Plans a move back to where the group stood before.
    pub fn undo(&self) -> Propose {
        let target = Target::Before(Some(self.record.id));
        Propose::new(self.store.clone(), self.name.clone(), MoveKind::Undo, target)
    }
}
