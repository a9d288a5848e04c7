//! Listing, releasing and dismissing held messages.

pub(crate) mod calls;
pub(crate) mod selection;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use self::calls::{CountHeld, ListHeld, ResolveHeld, StoredHeld};
use self::selection::{HeldCount, HeldFilter, HeldMessage};
use super::impact::MoveKind;
use super::{Step, Stop, StopOptions};
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::base::text::storable_reason;
use crate::db::Store;
use crate::group::calls::client_name;

const PAGE: u32 = 1000;

/// A selection of one group's held messages: uncertain ones that it has handled with effects off.
/// Nobody knows whether their effects happened, so they are kept until somebody says.
#[derive(Debug, Clone)]
#[must_use]
pub struct HeldMessages {
    store: Store,
    name: GroupName,
    filter: HeldFilter,
}

impl HeldMessages {
    pub(crate) fn new(store: Store, name: GroupName) -> Self {
        Self { store, name, filter: HeldFilter::default() }
    }

    /// Only those with one of these ids.
    pub fn ids(mut self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        self.filter.ids = Some(ids.into_iter().collect());
        self
    }

    /// Only those that were held at or before `time`.
    pub fn held_until(mut self, time: Timestamp) -> Self {
        self.filter.until = Some(time);
        self
    }

    /// How many there are.
    pub async fn count(&self) -> Result<HeldCount> {
        self.store.call(CountHeld { name: &self.name, filter: &self.filter }).await
    }

    /// The next ones by id after `after`: at most 1,000, or about 16 MiB. Empty at the end.
    pub async fn page(&self, after: Option<MessageId>) -> Result<Vec<HeldMessage>> {
        let (name, filter, after) = (&self.name, &self.filter, after.unwrap_or(MessageId::new(0)));
        let page = self.store.call(ListHeld { name, filter, after, limit: PAGE }).await?;
        let open = |StoredHeld { envelope, held_at }| HeldMessage {
            message: envelope.open_raw(),
            held_at,
        };
        Ok(page.into_iter().map(open).collect())
    }

    /// Plans to deliver them again with effects on, since those did not happen. They arrive out of
    /// their keys' order, and say that [only the effect](crate::Delivery::is_effect_only) is owed.
    pub async fn release(self) -> Result<HeldPlan> {
        self.plan(MoveKind::Release).await
    }

    /// Plans to count their effects as done, since those happened or no longer should.
    pub async fn dismiss(self) -> Result<HeldPlan> {
        self.plan(MoveKind::Dismiss).await
    }

    async fn plan(mut self, kind: MoveKind) -> Result<HeldPlan> {
        let preview = self.count().await?;
        self.filter.until = preview.newest;
        Ok(HeldPlan { messages: self, preview, kind })
    }
}

/// A previewed release or dismissal. It never touches a message that was held after the preview.
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct HeldPlan {
    messages: HeldMessages,
    preview: HeldCount,
    kind: MoveKind,
}

impl HeldPlan {
    /// The messages that it covers.
    pub fn preview(&self) -> &HeldCount {
        &self.preview
    }

    /// Stops the group as a move does, carries the plan out, and records it in the group's history.
    pub fn apply(self) -> ApplyHeld {
        ApplyHeld { plan: self, stop_options: StopOptions::default(), reason: None }
    }
}

/// A release or a dismissal about to be applied. Await it for the number of messages.
///
/// If the future is dropped, it has happened to all of them or to none.
#[derive(Debug)]
#[must_use = "nothing changes until this is awaited"]
pub struct ApplyHeld {
    plan: HeldPlan,
    stop_options: StopOptions,
    reason: Option<String>,
}

impl ApplyHeld {
    /// Why, for the record. It is cut to 4 KiB.
    pub fn reason(mut self, reason: &str) -> Self {
        self.reason = Some(storable_reason(reason));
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

    async fn run(self) -> Result<u64> {
        let HeldPlan { messages: HeldMessages { store, name, filter }, preview, kind } = &self.plan;
        if preview.count == 0 {
            return Ok(0);
        }
        // A member has the effects of its shares in memory, so it has to let go first.
        let mut stop = Stop::new(store);
        let resolved = async {
            stop.begin(std::slice::from_ref(name), false, &self.stop_options).await?;
            store
                .call(ResolveHeld {
                    name,
                    token: stop.token,
                    filter,
                    kind: *kind,
                    reason: self.reason.as_deref(),
                    client: client_name(),
                })
                .await
        };
        let resolved = resolved.await;
        if let Err(error) = stop.lift().await {
            tracing::warn!(%error, "the group resumes when the stop lapses");
        }
        resolved
    }
}

impl IntoFuture for ApplyHeld {
    type Output = Result<u64>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
