//! The projection: each customer's totals, in which every order counts exactly once.

use respool::{Batch, Consume, GroupConfig, Ordering, Stream};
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
        for order in &batch {
            // A mirror carries no tables, so a replay on the standby restores the orders too.
            order.store(&mut tx).await?;
            add(&mut tx, &order.customer, (release.price)(order)).await?;
        }
        batch.commit_within(&mut tx).await?;
        tx.commit().await?;
        Ok(())
    }))
}

async fn add(connection: &mut PgConnection, customer: &str, cents: i64) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO totals (customer, orders, cents) VALUES ($1, 1, $2)
         ON CONFLICT (customer) DO UPDATE
         SET orders = totals.orders + 1, cents = totals.cents + $2",
    )
    .bind(customer)
    .bind(cents)
    .execute(connection)
    .await?;
    Ok(())
}

pub(crate) async fn find(pool: &PgPool, customer: &str) -> sqlx::Result<Option<Totals>> {
    let row = sqlx::query_as("SELECT orders, cents FROM totals WHERE customer = $1")
        .bind(customer)
        .fetch_optional(pool)
        .await?;
    Ok(row.map(|(orders, cents)| Totals { orders, cents }))
}
