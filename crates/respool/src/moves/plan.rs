//! A previewed move.

use std::fmt;

use super::assess;
use super::assess::Assessment;
use super::binding::{Binding, Scope};
use super::planner::{Facts, Request};
use super::preview::Preview;
use super::replay;
use super::saved::{self, Saved};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::links::hooks::complete_crossing;
use crate::log::calls::VerifyMark;
use crate::log::message::Message;
use crate::log::payload::Raw;
use crate::log::scan::Scan;

/// A previewed move. It has changed nothing; printing it shows what applying it would do.
///
/// It is bound to its preview: applying it is refused if another move came between, if its target
/// has expired, if it would now skip more or repeat more effects than it said, or if `as-of:` would
/// now reach further back.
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
/// let plan = indexer.skip(respool::Position::Head).reason("stale backlog").await?;
/// assert_eq!(plan.preview().impact.skip, 2);
/// let applied = plan.apply().await?;
///
/// let undone = applied.undo().await?.apply().await?;
/// assert_eq!(undone.record().impact.recovered, 2);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct Plan {
    pub(super) store: Store,
    pub(super) name: GroupName,
    pub(super) binding: Binding,
    preview: Preview,
    refusal: Option<Error>,
}

impl Plan {
    pub(super) async fn new(
        store: Store,
        name: GroupName,
        binding: Binding,
        facts: &Facts,
    ) -> Result<Self> {
        let assessment = assess(&store, &name, facts, &binding).await?;
        let preview = Preview {
            database: store.label(),
            stream: name.stream.to_string(),
            group: name.group.to_string(),
            kind: binding.request.kind,
            target: binding.target.clone(),
            time: facts.status.time,
            changes_anything: assessment.changes_anything,
            replay_time: assessment.replay_time(facts),
            members: facts.status.members.clone(),
            kafka_members: None,
            notes: [binding.notes.clone(), assessment.notes(facts, &binding.request)].concat(),
            impact: assessment.impact,
        };
        Ok(Self { store, name, binding, preview, refusal: assessment.refusal })
    }

    /// A plan whose target another feature has found.
    pub(crate) async fn for_request(
        store: Store,
        name: GroupName,
        facts: &Facts,
        request: Request,
        target: &str,
        notes: Vec<String>,
    ) -> Result<Self> {
        Self::new(store, name, Binding::new(facts, request, target.to_owned(), notes), facts).await
    }

    /// What it would do.
    pub fn preview(&self) -> &Preview {
        &self.preview
    }

    /// The safety rule by which applying it would be refused, if there is one.
    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    /// Gives `each` the retained messages that it would skip as things stand now, in id order, so
    /// that they can be dealt with in another way.
    pub async fn export_skipped<E: From<Error>>(
        &self,
        mut each: impl FnMut(Message<Raw>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (facts, assessment) = self.reassess().await?;
        let (stream, subjects) = (&self.name.stream, &facts.status.config.subjects);
        let mut scan = Scan::new(&self.store, stream, assessment.skipped, subjects).await?;
        while let Some((_, page)) = scan.next().await? {
            page.into_iter().try_for_each(|envelope| each(envelope.open_raw()))?;
        }
        Ok(())
    }

    /// The plan as JSON, to be reviewed and later given to
    /// [`Client::load_plan`](crate::Client::load_plan). It holds no password.
    pub fn save(&self) -> String {
        saved::write_one(self.to_saved())
    }

    pub(super) fn to_saved(&self) -> Saved {
        Saved { preview: self.preview.clone(), binding: self.binding.clone() }
    }

    pub(crate) async fn load(store: Store, Saved { preview, binding }: Saved) -> Result<Self> {
        let name = GroupName::new(&preview.stream, &preview.group);
        let promised = Self { store, name, binding, preview, refusal: None };
        let (facts, _) = promised.reassess().await?;
        Self::new(promised.store, promised.name, promised.binding, &facts).await
    }

    /// Plans again from the positions as they stand, and fails unless the preview still holds.
    pub(super) async fn reassess(&self) -> Result<(Facts, Assessment)> {
        let Self { store, name, binding, .. } = self;
        let stale = |cause: String| Error::new(Code::PlanStale, cause, "Plan the move again.");
        let facts = store.capture(name, binding.request.undoes).await?;
        let has_lost_commits = match store.call(VerifyMark { mark: binding.mark }).await {
            Err(error) if error.code() == Code::Forked => true,
            verified => verified.map(|()| false)?,
        };
        if has_lost_commits
            || (facts.group_id, facts.group_created) != (binding.group_id, binding.group_created)
            || facts.shares.len() != binding.request.targets.len()
            || binding.request.targets.iter().any(|&target| target > Some(facts.status.head))
        {
            return Err(stale(format!("{name} is not the one for which this plan was made")));
        }
        if facts.latest_move != binding.latest_move {
            return Err(stale(format!(
                "{name} has been moved since the preview, by move {}",
                facts.latest_move
            )));
        }
        if let Some(as_of) = &binding.as_of
            && let Some(id) = as_of.missed(store, name).await?
        {
            return Err(stale(format!(
                "message {id}, below the target, has run since the preview"
            )));
        }
        let assessment = assess(store, name, &facts, binding).await?;
        let (now, promised) = (assessment.impact.skip, self.preview.impact.skip);
        if now > promised {
            let cause =
                format!("the move would now skip {now} messages, not {promised}, in {name}");
            return Err(stale(cause));
        }
        let (now, promised) =
            (assessment.impact.effects_repeated, self.preview.impact.effects_repeated);
        if now > promised {
            return Err(Error::new(
                Code::PlanStale,
                format!(
                    "the move would now repeat the effects of {now} messages, not {promised}, in {name}"
                ),
                "Pause the group, so that the count stands still, and plan the move again.",
            ));
        }
        Ok((facts, assessment))
    }
}

async fn assess(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    binding: &Binding,
) -> Result<Assessment> {
    let given = (facts, &binding.request);
    let mut assessment = match &binding.scope {
        Some(Scope::Replay(selection)) => {
            replay::assess_start(store, name, given, selection).await?
        }
        Some(Scope::RestOfReplay) => replay::assess_end(store, name, given).await?,
        _ => assess::within_stream(store, name, facts, &binding.request).await?,
    };
    assessment.impact.effects_choice = binding.request.effects;
    assessment.impact.selection = binding.scope.as_ref().map(|scope| match scope {
        Scope::Replay(selection) => selection.in_words(),
        _ => binding.target.clone(),
    });
    if let Some(crossing) = &binding.crossing {
        complete_crossing(store, name, (facts, &binding.request, crossing), &mut assessment)
            .await?;
    }
    Ok(assessment)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.preview.fmt(f)
    }
}
