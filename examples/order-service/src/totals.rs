//! The projection: each customer's totals, in which every order counts exactly once.

use anyhow::Result;
use respool::{Batch, Consume, GroupConfig, Ordering, Stream, Transaction};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgPool};

use crate::{Database, Order, Release};

/// What one customer has ordered so far.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// How many orders.
    pub orders: i64,
    /// What they cost together.
    pub cents: i64,
}

/// Registers the group `totals`, and returns a member of it.
///
/// A rewind would add its orders a second time. So empty the table, and rebuild from `earliest`.
pub(crate) async fn member<'a>(
    orders: &'a Stream<Order>,
    database: &'a Database,
    release: Release,
) -> respool::Result<Consume<'a>> {
    let group = orders.group("totals");
    // Halt at an order that keeps failing, rather than leave a hole in the sums.
    group.register(GroupConfig::default().ordering(Ordering::Strict)).await?;
    Ok(group.consume_batches(500, move |batch: Batch<Order>| async move {
        let mut tx = database.pool_of(orders).await?.begin().await?;
        book(&batch, &mut *tx, release).await?;
        Ok(tx.commit().await?)
    }))
}

/// The tables, within one transaction.
trait Books: Transaction {
    fn enter(&mut self, order: &Order, cents: i64) -> impl Future<Output = Result<()>> + Send;
}

async fn book(batch: &Batch<Order>, books: &mut impl Books, release: Release) -> Result<()> {
    for order in batch {
        books.enter(order, (release.price)(order)).await?;
    }
    Ok(batch.commit_within(books).await?)
}

impl Books for PgConnection {
    async fn enter(&mut self, order: &Order, cents: i64) -> Result<()> {
        // A mirror carries no tables, so a replay on the standby restores the orders too.
        order.store(self).await?;
        sqlx::query(
            "INSERT INTO totals (customer, orders, cents) VALUES ($1, 1, $2)
             ON CONFLICT (customer) DO UPDATE
             SET orders = totals.orders + 1, cents = totals.cents + $2",
        )
        .bind(&order.customer)
        .bind(cents)
        .execute(self)
        .await?;
        Ok(())
    }
}

pub(crate) async fn find(pool: &PgPool, customer: &str) -> sqlx::Result<Option<Totals>> {
    let row = sqlx::query_as("SELECT orders, cents FROM totals WHERE customer = $1")
        .bind(customer)
        .fetch_optional(pool)
        .await?;
    Ok(row.map(|(orders, cents)| Totals { orders, cents }))
}

#[cfg(test)]
mod tests {
    use respool::testing::TestMember;

    use super::*;

    #[derive(Default)]
    struct Notebook(Vec<i64>);

    impl Transaction for Notebook {
        async fn execute_for_respool(&mut self, _: &str, _: &str, _: &[u8]) -> respool::Result<()> {
            Ok(())
        }
    }

    impl Books for Notebook {
        async fn enter(&mut self, order: &Order, cents: i64) -> Result<()> {
            anyhow::ensure!(!order.customer.is_empty(), "there is no such customer");
            self.0.push(cents);
            Ok(())
        }
    }

    fn order(customer: &str, discount: u32) -> Order {
        Order { id: "o-1".into(), customer: customer.into(), cents: 1000, discount }
    }

    #[tokio::test]
    async fn orders_are_booked_at_their_price_in_the_transaction_that_commits_them() {
        let (member, mut books) = (TestMember::new("orders", "totals"), Notebook::default());
        let batch = member.batch([0, 250].map(|off| member.message(order("ada", off))));
        book(&batch, &mut books, Release::CURRENT).await.unwrap();
        assert_eq!((books.0, member.has_committed_within()), (vec![1000, 750], true));
    }

    #[tokio::test]
    async fn a_batch_with_an_order_that_cannot_be_booked_is_not_committed() {
        let member = TestMember::new("orders", "totals");
        let batch = member.batch(["ada", ""].map(|customer| member.message(order(customer, 0))));
        assert!(book(&batch, &mut Notebook::default(), Release::CURRENT).await.is_err());
        assert!(!member.has_committed_within());
    }
}
