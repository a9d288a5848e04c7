//! Upkeep: draining, retention, and deleting old bookkeeping.
//!
//! Clients take turns at it under a lease. The lease only saves work: every step is safe to run
//! twice at once, and to abandon.

pub(crate) mod calls;
pub(crate) mod checkup;
pub(crate) mod status;

use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use self::calls::{RunUpkeepStep, StepsBetweenPasses, TakeUpkeep, UpkeepStep, UpkeepSteps};
use crate::base::code::{Code, ErrorKind};
use crate::base::error::{Error, Result};
use crate::base::ids::unique_token;
use crate::base::millis;
use crate::db::Store;

/// What reads a whole table, or rewrites much for little, is left to one pass in this many.
const THOROUGH_EVERY: u64 = 720;

/// What one pass of upkeep did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct UpkeepReport {
    /// Messages that retention removed.
    pub expired: u64,
    /// Expired messages whose bytes left the tables.
    pub erased: u64,
    /// Superseded messages that compaction dropped.
    pub compacted: u64,
    /// Small chunks that were joined into larger ones.
    pub chunks_repacked: u64,
    /// Rows of position history that were merged into others.
    pub history_merged: u64,
    /// What went wrong with single streams or groups. The others were not held up.
    pub problems: Vec<Error>,
}

impl UpkeepReport {
    /// The sum of passes in several databases. It fails only if all of them have.
    pub(crate) fn total(passes: Vec<Result<Self>>) -> Result<Self> {
        if let Some(Err(error)) = passes.first().filter(|_| passes.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let mut total = Self::default();
        for pass in passes {
            match pass {
                Ok(Self {
                    expired,
                    erased,
                    compacted,
                    chunks_repacked,
                    history_merged,
                    problems,
                }) => {
                    total.expired += expired;
                    total.erased += erased;
                    total.compacted += compacted;
                    total.chunks_repacked += chunks_repacked;
                    total.history_merged += history_merged;
                    total.problems.extend(problems);
                }
                Err(error) => total.problems.push(error),
            }
        }
        Ok(total)
    }
}

/// Makes a pass at every `interval` at which no other client has the turn.
pub(crate) async fn take_turns(store: Store, interval: Duration) {
    let (holder, mut next_pass) = (unique_token(), Instant::now() + interval);
    for turn in 1_u64.. {
        sleep_until(next_pass).await;
        let has_turn = store.call(TakeUpkeep { holder, for_ms: millis::of(interval * 3) }).await;
        match &has_turn {
            Ok(true) => warn_of(pass(&store, turn % THOROUGH_EVERY == 0).await),
            Ok(false) => {}
            Err(error) => warn_of(Err(error.clone())),
        }
        next_pass = Instant::now() + interval;
        if matches!(has_turn, Ok(true)) {
            warn_of(expire_until(&store, interval, next_pass).await);
        }
    }
}

fn warn_of(outcome: Result<UpkeepReport>) {
    for error in outcome.map_or_else(|error| vec![error], |report| report.problems) {
        // The client's own calls report these.
        if !matches!(error.code(), Code::NotInstalled | Code::PermissionDenied) {
            tracing::warn!(%error, "upkeep left something for its next pass");
        }
    }
}

/// Keeps up with the streams whose retention is too short for a pass every `interval`.
async fn expire_until(store: &Store, interval: Duration, end: Instant) -> Result<UpkeepReport> {
    let mut report = UpkeepReport::default();
    loop {
        let began = Instant::now();
        let urgent = store.call(StepsBetweenPasses { pass_ms: millis::of(interval) }).await?;
        run_steps(store, urgent.steps, &mut report).await?;
        match urgent.again_ms.map(|pause| began + Duration::from_millis(pause)) {
            Some(again) if again < end => sleep_until(again).await,
            _ => return Ok(report),
        }
    }
}

pub(crate) async fn pass(store: &Store, is_thorough: bool) -> Result<UpkeepReport> {
    let mut report = UpkeepReport::default();
    run_steps(store, store.call(UpkeepSteps { is_thorough }).await?, &mut report).await?;
    Ok(report)
}

async fn run_steps(store: &Store, steps: Vec<UpkeepStep>, report: &mut UpkeepReport) -> Result<()> {
    for step in steps {
        match run_step(store, &step, report).await {
            Err(error) if step.stream.is_none() => return Err(error),
            // A stream or a group may be deleted at any time.
            Err(error) if error.kind() != ErrorKind::NotFound => report.problems.push(error),
            _ => {}
        }
    }
    Ok(())
}

async fn run_step(store: &Store, step: &UpkeepStep, report: &mut UpkeepReport) -> Result<()> {
    let (task, stream, group) = (&step.task, step.stream.as_deref(), step.group.as_deref());
    loop {
        let outcome = store.call(RunUpkeepStep { task, stream, group }).await?;
        report.expired += outcome.expired;
        report.erased += outcome.erased;
        report.compacted += outcome.compacted;
        report.chunks_repacked += outcome.chunks_repacked;
        report.history_merged += outcome.history_merged;
        if !outcome.has_more {
            return Ok(());
        }
    }
}
