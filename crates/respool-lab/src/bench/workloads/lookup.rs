//! Looking up a key's latest message, in a history and in one ten times as long.

use std::time::Instant;

use respool::Stream;

use super::in_turn;
use crate::Result;
use crate::bench::Bench;
use crate::bench::database::Database;
use crate::bench::orders::{self, Order, Shape};
use crate::bench::report::{Report, Target, Unit};

/// Keys that are written once, at the start, so that their latest lies behind all the history.
const OLD_KEYS: usize = 500;

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let short = bench.count(200_000);
    let mut orders = orders::generate(Shape::Small, OLD_KEYS + short * 10).to_vec();
    for order in &mut orders[..OLD_KEYS] {
        order.customer = format!("old-{}", order.number);
    }
    let old = &orders[..OLD_KEYS];
    let results = in_turn(&[short, short * 10], run, async |count| {
        let database = Database::create(&bench.server).await?;
        let (stream, _) = database.register().await?;
        orders::produce(&stream, &orders[..OLD_KEYS + count]).await?;
        let first = mean_ms(&stream, &old[..1]).await?;
        // The first lookup has asked for an index.
        database.client().await?.upkeep().await?;
        database.sql.batch_execute("VACUUM ANALYZE").await?;
        let later = mean_ms(&stream, old).await?;
        database.remove().await.map(|()| (first, later))
    })
    .await?;

    for (name, (first, later)) in ["1×", "10×"].into_iter().zip(&results) {
        report.add(format!("the first, with no index, {name}"), Unit::Ms, *first);
        report.add(format!("each later one, {name}"), Unit::Ms, *later);
    }
    report.add("10× / 1×", Unit::Ratio, results[1].1 / results[0].1).target(Target::AtMost(2.0));
    Ok(())
}

async fn mean_ms(stream: &Stream<Order>, orders: &[Order]) -> Result<f64> {
    let began = Instant::now();
    for order in orders {
        if stream.latest(&order.customer).await?.is_none_or(|found| found.payload() != order) {
            return Err(format!("the latest of {} is not what was sent", order.customer).into());
        }
    }
    Ok(began.elapsed().as_secs_f64() * 1000.0 / orders.len() as f64)
}
