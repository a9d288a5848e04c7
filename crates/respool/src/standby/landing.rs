//! Finding where a policy puts one group. It reads only what the fork has fixed, so a failover
//! that is run again finds the same place.

use std::time::Duration;

use jiff::Timestamp;

use super::report::GroupLanding;
use crate::model::copies::{FailoverKind, Fork, Uncertain};
use crate::model::error::Result;
use crate::model::group_config::Effects;
use crate::model::ids::{MessageId, Share};
use crate::model::impact::MoveKind;
use crate::model::names::GroupName;
use crate::model::planner::{Deliveries, EffectsChoice, Facts, Request};
use crate::model::policy::{FindBy, Policy, Restart};
use crate::model::ranges::IdSet;
use crate::model::stream_config::StreamKind;
use crate::moves::Plan;
use crate::store::{GroupSite, Site, Store};

/// Added to the mirror's staleness for the default allowance.
const SLACK: Duration = Duration::from_secs(60);

pub(super) fn needs_policy(site: &Site, fork: &Fork) -> bool {
    site.kind != StreamKind::Queue && fork.kind != FailoverKind::Planned
}

pub(super) async fn plan(
    store: &Store,
    site: &Site,
    fork: &Fork,
    group: &GroupSite,
) -> Result<(Plan, GroupLanding)> {
    let name = GroupName::new(&site.stream, &group.group);
    let mut facts = store.capture(&name, None).await?;
    // Promotion lifts these shares, and records the gap by itself.
    for share in facts.shares.iter_mut().filter(|share| share.position <= share.expired_id) {
        share.position = facts.floor;
    }
    let is_one_way = facts.status.config.effects == Effects::OneWay;
    let inherited = site.policy.as_ref().filter(|_| !is_one_way);
    let policy = group.policy.as_ref().or(inherited).filter(|_| needs_policy(site, fork));

    let copied_at = fork.copied_at.unwrap_or(fork.at);
    let mut finder = Finder {
        store,
        name: &name,
        facts: &facts,
        fork,
        copied_at,
        copied: Vec::new(),
        notes: Vec::new(),
    };
    finder.copied = finder.retained(store.positions_at(&name, copied_at).await?).0;
    let mut request = Request {
        targets: vec![None; facts.shares.len()],
        deliveries: Deliveries::Keep,
        reason: policy.map(|policy| format!("the policy of {}", policy.owner)),
        uncertain: Some(Uncertain::default()),
        ..Request::new(MoveKind::Failover)
    };
    let doubtful = finder.count_doubtful().await?;
    if fork.kind != FailoverKind::Planned {
        request.uncertain =
            Some(Uncertain { min: 0, max: doubtful.iter().sum::<u64>() + finder.open_rows() });
    }
    let target = match policy {
        None => "its copied place",
        Some(Policy { restart: Restart::Newest, .. }) => {
            request.targets =
                facts.shares.iter().map(|share| Some(share.position.max(fork.fork_id))).collect();
            "the newest message"
        }
        Some(policy) => {
            request.targets = finder.early(policy).await?;
            if policy.restart == Restart::SuppressEffects {
                request.effects = Some(EffectsChoice::Suppress);
                request.also_off = finder.uncertain_spans(policy, group, &doubtful).await?;
                if !is_one_way {
                    finder.notes.push(
                        "It declares no one-way effects, so its handlers may not check them."
                            .into(),
                    );
                }
            }
            "an early place"
        }
    };

    let mut notes = finder.notes;
    if group.gap > 0 {
        notes.push(format!(
            "The standby no longer holds its place: {} unread messages are gone.",
            group.gap
        ));
    }
    if group.transactional && fork.kind != FailoverKind::Replica {
        notes.push(
            "It commits in its own transactions, and its tables do not travel with the mirror."
                .into(),
        );
    }
    let plan =
        Plan::for_request(store.clone(), name.clone(), &facts, request, target, notes).await?;
    let mut preview = plan.preview().clone();
    preview.impact.skip += group.gap;
    let (policy, gap, transactional) = (policy.cloned(), group.gap, group.transactional);
    Ok((plan, GroupLanding { applied: false, policy, gap, transactional, plan: preview }))
}

struct Finder<'a> {
    store: &'a Store,
    name: &'a GroupName,
    facts: &'a Facts,
    fork: &'a Fork,
    /// When the old primary was last heard of, and where the group stood then.
    copied_at: Timestamp,
    copied: Vec<MessageId>,
    notes: Vec<String>,
}

impl Finder<'_> {
    /// The ids, each lifted to the floor if it has expired, and whether any had.
    fn retained(&self, mut ids: Vec<MessageId>) -> (Vec<MessageId>, bool) {
        let mut has_expired = false;
        for (id, share) in ids.iter_mut().zip(&self.facts.shares) {
            if *id <= share.expired_id {
                has_expired |= share.expired_id.get() > 0;
                *id = self.facts.floor;
            }
        }
        (ids, has_expired)
    }

    fn open_rows(&self) -> u64 {
        self.facts.shares.iter().map(|share| share.open.len()).sum()
    }

    /// Each share's messages between the last copied position and the fork.
    async fn count_doubtful(&self) -> Result<Vec<u64>> {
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

    async fn early(&mut self, policy: &Policy) -> Result<Vec<Option<MessageId>>> {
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

    /// What the old primary may have handled since the last copy, as far as the allowance goes.
    async fn uncertain_spans(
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
