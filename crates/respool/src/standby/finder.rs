//! Searching a group's history for an early place, and for the span that is in doubt.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::copies::Fork;
use crate::model::error::Result;
use crate::model::ids::{MessageId, Share};
use crate::model::names::GroupName;
use crate::model::planner::Facts;
use crate::model::policy::{FindBy, Policy};
use crate::model::ranges::IdSet;
use crate::store::{GroupSite, Store};

/// Added to the mirror's staleness for the default allowance.
const SLACK: Duration = Duration::from_secs(60);

pub(super) struct Finder<'a> {
    pub(super) store: &'a Store,
    pub(super) name: &'a GroupName,
    pub(super) facts: &'a Facts,
    pub(super) fork: &'a Fork,
    /// When the old primary was last heard of, and where the group stood then.
    pub(super) copied_at: Timestamp,
    pub(super) copied: Vec<MessageId>,
    pub(super) notes: Vec<String>,
}

impl Finder<'_> {
    /// The ids, each lifted to the floor if it has expired, and whether any had.
    pub(super) fn retained(&self, mut ids: Vec<MessageId>) -> (Vec<MessageId>, bool) {
        let mut has_expired = false;
        for (id, share) in ids.iter_mut().zip(&self.facts.shares) {
            if *id <= share.expired_id {
                has_expired |= share.expired_id.get() > 0;
                *id = self.facts.floor;
            }
        }
        (ids, has_expired)
    }

    pub(super) fn open_rows(&self) -> u64 {
        self.facts.shares.iter().map(|share| share.open.len()).sum()
    }

    /// Each share's messages between the last copied position and the fork.
    pub(super) async fn count_doubtful(&self) -> Result<Vec<u64>> {
        let spans: Vec<_> = (0..)
            .map(Share::new)
            .zip(self.copied.iter().map(|&id| IdSet::span(id, self.fork.fork_id)))
            .collect();
        Ok(self
            .store
            .measure(&self.name.stream, &spans)
            .await?
            .spans
            .iter()
            .map(|span| span.count)
            .collect())
    }

    pub(super) async fn early(&mut self, policy: &Policy) -> Result<Vec<Option<MessageId>>> {
        let (store, name) = (self.store, self.name);
        let wanted = match policy.by {
            FindBy::Time => {
                let id = store
                    .locate_by_margin(&name.stream, &self.copied, policy.margin, self.copied_at)
                    .await?;
                vec![id; self.copied.len()]
            }
            FindBy::Map => {
                let then =
                    self.copied_at.checked_sub(policy.margin).unwrap_or(Timestamp::UNIX_EPOCH);
                store.positions_at(name, then).await?
            }
        };
        let lowest = wanted.iter().min().copied().filter(|id| id.get() > 0);
        let (ids, has_expired) = self.retained(wanted);
        if has_expired {
            let size = lowest.map(|id| {
                format!(": it lands up to {} messages later", self.facts.floor.get() - id.get())
            });
            self.notes.push(format!(
                "The standby no longer holds all of its margin{}.",
                size.unwrap_or_default()
            ));
        }
        let no_later = (self.copied.iter().zip(&self.facts.shares))
            .map(|(&copied, now)| copied.min(now.position));
        Ok(ids.into_iter().zip(no_later).map(|(id, limit)| Some(id.min(limit))).collect())
    }

    /// Ends the margin at messages that a skip or a start passed over. They were never handled, so
    /// nothing would hold their effects back.
    pub(super) async fn stop_at_skips(&mut self, targets: &mut [Option<MessageId>]) -> Result<()> {
        let margins = targets
            .iter()
            .zip(&self.copied)
            .map(|(to, &from)| IdSet::span(to.unwrap_or(from), from));
        let skips = margins
            .zip(&self.facts.shares)
            .map(|(ids, share)| ids.without(&share.handled).without(&share.rows()));
        let spans: Vec<_> = (0..).map(Share::new).zip(skips).collect();
        let skipped = self.store.measure(&self.name.stream, &spans).await?.spans;
        for (target, skipped) in targets.iter_mut().zip(&skipped) {
            *target = skipped.last_id.map(MessageId::next).or(*target);
        }
        if skipped.iter().any(|span| span.count > 0) {
            self.notes.push("Its margin ends at messages that it was told to pass over.".into());
        }
        Ok(())
    }

    /// What the old primary may have handled since the last copy, as far as the allowance goes.
    pub(super) async fn uncertain_spans(
        &self,
        policy: &Policy,
        group: &GroupSite,
        doubtful: &[u64],
    ) -> Result<Vec<IdSet>> {
        let allowance = policy.allowance.unwrap_or(self.fork.staleness + SLACK);
        let has_worked =
            group.had_members || self.facts.shares.iter().any(|share| !share.handled.is_empty());
        let budget = match self.facts.status.rate {
            Some(rate) => (rate * allowance.as_secs_f64()).ceil() as u64,
            // With no rate to go by, a group that runs at all may have reached anything.
            None if has_worked && !allowance.is_zero() => u64::MAX,
            None => 0,
        };

        // A share that was all but caught up must not lose its allowance to one that lags.
        let lags = |count: u64| count > budget / doubtful.len() as u64;
        let lagging: Vec<_> =
            self.copied.iter().zip(doubtful).map(|(&id, &n)| lags(n).then_some(id)).collect();
        let left = budget - doubtful.iter().filter(|&&count| !lags(count)).sum::<u64>();
        let bound = if left > 0 && lagging.iter().any(Option::is_some) {
            let distance = i64::try_from(left).unwrap_or(i64::MAX);
            self.store.locate_by_distance(&self.name.stream, &lagging, distance).await?
        } else {
            self.facts.floor
        };
        let spans = self.copied.iter().zip(&lagging).zip(&self.facts.shares).map(
            |((&from, lagging), share)| {
                let to = lagging.map_or(self.fork.fork_id, |_| bound.min(self.fork.fork_id));
                // A retry may have succeeded there too.
                IdSet::span(from, to).union(&share.open)
            },
        );
        Ok(spans.collect())
    }
}
