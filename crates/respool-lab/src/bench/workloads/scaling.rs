//! `flow` on several streams at once, each with its own client, producers and member.

use std::sync::Arc;

use super::{flow, in_parallel, in_turn};
use crate::Result;
use crate::bench::contenders::ours::Ours;
use crate::bench::database::Database;
use crate::bench::orders::{self, Shape};
use crate::bench::report::{Report, Unit};
use crate::bench::{Bench, start_server};

/// How many streams, and on how many servers.
const LAYOUTS: [(usize, usize); 5] = [(1, 1), (2, 1), (4, 1), (2, 2), (4, 4)];

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let rates = in_turn(&LAYOUTS, run, async |layout| rate_of(bench, layout).await).await?;
    report.add("1 stream", Unit::PerSecond, rates[0]);
    for ((streams, servers), rate) in LAYOUTS.into_iter().zip(&rates).skip(1) {
        let place = if servers == 1 { "one server" } else { "a server each" };
        report.add(format!("{streams} streams, {place}"), Unit::PerSecond, *rate);
        report.add(format!("{streams} streams, {place} / 1"), Unit::Ratio, rate / rates[0]);
    }
    Ok(())
}

async fn rate_of(bench: &Bench, (streams, servers): (usize, usize)) -> Result<f64> {
    let orders = orders::generate(Shape::Small, bench.count(1_000_000 / streams));
    let servers: Vec<_> = (0..servers).map(|_| start_server()).collect::<Result<_>>()?;
    let mut databases = Vec::new();
    for server in &servers {
        databases.push(Database::create(server).await?);
    }
    let mut flows = Vec::new();
    for (n, database) in databases.iter().cycle().take(streams).enumerate() {
        let ours = Arc::new(Ours::open_named(database, &format!("orders-{n}")).await?);
        let orders = Arc::clone(&orders);
        flows.push(async move { flow::produce_and_consume(&ours, &orders).await });
    }
    let cost = databases[0].cost_of(in_parallel(flows)).await?;
    Ok((streams * orders.len()) as f64 / cost.seconds)
}
