//! One producer writes, and then a mirror copies the same messages to a second server.

use respool::Position;

use crate::Result;
use crate::bench::database::{Database, STREAM};
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::{Bench, start_server};

pub(super) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(500_000));
    let second = start_server()?;
    let (source, target) =
        (Database::create(&bench.server).await?, Database::create(&second).await?);
    let (stream, _) = source.register().await?;
    let (primary, standby) = (source.client().await?, target.client().await?);
    let mirror = async || Ok(primary.mirror(&standby).once().await.map(drop)?);
    // Installing the standby's schema is no part of copying.
    mirror().await?;

    let produce = source.cost_of(orders::produce(&stream, &orders)).await?;
    let copy = target.cost_of(mirror()).await?;

    let arrivals = Arrivals::expect(&orders);
    let mut reader = standby.stream::<Order>(STREAM).read(Position::Earliest).await?;
    while let Some(order) = reader.next().await? {
        arrivals.note(&order);
    }
    arrivals.check()?;

    let count = orders.len() as f64;
    report.add("one producer", Unit::PerSecond, count / produce.seconds);
    report.add("mirror", Unit::PerSecond, count / copy.seconds);
    report
        .add("mirror / producer", Unit::Ratio, produce.seconds / copy.seconds)
        .target(Target::AtLeast(1.5));
    source.remove().await
}
