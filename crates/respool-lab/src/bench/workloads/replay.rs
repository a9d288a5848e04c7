//! Reading history that is all there beforehand.

use std::sync::Arc;

use super::{flow, in_turn};
use crate::Result;
use crate::bench::contenders::ours::Ours;
use crate::bench::contenders::pgq::{Pgq, Way};
use crate::bench::contenders::{Contender, Peer};
use crate::bench::database::Database;
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::{BATCH, Bench};

/// PgQ reads a tick's worth at a time, and is fastest with ticks of about this many batches.
const BATCHES_A_TICK: usize = 10;

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(1_000_000));
    let with_pgq: &[_] = if bench.peers.has(Peer::Pgq) { &[false, true] } else { &[false] };
    let rates = in_turn(with_pgq, run, async |is_pgq| {
        let database = Database::create(&bench.server).await?;
        let rate = if is_pgq {
            let pgq = Pgq::open(&database, Way::Copy).await?;
            for (n, batch) in (1..).zip(orders.chunks(BATCH)) {
                pgq.produce(0, batch).await?;
                if n % BATCHES_A_TICK == 0 {
                    pgq.tick().await?;
                }
            }
            pgq.tick().await?;
            replay(&database, pgq, &orders).await?
        } else {
            let ours = Ours::open(&database).await?;
            ours.produce(0, &orders).await?;
            replay(&database, ours, &orders).await?
        };
        database.remove().await.map(|()| rate)
    })
    .await?;

    report.add("respool", Unit::PerSecond, rates[0]);
    if let [ours, pgq] = rates[..] {
        report.add("PgQ", Unit::PerSecond, pgq);
        report.add("respool / PgQ", Unit::Ratio, ours / pgq).target(Target::AtLeast(3.0));
    }
    report.add("decoding alone, on one core", Unit::PerSecond, decoding_rate(&orders)?);
    Ok(())
}

async fn replay(
    database: &Database<'_>,
    contender: impl Contender,
    orders: &Arc<[Order]>,
) -> Result<f64> {
    // History has been vacuumed by the time that somebody replays it.
    database.sql.batch_execute("VACUUM ANALYZE").await?;
    let (contender, arrivals) = (Arc::new(contender), Arc::new(Arrivals::expect(orders)));
    let cost = database.cost_of(flow::consume(&contender, &arrivals)).await?;
    Ok(orders.len() as f64 / cost.seconds)
}

/// What every consumer does besides reading, and so the most that one could reach.
fn decoding_rate(orders: &Arc<[Order]>) -> Result<f64> {
    let payloads: Vec<_> = orders.iter().map(Order::json).collect::<Result<_>>()?;
    let (arrivals, began) = (Arrivals::expect(orders), std::time::Instant::now());
    payloads.iter().try_for_each(|json| arrivals.note_json(json))?;
    Ok(orders.len() as f64 / began.elapsed().as_secs_f64())
}
