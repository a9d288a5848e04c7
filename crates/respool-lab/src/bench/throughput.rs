//! Producing and then consuming, beside COPY into a bare table.

use respool_embedded::Server;

use super::bare_copy;
use super::database::{Cost, Database};
use super::orders::{self, Order};
use super::report::{Sample, Unit};
use crate::Result;

pub(super) async fn measure(server: &Server, orders: &[Order], run: u16) -> Result<Vec<Sample>> {
    let (ours, theirs) = (produce_and_consume(server, orders), bare_copy::measure(server, orders));
    let ((produce, consume), copy) = if run.is_multiple_of(2) {
        (ours.await?, theirs.await?)
    } else {
        let theirs = theirs.await?;
        (ours.await?, theirs)
    };
    let count = orders.len() as f64;
    Ok(vec![
        ("produce", Unit::PerSecond, count / produce.seconds),
        ("consume", Unit::PerSecond, count / consume.seconds),
        ("produce, then consume", Unit::PerSecond, count / (produce.seconds + consume.seconds)),
        ("bare COPY", Unit::PerSecond, count / copy.seconds),
        ("produce / bare COPY", Unit::Ratio, copy.seconds / produce.seconds),
        ("WAL, produce and consume", Unit::Bytes, (produce.wal_bytes + consume.wal_bytes) / count),
        ("WAL, bare COPY", Unit::Bytes, copy.wal_bytes / count),
    ])
}

async fn produce_and_consume(server: &Server, orders: &[Order]) -> Result<(Cost, Cost)> {
    let database = Database::create(server).await?;
    let (stream, group) = orders::register(&database.client().await?).await?;
    let produce = database.cost_of(orders::produce(&stream, orders)).await?;
    let consume = database.cost_of(orders::consume(&group, orders)).await?;
    drop((stream, group));
    database.remove().await?;
    Ok((produce, consume))
}
