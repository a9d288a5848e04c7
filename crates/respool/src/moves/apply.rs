//! The procedure that carries a plan out.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::assess::Assessment;
use super::calls::ApplyMove;
use super::impact::{Move, MoveKind};
use super::plan::Plan;
use super::planner::Facts;
use super::propose::Propose;
use super::step::Step;
use super::stop::{PATIENCE, Stop, StopOptions};
use super::target::Target;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MoveId;
use crate::base::names::GroupName;
use crate::base::retry::retrying;
use crate::db::Store;
use crate::group::calls::client_name;

/// How long an external group's positions must stand still.
const STILL_FOR: Duration = Duration::from_secs(1);

impl Plan {
    /// Stops the group, moves it, reads the move back and resumes it.
    pub fn apply(self) -> Apply {
        Apply {
            plan: self,
            stop_options: StopOptions::default(),
            if_stopped: false,
            stay_paused: false,
            readers_stopped: false,
        }
    }
}

/// A plan about to be applied. Await it to move the group.
///
/// If the future is dropped, the group is untouched or wholly moved, and resumes within about ten
/// seconds.
#[derive(Debug)]
#[must_use = "nothing moves until this is awaited"]
pub struct Apply {
    plan: Plan,
    stop_options: StopOptions,
    if_stopped: bool,
    stay_paused: bool,
    readers_stopped: bool,
}

impl Apply {
    pub(crate) fn with_options(self, stop_options: StopOptions) -> Self {
        Self { stop_options, ..self }
    }

    /// How long members have to let go. Default: 30 seconds.
    pub fn wait(self, wait: Duration) -> Self {
        Self { stop_options: StopOptions { wait, ..self.stop_options }, ..self }
    }

    /// Cuts off members that do not let go in time, where the move would otherwise fail. What
    /// they had in hand is then uncertain.
    pub fn fence(self) -> Self {
        Self { stop_options: StopOptions { fence: true, ..self.stop_options }, ..self }
    }

    /// Refuses a group that has live members.
    pub fn if_stopped(self) -> Self {
        Self { if_stopped: true, ..self }
    }

    /// Leaves the group paused.
    pub fn stay_paused(self) -> Self {
        Self { stay_paused: true, ..self }
    }

    /// Confirms that an external group's readers are not running. Nothing can fence them.
    pub fn readers_stopped(self) -> Self {
        Self { readers_stopped: true, ..self }
    }

    /// Reports each step as it happens.
    pub fn on_step(self, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        Self {
            stop_options: StopOptions { on_step: Arc::new(report), ..self.stop_options },
            ..self
        }
    }

    async fn run(self) -> Result<Applied> {
        let Plan { store, name, .. } = &self.plan;
        // Before the stop, so that a plan that cannot be applied disturbs nobody.
        let (facts, _) = self.approve().await?;
        if facts.status.config.external.is_some() {
            self.check_readers(&facts).await?;
        }

        let mut stop = Stop::new(store);
        let moved = self.stop_and_move(&mut stop).await;
        let lifted = stop.lift().await;
        let (record, is_paused) = moved?;
        match lifted {
            Ok(()) => {
                self.stop_options.report(if is_paused { Step::StaysPaused } else { Step::Resumed })
            }
            Err(error) => {
                tracing::warn!(%error, "the group was moved, and resumes when the stop lapses")
            }
        }
        Ok(Applied { store: store.clone(), name: name.clone(), record })
    }

    async fn approve(&self) -> Result<(Facts, Assessment)> {
        let (facts, mut assessment) = self.plan.reassess().await?;
        assessment.refusal.take().map_or(Ok((facts, assessment)), Err)
    }

    async fn check_readers(&self, before: &Facts) -> Result<()> {
        let Plan { store, name, .. } = &self.plan;
        if !self.readers_stopped {
            let cause =
                format!("the application keeps the positions of {name}, so it cannot be fenced");
            let next_step = "Stop its readers, and confirm that they are stopped.";
            return Err(Error::new(Code::ReadersNotStopped, cause, next_step));
        }
        sleep(STILL_FOR).await;
        let after = store.capture(name, None).await?;
        if before.shares.iter().zip(&after.shares).all(|(a, b)| a.position == b.position) {
            return Ok(());
        }
        let cause = format!("the positions of {name} are still changing");
        Err(Error::new(
            Code::ReadersNotStopped,
            cause,
            "Find the reader that still runs, and stop it.",
        ))
    }

    /// Returns the record, and whether the group is paused.
    async fn stop_and_move(&self, stop: &mut Stop<'_>) -> Result<(Move, bool)> {
        stop.begin(std::slice::from_ref(&self.plan.name), self.if_stopped, &self.stop_options)
            .await?;

        let (facts, assessment) = stop.keep_alive_during(self.approve()).await?;
        let id = stop.keep_alive_during(self.write(stop, &facts, &assessment)).await?;
        self.stop_options.report(Step::Applied(id));
        let read_back = self.read_back(id, stop, &assessment).await?;
        self.stop_options.report(Step::ReadBack);
        Ok(read_back)
    }

    async fn write(
        &self,
        stop: &Stop<'_>,
        facts: &Facts,
        assessment: &Assessment,
    ) -> Result<MoveId> {
        let token = stop.token;
        let Plan { store, name, binding, .. } = &self.plan;
        let request = &binding.request;
        let apply = ApplyMove {
            name,
            token,
            latest_move: facts.latest_move,
            mark: facts.mark,
            kind: request.kind,
            client: client_name(),
            reason: request.reason.as_deref(),
            undoes: request.undoes,
            impact: &assessment.impact,
            shares: &assessment.changes,
            pause: self.stay_paused,
            transfer: assessment.transfer.as_ref(),
        };
        let error = match store.call(apply).await {
            Err(error) if error.code() == Code::Unavailable => error,
            known => return known,
        };
        // The answer may be all that was lost. Once the stop is lifted the move cannot land late.
        let ask = async {
            stop.lift().await?;
            retrying(PATIENCE, || store.observe(name)).await
        };
        match ask.await {
            Ok(after) if after.latest_move == facts.latest_move => Err(error),
            Ok(after) if after.move_token == Some(token) => Ok(after.latest_move),
            _ => Err(Error::new(
                Code::OutcomeUnknown,
                format!("the group is either untouched or wholly moved: {}", error.cause()),
                "See the group's history once the database is back.",
            )),
        }
    }

    async fn read_back(
        &self,
        id: MoveId,
        stop: &Stop<'_>,
        assessment: &Assessment,
    ) -> Result<(Move, bool)> {
        let Plan { store, name, binding, .. } = &self.plan;
        let other = store.on_new_connection()?;
        // Where the group now lives, and where it should stand there.
        let (home, expected): (_, Vec<_>) = match &assessment.transfer {
            Some(transfer) => (
                GroupName::new(&transfer.stream, &name.group),
                transfer.shares.iter().map(|share| share.to).collect(),
            ),
            None => (name.clone(), assessment.changes.iter().map(|change| change.to).collect()),
        };
        let read =
            || async { Ok((other.observe(&home).await?, other.history(name, Some(id), 1).await?)) };
        let (observed, mut records) = retrying(PATIENCE, read).await.map_err(|error| {
            let cause = format!("move {id} is applied, but cannot be read back: {}", error.cause());
            Error::new(
                Code::NotReadBack,
                cause,
                "Once it is back, see whether the group went on from there.",
            )
        })?;

        // A database that has gone back in time can give the number to another move.
        let is_latest = assessment.transfer.is_none() && observed.latest_move == id;
        let is_ours = |record: &Move| {
            (record.id, record.kind) == (id, binding.request.kind)
                && (!is_latest || observed.move_token == Some(stop.token))
        };
        let Some(record) = records.pop().filter(is_ours) else {
            return Err(Error::new(
                Code::Forked,
                format!("the database has gone back in time, and has lost move {id} of {name}"),
                "Decide where its groups restart, then preview the move again.",
            ));
        };

        let status = observed.status;
        // Retention that may overtake a group lifts it to the floor, even while it is stopped.
        let agrees = (status.shares.iter().zip(expected))
            .all(|(now, to)| (to..=to.max(observed.floor)).contains(&now.position));
        let is_superseded = assessment.transfer.is_none() && observed.latest_move > id;
        // After a lost answer the stop is over, and members or operators may rightly have gone on.
        let has_gone_on =
            !status.stopped && observed.shares.iter().all(|share| share.passed_over == 0);
        if is_superseded || agrees || has_gone_on {
            return Ok((record, status.paused));
        }
        store.pause_group(&home, true).await?;
        Err(Error::new(
            Code::ReadBackFailed,
            format!("{name} does not stand where move {id} put it, and has been paused"),
            "Find what else writes its positions.",
        ))
    }
}

impl IntoFuture for Apply {
    type Output = Result<Applied>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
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
