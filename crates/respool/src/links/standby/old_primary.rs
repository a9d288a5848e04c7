//! Keeping a stream from having two primaries: no promotion beside one that is alive, and a fence
//! for one that is outdated.

use std::time::Duration;

use tokio::time::timeout;

use super::calls::failover::Copies;
use super::copies::{FailoverKind, StreamRole};
use super::heartbeat;
use super::report::FailoverReport;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::db::Store;

/// How long a failover spends on a database that may be lost.
const PATIENCE: Duration = heartbeat::SILENCE;

/// What an unplanned failover does about the primary that it replaces.
#[derive(Debug, Clone, Default)]
pub(super) struct OldPrimary {
    /// The client's other database, which may be that primary.
    pub(super) other: Option<Store>,
    pub(super) force: bool,
}

impl OldPrimary {
    /// Fails if the primary of a stream that `plan` would promote shows itself alive.
    pub(super) async fn refuse_alive(&self, standby: &Store, plan: &FailoverReport) -> Result<()> {
        if self.force || plan.kind != FailoverKind::Unplanned {
            return Ok(());
        }
        let streams: Vec<_> = plan.streams.iter().map(|entry| entry.stream.as_str()).collect();
        let heard = async {
            let Some(beat) = heartbeat::listen(standby, &streams).await? else { return Ok(()) };
            Err(alive(&beat.stream, &beat.primary, "its mirror"))
        };
        tokio::try_join!(heard, self.refuse_reached(standby, &streams)).map(drop)
    }

    async fn refuse_reached(&self, standby: &Store, streams: &[&str]) -> Result<()> {
        let Some(other) = &self.other else { return Ok(()) };
        let Ok(Ok(there)) = timeout(PATIENCE, other.copies(None)).await else { return Ok(()) };
        let here = standby.copies(None).await?;
        for (source, copy) in
            streams.iter().filter_map(|name| there.copy(name).zip(here.copy(name)))
        {
            if copy.role == StreamRole::Standby
                && source.role == StreamRole::Primary
                && source.uid == copy.uid
            {
                return Err(alive(&copy.stream, &other.label(), "this client"));
            }
        }
        Ok(())
    }

    /// Fences the old primary, if it can be reached. The promotion stands either way.
    pub(super) async fn fence(&self, promoted: &Store) {
        let Some(other) = &self.other else { return };
        if !matches!(timeout(PATIENCE, fence_outdated(other, promoted)).await, Ok(Ok(()))) {
            tracing::warn!(database = other.label(), "could not fence the old primary");
        }
    }
}

fn alive(stream: &str, primary: &str, whom: &str) -> Error {
    Error::new(
        Code::PrimaryAlive,
        format!("the primary of stream \"{stream}\", {primary}, still answers {whom}"),
        "Let it hand over, which loses nothing, or replace it by force.",
    )
}

/// Fences every primary in either database of which the other knows a later term.
pub(super) async fn fence_outdated(one: &Store, other: &Store) -> Result<()> {
    let (in_one, in_other) = tokio::try_join!(one.copies(None), other.copies(None))?;
    fence_those(one, &in_one, other, &in_other).await?;
    fence_those(other, &in_other, one, &in_one).await
}

/// Fences the primaries among `suspects` of which `successor` knows a later term. One that is
/// sealed takes nothing, and is left to its handover.
pub(super) async fn fence_those(
    old: &Store,
    suspects: &Copies,
    successor: &Store,
    there: &Copies,
) -> Result<()> {
    for copy in suspects.copies.iter().filter(|copy| copy.role == StreamRole::Primary) {
        if let Some(term) = there.term_of(copy).filter(|&term| term > copy.term) {
            let forks = there.copy(&copy.stream).map_or(&[][..], |promoted| &promoted.forks);
            old.fence(copy, (term, forks), successor).await?;
        }
    }
    Ok(())
}
