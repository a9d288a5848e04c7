//! Binary COPY into a table with no index: the fastest way to store a row a message.

use std::pin::pin;

use futures_util::TryStreamExt;
use respool_embedded::Server;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use super::BATCH;
use super::database::{Cost, Database};
use super::orders::{Arrivals, Order};
use crate::Result;

pub(super) async fn measure(server: &Server, orders: &[Order]) -> Result<Cost> {
    let database = Database::create(server).await?;
    database.sql.batch_execute("CREATE TABLE bare (key text, payload bytea)").await?;
    let cost = database.cost_of(write(&database.sql, orders)).await?;
    read_back(&database.sql, orders).await?;
    database.remove().await?;
    Ok(cost)
}

async fn write(sql: &tokio_postgres::Client, orders: &[Order]) -> Result<()> {
    let copy = sql.prepare("COPY bare FROM STDIN (FORMAT binary)").await?;
    let mut json = Vec::new();
    for batch in orders.chunks(BATCH) {
        let sink = sql.copy_in(&copy).await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::TEXT, Type::BYTEA]));
        for order in batch {
            json.clear();
            serde_json::to_writer(&mut json, order)?;
            writer.as_mut().write(&[&order.customer, &json]).await?;
        }
        writer.finish().await?;
    }
    Ok(())
}

async fn read_back(sql: &tokio_postgres::Client, orders: &[Order]) -> Result<()> {
    // Rows fill the gaps of earlier pages, so the table itself has no order.
    let query = "SELECT payload FROM bare
                 ORDER BY (convert_from(payload, 'UTF8')::json ->> 'number')::bigint";
    let mut rows = pin!(sql.query_raw(query, std::iter::empty::<i32>()).await?);
    let arrivals = Arrivals::expect(orders);
    while let Some(row) = rows.try_next().await? {
        arrivals.note(&serde_json::from_slice(row.get(0))?);
    }
    arrivals.check()
}
