//! Bounding what a lost primary may have handled, for a policy that gives an allowance.

use std::time::Duration;

use super::calls::failover::GroupFacts;
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::log::calls::LocateByDistance;
use crate::moves::planner::Facts;

/// Each share's messages between its copied position and `end`.
pub(super) async fn count_unread(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    end: MessageId,
) -> Result<Vec<u64>> {
    let unread = facts.shares.iter().map(|share| IdSet::span(share.position, end));
    let spans: Vec<_> = (0..).map(Share::new).zip(unread).collect();
    Ok(store
        .measure(&name.stream, &spans, &facts.status.config.subjects)
        .await?
        .spans
        .iter()
        .map(|span| span.count)
        .collect())
}

/// The id on each share that the group's recent rate reaches in `allowance`; `None` if it reaches
/// all that is `unread`.
pub(super) async fn reached_within(
    store: &Store,
    name: &GroupName,
    (facts, group): (&Facts, &GroupFacts),
    unread: &[u64],
    allowance: Duration,
) -> Result<Vec<Option<MessageId>>> {
    let has_worked =
        group.had_members || facts.shares.iter().any(|share| !share.handled.is_empty());
    let budget = match facts.status.rate {
        Some(rate) => (rate * allowance.as_secs_f64()).ceil() as u64,
        // With no rate to go by, a group that runs at all may have reached anything.
        None if has_worked && !allowance.is_zero() => u64::MAX,
        None => 0,
    };

    // A share that was all but caught up must not lose its allowance to one that lags.
    let lags = |count: u64| count > budget / unread.len() as u64;
    let lagging: Vec<_> = facts
        .shares
        .iter()
        .zip(unread)
        .map(|(share, &n)| lags(n).then_some(share.position))
        .collect();
    let left = budget - unread.iter().filter(|&&count| !lags(count)).sum::<u64>();
    let bound = if left > 0 && lagging.iter().any(Option::is_some) {
        let distance = i64::try_from(left).unwrap_or(i64::MAX);
        let (stream, subjects) = (&name.stream, &facts.status.config.subjects);
        store.call(LocateByDistance { stream, positions: &lagging, distance, subjects }).await?
    } else {
        facts.floor
    };
    Ok(lagging.into_iter().map(|from| from.map(|from| from.max(bound))).collect())
}
