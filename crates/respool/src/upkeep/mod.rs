//! Upkeep: draining, retention, and deleting old bookkeeping.
//!
//! Clients take turns at it under a lease. The lease only saves work: every step is safe to run
//! twice at once, and to abandon.

pub(crate) mod calls;
pub(crate) mod checkup;

use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;

use crate::base::code::{Code, ErrorKind};
use crate::base::error::{Error, Result};
use crate::base::ids::unique_token;
use crate::base::names::GroupName;
use crate::db::Store;

pub(crate) const SQL: &str = sql_files!["lease", "merge_history", "pass", "prune", "retention", "stream_status", "vitals"];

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
        let outcome = match store.take_upkeep(holder, interval * 3).await {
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
    if store.drain(None).await.is_err() {
        // That call ended at the first stream that failed.
        for stream in store.stream_names().await? {
            report.problems.extend(store.drain(Some(&stream)).await.err());
        }
    }
    let agenda = store.upkeep_agenda().await?;
    // First, since an external group holds retention at its latest sample.
    for (stream, group) in agenda.external {
        let name = GroupName::new(&stream, &group);
        report.problems.extend(store.refresh_group(&name).await.err());
    }
    for stream in agenda.expiring {
        match store.expire(&stream).await {
            Ok(expired) => report.expired += expired,
            Err(error) => report.problems.push(error),
        }
    }
    // A stream or a group may be deleted at any time.
    report.problems.retain(|error| error.kind() != ErrorKind::NotFound);

    report.segments_dropped = store.drop_segments().await?;
    report.history_merged = store.merge_history().await?;
    while store.prune().await? {}
    if sweep_inbox {
        store.prune_inbox().await?;
    }
    store.note_upkeep().await?;
    Ok(report)
}
