//! Mending what a failover lost: stranded messages, and effects that were wrongly held back.
//!
//! Each page is stored together with the record that it is done, so recovering again, after a
//! crash too, does nothing twice. The stream's groups are stopped meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio::time::Instant;

use super::reconcile::{Case, ReconcileList, Reconciliation};
use crate::model::error::Result;
use crate::model::ids::MessageId;
use crate::model::names::GroupName;
use crate::model::ranges::IdSet;
use crate::moves::{Manner, Step, Stop};
use crate::runtime::Scan;
use crate::store::{Aftermath, Store};

/// How many keys of stranded messages are looked for in one stream.
const MAX_KEYS: usize = 100_000;

/// What a recovery did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Recovered {
    /// Stranded messages that were appended, with new ids.
    pub appended: u64,
    /// Stranded messages that were dropped, as their producer had sent them again.
    pub duplicates: u64,
    /// Messages that arrive with effects on after all, counted once for each group.
    pub redelivered: u64,
}

impl Reconciliation {
    /// For each stream, the keys whose stranded messages would arrive after newer ones. Only the
    /// first 100,000 keys of a stream's stranded messages are looked for.
    pub async fn overtaken_keys(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut overtaken = BTreeMap::new();
        for Case { here: Aftermath { stream, fork, .. }, old, .. } in &self.cases {
            let Some(old) = old else { continue };
            let (mut keys, mut from) = (BTreeSet::new(), fork.recovered_to);
            while keys.len() < MAX_KEYS {
                let page = old.stranded(stream, fork, from).await?;
                let Some(last) = page.last() else { break };
                from = last.id.next();
                keys.extend(
                    page.iter().filter_map(|message| message.record.key().map(str::to_owned)),
                );
            }
            if keys.is_empty() {
                continue;
            }
            let bounds = self.store.bounds(stream).await?;
            let newer = vec![IdSet::span(fork.fork_id, bounds.head); bounds.readable_from.len()];
            let (mut scan, mut found) = (Scan::new(&self.store, stream, newer).await?, Vec::new());
            while !keys.is_empty()
                && let Some((_, page)) = scan.next().await?
            {
                found.extend(page.iter().filter_map(|message| keys.take(message.record.key()?)));
            }
            overtaken.insert(stream.clone(), found);
        }
        Ok(overtaken)
    }

    /// Appends the stranded messages once, and delivers the suppressed ones with effects on.
    ///
    /// A group that had handled a stranded message sees it as a repeat, with effects off. Without
    /// the old primary nothing is appended, and effects that did happen there happen again.
    pub fn recover(self) -> Recover {
        Recover { store: self.store, cases: self.cases, manner: Manner::default() }
    }
}

/// A recovery about to be carried out. Await it; each stream's groups are stopped meanwhile.
///
/// If it fails or is dropped, reconciling and recovering again finishes it.
#[derive(Debug)]
#[must_use = "nothing is recovered until this is awaited"]
pub struct Recover {
    store: Store,
    cases: Vec<Case>,
    manner: Manner,
}

impl Recover {
    /// How long members have to let go. Default: 30 seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.manner.wait = wait;
        self
    }

    /// Cuts off members that do not let go in time. What they had in hand then repeats.
    pub fn fence(mut self) -> Self {
        self.manner.fence = true;
        self
    }

    /// Reports each step as it happens.
    pub fn on_step(mut self, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        self.manner.on_step = Arc::new(report);
        self
    }

    async fn run(mut self) -> Result<Recovered> {
        let mut recovered = Recovered::default();
        while let Some(mut pair) = self.next_pair() {
            let began = Instant::now();
            loop {
                let mut stop = Stop::new(&self.store);
                let mended = self.mend(&mut pair, &mut stop, &mut recovered).await;
                match mended.and(stop.lift().await) {
                    Err(error) if self.manner.outlasts(&error, began).await => {}
                    mended => break mended?,
                }
            }
        }
        Ok(recovered)
    }

    /// A stream, with its twin if it is in a window. First comes the one that got more; or else
    /// the old one, if groups still need its form.
    fn next_pair(&mut self) -> Option<Vec<Case>> {
        let case = self.cases.pop()?;
        let is_twin = |other: &Case| case.here.twin.as_ref() == Some(&other.here.stream);
        let twin = self.cases.iter().position(is_twin).map(|n| self.cases.remove(n));
        let mut pair: Vec<_> = twin.into_iter().chain([case]).collect();
        pair.sort_by_key(|case| {
            let Aftermath { is_old, groups, .. } = &case.here;
            Reverse((case.unrecovered(), *is_old && !groups.is_empty(), !is_old))
        });
        Some(pair)
    }

    async fn mend(
        &self,
        pair: &mut [Case],
        stop: &mut Stop<'_>,
        recovered: &mut Recovered,
    ) -> Result<()> {
        for case in &mut *pair {
            self.manner.report(Step::Turning { stream: case.here.stream.clone(), group: None });
            stop.begin_for_stream(&case.here.stream, &self.manner).await?;
            // The members have gone on since the report.
            if let Some(here) = self.store.aftermath(&case.here.stream).await? {
                case.here = here;
            }
            redeliver(&self.store, case, stop, recovered).await?;
        }
        match &pair[0].old {
            Some(old) if pair[0].here.heir.is_none() => {
                append(&self.store, old, pair, stop, recovered).await
            }
            _ => Ok(()),
        }
    }
}

impl IntoFuture for Recover {
    type Output = Result<Recovered>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

async fn redeliver(
    store: &Store,
    case: &Case,
    stop: &Stop<'_>,
    recovered: &mut Recovered,
) -> Result<()> {
    let Aftermath { stream, fork, groups, .. } = &case.here;
    for group in groups {
        let name = GroupName::new(stream, &group.group);
        let mut scan = Scan::new(store, stream, case.ids(group, ReconcileList::Suppressed)).await?;
        while let Some((ids, messages)) = scan.next().await? {
            stop.extend(false).await?;
            if !messages.is_empty() {
                store.recover_effects(&name, fork, stop.token, (&ids, &messages)).await?;
                recovered.redelivered += messages.len() as u64;
            }
        }
    }
    Ok(())
}

/// Appends the stranded messages of `pair[0]`. Its twin, if it has one, gets them by itself.
async fn append(
    store: &Store,
    old: &Store,
    pair: &[Case],
    stop: &Stop<'_>,
    recovered: &mut Recovered,
) -> Result<()> {
    let sides = (&pair[0].here, pair.get(1).map(|twin| &twin.here));
    let mut from = sides.0.fork.recovered_to;
    loop {
        let mut pages = Vec::new();
        for case in pair {
            pages.push(old.stranded(&case.here.stream, &case.here.fork, from).await?);
        }
        let ends = pages.iter().filter_map(|page| page.last()).map(|last| last.id.next());
        let Some(end) = ends.min().filter(|_| !pages[0].is_empty()) else { return Ok(()) };
        pages.iter_mut().for_each(|page| page.retain(|message| message.id < end));

        // Both pages have the same ids, each on the shares of its own stream.
        let mut handled = Vec::new();
        for (case, page) in pair.iter().zip(&pages) {
            for group in &case.here.groups {
                let before =
                    page.iter().filter(|message| case.has_handled_stranded(group, message));
                let places = before.filter_map(|message| {
                    pages[0].binary_search_by_key(&message.id, |m| m.id).ok()
                });
                let places = places.map(|n| MessageId::new(n as u64 + 1)).map(|n| n..n.next());
                handled.push((GroupName::new(&case.here.stream, &group.group), places.collect()));
            }
        }

        stop.extend(false).await?;
        let (page, span) = (&pages[0], std::mem::replace(&mut from, end)..end);
        let appended = store.recover_stranded(sides, span, page, stop.token, &handled).await?;
        recovered.appended += appended;
        recovered.duplicates += page.len() as u64 - appended;
    }
}
