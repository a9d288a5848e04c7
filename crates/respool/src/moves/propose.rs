//! From what an operator asks for to a plan.

use futures_util::future::BoxFuture;

use super::binding::Binding;
use super::effects::EffectsChoice;
use super::impact::MoveKind;
use super::plan::Plan;
use super::planner::{DeliveryChoice, Request};
use super::target;
use super::target::Target;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::Share;
use crate::base::names::GroupName;
use crate::base::text::storable;
use crate::db::Store;
use crate::links::hooks::find_crossing;
use crate::log::calls::FindStream;
use crate::log::settings::StreamKind;

const MAX_REASON_BYTES: usize = 4096;

pub(crate) fn storable_reason(reason: &str) -> String {
    storable(reason, MAX_REASON_BYTES)
}

/// A move about to be planned. Await it for the [`Plan`]; that changes nothing.
#[derive(Debug)]
#[must_use = "nothing is planned until this is awaited"]
pub struct Propose {
    store: Store,
    name: GroupName,
    target: Target,
    shares: Option<Vec<Share>>,
    request: Request,
}

impl Propose {
    pub(crate) fn new(store: Store, name: GroupName, kind: MoveKind, target: Target) -> Self {
        Self { store, name, target, shares: None, request: Request::new(kind) }
    }

    /// Moves only these shares.
    pub fn shares(mut self, shares: impl IntoIterator<Item = Share>) -> Self {
        self.shares = Some(shares.into_iter().collect());
        self
    }

    /// Turns effects off for the messages whose effects are done or uncertain. Only for a group
    /// with [one-way effects](crate::Effects::OneWay).
    pub fn suppress_effects(mut self) -> Self {
        self.request.effects = Some(EffectsChoice::Suppress);
        self
    }

    /// Lets a group with one-way effects repeat them.
    pub fn allow_effects(mut self) -> Self {
        self.request.effects = Some(EffectsChoice::Allow);
        self
    }

    /// Makes a rewind replay into tables that you empty: its messages arrive as first deliveries,
    /// not as repeats. A one-way group's effects stay off where they are done, unless allowed.
    pub fn rebuild(mut self) -> Self {
        self.request.rebuild = true;
        self
    }

    /// What becomes of waiting, retrying and dead messages in a rewound span.
    pub fn deliveries(mut self, deliveries: DeliveryChoice) -> Self {
        self.request.deliveries = deliveries;
        self
    }

    /// Why, for the record. It is cut to 4 KiB.
    pub fn reason(mut self, reason: &str) -> Self {
        self.request.reason = Some(storable_reason(reason));
        self
    }

    async fn plan(self) -> Result<Plan> {
        let Self { store, mut name, target, shares, mut request } = self;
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
        let (facts, found) = match target {
            Target::OtherStream { place, is_back } => {
                find_crossing(&store, &mut name, place, is_back).await?
            }
            _ => target::find(&store, &name, request.kind, target, shares.as_deref()).await?,
        };
        request.targets = found.ids;
        request.undoes = found.undoes;
        let binding = Binding {
            as_of: found.as_of,
            crossing: found.crossing,
            ..Binding::new(&facts, request, found.description, found.notes)
        };
        Plan::new(store, name, binding, &facts).await
    }
}

impl IntoFuture for Propose {
    type Output = Result<Plan>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.plan())
    }
}
