//! The last step of a move: seeing that the group went on from where it was put.

use serde::Serialize;

use super::calls::ObservedShare;
use super::impact::{Move, ShareImpact};
use crate::base::error::Result;
use crate::base::ids::Share;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::status::{GroupStatus, ShareStatus};

/// Whether a group has gone on from where its latest move put it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// It has never been moved.
    NeverMoved,
    /// Every share with work has.
    Resumed,
    /// Some shares have work, and no commit since the move.
    NotResumed,
    /// Some shares went on from elsewhere.
    Overwritten,
}

/// A group at one moment, judged against its latest move.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Observation {
    /// The worst verdict of any share.
    pub verdict: Verdict,
    /// The shares that have that verdict.
    pub shares: Vec<Share>,
    /// The move.
    pub latest_move: Option<Move>,
    /// How the group stands.
    pub status: GroupStatus,
}

pub(crate) async fn observe(store: &Store, name: &GroupName) -> Result<Observation> {
    let observed = store.observe(name).await?;
    let latest_move = store.history(name, Some(observed.latest_move), 1).await?.pop();
    let status = observed.status;
    let awaits_replay = status.replay.as_ref().is_some_and(|replay| replay.left == replay.total);
    let verdicts: Vec<_> = (latest_move.iter().flat_map(|record| &record.impact.shares))
        .zip(observed.shares.iter().zip(&status.shares))
        .map(|(moved, (since, now))| match judge(moved, since, now) {
            Verdict::Resumed if awaits_replay && moved.repeat + moved.recovered > 0 => {
                (moved.share, Verdict::NotResumed)
            }
            verdict => (moved.share, verdict),
        })
        .collect();
    let verdict = verdicts.iter().map(|&(_, verdict)| verdict).max().unwrap_or(Verdict::NeverMoved);
    let shares = verdicts.iter().filter(|share| share.1 == verdict).map(|share| share.0).collect();
    Ok(Observation { verdict, shares, latest_move, status })
}

fn judge(moved: &ShareImpact, since: &ObservedShare, now: &ShareStatus) -> Verdict {
    match since.lowest_position {
        _ if since.passed_over > 0 => Verdict::Overwritten,
        Some(lowest) if lowest < moved.to => Verdict::Overwritten,
        None if now.unread > 0 && now.halted_at.is_none() => Verdict::NotResumed,
        _ => Verdict::Resumed,
    }
}
