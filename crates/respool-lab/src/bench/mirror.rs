//! One producer writes, and then a mirror copies the same messages to a second server.

use respool::Position;
use respool_embedded::Server;

use super::database::Database;
use super::orders::{self, Arrivals, Order};
use super::report::{Sample, Unit};
use crate::Result;

pub(super) async fn measure(
    first: &Server,
    second: &Server,
    orders: &[Order],
) -> Result<Vec<Sample>> {
    let (source, target) = (Database::create(first).await?, Database::create(second).await?);
    let (primary, standby) = (source.client().await?, target.client().await?);
    let (stream, _) = orders::register(&primary).await?;
    let mirror = async || Ok(primary.mirror(&standby).once().await.map(drop)?);
    // Installing the standby's schema is no part of copying.
    mirror().await?;

    let produce = source.cost_of(orders::produce(&stream, orders)).await?;
    let copy = target.cost_of(mirror()).await?;

    let arrivals = Arrivals::expect(orders);
    let mut reader = standby.stream::<Order>(stream.name()).read(Position::Earliest).await?;
    while let Some(order) = reader.next().await? {
        arrivals.note(&order);
    }
    arrivals.check()?;
    drop((reader, stream, primary, standby));
    source.remove().await?;
    target.remove().await?;

    let count = orders.len() as f64;
    Ok(vec![
        ("produce", Unit::PerSecond, count / produce.seconds),
        ("mirror", Unit::PerSecond, count / copy.seconds),
        ("mirror / produce", Unit::Ratio, produce.seconds / copy.seconds),
    ])
}
