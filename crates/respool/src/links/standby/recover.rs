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

use super::calls::reconcile::{
    ApplyReport, ForkFacts, ForksToReconcile, IndexIfCompacted, NextStrandedDelays,
    NoteRecoveredPage, OldProgress, OldShare, RecoverDelays, RecoverEffects, RecoverStranded,
    RecoveredPages,
};
use super::comparison::Comparison;
use super::copies::Fork;
use super::reconcile::Reconciliation;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::db::Store;
use crate::group::calls::client_name;
use crate::log::labels::Kind;
use crate::log::message::Envelope;
use crate::log::scan::Scan;
use crate::moves::{Step, Stop, StopOptions};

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
    /// Stranded messages of a compacted stream that were dropped, as their key has a newer value.
    pub superseded: u64,
    /// Stranded messages that were left out, as they have been erased or compacted.
    pub gone: u64,
    /// Delayed messages and schedules that only the old primary had, and that now wait here.
    pub delayed: u64,
    /// Messages that arrive with effects on after all, counted once for each group.
    pub redelivered: u64,
}

impl Reconciliation {
    /// For each stream, the keys whose stranded messages would arrive after newer ones, or on a
    /// compacted stream be dropped. Only the first 100,000 keys of those messages are looked for.
    pub async fn overtaken_keys(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut overtaken = BTreeMap::<_, Vec<_>>::new();
        for Comparison { here: ForkFacts { stream, fork, .. }, old, .. } in &self.comparisons {
            let Some((old, _)) = old else { continue };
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
            let newer = vec![IdSet::span(fork.fork_id, bounds.head); bounds.shares.into()];
            let (mut scan, mut found) =
                (Scan::new(&self.store, stream, newer, &[]).await?, Vec::new());
            while !keys.is_empty()
                && let Some((_, page)) = scan.next().await?
            {
                found.extend(page.iter().filter_map(|message| keys.take(message.record.key()?)));
            }
            overtaken.entry(stream.clone()).or_default().extend(found);
        }
        Ok(overtaken)
    }

    /// Why a recovery would be refused unless it [allows effects](Recover::allow_effects): no old
    /// primary is at hand to say which of the suppressed effects have happened.
    pub fn refusal(&self) -> Option<Error> {
        let suppressed = self.report().suppressed(|_| true);
        let is_blind = self.comparisons.iter().all(|comparison| comparison.old.is_none());
        (is_blind && suppressed > 0).then(|| {
            Error::new(
                Code::EffectsUndecided,
                format!("only the old primary knows which of {suppressed} effects have happened"),
                "Name it. If it is gone, release or dismiss each, \
                 or allow them all to repeat.",
            )
        })
    }

    /// Appends the stranded messages once, and delivers with effects on the suppressed ones that
    /// the old primary has not run. Those that it had in hand stay [held](crate::Group::held).
    ///
    /// A one-way group that had handled a stranded message gets it with effects off.
    pub fn recover(self) -> Recover {
        let refusal = self.refusal();
        let Self { store, comparisons, .. } = self;
        Recover {
            store,
            comparisons,
            refusal,
            allow_effects: false,
            stop_options: StopOptions::default(),
        }
    }
}

/// A recovery about to be carried out. Await it; each stream's groups are stopped meanwhile.
///
/// If it fails or is dropped, reconciling and recovering again finishes it.
#[derive(Debug)]
#[must_use = "nothing is recovered until this is awaited"]
pub struct Recover {
    store: Store,
    comparisons: Vec<Comparison>,
    refusal: Option<Error>,
    allow_effects: bool,
    stop_options: StopOptions,
}

impl Recover {
    /// Also releases what would otherwise wait for a decision: all that a missing old primary may
    /// have run, whose effects may then repeat, and what transactional groups hold.
    pub fn allow_effects(mut self) -> Self {
        self.allow_effects = true;
        self
    }

    /// How long members have to let go. Default: 30 seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.stop_options.wait = wait;
        self
    }

    /// Cuts off members that do not let go in time. What they had in hand is then uncertain.
    pub fn fence(mut self) -> Self {
        self.stop_options.fence = true;
        self
    }

    /// Reports each step as it happens.
    pub fn on_step(mut self, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        self.stop_options.on_step = Arc::new(report);
        self
    }

    async fn run(mut self) -> Result<Recovered> {
        self.refusal.take().filter(|_| !self.allow_effects).map_or(Ok(()), Err)?;
        let mut recovered = Recovered::default();
        while let Some(mut comparisons) = self.next_streams() {
            let began = Instant::now();
            loop {
                let mut stop = Stop::new(&self.store);
                let mended = self.mend(&mut comparisons, &mut stop, &mut recovered).await;
                match mended.and(stop.lift().await) {
                    Err(error) if self.stop_options.should_retry(&error, began).await => {}
                    mended => break mended?,
                }
            }
        }
        Ok(recovered)
    }

    /// The forks of one stream, and of its twin if it is in a window, newest first.
    fn next_streams(&mut self) -> Option<Vec<Comparison>> {
        let stream = &self.comparisons.last()?.here.stream;
        let own = self
            .comparisons
            .iter()
            .map(|comparison| &comparison.here)
            .filter(|here| here.stream == *stream);
        let names: BTreeSet<_> =
            own.flat_map(|here| here.twin.iter().chain([stream])).cloned().collect();
        let mut comparisons: Vec<_> = self
            .comparisons
            .extract_if(.., |comparison| names.contains(&comparison.here.stream))
            .collect();
        comparisons.sort_by_key(|comparison| comparison.here.age);
        Some(comparisons)
    }

    async fn mend(
        &self,
        comparisons: &mut [Comparison],
        stop: &mut Stop<'_>,
        recovered: &mut Recovered,
    ) -> Result<()> {
        let store = &self.store;
        // Also a twin that came after the failover, since groups may have crossed to it.
        let stream = comparisons[0].here.stream.clone();
        for stream in store.copy_of(&stream).await?.twin.into_iter().chain([stream]) {
            self.stop_options.report(Step::Turning { stream: stream.clone(), group: None });
            stop.begin_for_stream(&stream, &self.stop_options).await?;
        }

        // Newest first: a later primary knows how far it had recovered the earlier forks.
        for comparison in &*comparisons {
            if let Some((old, there)) = &comparison.old {
                recovered.delayed += recover_delays(store, old, &comparison.here, stop).await?;
                stop.extend(false).await?;
                store
                    .call(ApplyReport {
                        stream: &comparison.here.stream,
                        term: comparison.here.fork.term,
                        report: there,
                        token: stop.token,
                    })
                    .await?;
            }
        }
        for comparison in &mut *comparisons {
            stop.extend(false).await?;
            recovered.redelivered += store
                .call(RecoverEffects {
                    stream: &comparison.here.stream,
                    term: comparison.here.fork.term,
                    token: stop.token,
                    allow_effects: self.allow_effects,
                    client: client_name(),
                })
                .await?;
            let forks = store.call(ForksToReconcile { stream: &comparison.here.stream }).await?;
            match forks.into_iter().find(|here| here.fork.term == comparison.here.fork.term) {
                Some(here) => comparison.here = here,
                None => comparison.old = None,
            }
        }
        for pair in comparisons.chunk_by_mut(|a, b| a.here.age == b.here.age).rev() {
            // First comes the stream that got more; or else the old one, if groups need its form.
            pair.sort_by_key(|comparison| {
                let is_old = comparison.here.is_old;
                Reverse((
                    comparison.unrecovered(),
                    is_old && !comparison.groups.is_empty(),
                    !is_old,
                ))
            });
            append(store, pair, stop, recovered).await?;
        }
        Ok(())
    }
}

impl IntoFuture for Recover {
    type Output = Result<Recovered>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// Brings what `old` did to delayed messages and schedules after the last copy.
async fn recover_delays(
    store: &Store,
    old: &Store,
    here: &ForkFacts,
    stop: &Stop<'_>,
) -> Result<u64> {
    let (stream, term) = (&here.stream, here.fork.term);
    let mut page = old.call(NextStrandedDelays { stream, term, recovered: 0 }).await?;
    let mut count = 0;
    while let Some(recovered) = page.last {
        stop.extend(false).await?;
        count += store.call(RecoverDelays { stream, rows: page.rows }).await?;
        page = old.call(NextStrandedDelays { stream, term, recovered }).await?;
    }
    Ok(count)
}

/// Appends the stranded messages of `pair[0]`. Its twin, if it has one, gets them by itself.
async fn append(
    store: &Store,
    pair: &[Comparison],
    stop: &Stop<'_>,
    recovered: &mut Recovered,
) -> Result<()> {
    let Comparison { here, old, .. } = &pair[0];
    let Some((old, there)) = old.as_ref().filter(|_| here.heir.is_none()) else { return Ok(()) };
    let twin = pair.get(1).map(|twin| &twin.here);
    let mut fork = here.fork.clone();
    loop {
        let messages = old.stranded(&here.stream, &fork, fork.recovered_to).await?;
        let Some(last) = messages.last() else { break };
        let to = last.id.next();
        let page = RecoverStranded {
            stream: &here.stream,
            term: fork.term,
            from: fork.recovered_to,
            to,
            records: messages.iter().map(|message| hex::encode(message.record.bytes())).collect(),
            token: stop.token,
            subjects: &there.subjects,
            twin_term: twin.map(|twin| twin.fork.term),
            client: client_name(),
            groups: (there.groups.iter())
                .map(|(name, shares)| (name.as_str(), old_progress(shares, &messages)))
                .collect(),
            begun_in: old.note_recovery(&here.stream, &fork, Some(fork.term + here.age)).await?,
            earlier: old
                .call(RecoveredPages {
                    stream: &here.stream,
                    term: fork.term,
                    from: fork.recovered_to,
                })
                .await?,
        };
        while store.call(IndexIfCompacted { stream: &here.stream }).await? {
            stop.extend(false).await?;
        }
        stop.extend(false).await?;
        let outcome = store.call(page).await?;
        if let Some(page) = &outcome.page {
            old.call(NoteRecoveredPage {
                stream: &here.stream,
                term: fork.term,
                from: fork.recovered_to,
                page,
            })
            .await?;
        }
        recovered.appended += outcome.appended;
        recovered.superseded += outcome.superseded;
        recovered.redelivered += outcome.redelivered;
        let stubs = messages.iter().filter(|message| message.record.label().kind == Kind::Stub);
        let gone = stubs.count() as u64;
        recovered.gone += gone;
        recovered.duplicates +=
            messages.len() as u64 - gone - outcome.appended - outcome.superseded;
        fork.recovered_to = to;
    }
    // From here on the old primary may be deleted.
    for comparison in pair.iter().filter(|comparison| comparison.old.is_some()) {
        let ForkFacts { stream, fork: own, .. } = &comparison.here;
        let done = Fork { recovered_to: fork.recovered_to, ..own.clone() };
        old.note_recovery(stream, &done, None).await?;
    }
    Ok(())
}

fn old_progress(shares: &[OldShare], messages: &[Envelope]) -> OldProgress {
    let indexes = |set: fn(&OldShare) -> &IdSet| {
        let is_in = |message: &Envelope| {
            shares.get(message.share.index()).is_some_and(|share| set(share).contains(message.id))
        };
        let indexes = (1..).map(MessageId::new).zip(messages).filter(|(_, message)| is_in(message));
        indexes.map(|(index, _)| index..index.next()).collect()
    };
    OldProgress {
        handled: indexes(|share| &share.handled),
        done: indexes(|share| &share.done),
        interrupted: indexes(|share| &share.interrupted),
    }
}
