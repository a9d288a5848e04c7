//! Stopping groups, and waiting until nobody holds on.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Step;
use super::calls::{ExtendStop, LiftStop, SetBarrier, StopGroup};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, unique_token};
use crate::base::millis;
use crate::base::names::GroupName;
use crate::base::retry::retrying;
use crate::db::Store;
use crate::db::names::GroupNames;
use crate::group::calls::CountLeftBelow;
use crate::log::calls::OpenProducers;

/// How long a group stays stopped after the last sign of life from the operator.
const STOP_LASTS: Duration = Duration::from_secs(10);
const EXTEND_EVERY: Duration = Duration::from_secs(1);
const ASK_EVERY: Duration = Duration::from_millis(25);
/// How often to ask again for a group that somebody else has stopped.
const RETRY_EVERY: Duration = Duration::from_millis(250);
/// How long a step waits for a database that is out of reach.
pub(crate) const PATIENCE: Option<Duration> = Some(Duration::from_secs(5));

/// How a procedure treats those who are slow to let go, and whom it tells.
#[derive(Clone)]
pub(crate) struct StopOptions {
    pub(crate) wait: Duration,
    pub(crate) fence: bool,
    pub(crate) on_step: Arc<dyn Fn(Step) + Send + Sync>,
}

impl Default for StopOptions {
    fn default() -> Self {
        Self { wait: Duration::from_secs(30), fence: false, on_step: Arc::new(drop) }
    }
}

impl std::fmt::Debug for StopOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StopOptions")
            .field("wait", &self.wait)
            .field("fence", &self.fence)
            .finish_non_exhaustive()
    }
}

impl StopOptions {
    pub(crate) fn report(&self, step: Step) {
        (self.on_step)(step);
    }

    /// Whether to try again, after a pause, what has failed with `error` since `began`: a procedure
    /// that died leaves its stop behind, which soon lapses.
    pub(crate) async fn should_retry(&self, error: &Error, began: Instant) -> bool {
        let may_lapse = error.code() == Code::MoveInProgress && began.elapsed() < self.wait;
        if may_lapse {
            sleep(RETRY_EVERY).await;
        }
        may_lapse
    }

    /// Asks until no member holds a share. `holders(true)` also cuts them off.
    pub(crate) async fn await_members<F>(&self, holders: impl Fn(bool) -> F) -> Result<()>
    where
        F: Future<Output = Result<Vec<String>>>,
    {
        match self.wait_out(|is_late| holders(is_late && self.fence)).await? {
            late if late.is_empty() => Ok(()),
            late if self.fence => {
                self.report(Step::Fenced(late));
                Ok(())
            }
            late => Err(Error::new(
                Code::MembersHoldOn,
                format!(
                    "{} did not let go within {:?}; nothing has changed",
                    late.join(", "),
                    self.wait
                ),
                "Give it longer, or fence it.",
            )),
        }
    }

    /// Waits for the open transactions that have produced to a stream that now refuses others.
    pub(crate) async fn await_producers(&self, store: &Store, stream: &str) -> Result<()> {
        let late = self.wait_out(|_| store.call(OpenProducers { stream })).await?;
        if late.is_empty() {
            return Ok(());
        }
        Err(Error::new(
            Code::ProducersHoldOn,
            format!(
                "a transaction that has produced to \"{stream}\" is still open: {}",
                late.join(", ")
            ),
            "Try again once it has ended, or end it with pg_terminate_backend.",
        ))
    }

    /// Those whom `ask` still names once the wait is over.
    pub(crate) async fn wait_out<F>(&self, ask: impl Fn(bool) -> F) -> Result<Vec<String>>
    where
        F: Future<Output = Result<Vec<String>>>,
    {
        let (began, mut reported) = (Instant::now(), Vec::new());
        loop {
            let is_late = began.elapsed() >= self.wait;
            let names = retrying(PATIENCE, || ask(is_late)).await?;
            if names.is_empty() || is_late {
                return Ok(names);
            }
            if names != reported {
                reported.clone_from(&names);
                self.report(Step::WaitingFor(names));
            }
            sleep(ASK_EVERY).await;
        }
    }
}

/// A hold on some groups, under which no member gets a share. It lapses unless it is extended.
pub(crate) struct Stop<'a> {
    store: &'a Store,
    pub(crate) token: i64,
    groups: Vec<GroupName>,
}

impl<'a> Stop<'a> {
    pub(crate) fn new(store: &'a Store) -> Self {
        Self { store, token: unique_token(), groups: Vec::new() }
    }

    /// Stops the groups, and returns once all their members have let go.
    pub(crate) async fn begin(
        &mut self,
        names: &[GroupName],
        if_stopped: bool,
        stop_options: &StopOptions,
    ) -> Result<()> {
        for name in names {
            self.store
                .call(StopGroup {
                    name,
                    token: self.token,
                    for_ms: millis::of(STOP_LASTS),
                    if_stopped,
                })
                .await?;
            self.groups.push(name.clone());
        }
        stop_options.report(Step::Stopping);
        stop_options.await_members(|fence| self.extend(fence)).await?;
        stop_options.report(Step::Stopped);
        Ok(())
    }

    /// The same for all groups of a stream.
    pub(crate) async fn begin_for_stream(
        &mut self,
        stream: &str,
        stop_options: &StopOptions,
    ) -> Result<()> {
        let groups = self.store.call(GroupNames { stream }).await?;
        let names: Vec<_> = groups.iter().map(|group| GroupName::new(stream, group)).collect();
        self.begin(&names, false, stop_options).await
    }

    /// Lets the members go on until they have dealt with all below `barrier` or the wait is over, and
    /// stops them again.
    pub(crate) async fn run_up_to(
        &self,
        name: &GroupName,
        barrier: MessageId,
        stop_options: &StopOptions,
    ) -> Result<()> {
        let (store, token, began) = (self.store, self.token, Instant::now());
        store.call(SetBarrier { name, token, id: Some(barrier) }).await?;
        stop_options.report(Step::RunningUpTo(barrier));
        let reach = async {
            while began.elapsed() < stop_options.wait
                && store.call(CountLeftBelow { name, id: barrier }).await? > 0
            {
                sleep(ASK_EVERY).await;
            }
            Ok(())
        };
        self.keep_alive_during(reach).await?;
        store.call(SetBarrier { name, token, id: None }).await?;
        stop_options.await_members(|fence| self.extend(fence)).await?;
        stop_options.report(Step::Stopped);
        Ok(())
    }

    /// Keeps it from lapsing, and names the members that hold on. With `fence`, cuts them off.
    pub(crate) async fn extend(&self, fence: bool) -> Result<Vec<String>> {
        let mut holders = Vec::new();
        for name in &self.groups {
            let for_ms = millis::of(STOP_LASTS);
            let members =
                self.store.call(ExtendStop { name, token: self.token, for_ms, fence }).await?;
            holders.extend(members.into_iter().map(|member| match self.groups.len() {
                1 => member,
                _ => format!("{member} of {}/{}", name.stream, name.group),
            }));
        }
        Ok(holders)
    }

    /// Keeps it from lapsing for as long as `work` takes.
    ///
    /// That is done by a task and a connection of their own, since `work` may compute for long or
    /// use every connection. It ends if this future is dropped.
    pub(crate) async fn keep_alive_during<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (store, token, groups) =
            (self.store.on_new_connection()?, self.token, self.groups.clone());
        let _keeper = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(EXTEND_EVERY).await;
                for name in &groups {
                    // Whatever relies on the stop checks it, and reports a lapse.
                    store
                        .call(ExtendStop {
                            name,
                            token,
                            for_ms: millis::of(STOP_LASTS),
                            fence: false,
                        })
                        .await
                        .ok();
                }
            }
        }));
        work.await
    }

    pub(crate) async fn lift(&self) -> Result<()> {
        retrying(PATIENCE, || self.store.call(LiftStop { token: self.token })).await
    }
}
