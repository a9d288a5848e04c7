//! Mending what a failover lost: stranded messages, and effects that were wrongly held back.
//!
//! Each page is stored together with the record that it is done, so recovering again, after a
//! crash too, does nothing twice. The stream's groups are stopped meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::reconcile::{Case, List, Reconciliation};
use crate::model::error::Result;
use crate::model::ids::MessageId;
use crate::model::names::GroupName;
use crate::model::ranges::IdSet;
use crate::moves::{Manner, Stop};
use crate::runtime::Scan;
use crate::store::{Aftermath, Store};

/// How many keys of stranded messages are looked for in one stream.
const MAX_KEYS: usize = 100_000;

/// What a recovery did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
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
    /// If this fails or is dropped, reconciling and recovering again finishes it.
    pub async fn recover(self) -> Result<Recovered> {
        let mut recovered = Recovered::default();
        let mut cases = self.cases;
        while let Some(case) = cases.pop() {
            let twin =
                cases.iter().position(|other| case.here.twin.as_ref() == Some(&other.here.stream));
            let mut pair: Vec<_> =
                twin.map(|n| cases.remove(n)).into_iter().chain([case]).collect();
            // From the stream that got more; or else from the old one if groups still need its form.
            pair.sort_by_key(|case| {
                Reverse((
                    case.unrecovered(),
                    case.here.is_old && !case.here.groups.is_empty(),
                    !case.here.is_old,
                ))
            });

            let mut stop = Stop::new(&self.store);
            let mend = async {
                for case in &mut pair {
                    stop.begin_for_stream(&case.here.stream, &Manner::default()).await?;
                    // The members have gone on since the report.
                    if let Some(here) = self.store.aftermath(&case.here.stream).await? {
                        case.here = here;
                    }
                    redeliver(&self.store, case, &stop, &mut recovered).await?;
                }
                match &pair[0].old {
                    Some(old) if !pair[0].here.is_frozen => {
                        append(&self.store, old, &pair, &stop, &mut recovered).await
                    }
                    _ => Ok(()),
                }
            };
            mend.await.and(stop.lift().await)?;
        }
        Ok(recovered)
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
        let mut scan = Scan::new(store, stream, case.ids(group, List::Suppressed)).await?;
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
