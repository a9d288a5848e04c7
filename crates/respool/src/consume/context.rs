//! What a handler can know and do besides its messages.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::calls::{Claim, PledgeReceipt};
use super::delivery::Delivery;
use super::failure::Failure;
use super::lanes::LaneId;
use super::tally::Tallies;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId, unique_token};
use crate::base::mutex::lock;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::db::transaction::Transaction;
use crate::group::settings::Ordering;
use crate::log::message::Envelope;

/// Where a handler runs: see [`Delivery::context`] and [`Batch::context`](crate::Batch::context).
#[derive(Debug, Clone)]
pub struct Context {
    pub(super) name: GroupName,
    pub(super) ordering: Ordering,
    pub(super) wind_down: CancellationToken,
}

impl Context {
    /// The name of the stream.
    pub fn stream(&self) -> &str {
        &self.name.stream
    }

    /// The name of the group.
    pub fn group(&self) -> &str {
        &self.name.group
    }

    /// Whether somebody waits for this call to return, or its work is in vain: the member is
    /// ending or has lost its lease, or the group is paused or being moved.
    ///
    /// A long job can then save its state and return [`Failure::delay`], to go on elsewhere.
    pub fn is_winding_down(&self) -> bool {
        self.wind_down.is_cancelled()
    }

    /// Completes once [`is_winding_down`](Self::is_winding_down).
    pub async fn winding_down(&self) {
        self.wind_down.cancelled().await;
    }
}

/// What the calls of one assignment have in common.
#[derive(Debug)]
pub(super) struct Origin {
    pub(super) context: Context,
    pub(super) store: Store,
    pub(super) member_id: i64,
    pub(super) claim: Claim,
}

#[derive(Debug)]
pub(super) enum Caller {
    /// With a mark that vouches for the call's messages.
    Member(Arc<Origin>, Mark),
    Test(Context),
}

/// One handler call, as its deliveries know it.
#[derive(Debug)]
pub(crate) struct Handout {
    caller: Caller,
    pub(super) is_batch: bool,
    notes: Mutex<Notes>,
}

/// What a handler has said before it returned.
#[derive(Debug, Default)]
pub(super) struct Notes {
    has_returned: bool,
    pub(super) failures: BTreeMap<MessageId, Failure>,
    first_failures: BTreeMap<LaneId, MessageId>,
    /// The token of its receipt, once it has tried to commit in its own transaction.
    pub(super) receipt: Option<i64>,
}

impl Notes {
    fn close(&mut self) -> Self {
        std::mem::replace(self, Self { has_returned: true, ..Self::default() })
    }

    pub(super) fn holds_back(&self, envelope: &Envelope, ordering: Ordering) -> bool {
        !self.first_failures.is_empty()
            && (self.first_failures.get(&LaneId::of(envelope, true, ordering)))
                .is_some_and(|&failed| failed < envelope.id)
    }
}

impl Handout {
    pub(super) fn new(caller: Caller, is_batch: bool) -> Arc<Self> {
        Arc::new(Self { caller, is_batch, notes: Mutex::default() })
    }

    pub(super) fn context(&self) -> &Context {
        match &self.caller {
            Caller::Member(origin, _) => &origin.context,
            Caller::Test(context) => context,
        }
    }

    pub(super) fn fail(&self, envelope: &Envelope, failure: Failure) {
        let mut notes = lock(&self.notes);
        if notes.receipt.is_none() {
            let lane = LaneId::of(envelope, true, self.context().ordering);
            let first = notes.first_failures.entry(lane).or_insert(envelope.id);
            *first = envelope.id.min(*first);
            notes.failures.entry(envelope.id).or_insert(failure);
        }
    }

    pub(super) fn holds_back(&self, envelope: &Envelope) -> bool {
        lock(&self.notes).holds_back(envelope, self.context().ordering)
    }

    /// What `deliveries` would add up to, and the token under which they may be committed.
    fn pledge<T>(&self, deliveries: &[Delivery<T>]) -> Result<(Tallies, i64)> {
        let mut notes = lock(&self.notes);
        if notes.has_returned {
            let cause = "the handler of these messages has already returned";
            return Err(Error::new(Code::LeaseLost, cause, "Commit before the handler returns."));
        }
        let mut tallies = Tallies::default();
        for Delivery { message, facts, .. } in deliveries {
            let envelope = message.envelope();
            if !notes.failures.contains_key(&envelope.id)
                && !notes.holds_back(envelope, self.context().ordering)
            {
                tallies.succeed(envelope, facts);
            }
        }
        Ok((tallies, *notes.receipt.get_or_insert_with(unique_token)))
    }

    pub(super) fn commit_within<'a, T, X: Transaction>(
        &'a self,
        deliveries: &[Delivery<T>],
        transaction: &'a mut X,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, X> {
        let pledged = self.pledge(deliveries);
        async move {
            let (shares, token) = pledged?;
            let Caller::Member(origin, mark) = &self.caller else { return Ok(()) };
            let pledge = PledgeReceipt {
                group_id: origin.claim.group_id,
                member_id: origin.member_id,
                member_token: origin.claim.member_token,
                token,
                shares: &shares,
                mark: *mark,
            };
            origin.store.commit_within(transaction, pledge).await
        }
    }

    /// Whether its call has left no trace on it and kept no delivery, so that it can serve another.
    pub(super) fn is_untouched(this: &mut Arc<Self>) -> bool {
        let notes = Arc::get_mut(this).and_then(|handout| handout.notes.get_mut().ok());
        notes.is_some_and(|notes| notes.receipt.is_none() && notes.failures.is_empty())
    }

    /// Refuses any later commit, and gives what the handler has said.
    pub(super) fn close(&self) -> Notes {
        lock(&self.notes).close()
    }

    /// The same, unless it has tried to commit in its own transaction.
    pub(super) fn close_unless_pledged(&self) -> Option<Notes> {
        let mut notes = lock(&self.notes);
        notes.receipt.is_none().then(|| notes.close())
    }

    pub(super) fn peek<R>(&self, read: impl FnOnce(&Notes) -> R) -> R {
        read(&lock(&self.notes))
    }
}
