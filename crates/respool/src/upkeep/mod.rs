//! Upkeep: draining, retention, and deleting old bookkeeping.
//!
//! Clients take turns at it under a lease. The lease only saves work: every step is safe to run
//! twice at once, and to abandon.

pub(crate) mod calls;
pub(crate) mod checkup;
pub(crate) mod status;

use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;

use self::calls::{RunUpkeepStep, TakeUpkeep, UpkeepStep, UpkeepSteps};
use crate::base::code::{Code, ErrorKind};
use crate::base::error::{Error, Result};
use crate::base::ids::unique_token;
use crate::base::millis;
use crate::db::Store;

pub(crate) const SQL: &str =
    sql_files!["lease", "merge_history", "pass", "prune", "retention", "stream_status", "vitals"];

/// Sweeping the inbox reads its dead rows too, so it is left to one pass in this many.
const INBOX_SWEEP_EVERY: u64 = 720;

/// What one pass of upkeep did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct UpkeepReport {
    /// Messages that retention removed.
    pub expired: u64,
    /// Tables whose space went back to the disk.
    pub segments_dropped: u64,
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
                Ok(Self { expired, segments_dropped, history_merged, problems }) => {
                    total.expired += expired;
                    total.segments_dropped += segments_dropped;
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
    let holder = unique_token();
    for turn in 1_u64.. {
        sleep(interval).await;
        let outcome =
            match store.call(TakeUpkeep { holder, for_ms: millis::of(interval * 3) }).await {
                Ok(true) => pass(&store, turn % INBOX_SWEEP_EVERY == 0).await,
                Ok(false) => continue,
                Err(error) => Err(error),
            };
        for error in outcome.map_or_else(|error| vec![error], |report| report.problems) {
            // The client's own calls report these.
            if !matches!(error.code(), Code::NotInstalled | Code::PermissionDenied) {
                tracing::warn!(%error, "upkeep left something for its next pass");
            }
        }
    }
}

pub(crate) async fn pass(store: &Store, sweep_inbox: bool) -> Result<UpkeepReport> {
    let mut report = UpkeepReport::default();
    for step in store.call(UpkeepSteps { sweep_inbox }).await? {
        match run_step(store, &step, &mut report).await {
            Err(error) if step.stream.is_none() => return Err(error),
            // A stream or a group may be deleted at any time.
            Err(error) if error.kind() != ErrorKind::NotFound => report.problems.push(error),
            _ => {}
        }
    }
    Ok(report)
}

async fn run_step(store: &Store, step: &UpkeepStep, report: &mut UpkeepReport) -> Result<()> {
    let (task, stream, group) = (&step.task, step.stream.as_deref(), step.group.as_deref());
    loop {
        let outcome = store.call(RunUpkeepStep { task, stream, group }).await?;
        report.expired += outcome.expired;
        report.segments_dropped += outcome.segments_dropped;
        report.history_merged += outcome.history_merged;
        if !outcome.has_more {
            return Ok(());
        }
    }
}
