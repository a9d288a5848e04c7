//! Comparing what groups did on the two sides of a fork.
//!
//! Below the fork both sides have the same ids, so every figure is the size of a difference
//! between sets of them. Without the old primary, the last copy stands in for it.

use std::collections::BTreeSet;

use futures_util::future::BoxFuture;

use super::link::leave_behind;
use super::report::{GroupReconciled, ReconcileReport, StreamReconciled};
use super::selection::Selection;
use crate::model::code::Code;
use crate::model::copies::Uncertain;
use crate::model::error::{Error, Result};
use crate::model::ids::MessageId;
use crate::model::impact::Impact;
use crate::model::message::{Envelope, Message};
use crate::model::payload::Raw;
use crate::model::ranges::IdSet;
use crate::runtime::Scan;
use crate::store::{Aftermath, GroupAftermath, OldShare, SetAside, Store};

/// A reconcile about to begin. Awaiting it fences the old primary and notes how many messages are
/// stranded there. It changes nothing else, and can be run again if it fails or is dropped.
#[derive(Debug)]
#[must_use = "nothing is compared until this is awaited"]
pub struct Reconcile {
    store: Store,
    old: Option<Store>,
    streams: Selection,
}

impl Reconcile {
    pub(crate) fn new(store: Store, old: Option<Store>) -> Self {
        Self { store, old, streams: Selection::default() }
    }

    /// Takes only these streams, at least one. By default it takes all that have failed over.
    pub fn streams(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { streams: Selection::of(names), ..self }
    }

    async fn run(self) -> Result<Reconciliation> {
        let Self { store, old, streams } = self;
        let streams = streams.names()?.to_vec();
        let no_failover = |what: &str| {
            let cause = format!("{} has not taken over {what}", store.label());
            Error::new(
                Code::NoFailover,
                cause,
                "Run this against the database that a failover promoted.",
            )
        };
        let (is_named, mut cases) = (!streams.is_empty(), Vec::new());
        let mut names: BTreeSet<_> =
            if is_named { streams } else { store.stream_names().await? }.into_iter().collect();
        while let Some(stream) = names.pop_first() {
            match store.aftermath(&stream).await? {
                Some(here) => {
                    // The two streams of a window are recovered together.
                    let is_new =
                        |twin: &String| cases.iter().all(|case: &Case| case.here.stream != *twin);
                    names.extend(here.twin.clone().or(here.heir.clone()).filter(is_new));
                    let old = if here.is_old_primary { Some(store.clone()) } else { old.clone() };
                    cases.push(Case { here, old, there: None });
                }
                None if is_named => return Err(no_failover(&stream)),
                None => {}
            }
        }
        if cases.is_empty() {
            return Err(no_failover("any stream"));
        }

        let (streams, groups) = Default::default();
        let mut report = ReconcileReport {
            database: store.label(),
            stranded: None,
            unrecovered: None,
            streams,
            groups,
        };
        for case in &mut cases {
            if let Some(old) = &case.old {
                let Aftermath { stream, uid, fork, .. } = &case.here;
                let there = leave_behind(old, (stream, uid), fork, &store).await?;
                store.note_stranded(stream, fork, there.stranded).await?;
                case.there = Some(there);
            }
            report.streams.push(case.describe());
            for group in &case.here.groups {
                report.groups.push(case.count(group, &store).await?);
            }
        }
        report.stranded = total(&cases, |case| case.there.as_ref().map(|there| there.stranded));
        report.unrecovered = total(&cases, Case::unrecovered);
        Ok(Reconciliation { store, cases, report })
    }
}

impl IntoFuture for Reconcile {
    type Output = Result<Reconciliation>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// The messages behind one figure of a reconcile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ReconcileList {
    /// Only the old primary had them.
    Stranded,
    /// A group handled them on both sides.
    Repeated,
    /// A group handled them on neither.
    Missed,
    /// A group's effects were held back, though it is not known to have handled them.
    Suppressed,
}

/// One message of a [`ReconcileList`]. A stranded one has the id that the old primary gave it.
#[derive(Debug)]
#[non_exhaustive]
pub struct ListedMessage<'a> {
    /// Its stream's name.
    pub stream: &'a str,
    /// The group's name, unless the list is that of stranded messages.
    pub group: Option<&'a str>,
    /// The message.
    pub message: Message<Raw>,
}

/// The two sides of a failover, compared.
#[derive(Debug)]
pub struct Reconciliation {
    pub(super) store: Store,
    pub(super) cases: Vec<Case>,
    report: ReconcileReport,
}

impl Reconciliation {
    /// The figures.
    pub fn report(&self) -> &ReconcileReport {
        &self.report
    }

    /// Gives `each` the messages of a list, as far as they are retained, group by group.
    pub async fn export<E: From<Error>>(
        &self,
        list: ReconcileList,
        mut each: impl FnMut(ListedMessage<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for case in &self.cases {
            let stream = case.here.stream.as_str();
            let groups =
                case.here.groups.iter().map(Some).filter(|_| list != ReconcileList::Stranded);
            for group in groups.chain((list == ReconcileList::Stranded).then_some(None)) {
                let mut give = |envelope: Envelope| {
                    each(ListedMessage {
                        stream,
                        group: group.map(|group| group.group.as_str()),
                        message: envelope.open_raw(),
                    })
                };
                if let Some(group) = group {
                    let mut scan = Scan::new(&self.store, stream, case.ids(group, list)).await?;
                    while let Some((_, page)) = scan.next().await? {
                        page.into_iter().try_for_each(&mut give)?;
                    }
                }
                let Some(old) = &case.old else { continue };
                let mut from = case.here.fork.fork_id;
                loop {
                    let page = old.stranded(stream, &case.here.fork, from).await?;
                    let Some(last) = page.last() else { break };
                    from = last.id.next();
                    let is_listed = |message: &Envelope| case.lists_stranded(message, group, list);
                    page.into_iter().filter(is_listed).try_for_each(&mut give)?;
                }
            }
        }
        Ok(())
    }
}

/// One stream's two sides.
#[derive(Debug)]
pub(super) struct Case {
    pub(super) here: Aftermath,
    /// The old primary, and what it has kept.
    pub(super) old: Option<Store>,
    there: Option<SetAside>,
}

impl Case {
    fn old_shares(&self, group: &GroupAftermath) -> Option<&[OldShare]> {
        self.there.as_ref()?.groups.get(&group.uid).map(Vec::as_slice)
    }

    /// What a group is known to have handled on the old primary, a set a share.
    fn handled_there(&self, group: &GroupAftermath) -> Vec<IdSet> {
        let old = self.old_shares(group).unwrap_or_default();
        let shares = group.shares.iter().enumerate();
        shares
            .map(|(n, share)| old.get(n).map_or(&share.handled_before, |old| &old.handled).clone())
            .collect()
    }

    pub(super) fn has_handled_stranded(&self, group: &GroupAftermath, message: &Envelope) -> bool {
        let share = self.old_shares(group).and_then(|shares| shares.get(message.share.index()));
        share.is_some_and(|share| share.handled.contains(message.id))
    }

    fn lists_stranded(
        &self,
        message: &Envelope,
        group: Option<&GroupAftermath>,
        list: ReconcileList,
    ) -> bool {
        let is_recovered = message.id < self.here.fork.recovered_to;
        group.is_none_or(|group| match (list, self.has_handled_stranded(group, message)) {
            (ReconcileList::Repeated, true) => is_recovered,
            (ReconcileList::Missed, false) => !is_recovered,
            _ => false,
        })
    }

    /// The ids below the fork that are on a group's list, a set a share.
    pub(super) fn ids(&self, group: &GroupAftermath, list: ReconcileList) -> Vec<IdSet> {
        let common = IdSet::span(MessageId::new(0), self.here.fork.fork_id);
        let skipped = passed_over(&group.placed, group.shares.len());
        let shares = group.shares.iter().zip(self.handled_there(group)).zip(skipped);
        let ids = shares.map(|((share, handled), skipped)| match list {
            ReconcileList::Repeated => share.delivered.within(&handled),
            ReconcileList::Missed => skipped.without(&handled).without(&share.delivered),
            ReconcileList::Suppressed => share.held_back.without(&handled),
            ReconcileList::Stranded => IdSet::default(),
        });
        ids.map(|ids| ids.within(&common)).collect()
    }

    pub(super) fn unrecovered(&self) -> Option<u64> {
        let recovered = self.here.fork.recovered_to.get() - self.here.fork.fork_id.get();
        self.there.as_ref().map(|there| there.stranded.saturating_sub(recovered))
    }

    fn describe(&self) -> StreamReconciled {
        StreamReconciled {
            stream: self.here.stream.clone(),
            fork: self.here.fork.clone(),
            stranded: self.there.as_ref().map(|there| there.stranded),
            unrecovered: self.unrecovered(),
        }
    }

    async fn count(&self, group: &GroupAftermath, store: &Store) -> Result<GroupReconciled> {
        let stream = &self.here.stream;
        let mut counted = GroupReconciled {
            stream: stream.clone(),
            group: group.group.clone(),
            repeated: store.count(stream, self.ids(group, ReconcileList::Repeated)).await?,
            missed: store.count(stream, self.ids(group, ReconcileList::Missed)).await?,
            suppressed: store.count(stream, self.ids(group, ReconcileList::Suppressed)).await?,
            uncertain: group.placed.uncertain.unwrap_or_default(),
        };
        let (Some(old), Some(there), Some(shares)) =
            (&self.old, &self.there, self.old_shares(group))
        else {
            counted.missed +=
                group.gap.as_ref().map_or(0, |gap| gap.skip) + self.unrecovered().unwrap_or(0);
            return Ok(counted);
        };

        counted.uncertain =
            Uncertain { min: 0, max: shares.iter().map(|share| share.in_flight).sum() };
        let handled_stranded: u64 = shares.iter().map(|share| share.handled_stranded).sum();
        if self.unrecovered() == Some(0) {
            counted.repeated += handled_stranded;
        } else {
            counted.missed += there.stranded.saturating_sub(handled_stranded);
        }
        if let Some(gap) = &group.gap {
            // Only the old primary still holds these.
            let lost = passed_over(gap, shares.len()).into_iter().zip(shares);
            counted.missed += old
                .count(stream, lost.map(|(ids, old)| ids.without(&old.handled)).collect())
                .await?;
        }
        Ok(counted)
    }
}

/// The sum of a figure, with the larger of a window's two streams standing for both.
fn total(cases: &[Case], figure: impl Fn(&Case) -> Option<u64>) -> Option<u64> {
    let named = |name: &Option<String>| {
        cases.iter().find(|other| name.as_ref() == Some(&other.here.stream))
    };
    let part = |case: &Case| match named(&case.here.twin) {
        None if named(&case.here.heir).is_some() => Some(0),
        Some(_) if case.here.is_old => Some(0),
        Some(twin) => figure(case).max(figure(twin)),
        None => figure(case),
    };
    cases.iter().map(part).sum()
}

fn passed_over(impact: &Impact, shares: usize) -> Vec<IdSet> {
    let mut ids = vec![IdSet::default(); shares];
    for moved in impact.shares.iter().filter(|moved| moved.share.index() < shares) {
        ids[moved.share.index()] = IdSet::span(moved.from, moved.to);
    }
    ids
}
