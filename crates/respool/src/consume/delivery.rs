//! What a handler is given.

use std::ops::Deref;
use std::sync::Arc;

use super::context::{Context, Handout};
use super::failure::Failure;
use super::job::Facts;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::db::transaction::Transaction;
use crate::log::message::Message;

/// A message on its way to a handler. It dereferences to the [`Message`], and so to the payload.
///
/// To make one for a unit test, see [`testing`](crate::testing).
#[derive(Debug, Clone)]
pub struct Delivery<T> {
    pub(super) message: Message<T>,
    pub(super) facts: Facts,
    pub(super) handout: Arc<Handout>,
}

impl<T> Delivery<T> {
    /// 1, and one more for each counted failure since the last redrive or reset.
    pub fn attempt(&self) -> u32 {
        self.facts.failures.saturating_add(1)
    }

    /// The group has handled and committed this message before, and was moved back over it.
    ///
    /// A message that was in hand at a crash is [uncertain](Self::is_uncertain) instead.
    pub fn is_repeat(&self) -> bool {
        self.facts.flags.repeat
    }

    /// False if this message's effects are done or uncertain, and the group has been placed since.
    /// A handler of a group with one-way effects must then leave them out.
    pub fn effects_allowed(&self) -> bool {
        self.facts.flags.effects
    }

    /// A handler may have run on this message, and no commit shows it.
    ///
    /// After a crash its effects are still allowed, so ask their provider before you act. After a
    /// move or a failover they are not, and the message is then [held](crate::Group::held).
    pub fn is_uncertain(&self) -> bool {
        self.facts.flags.uncertain
    }

    /// The group has handled this message with effects off, and it has been released since. All
    /// that the handler owes is the effect.
    pub fn is_effect_only(&self) -> bool {
        self.facts.flags.effect_only
    }

    /// The error of the message's latest attempt, if that was a failure.
    ///
    /// It is written `Delivery::last_error(&order)`, so that it hides no method of the payload.
    pub fn last_error(this: &Self) -> Option<&str> {
        this.facts.last_error.as_deref()
    }

    /// The names of the stream and the group, and the signal to wind down.
    ///
    /// It is written `Delivery::context(&order)`, so that it hides no method of the payload.
    pub fn context(this: &Self) -> &Context {
        this.handout.context()
    }

    /// Commits this message with `transaction`, as [`Batch::commit_within`] does a batch. Calls
    /// that run at once each use a transaction of their own.
    ///
    /// A delivery from a batch is refused: commit the batch.
    pub fn commit_within<'a, X: Transaction>(
        &'a self,
        transaction: &'a mut X,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, X> {
        let commit = (!self.handout.is_batch)
            .then(|| self.handout.commit_within(std::slice::from_ref(self), transaction));
        async move {
            let cause = "this message is one of a batch, which commits as a whole";
            commit
                .ok_or_else(|| Error::new(Code::InvalidSetting, cause, "Commit the batch."))?
                .await
        }
    }

    /// The message, without the rest.
    pub fn into_message(self) -> Message<T> {
        self.message
    }

    /// The payload, without the rest.
    pub fn into_payload(self) -> T {
        self.message.into_payload()
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Message<T>;

    fn deref(&self) -> &Message<T> {
        &self.message
    }
}

/// One or more deliveries in id order. It dereferences to a slice of them.
#[derive(Debug)]
pub struct Batch<T> {
    pub(super) deliveries: Vec<Delivery<T>>,
    pub(super) handout: Arc<Handout>,
}

impl<T> Batch<T> {
    /// The names of the stream and the group, and the signal to wind down.
    pub fn context(&self) -> &Context {
        self.handout.context()
    }

    /// Fails one of its messages. If the handler then returns `Ok(())`, the others are handled,
    /// but for those that are [held back](Self::is_held_back).
    ///
    /// It has no effect after [`commit_within`](Self::commit_within).
    pub fn fail(&self, delivery: &Delivery<T>, failure: impl Into<Failure>) {
        self.handout.fail(delivery.message.envelope(), failure.into());
    }

    /// Whether `delivery` has to wait for an earlier message of this batch that has
    /// [failed](Self::fail). Leave it out then: it comes again after that one, as uncertain.
    pub fn is_held_back(&self, delivery: &Delivery<T>) -> bool {
        self.handout.holds_back(delivery.message.envelope())
    }

    /// Commits this batch with `transaction`, so that what the handler does there happens exactly
    /// once, through crashes and rebalances.
    ///
    /// If the member has lost its lease, the transaction's COMMIT fails. Whatever the handler
    /// then returns, the batch counts as handled if and only if the transaction committed.
    ///
    /// If this fails or is dropped, roll the transaction back.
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
    /// let pool = sqlx::PgPool::connect(&server.url()).await?;
    /// sqlx::query("CREATE TABLE seen (id bigint PRIMARY KEY)").execute(&pool).await?;
    ///
    /// let member = indexer.consume_batches(500, async |batch| {
    ///     let mut tx = pool.begin().await?;
    ///     for order in &batch {
    ///         let id = i64::try_from(order.id().get())?;
    ///         sqlx::query("INSERT INTO seen VALUES ($1)").bind(id).execute(&mut *tx).await?;
    ///     }
    ///     batch.commit_within(&mut tx).await?;
    ///     Ok(tx.commit().await?)
    /// });
    /// assert_eq!(member.until_idle().await?.handled, 2);
    /// # Ok(()) }
    /// ```
    pub fn commit_within<'a, X: Transaction>(
        &'a self,
        transaction: &'a mut X,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, X> {
        self.handout.commit_within(&self.deliveries, transaction)
    }
}

impl<T> Deref for Batch<T> {
    type Target = [Delivery<T>];

    fn deref(&self) -> &[Delivery<T>] {
        &self.deliveries
    }
}

impl<T> IntoIterator for Batch<T> {
    type Item = Delivery<T>;
    type IntoIter = std::vec::IntoIter<Delivery<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.deliveries.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a Delivery<T>;
    type IntoIter = std::slice::Iter<'a, Delivery<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.deliveries.iter()
    }
}
