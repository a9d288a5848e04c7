//! Ten minutes of `flow` with a short retention, and then three with the vacuum horizon pinned.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::flow::produce_and_consume;
use crate::Result;
use crate::bench::Bench;
use crate::bench::contenders::Peer;
use crate::bench::contenders::ours::Ours;
use crate::bench::contenders::pgq::{Pgq, Way};
use crate::bench::database::{Database, PIN_HORIZON};
use crate::bench::orders::{self, Order, Shape};
use crate::bench::report::{Report, Target, Unit};

const RETENTION: Duration = Duration::from_secs(30);
/// Each round has a new member, so short ones would measure joining.
const ROUND: usize = 2_000_000;
const MINUTES: usize = 10;
const PINNED_MINUTES: usize = 3;
/// Enough for several rotations of its tables.
const PGQ_MINUTES: usize = 3;

/// Some minutes of traffic.
struct Stretch {
    /// At the end of each minute.
    rates: Vec<f64>,
    megabytes: Vec<f64>,
    cpu_micros: f64,
    wal_bytes: f64,
}

pub(super) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(ROUND));
    let database = Database::create(&bench.server).await?;
    let contender = Arc::new(Ours::open(&database).await?);
    contender.keep_for(bench.time(RETENTION)).await?;
    let round = async || produce_and_consume(&contender, &orders).await;
    let ours = run(bench, &database, MINUTES, &orders, round).await?;
    let pin = database.connect().await?;
    pin.batch_execute(PIN_HORIZON).await?;
    let pinned = run(bench, &database, PINNED_MINUTES, &orders, round).await?;
    drop((pin, contender));
    database.remove().await?;

    let (first, last) = (ours.rates[0], ours.rates[MINUTES - 1]);
    report.add("rate, first minute", Unit::PerSecond, first);
    report.add("rate, last minute", Unit::PerSecond, last);
    report.add("rate, last / first", Unit::Ratio, last / first).target(Target::AtLeast(0.9));
    let (midway, size) = (ours.megabytes[MINUTES / 2 - 1], ours.megabytes[MINUTES - 1]);
    report.add("size, half way", Unit::Megabytes, midway);
    report.add("size, at the end", Unit::Megabytes, size);
    report.add("size, end / half way", Unit::Ratio, size / midway).target(Target::AtMost(1.25));
    report.add("server CPU, respool", Unit::Micros, ours.cpu_micros);
    report.add("WAL, respool", Unit::Bytes, ours.wal_bytes);
    let pinned_rate = pinned.rates[PINNED_MINUTES - 1];
    report.add("pinned: rate, last minute", Unit::PerSecond, pinned_rate);
    report.add("pinned: rate / before", Unit::Ratio, pinned_rate / last);
    report.add("pinned: size, at the end", Unit::Megabytes, pinned.megabytes[PINNED_MINUTES - 1]);

    if bench.peers.has(Peer::Pgq) {
        let theirs = run_pgq(bench, &orders).await?;
        report.add("server CPU, PgQ", Unit::Micros, theirs.cpu_micros);
        report.add("WAL, PgQ", Unit::Bytes, theirs.wal_bytes);
        report.add("server CPU, respool / PgQ", Unit::Ratio, ours.cpu_micros / theirs.cpu_micros);
        report.add("WAL, respool / PgQ", Unit::Ratio, ours.wal_bytes / theirs.wal_bytes);
    }
    Ok(())
}

async fn run_pgq(bench: &Bench, orders: &Arc<[Order]>) -> Result<Stretch> {
    let database = Database::create(&bench.server).await?;
    let pgq = Arc::new(Pgq::open(&database, Way::Copy).await?);
    let round = async || {
        produce_and_consume(&pgq, orders).await?;
        pgq.rotate(bench.time(RETENTION)).await
    };
    let stretch = run(bench, &database, PGQ_MINUTES, orders, round).await?;
    database.remove().await?;
    Ok(stretch)
}

/// Repeats `round`, which sends and checks all the orders.
async fn run(
    bench: &Bench,
    database: &Database<'_>,
    minutes: usize,
    orders: &[Order],
    round: impl AsyncFn() -> Result<()>,
) -> Result<Stretch> {
    let (mut rates, mut megabytes, mut total) = (Vec::new(), Vec::new(), 0.0);
    let work = async {
        for _ in 0..minutes {
            let (began, mut sent) = (Instant::now(), 0.0);
            while sent == 0.0 || began.elapsed() < bench.time(Duration::from_secs(60)) {
                round().await?;
                sent += orders.len() as f64;
            }
            let (rate, size) = (sent / began.elapsed().as_secs_f64(), database.megabytes().await?);
            eprintln!("  {rate:.0} messages/s, {size:.0} MB");
            rates.push(rate);
            megabytes.push(size);
            total += sent;
        }
        Ok(())
    };
    let cost = database.cost_of(work).await?;
    let (cpu_micros, wal_bytes) = (cost.server_cpu_seconds * 1e6 / total, cost.wal_bytes / total);
    Ok(Stretch { rates, megabytes, cpu_micros, wal_bytes })
}
