//! What a handler is given.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use super::calls::Commit;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::mutex::lock;
use crate::db::Store;
use crate::db::transaction::Transaction;
use crate::log::message::Message;

/// What the group knows about one message.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Flags {
    pub(super) attempt: u32,
    pub(super) repeat: bool,
    pub(super) effects: bool,
    pub(super) uncertain: bool,
    pub(super) effect_only: bool,
}

/// A message on its way to a handler. It dereferences to the [`Message`], and so to the payload.
#[derive(Debug, Clone)]
pub struct Delivery<T> {
    pub(super) message: Message<T>,
    pub(super) flags: Flags,
}

impl<T> Delivery<T> {
    /// 1, and one more for each counted failure since the last redrive or reset.
    pub fn attempt(&self) -> u32 {
        self.flags.attempt
    }

    /// The group has handled and committed this message before, and was moved back over it.
    ///
    /// A message that was in hand at a crash is [uncertain](Self::is_uncertain) instead.
    pub fn is_repeat(&self) -> bool {
        self.flags.repeat
    }

    /// False if this message's effects are done or uncertain, and the group has been placed since.
    /// A handler of a group with one-way effects must then leave them out.
    pub fn effects_allowed(&self) -> bool {
        self.flags.effects
    }

    /// A handler may have run on this message, and no commit shows it.
    ///
    /// After a crash its effects are still allowed, so ask their provider before you act. After a
    /// move or a failover they are not, and the message is then [held](crate::Group::held).
    pub fn is_uncertain(&self) -> bool {
        self.flags.uncertain
    }

    /// The group has handled this message with effects off, and it has been released since. All
    /// that the handler owes is the effect.
    pub fn is_effect_only(&self) -> bool {
        self.flags.effect_only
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
    pub(super) batch_commit: Arc<BatchCommit>,
}

impl<T> Batch<T> {
    /// Commits this batch with `transaction`, so that what the handler does there happens exactly
    /// once, through crashes and rebalances.
    ///
    /// If the member has lost its shares, the transaction's COMMIT fails. Whatever the handler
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
    pub fn commit_within<X: Transaction>(
        &self,
        transaction: &mut X,
    ) -> impl Future<Output = Result<()>> + Send {
        self.batch_commit.commit_within(transaction)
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

/// The commit that a batch's success would make, for its handler to make instead.
#[derive(Debug)]
pub(crate) struct BatchCommit {
    store: Store,
    pub(super) commit: Commit,
    /// Whether it has been used; `None` once the handler has returned.
    used: Mutex<Option<bool>>,
}

impl BatchCommit {
    pub(super) fn new(store: Store, commit: Commit) -> Arc<Self> {
        Arc::new(Self { store, commit, used: Mutex::new(Some(false)) })
    }

    async fn commit_within(&self, transaction: &mut impl Transaction) -> Result<()> {
        if lock(&self.used).as_mut().map(|used| *used = true).is_none() {
            let cause = "the handler of this batch has already returned";
            return Err(Error::new(Code::LeaseLost, cause, "Commit before the handler returns."));
        }
        self.store.commit_within(transaction, &self.commit).await
    }

    /// Refuses any later use, and says whether there was one.
    pub(super) fn withdraw(&self) -> bool {
        lock(&self.used).take().unwrap_or(false)
    }
}
