//! A failover: the drill that previews it, and carrying it out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::calls::failover::{FindFailoverFacts, Promote, StreamFacts};
use super::copies::{FailoverKind, Fork, ForkState, StreamCopy, StreamRole};
use super::old_primary::{OldPrimary, fence_outdated};
use super::policy::Restart;
use super::report::{FailoverReport, GroupLanding, StreamFailover};
use super::selection::Selection;
use super::{handover, landing};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::db::Store;
use crate::log::calls::FindStream;
use crate::log::settings::StreamKind;
use crate::moves::{Step, StopOptions};

/// A failover about to be planned. Await it for the drill; that changes nothing.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = respool_embedded::Server::temporary()?;
/// # let client = respool::Client::connect(&server.url()).await?;
/// # let orders = client.stream::<u64>("orders");
/// # orders.register(Default::default()).await?;
/// # orders.produce_batch(&[4200, 990]).await?;
/// # let indexer = orders.group("indexer");
/// # indexer.register(Default::default()).await?;
/// # let (primary, standby) = (client, respool::Client::connect(&server.create_database()?).await?);
/// primary.mirror(&standby).once().await?;
///
/// let plan = standby.planned_failover(&primary).await?;
/// assert!(plan.refusal().is_none());
/// plan.apply().await?;
/// assert_eq!(standby.stream::<u64>("orders").group("indexer").status().await?.unread, 2);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "nothing is planned until this is awaited"]
pub struct Failover {
    store: Store,
    kind: FailoverKind,
    /// Set for a planned one.
    primary: Option<Store>,
    streams: Selection,
    except: Vec<String>,
    accept_gap: bool,
    lossless: bool,
    old_primary: OldPrimary,
}

impl Failover {
    pub(crate) fn new(store: Store, kind: FailoverKind, primary: Option<Store>) -> Self {
        Self {
            store,
            kind,
            primary,
            streams: Selection::default(),
            except: Vec::new(),
            accept_gap: false,
            lossless: false,
            old_primary: OldPrimary::default(),
        }
    }

    /// `other` is the client's second database, which may be the primary.
    pub(crate) fn beside(self, other: Option<Store>) -> Self {
        Self { old_primary: OldPrimary { other, ..self.old_primary }, ..self }
    }

    /// Goes ahead with an unplanned failover though the primary still answers. Until that is
    /// fenced both take messages, and its own are stranded.
    ///
    /// For a replica's failover, it vouches that the database has gone back in time though nothing
    /// shows that, as after a disk snapshot.
    pub fn force(self) -> Self {
        Self { old_primary: OldPrimary { force: true, ..self.old_primary }, ..self }
    }

    /// Takes only these streams, at least one. By default it takes all.
    pub fn streams(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { streams: Selection::of(names), ..self }
    }

    /// Leaves these streams out.
    pub fn except(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { except: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Goes ahead where the standby no longer holds what a group has not read.
    pub fn accept_gap(self) -> Self {
        Self { accept_gap: true, ..self }
    }

    /// Vouches that this database has every commit of the old primary. Each group then goes on from
    /// its own place, no policy is needed, and no message is uncertain.
    pub fn lossless(self) -> Self {
        Self { lossless: true, ..self }
    }

    /// Calls an interrupted planned failover off, so that the primary takes producers again.
    ///
    /// Returns the streams that were sealed, and fails if such a one, or a named one, is promoted
    /// already. If it fails or is dropped, it can be run again.
    pub async fn abort(self) -> Result<Vec<String>> {
        let Some(primary) = self.primary.filter(|_| self.except.is_empty()) else {
            return Err(Error::new(
                Code::InvalidSetting,
                "only a planned failover can be called off, for all streams or for named ones",
                "Begin with `planned_failover`, and leave `except` out.",
            ));
        };
        handover::call_off(&primary, &self.store, self.streams.names()?).await
    }

    async fn chosen(&self) -> Result<Vec<String>> {
        let named = self.streams.names()?;
        for name in named.iter().chain(&self.except) {
            self.store.call(FindStream { stream: name }).await?;
        }
        let mut copies = self.store.copies(None).await?.copies;
        // The two streams of a window go together, or not at all.
        for StreamCopy { stream, twin, .. } in
            copies.iter().filter(|copy| self.except.contains(&copy.stream))
        {
            if let Some(twin) = twin.as_ref().filter(|twin| !self.except.contains(twin)) {
                let cause = format!(
                    "\"{stream}\" and \"{twin}\" are in a cut-over, and fail over together"
                );
                return Err(Error::new(Code::InvalidSetting, cause, "Leave out both, or neither."));
            }
        }
        let is_in = |names: &[String], copy: &StreamCopy| {
            names.iter().any(|name| *name == copy.stream || Some(name) == copy.twin.as_ref())
        };
        copies.retain(|copy| named.is_empty() || is_in(named, copy));
        let (fit, unfit): (Vec<_>, Vec<_>) = copies.into_iter().partition(|copy| match self.kind {
            FailoverKind::Replica => copy.role == StreamRole::Primary,
            _ => {
                copy.role == StreamRole::Standby
                    || (copy.role == StreamRole::Primary && copy.term > 0)
            }
        });
        if fit.is_empty() || (!named.is_empty() && !unfit.is_empty()) {
            let names: Vec<_> = unfit.iter().map(|copy| copy.stream.as_str()).collect();
            let names = if names.is_empty() { "any stream".to_owned() } else { names.join(", ") };
            return Err(Error::new(
                Code::NotAStandby,
                format!("{} cannot take over {names} in this way", self.store.label()),
                "Fail over on the standby, or say that this database was promoted or restored.",
            ));
        }
        Ok(fit
            .into_iter()
            .filter(|copy| !self.except.contains(&copy.stream))
            .map(|copy| copy.stream)
            .collect())
    }

    /// The chosen streams, without those that show no sign of having gone back in time.
    async fn all_facts(&self) -> Result<Vec<StreamFacts>> {
        let mut all_facts = Vec::new();
        for stream in self.chosen().await? {
            all_facts.push(
                self.store
                    .call(FindFailoverFacts {
                        stream: &stream,
                        kind: self.kind,
                        lossless: self.lossless,
                    })
                    .await?,
            );
        }
        let (unnoticed, all_facts): (Vec<_>, Vec<_>) = all_facts
            .into_iter()
            .partition(|stream_facts| stream_facts.is_unnoticed && !self.old_primary.force);
        let named = self.streams.names()?;
        match unnoticed
            .iter()
            .find(|stream_facts| all_facts.is_empty() || named.contains(&stream_facts.stream))
        {
            Some(StreamFacts { stream, .. }) => Err(Error::new(
                Code::NoFork,
                format!("nothing shows that the database of \"{stream}\" was promoted or restored"),
                "Check the URL. After a disk snapshot, or on a server that hides its timeline, force it.",
            )),
            None => Ok(all_facts),
        }
    }

    async fn drill(self) -> Result<FailoverPlan> {
        if let Some(primary) = &self.primary {
            fence_outdated(primary, &self.store).await?;
        }
        let mut report = FailoverReport {
            applied: false,
            database: self.store.label(),
            kind: self.kind,
            streams: Vec::new(),
            groups: Vec::new(),
            unmirrored: Vec::new(),
        };
        let (mut unmirrored, mut undecided, mut gaps) = (BTreeSet::new(), Vec::new(), Vec::new());
        for stream_facts in self.all_facts().await? {
            let stream = stream_facts.stream.clone();
            let awaits_fence = match &self.primary {
                Some(primary) => handover::check(primary, &self.store, &stream).await?,
                None => false,
            };
            let is_left =
                stream_facts.needs_promotion || !stream_facts.groups.is_empty() || awaits_fence;
            let Some(fork) = stream_facts.fork.as_ref().filter(|_| is_left) else { continue };
            let needs_policy = landing::needs_policy(&stream_facts, fork);
            // A replacement that no group has reached yet has nothing to decide.
            let has_groups = !stream_facts.groups.is_empty() || stream_facts.has_placed_groups;
            if needs_policy
                && !has_groups
                && stream_facts.policy.is_none()
                && !stream_facts.is_in_window
            {
                undecided.push(stream.clone());
            }
            if fork.copied_at.is_none()
                && fork.kind != FailoverKind::Planned
                && stream_facts.needs_promotion
            {
                gaps.push(format!("the mirror never finished its first copy of {stream}"));
            }
            let first_group = report.groups.len();
            for group in &stream_facts.groups {
                let (_, landing) = landing::plan(&self.store, &stream_facts, fork, group).await?;
                if needs_policy && landing.policy.is_none() {
                    undecided.push(format!("group {} of {stream}", group.group));
                }
                if landing.gap > 0
                    && landing.policy.as_ref().is_none_or(|p| p.restart != Restart::Newest)
                {
                    gaps.push(landing::describe_gap(&stream_facts.stream, group));
                }
                report.groups.push(landing);
            }
            report.streams.push(describe(&stream_facts, fork, &report.groups[first_group..]));
            unmirrored.extend(stream_facts.unmirrored);
        }
        report.unmirrored = unmirrored.into_iter().collect();

        let refusal = if !undecided.is_empty() {
            Some(Error::new(
                Code::PolicyMissing,
                format!("nobody has decided where these restart: {}", undecided.join("; ")),
                "Set their policies, or leave a stream out. \
                 A group with one-way effects needs a policy of its own.",
            ))
        } else {
            landing::refuse_gaps(&gaps).filter(|_| !self.accept_gap)
        };
        Ok(FailoverPlan { failover: self, report, refusal })
    }
}

impl IntoFuture for Failover {
    type Output = Result<FailoverPlan>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.drill())
    }
}

fn describe(stream_facts: &StreamFacts, fork: &Fork, groups: &[GroupLanding]) -> StreamFailover {
    let mut notes = Vec::new();
    if stream_facts.kind == StreamKind::Queue && fork.state != ForkState::Compared {
        let carried: u64 =
            groups.iter().filter_map(|group| group.plan.impact.uncertain).map(|u| u.max).sum();
        let since = fork.copied_at.map_or_else(|| "its start".to_owned(), |time| time.to_string());
        notes.push(format!(
            "This is a queue: {carried} messages were carried and are not known to be finished, \
             and work from {since} on may be absent."
        ));
    }
    if stream_facts.due > 0 {
        notes.push(format!(
            "{} delayed messages or schedules are due. The old primary may have fired them, so they \
             enter the stream as uncertain.",
            stream_facts.due
        ));
    }
    if !stream_facts.missing_functions.is_empty() {
        let names = stream_facts.missing_functions.join(", ");
        notes.push(format!("Its window converts with {names}. Create that here first, or every message is rejected."));
    }
    if !stream_facts.external.is_empty() {
        let names = stream_facts.external.join(", ");
        notes.push(format!(
            "These groups keep their positions in tables that do not travel: {names}."
        ));
    }
    StreamFailover {
        stream: stream_facts.stream.clone(),
        policy: stream_facts.policy.clone(),
        fork: fork.clone(),
        notes,
    }
}

/// The drill: a failover that has changed nothing.
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct FailoverPlan {
    failover: Failover,
    report: FailoverReport,
    refusal: Option<Error>,
}

impl FailoverPlan {
    /// What it would do. If that names no stream, nothing is left to do.
    pub fn preview(&self) -> &FailoverReport {
        &self.report
    }

    /// Why applying it would be refused: a missing policy, or a gap.
    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    /// Promotes the streams of the preview, and places their groups. An unplanned failover first
    /// listens for the primary, for up to 5 seconds, and is refused if that still answers.
    pub fn apply(self) -> ApplyFailover {
        ApplyFailover { plan: self, stop_options: StopOptions::default() }
    }
}

/// A failover about to be carried out, a stream at a time. Await it for the final report.
///
/// If it fails or is dropped, running it again finishes it.
#[derive(Debug)]
#[must_use = "nothing is promoted until this is awaited"]
pub struct ApplyFailover {
    plan: FailoverPlan,
    stop_options: StopOptions,
}

impl ApplyFailover {
    /// How long members and producing transactions have to finish. Default: 30 seconds.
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

    async fn run(self) -> Result<FailoverReport> {
        let (FailoverPlan { failover, report: previewed, .. }, stop_options) =
            (self.plan, self.stop_options);
        if previewed.streams.is_empty() {
            return Ok(previewed);
        }
        failover.old_primary.refuse_alive(&failover.store, &previewed).await?;
        // A policy or the standby's retention may have changed since the preview.
        let names = previewed.streams.into_iter().map(|stream| stream.stream);
        let FailoverPlan { failover, mut report, refusal } = failover.streams(names).await?;
        refusal.map_or(Ok(()), Err)?;

        let Failover { store, kind, primary, accept_gap, lossless, .. } = &failover;
        report.groups.clear();
        for entry in &mut report.streams {
            stop_options.report(Step::Turning { stream: entry.stream.clone(), group: None });
            match primary {
                Some(primary) => {
                    handover::run(primary, store, &entry.stream, *accept_gap, &stop_options).await?
                }
                None => {
                    store
                        .call(Promote {
                            stream: &entry.stream,
                            kind: *kind,
                            handover: None,
                            lossless: *lossless,
                        })
                        .await?
                }
            }
            stop_options.report(Step::Promoted);

            let stream_facts = store
                .call(FindFailoverFacts { stream: &entry.stream, kind: *kind, lossless: *lossless })
                .await?;
            let Some(fork) = &stream_facts.fork else { continue };
            let first_group = report.groups.len();
            for group in &stream_facts.groups {
                report.groups.extend(
                    landing::place(store, &stream_facts, fork, group, &stop_options).await?,
                );
            }
            *entry = describe(&stream_facts, fork, &report.groups[first_group..]);
            report.applied = true;
        }
        failover.old_primary.fence(store).await;
        Ok(report)
    }
}

impl IntoFuture for ApplyFailover {
    type Output = Result<FailoverReport>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
