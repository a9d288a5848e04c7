//! An order, as a request, a row and an event.

use respool::Stream;
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgPool};

/// What a customer has bought.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    /// Chosen by the caller, so that a request can be repeated safely.
    pub id: String,
    /// Who pays, and gets the receipt.
    pub customer: String,
    /// The list price.
    pub cents: u32,
    /// The cents taken off it.
    #[serde(default)]
    pub discount: u32,
}

impl Order {
    /// Stores the order and produces its event: both or neither.
    pub(crate) async fn place(&self, pool: &PgPool, orders: &Stream<Self>) -> anyhow::Result<()> {
        let mut tx = pool.begin().await?;
        if self.store(&mut tx).await? {
            // Just after a failover the table lacks old orders, and only the stream knows a repeat.
            let event = orders.produce(self).key(&self.customer).idempotency_key(&self.id);
            event.within(&mut tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Inserts the row unless it exists, and says whether it is new.
    pub(crate) async fn store(&self, connection: &mut PgConnection) -> sqlx::Result<bool> {
        let inserted = sqlx::query(
            "INSERT INTO orders (id, customer, cents, discount) VALUES ($1, $2, $3, $4)
             ON CONFLICT (id) DO NOTHING",
        )
        .bind(&self.id)
        .bind(&self.customer)
        .bind(i64::from(self.cents))
        .bind(i64::from(self.discount))
        .execute(connection)
        .await?;
        Ok(inserted.rows_affected() == 1)
    }
}
