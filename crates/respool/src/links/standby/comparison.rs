//! The two sides of one fork of one stream, and the figures that follow from them.
//!
//! Below the fork both sides have the same ids, so every figure is the size of a difference
//! between sets of them. Without the old primary, the last copy stands in for it.

use super::calls::reconcile::{ForkFacts, GroupSinceFork, OldShare, SetAside};
use super::copies::ForkState;
use super::reconcile::ReconcileList;
use super::report::{GroupReconciled, StreamReconciled};
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::db::Store;
use crate::log::message::Envelope;
use crate::log::subject::is_visible;
use crate::moves::impact::{Impact, Uncertain};

#[derive(Debug)]
pub(super) struct Comparison {
    pub(super) here: ForkFacts,
    pub(super) groups: Vec<GroupSinceFork>,
    /// The old primary, and what it has kept, if it is at hand.
    pub(super) old: Option<(Store, SetAside)>,
}

impl Comparison {
    pub(super) fn there(&self) -> Option<&SetAside> {
        self.old.as_ref().map(|(_, there)| there)
    }

    /// Whether `other` is the same failover, as the other stream of a window records it.
    pub(super) fn is_paired_with(&self, other: &Self, name: Option<&String>) -> bool {
        name == Some(&other.here.stream) && self.here.age == other.here.age
    }

    pub(super) fn stranded(&self) -> Option<u64> {
        self.there().map(|there| there.stranded).or(self.here.fork.stranded)
    }

    pub(super) fn unrecovered(&self) -> Option<u64> {
        self.stranded().map(|stranded| stranded.saturating_sub(self.here.fork.recovered()))
    }

    /// Nothing more is expected of its old primary.
    pub(super) fn is_over(&self) -> bool {
        match self.here.fork.state {
            ForkState::Open => false,
            ForkState::Compared => self.unrecovered().unwrap_or(0) == 0,
            ForkState::GivenUp => self.old.is_none(),
        }
    }

    fn old_shares(&self, group: &GroupSinceFork) -> Option<&[OldShare]> {
        self.there()?.groups.get(&group.group).map(Vec::as_slice)
    }

    /// What a group is known to have handled on the old primary, a set a share.
    fn handled_there(&self, group: &GroupSinceFork) -> Vec<IdSet> {
        let old = self.old_shares(group).unwrap_or_default();
        let shares = group.shares.iter().enumerate();
        shares
            .map(|(n, share)| old.get(n).map_or(&share.handled_before, |old| &old.handled).clone())
            .collect()
    }

    pub(super) fn lists_stranded(
        &self,
        message: &Envelope,
        group: Option<&GroupSinceFork>,
        list: ReconcileList,
    ) -> bool {
        if !is_visible(message.record.label(), group.map_or(&[], |group| &group.subjects)) {
            return false;
        }
        let Some(group) = group else { return true };
        let share = self.old_shares(group).and_then(|shares| shares.get(message.share.index()));
        let is_recovered = message.id < self.here.fork.recovered_to;
        match (list, share.is_some_and(|share| share.handled.contains(message.id))) {
            (ReconcileList::Repeated, true) => is_recovered,
            (ReconcileList::Missed, false) => !is_recovered,
            _ => false,
        }
    }

    /// The messages below the fork that are on a group's list: their stream, and a set a share.
    pub(super) fn ids<'a>(
        &'a self,
        group: &'a GroupSinceFork,
        list: ReconcileList,
    ) -> (&'a str, Vec<IdSet>) {
        if list == ReconcileList::Suppressed {
            let ids = group.home_shares.iter().map(|share| share.suppressed.clone());
            return (&group.home, ids.collect());
        }
        let common = IdSet::span(MessageId::new(0), self.here.fork.fork_id);
        let skipped = passed_over(&group.placed, group.shares.len());
        let shares = group.shares.iter().zip(self.handled_there(group)).zip(skipped);
        let ids = shares.map(|((share, handled), skipped)| match list {
            ReconcileList::Repeated => share.delivered.within(&handled),
            ReconcileList::Missed => skipped.without(&handled).without(&share.delivered),
            _ => IdSet::default(),
        });
        (&self.here.stream, ids.map(|ids| ids.within(&common)).collect())
    }

    pub(super) fn describe(&self) -> StreamReconciled {
        StreamReconciled {
            stream: self.here.stream.clone(),
            fork: self.here.fork.clone(),
            stranded: self.stranded(),
            unrecovered: self.unrecovered(),
            expired: self.there().map_or(0, |there| there.expired),
            delayed: self.there().map_or(0, |there| there.delayed),
            old_primary_reached: self.old.is_some(),
            is_over: self.is_over(),
        }
    }

    pub(super) async fn count(
        &self,
        group: &GroupSinceFork,
        store: &Store,
    ) -> Result<GroupReconciled> {
        let count = |list| {
            let (stream, ids) = self.ids(group, list);
            store.count(stream, ids, &group.subjects)
        };
        // A held message may have outlived its place in the log.
        let shares = || group.home_shares.iter();
        let held: u64 = shares().map(|share| share.suppressed.within(&share.held).len()).sum();
        let coming = shares().map(|share| share.suppressed.without(&share.held)).collect();
        let mut counted = GroupReconciled {
            stream: self.here.stream.clone(),
            group: group.group.clone(),
            term: self.here.fork.term,
            repeated: count(ReconcileList::Repeated).await?,
            missed: count(ReconcileList::Missed).await?,
            suppressed: held + store.count(&group.home, coming, &group.subjects).await?,
            held: shares().map(|share| share.held.len()).sum(),
            transactional: group.transactional,
            uncertain: group.placed.uncertain.unwrap_or_default(),
            is_complete: self.here.fork.state == ForkState::Compared && self.stranded() == Some(0),
        };
        let (Some((old, there)), Some(shares)) = (&self.old, self.old_shares(group)) else {
            counted.missed +=
                group.gap.as_ref().map_or(0, |gap| gap.skip) + self.unrecovered().unwrap_or(0);
            return Ok(counted);
        };

        counted.is_complete = there.is_whole && there.expired == 0;
        counted.uncertain =
            Uncertain { min: 0, max: shares.iter().map(|share| share.in_flight).sum() };
        let handled_stranded: u64 = shares.iter().map(|share| share.handled_stranded).sum();
        if self.unrecovered() == Some(0) {
            counted.repeated += handled_stranded;
        } else {
            let hidden: u64 = shares.iter().map(|share| share.hidden_stranded).sum();
            counted.missed += there.stranded.saturating_sub(handled_stranded + hidden);
        }
        if let Some(gap) = &group.gap {
            // Only the old primary still holds these.
            let lost = passed_over(gap, shares.len()).into_iter().zip(shares);
            let lost = lost.map(|(ids, old)| ids.without(&old.handled)).collect();
            counted.missed += old.count(&self.here.stream, lost, &group.subjects).await?;
        }
        Ok(counted)
    }
}

/// The sum of a figure, with the larger of a window's two streams standing for both.
pub(super) fn total(
    comparisons: &[Comparison],
    figure: impl Fn(&Comparison) -> Option<u64>,
) -> Option<u64> {
    let part = |comparison: &Comparison| {
        let named = |name| comparisons.iter().find(|other| comparison.is_paired_with(other, name));
        match named(comparison.here.twin.as_ref()) {
            None if named(comparison.here.heir.as_ref()).is_some() => Some(0),
            Some(_) if comparison.here.is_old => Some(0),
            Some(twin) => figure(comparison).max(figure(twin)),
            None => figure(comparison),
        }
    };
    comparisons.iter().map(part).sum()
}

fn passed_over(impact: &Impact, shares: usize) -> Vec<IdSet> {
    let mut ids = vec![IdSet::default(); shares];
    for moved in impact.shares.iter().filter(|moved| moved.share.index() < shares) {
        ids[moved.share.index()] = IdSet::span(moved.from, moved.to);
    }
    ids
}
