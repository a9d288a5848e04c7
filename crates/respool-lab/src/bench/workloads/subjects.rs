//! Replaying history as a group that sees one message in a hundred, beside one that sees all.

use std::time::Instant;

use respool::{Delivery, GroupConfig, Position, Stream};

use super::in_turn;
use crate::Result;
use crate::bench::database::Database;
use crate::bench::orders::{self, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::{BATCH, Bench};

/// Bursts begin and end inside batches.
const BURST: usize = 700;

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(1_000_000));
    for (name, burst) in [("in bursts", BURST), ("evenly spread", 1)] {
        let is_rare = |order: &Order| (order.number / burst).is_multiple_of(100);
        let database = Database::create(&bench.server).await?;
        let (stream, _) = database.register().await?;
        for batch in orders.chunks(BATCH) {
            let subject = |order| if is_rare(order) { "orders.refunded" } else { "orders.placed" };
            stream.produce_batch(batch.iter().map(|one| one.draft().subject(subject(one)))).await?;
        }
        database.sql.batch_execute("VACUUM ANALYZE").await?;

        let rare = orders.iter().filter(|order| is_rare(order)).count();
        let groups = [("all", "orders.>", orders.len()), ("rare", "orders.refunded", rare)];
        let seconds = in_turn(&groups, run, async |group| replay(&stream, group).await).await?;
        let ratio = report.add(format!("1% {name} / all"), Unit::Ratio, seconds[0] / seconds[1]);
        if burst == BURST {
            ratio.target(Target::AtLeast(5.0));
            report.add("all", Unit::PerSecond, orders.len() as f64 / seconds[0]);
        }
        database.remove().await?;
    }
    Ok(())
}

/// The seconds until a new group has reached the head.
async fn replay(
    stream: &Stream<Order>,
    (name, pattern, count): (&str, &str, usize),
) -> Result<f64> {
    let group = stream.group(name);
    group.register(GroupConfig::default().start(Position::Earliest).subjects([pattern])).await?;
    let began = Instant::now();
    let member = group.consume(|_: Delivery<Order>| async { Ok(()) });
    let handled = member.until_idle().await?.handled;
    if handled != count as u64 {
        return Err(format!("{count} messages match, and {handled} arrived").into());
    }
    Ok(began.elapsed().as_secs_f64())
}
