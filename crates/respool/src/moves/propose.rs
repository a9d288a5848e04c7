//! From what an operator asks for to a plan.

use std::marker::PhantomData;

use futures_util::future::BoxFuture;

use super::binding::Binding;
use super::calls::LatestPlan;
use super::effects::EffectsChoice;
use super::impact::MoveKind;
use super::many::GroupsPlan;
use super::plan::Plan;
use super::planner::{DeliveryChoice, Request};
use super::replay::Narrowing;
use super::target;
use super::target::Target;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::Share;
use crate::base::names::GroupName;
use crate::base::text::storable_reason;
use crate::db::Store;
use crate::group::settings::Effects;
use crate::links::hooks::find_crossing;
use crate::log::calls::FindStream;
use crate::log::position::Position;
use crate::log::settings::StreamKind;
use crate::log::subject;

/// A move about to be planned. Await it for the [`Plan`], or for several groups the
/// [`GroupsPlan`]; that changes nothing.
#[derive(Debug)]
#[must_use = "nothing is planned until this is awaited"]
pub struct Propose<P = Plan> {
    store: Result<Store>,
    targets: Vec<(GroupName, Target)>,
    choices: Choices,
    plan: PhantomData<fn() -> P>,
}

/// What holds for every group of a plan.
#[derive(Debug, Clone)]
struct Choices {
    shares: Option<Vec<Share>>,
    narrowing: Narrowing,
    request: Request,
}

impl<P> Propose<P> {
    pub(crate) fn of(
        store: Result<Store>,
        kind: MoveKind,
        targets: Vec<(GroupName, Target)>,
    ) -> Self {
        let choices =
            Choices { shares: None, narrowing: Narrowing::default(), request: Request::new(kind) };
        Self { store, targets, choices, plan: PhantomData }
    }

    /// Moves only these shares.
    pub fn shares(mut self, shares: impl IntoIterator<Item = Share>) -> Self {
        self.choices.shares = Some(shares.into_iter().collect());
        self
    }

    /// Turns effects off for the messages whose effects are done or uncertain. Only for a group
    /// with [one-way effects](crate::Effects::OneWay); a plan for several leaves the others alone.
    pub fn suppress_effects(mut self) -> Self {
        self.choices.request.effects = Some(EffectsChoice::Suppress);
        self
    }

    /// Lets a group with one-way effects repeat them.
    pub fn allow_effects(mut self) -> Self {
        self.choices.request.effects = Some(EffectsChoice::Allow);
        self
    }

    /// Makes a rewind replay into tables that you empty: its messages arrive as first deliveries,
    /// not as repeats. A one-way group's effects stay off where they are done, unless allowed.
    pub fn rebuild(mut self) -> Self {
        self.choices.request.rebuild = true;
        self
    }

    /// What becomes of waiting, retrying and dead messages in a rewound span.
    pub fn deliveries(mut self, deliveries: DeliveryChoice) -> Self {
        self.choices.request.deliveries = deliveries;
        self
    }

    /// Why, for the record. It is cut to 4 KiB.
    pub fn reason(mut self, reason: &str) -> Self {
        self.choices.request.reason = Some(storable_reason(reason));
        self
    }

    /// Has a replay end just before `position`. Default: at the head.
    pub fn until(mut self, position: Position) -> Self {
        self.choices.narrowing.until = Some(position);
        self
    }

    /// Has a replay bring only the messages with `key`. Its preview then reads that key's share.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.choices.narrowing.key = Some(key.into());
        self
    }

    /// Has a replay bring only the messages whose [subject](crate::GroupConfig::subjects) matches.
    pub fn subjects(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.choices.narrowing.subjects = subject::owned(patterns);
        self
    }
}

impl Choices {
    async fn plan(self, store: Store, mut name: GroupName, target: Target) -> Result<Plan> {
        let Self { shares, narrowing, mut request } = self;
        if narrowing != Narrowing::default() && request.kind != MoveKind::Replay {
            let cause = format!("a {} takes no end, key or subject", request.kind);
            return Err(Error::new(Code::InvalidSetting, cause, "Use a replay."));
        }
        if request.kind == MoveKind::Cutover && shares.is_some() {
            return Err(Error::new(
                Code::InvalidSetting,
                "a cut-over moves all shares",
                "Name no share.",
            ));
        }
        if request.rebuild && request.kind != MoveKind::Rewind {
            let cause = format!("a {} cannot rebuild", request.kind);
            return Err(Error::new(Code::InvalidSetting, cause, "Use a rewind."));
        }
        if !matches!(request.kind, MoveKind::Skip | MoveKind::Cutover)
            && store.call(FindStream { stream: &name.stream }).await?.config.kind
                == StreamKind::Queue
        {
            return Err(Error::new(
                Code::QueueCannotRewind,
                format!("\"{}\" is a queue, so what it has finished is gone", name.stream),
                "Produce the work again from its source, or accept its absence. \
                 The only move on a queue is `skip`.",
            ));
        }
        let (facts, mut found) = match target {
            Target::OtherStream { place, is_back } => {
                find_crossing(&store, &mut name, place, is_back).await?
            }
            _ => target::find(&store, &name, request.kind, target, shares.as_deref()).await?,
        };
        if request.kind == MoveKind::Replay {
            target::narrow(&store, &name, &facts, &mut found, narrowing).await?;
        }
        request.targets = found.ids;
        request.undoes = found.undoes;
        request.named = found.named;
        let binding = Binding {
            as_of: found.as_of,
            crossing: found.crossing,
            scope: found.scope,
            ..Binding::new(&facts, request, found.description, found.notes)
        };
        Plan::new(store, name, binding, &facts).await
    }
}

impl Propose {
    pub(crate) fn new(store: Store, name: GroupName, kind: MoveKind, target: Target) -> Self {
        Self::of(Ok(store), kind, vec![(name, target)])
    }
}

impl IntoFuture for Propose {
    type Output = Result<Plan>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        let (name, target) = self.targets.pop().expect("`new` has given it one");
        Box::pin(async move { self.choices.plan(self.store?, name, target).await })
    }
}

impl Propose<GroupsPlan> {
    async fn plan(self) -> Result<GroupsPlan> {
        let Self { store, mut targets, mut choices, .. } = self;
        let store = store?;
        let notes = match targets.first() {
            Some((_, Target::Before(None))) => keep_latest_plan(&store, &mut targets).await?,
            _ => Vec::new(),
        };
        let Some((first, target)) = targets.first() else {
            let cause = "there is no group to move";
            return Err(Error::new(
                Code::UnknownGroup,
                cause,
                "Check the streams and the exceptions.",
            ));
        };
        let is_id = |position| matches!(position, Position::Id(_));
        let names_id = matches!(*target, Target::Position(position) if is_id(position))
            || choices.narrowing.until.is_some_and(is_id);
        if names_id && targets.iter().any(|(name, _)| name.stream != first.stream) {
            let cause = "an id means another message in each stream";
            return Err(Error::new(Code::InvalidPosition, cause, "Give a time, earliest or head."));
        }

        // So that "10m ago" is one instant for all.
        let now = store.bounds(&first.stream).await?.time;
        choices.narrowing.until = choices.narrowing.until.map(|until| until.fixed(now));
        let mut plans = Vec::new();
        for (name, mut target) in targets {
            if let Target::Position(position) = &mut target {
                *position = position.fixed(now);
            }
            let mut own = choices.clone();
            if own.request.effects == Some(EffectsChoice::Suppress)
                && store.group_config(&name).await?.effects != Effects::OneWay
            {
                own.request.effects = None;
            }
            plans.push(own.plan(store.clone(), name, target).await?);
        }
        Ok(GroupsPlan::new(store, plans, notes))
    }
}

/// Narrows an undo to the groups that were last moved together. For another, it would take back
/// some older move.
async fn keep_latest_plan(
    store: &Store,
    targets: &mut Vec<(GroupName, Target)>,
) -> Result<Vec<String>> {
    let groups: Vec<_> = targets.drain(..).map(|(name, _)| name).collect();
    let moves = store.call(LatestPlan { groups: &groups }).await?;
    let mut notes = Vec::new();
    for (name, id) in groups.into_iter().zip(moves) {
        match id {
            Some(id) => targets.push((name, Target::Before(Some(id)))),
            None => notes.push(format!("The latest plan did not move {name}, so that stays.")),
        }
    }
    if targets.is_empty() {
        let cause = "none of these groups has a move to undo";
        return Err(Error::new(Code::UnknownMove, cause, "See their histories."));
    }
    Ok(notes)
}

impl IntoFuture for Propose<GroupsPlan> {
    type Output = Result<GroupsPlan>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.plan())
    }
}
