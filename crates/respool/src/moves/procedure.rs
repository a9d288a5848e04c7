//! The procedure that carries plans out: one, or several in one transaction.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::assess::Assessment;
use super::calls::ApplyMove;
use super::impact::Move;
use super::plan::Plan;
use super::planner::Facts;
use super::step::Step;
use super::stop::{PATIENCE, Stop, StopOptions};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MoveId;
use crate::base::names::GroupName;
use crate::base::retry::retrying;
use crate::db::Store;
use crate::db::call::{CallAll, Calls};
use crate::group::calls::{ConfigureGroup, LockGroups, client_name};

/// How long an external group's positions must stand still.
const STILL_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Options {
    pub(crate) stop: StopOptions,
    pub(crate) if_stopped: bool,
    pub(crate) stay_paused: bool,
    pub(super) readers_stopped: bool,
}

pub(super) struct Procedure<'a> {
    pub(super) store: &'a Store,
    pub(super) plans: &'a [Plan],
    pub(super) options: Options,
    /// A plan for several groups leaves no record with those that it does not change, since an
    /// empty move would hide a real one from an undo.
    pub(super) is_joint: bool,
}

/// A plan as it stands now, and may be applied.
struct Approved<'a> {
    plan: &'a Plan,
    facts: Facts,
    assessment: Assessment,
}

impl<'a> Procedure<'a> {
    /// Returns the record of each plan that was written.
    pub(super) async fn run(&self) -> Result<Vec<(&'a Plan, Move)>> {
        // Before the stop, so that a plan that cannot be applied disturbs nobody.
        self.check_readers(&self.approve().await?).await?;

        let mut stop = Stop::new(self.store);
        let moved = self.stop_and_move(&mut stop).await;
        let lifted = stop.lift().await;
        let (records, is_paused) = moved?;
        match lifted {
            Ok(()) => self.report(if is_paused { Step::StaysPaused } else { Step::Resumed }),
            Err(error) => {
                tracing::warn!(%error, "the move is applied, and its stop has yet to lapse")
            }
        }
        Ok(records)
    }

    fn report(&self, step: Step) {
        self.options.stop.report(step);
    }

    fn names(&self) -> Vec<GroupName> {
        self.plans.iter().map(|plan| plan.name.clone()).collect()
    }

    async fn approve(&self) -> Result<Vec<Approved<'a>>> {
        let mut approved = Vec::new();
        for plan in self.plans {
            let (facts, mut assessment) = plan.reassess().await?;
            assessment.refusal.take().map_or(Ok(()), Err)?;
            approved.push(Approved { plan, facts, assessment });
        }
        Ok(approved)
    }

    async fn check_readers(&self, approved: &[Approved<'_>]) -> Result<()> {
        for Approved { plan: Plan { name, .. }, facts: before, .. } in approved {
            if before.status.config.external.is_none() {
                continue;
            }
            if !self.options.readers_stopped {
                let cause = format!(
                    "the application keeps the positions of {name}, so it cannot be fenced"
                );
                let next_step = "Stop its readers, and confirm that they are stopped.";
                return Err(Error::new(Code::ReadersNotStopped, cause, next_step));
            }
            sleep(STILL_FOR).await;
            let after = self.store.capture(name, None).await?;
            if before.shares.iter().zip(&after.shares).any(|(a, b)| a.position != b.position) {
                let cause = format!("the positions of {name} are still changing");
                let next_step = "Find the reader that still runs, and stop it.";
                return Err(Error::new(Code::ReadersNotStopped, cause, next_step));
            }
        }
        Ok(())
    }

    /// Returns the records, and whether the groups are paused.
    async fn stop_and_move(&self, stop: &mut Stop<'_>) -> Result<(Vec<(&'a Plan, Move)>, bool)> {
        stop.begin(&self.names(), self.options.if_stopped, &self.options.stop).await?;

        let mut approved = stop.keep_alive_during(self.approve()).await?;
        approved.retain(|one| one.assessment.changes_anything || !self.is_joint);
        let ids = stop.keep_alive_during(self.write(stop, &approved)).await?;
        self.report(match ids[..] {
            [id] if !self.is_joint => Step::Applied(id),
            _ => Step::AppliedToGroups(ids.len()),
        });

        let other = self.store.on_new_connection()?;
        let read_back = async {
            let (mut records, mut is_paused) = (Vec::new(), self.options.stay_paused);
            for (one, id) in approved.iter().zip(ids) {
                let (record, paused) = one.read_back(&other, id, stop).await?;
                is_paused = paused && (is_paused || records.is_empty());
                records.push((one.plan, record));
            }
            Ok((records, is_paused))
        };
        let read = stop.keep_alive_during(read_back).await?;
        self.report(Step::ReadBack);
        Ok(read)
    }

    async fn write(&self, stop: &Stop<'_>, approved: &[Approved<'_>]) -> Result<Vec<MoveId>> {
        let error = match self.send(stop.token, approved).await {
            Err(error) if error.code() == Code::Unavailable => error,
            known => return known,
        };
        // The answer may be all that was lost. Once the stop is lifted the move cannot land late.
        let ask = async {
            stop.lift().await?;
            let mut seen = Vec::new();
            for one in approved {
                seen.push(retrying(PATIENCE, || self.store.observe(&one.plan.name)).await?);
            }
            Ok::<_, Error>(seen)
        };
        match ask.await {
            Ok(seen)
                if seen
                    .iter()
                    .zip(approved)
                    .all(|(now, one)| now.latest_move == one.facts.latest_move) =>
            {
                Err(error)
            }
            Ok(seen) if seen.iter().all(|now| now.move_token == Some(stop.token)) => {
                Ok(seen.iter().map(|now| now.latest_move).collect())
            }
            _ => {
                let what = if self.is_joint { "the groups are" } else { "the group is" };
                let cause = format!("{what} either untouched or wholly moved: {}", error.cause());
                let next_step = "See the history once the database is back.";
                Err(Error::new(Code::OutcomeUnknown, cause, next_step))
            }
        }
    }

    async fn send(&self, token: i64, approved: &[Approved<'_>]) -> Result<Vec<MoveId>> {
        let pause = self.options.stay_paused;
        if let ([one], false) = (approved, self.is_joint) {
            return Ok(vec![self.store.call(one.call(token, pause)).await?]);
        }
        let (groups, mut calls) = (self.names(), Calls::default());
        calls.push(LockGroups { groups: &groups });
        for one in approved {
            calls.push(one.call(token, pause));
        }
        for name in groups.iter().filter(|_| pause) {
            calls.push(ConfigureGroup { name, changes: json!({}), paused: Some(true) });
        }
        let answers = self.store.call(CallAll { calls: &calls }).await?;
        let ids = answers.iter().skip(1).take(approved.len());
        Ok(ids.map(|id| MoveId::new(id.as_u64().unwrap_or_default())).collect())
    }
}

impl Approved<'_> {
    fn call(&self, token: i64, pause: bool) -> ApplyMove<'_> {
        let Self { plan, facts, assessment } = self;
        let request = &plan.binding.request;
        ApplyMove {
            name: &plan.name,
            token,
            latest_move: facts.latest_move,
            mark: facts.mark,
            kind: request.kind,
            client: client_name(),
            reason: request.reason.as_deref(),
            undoes: request.undoes,
            impact: &assessment.impact,
            shares: &assessment.changes,
            pause,
            transfer: assessment.transfer.as_ref(),
            replay: assessment.replay.as_ref(),
        }
    }

    /// Returns the record, and whether the group is paused. `other` has a connection of its own.
    async fn read_back(&self, other: &Store, id: MoveId, stop: &Stop<'_>) -> Result<(Move, bool)> {
        let Self { plan: Plan { store, name, binding, .. }, assessment, .. } = self;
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
