//! What a million delayed messages cost the others, and how late one arrives among them.

use std::sync::Arc;
use std::time::Duration;

use respool::{Group, Stream};
use tokio::time::sleep;

use super::{flow, in_turn, latency};
use crate::Result;
use crate::bench::contenders::ours::Ours;
use crate::bench::database::Database;
use crate::bench::orders::{self, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::timing::Percentiles;
use crate::bench::{BATCH, Bench};

const HOUR: Duration = Duration::from_secs(3600);

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(1_000_000));
    let rates = in_turn(&[false, true], run, async |has_delays| {
        let database = Database::create(&bench.server).await?;
        let (stream, group) = database.register().await?;
        for batch in orders.chunks(BATCH).filter(|_| has_delays) {
            let delay = |order: &Order| HOUR + Duration::from_millis(order.number as u64);
            stream.produce_batch(batch.iter().map(|one| one.draft().delay(delay(one)))).await?;
        }
        database.sql.batch_execute("VACUUM ANALYZE").await?;
        let ours = Arc::new(Ours::open(&database).await?);
        let cost = database.cost_of(flow::produce_and_consume(&ours, &orders)).await?;
        let lateness = match has_delays {
            true => lateness(&stream, group, &orders[..bench.count(500)]).await?,
            false => Percentiles::default(),
        };
        database.remove().await.map(|()| (orders.len() as f64 / cost.seconds, lateness))
    })
    .await?;

    let [(without, _), (with, lateness)] = [rates[0], rates[1]];
    report.add("flow, with none", Unit::PerSecond, without);
    report.add("flow, with a million", Unit::PerSecond, with);
    report.add("with / without", Unit::Ratio, with / without).target(Target::AtLeast(0.9));
    report.add("from due to handled, p50", Unit::Ms, lateness.p50);
    report.add("from due to handled, p99", Unit::Ms, lateness.p99).target(Target::AtMost(200.0));
    Ok(())
}

async fn lateness(
    stream: &Stream<Order>,
    group: Group<Order>,
    orders: &[Order],
) -> Result<Percentiles> {
    let produce = async {
        let mut rng = fastrand::Rng::with_seed(1);
        for order in orders {
            sleep(Duration::from_millis(rng.u64(..20))).await;
            let (mut order, delay) = (order.sent_now(), rng.u64(100_000..2_000_000));
            order.at += delay;
            stream.produce(&order).key(&order.customer).delay(Duration::from_micros(delay)).await?;
        }
        Ok(())
    };
    Ok(tokio::try_join!(produce, latency::handle(group, orders.len(), 0))?.1)
}
