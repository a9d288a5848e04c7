//! Comparing what groups did on the two sides of a fork.

use std::collections::BTreeSet;

use futures_util::future::BoxFuture;

use super::calls::reconcile::{
    ForkFacts, ForksToReconcile, GiveUpFork, GroupsSinceFork, NoteStranded, SetAside,
};
use super::comparison::{Comparison, total};
use super::link::leave_behind;
use super::report::ReconcileReport;
use super::selection::Selection;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::db::Store;
use crate::db::names::StreamNames;
use crate::log::message::{Envelope, Message};
use crate::log::payload::Raw;
use crate::log::scan::Scan;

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
        let (is_named, mut comparisons) = (!streams.is_empty(), Vec::new());
        let mut names: BTreeSet<_> =
            if is_named { streams } else { store.call(StreamNames {}).await? }
                .into_iter()
                .collect();
        let mut seen = BTreeSet::new();
        while let Some(stream) = names.pop_first() {
            let forks = store.call(ForksToReconcile { stream: &stream }).await?;
            if forks.is_empty() && is_named {
                return Err(no_failover(&stream));
            }
            // The two streams of a window are recovered together.
            let twins = forks.iter().filter_map(|here| here.twin.clone().or(here.heir.clone()));
            names.extend(twins.filter(|twin| !seen.contains(twin)));
            comparisons.extend(compare(&store, old.as_ref(), forks).await?);
            seen.insert(stream);
        }
        if comparisons.is_empty() {
            return Err(no_failover("any stream"));
        }

        let mut report = ReconcileReport {
            database: store.label(),
            stranded: total(&comparisons, Comparison::stranded),
            unrecovered: total(&comparisons, Comparison::unrecovered),
            streams: comparisons.iter().map(Comparison::describe).collect(),
            groups: Vec::new(),
        };
        for comparison in &comparisons {
            for group in &comparison.groups {
                report.groups.push(comparison.count(group, &store).await?);
            }
        }
        Ok(Reconciliation { store, comparisons, report })
    }
}

/// Sets each of one stream's forks beside its old primary: this very database, or else `named`.
async fn compare(
    store: &Store,
    named: Option<&Store>,
    forks: Vec<ForkFacts>,
) -> Result<Vec<Comparison>> {
    let (mut comparisons, mut mismatch) = (Vec::<Comparison>::new(), None);
    for here in forks {
        let mut old = None;
        if let Some(other) = if here.is_old_primary { Some(store) } else { named } {
            match meet(store, other, &here).await {
                Ok(there) => old = Some((other.clone(), there)),
                // It may be the old primary of another fork.
                Err(error) if error.code() == Code::CopiesConflict => mismatch = Some(error),
                // A step of a cut-over that was not copied may have removed this stream there.
                Err(error) if is_gone(&error) && here.twin.is_some() => {}
                Err(error) => return Err(error),
            }
        }
        let groups = store
            .call(GroupsSinceFork {
                stream: &here.stream,
                term: here.fork.term,
                report: old.as_ref().map(|(_, there)| there),
            })
            .await?;
        comparisons.push(Comparison { here, groups, old });
    }
    if let Some(error) =
        mismatch.filter(|_| comparisons.iter().all(|comparison| comparison.old.is_none()))
    {
        return Err(error);
    }
    // A loss that was accepted is of interest again only if its old primary is back.
    let latest = comparisons.pop();
    comparisons.retain(|comparison| !comparison.is_over());
    comparisons.extend(latest);
    Ok(comparisons)
}

fn is_gone(error: &Error) -> bool {
    matches!(error.code(), Code::UnknownStream | Code::StreamReplaced)
}

/// Fences `old` if the fork has left it behind, and lets each side know what the other has.
async fn meet(store: &Store, old: &Store, here: &ForkFacts) -> Result<SetAside> {
    let ForkFacts { stream, uid, fork, .. } = here;
    if old.copy_of(stream).await?.term + 1 < fork.term {
        let cause = format!("\"{stream}\" in {} is from before an earlier failover", old.label());
        let next_step = "Name the database that was the primary until this one took over.";
        return Err(Error::new(Code::CopiesConflict, cause, next_step));
    }
    let there = leave_behind(old, (stream, uid), fork, store).await?;
    store.call(NoteStranded { stream, term: fork.term, stranded: there.stranded }).await?;
    old.note_recovery(stream, fork, None).await?;
    Ok(there)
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
    pub(super) comparisons: Vec<Comparison>,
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
        for comparison in &self.comparisons {
            let stream = comparison.here.stream.as_str();
            let groups =
                comparison.groups.iter().map(Some).filter(|_| list != ReconcileList::Stranded);
            for group in groups.chain((list == ReconcileList::Stranded).then_some(None)) {
                let mut give = |envelope: Envelope| {
                    each(ListedMessage {
                        stream,
                        group: group.map(|group| group.group.as_str()),
                        message: envelope.open_raw(),
                    })
                };
                if let Some(group) = group {
                    let (database, ids) = comparison.ids(group, list);
                    let mut scan = Scan::new(&self.store, database, ids, &group.subjects).await?;
                    while let Some((_, page)) = scan.next().await? {
                        page.into_iter().try_for_each(&mut give)?;
                    }
                }
                let Some((old, _)) = &comparison.old else { continue };
                let mut from = comparison.here.fork.fork_id;
                loop {
                    let page = old.stranded(stream, &comparison.here.fork, from).await?;
                    let Some(last) = page.last() else { break };
                    from = last.id.next();
                    let is_listed =
                        |message: &Envelope| comparison.lists_stranded(message, group, list);
                    page.into_iter().filter(is_listed).try_for_each(&mut give)?;
                }
            }
        }
        Ok(())
    }

    /// Stops waiting for the old primaries that were not at hand, and says for how many forks.
    ///
    /// What they stranded counts as lost, and what is held because of them is for a person to
    /// release or dismiss. If one comes back after all, it can still be recovered, for one
    /// retention after a failback.
    pub async fn accept_loss(self) -> Result<u64> {
        let mut count = 0;
        for comparison in self
            .comparisons
            .iter()
            .filter(|comparison| comparison.old.is_none() && !comparison.is_over())
        {
            self.store
                .call(GiveUpFork {
                    stream: &comparison.here.stream,
                    term: comparison.here.fork.term,
                })
                .await?;
            count += 1;
        }
        Ok(count)
    }
}
