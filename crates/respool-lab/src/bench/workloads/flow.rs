//! Producing and consuming at once, from the first batch sent to the last message acknowledged.

use std::sync::Arc;

use super::{in_parallel, in_turn};
use crate::Result;
use crate::bench::contenders::bare_blobs::BareBlobs;
use crate::bench::contenders::bare_copy::BareCopy;
#[cfg(feature = "brokers")]
use crate::bench::contenders::brokers::{Nats, Redis};
#[cfg(feature = "kafka")]
use crate::bench::contenders::kafka::{Durability, Kafka};
use crate::bench::contenders::ours::Ours;
use crate::bench::contenders::pgmq::Pgmq;
use crate::bench::contenders::pgq::{Pgq, Way};
use crate::bench::contenders::{Contender, PRODUCERS, Peer};
use crate::bench::database::{Cost, Database};
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::{BATCH, Bench};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Entrant {
    Ours,
    Pgq(Way),
    Pgmq,
    BareCopy,
    BareBlobs,
    #[cfg(feature = "brokers")]
    Redis,
    #[cfg(feature = "brokers")]
    Nats,
    #[cfg(feature = "kafka")]
    Kafka(Durability),
}

/// Each with its name, and the peer that it needs.
const ENTRANTS: &[(Entrant, &str, Option<Peer>)] = &[
    (Entrant::Ours, "respool", None),
    (Entrant::Pgq(Way::Copy), "PgQ by COPY", Some(Peer::Pgq)),
    (Entrant::Pgq(Way::InsertEvent), "PgQ by insert_event", Some(Peer::Pgq)),
    (Entrant::Pgmq, "pgmq", Some(Peer::Pgmq)),
    (Entrant::BareCopy, "bare COPY (no consumer)", None),
    (Entrant::BareBlobs, "bare blobs", None),
    #[cfg(feature = "brokers")]
    (Entrant::Redis, "Redis (appendfsync always)", Some(Peer::Redis)),
    #[cfg(feature = "brokers")]
    (Entrant::Nats, "NATS (acks before fsync)", Some(Peer::Nats)),
    #[cfg(feature = "kafka")]
    (Entrant::Kafka(Durability::Unsynced), "Kafka (default: no fsync)", Some(Peer::Kafka)),
    #[cfg(feature = "kafka")]
    (Entrant::Kafka(Durability::Synced), "Kafka (fsync each batch)", Some(Peer::Kafka)),
];

pub(super) async fn measure(
    bench: &Bench,
    shape: Shape,
    run: usize,
    report: &mut Report,
) -> Result<()> {
    let count = bench.count(if shape == Shape::Large { 150_000 } else { 500_000 });
    let orders = orders::generate(shape, count);
    let mut entrants = ENTRANTS.to_vec();
    entrants.retain(|(.., peer)| peer.is_none_or(|peer| bench.peers.has(peer)));
    let costs =
        in_turn(&entrants, run, async |(entrant, ..)| cost_of(bench, entrant, &orders).await)
            .await?;

    let (count, ours) = (count as f64, costs[0]);
    report.add("payload", Unit::Bytes, orders::mean_bytes(&orders)?);
    for (&(_, name, _), cost) in entrants.iter().zip(&costs) {
        report.add(name, Unit::PerSecond, count / cost.seconds);
    }
    for (&(entrant, name, _), cost) in entrants.iter().zip(&costs).skip(1) {
        let ratio =
            report.add(format!("respool / {name}"), Unit::Ratio, cost.seconds / ours.seconds);
        match (shape, entrant) {
            (Shape::Small, Entrant::Pgq(Way::Copy)) => ratio.target(Target::AtLeast(2.2)),
            (Shape::Small, Entrant::BareBlobs) => ratio.target(Target::AtLeast(0.75)),
            (Shape::Small, Entrant::Pgmq) => ratio.target(Target::AtLeast(8.0)),
            (Shape::Large, Entrant::Pgq(Way::Copy)) => ratio.target(Target::AtLeast(2.0)),
            _ => {}
        }
    }

    for (&(entrant, name, _), cost) in entrants.iter().zip(&costs) {
        if !matches!(entrant, Entrant::Ours | Entrant::Pgq(Way::Copy) | Entrant::BareBlobs) {
            continue;
        }
        report.add(
            format!("server CPU, {name}"),
            Unit::Micros,
            cost.server_cpu_seconds * 1e6 / count,
        );
        report.add(format!("WAL, {name}"), Unit::Bytes, cost.wal_bytes / count);
        let parts = [
            ("server CPU", ours.server_cpu_seconds / cost.server_cpu_seconds, 0.35),
            ("WAL", ours.wal_bytes / cost.wal_bytes, 0.5),
        ];
        for (what, part, most) in parts.into_iter().filter(|_| entrant == Entrant::Pgq(Way::Copy)) {
            let ratio = report.add(format!("{what}, respool / {name}"), Unit::Ratio, part);
            if shape == Shape::Small {
                ratio.target(Target::AtMost(most));
            }
        }
    }
    Ok(())
}

async fn cost_of(bench: &Bench, entrant: Entrant, orders: &Arc<[Order]>) -> Result<Cost> {
    let database = Database::create(&bench.server).await?;
    let cost = match entrant {
        Entrant::Ours => flow(&database, Ours::open(&database).await?, orders).await?,
        Entrant::Pgq(way) => flow(&database, Pgq::open(&database, way).await?, orders).await?,
        Entrant::Pgmq => {
            flow(&database, Pgmq::open(&database, &bench.peers.pgmq_sql).await?, orders).await?
        }
        Entrant::BareBlobs => flow(&database, BareBlobs::open(&database).await?, orders).await?,
        Entrant::BareCopy => {
            let table = Arc::new(BareCopy::open(&database).await?);
            let cost = database.cost_of(produce(&table, orders)).await?;
            let arrivals = Arc::new(Arrivals::expect(orders));
            consume(&table, &arrivals).await.map(|()| cost)?
        }
        #[cfg(feature = "brokers")]
        Entrant::Redis => flow(&database, Redis::open().await?, orders).await?,
        #[cfg(feature = "brokers")]
        Entrant::Nats => flow(&database, Nats::open().await?, orders).await?,
        #[cfg(feature = "kafka")]
        Entrant::Kafka(durability) => {
            let broker = respool_broker::Broker::start()?;
            // A JVM is slow until it has compiled its hot code.
            let warm_up = Kafka::open(&broker, "warm-up", durability).await?;
            produce_and_consume(&Arc::new(warm_up), orders).await?;
            flow(&database, Kafka::open(&broker, "orders", durability).await?, orders).await?
        }
    };
    database.remove().await?;
    Ok(cost)
}

async fn flow(
    database: &Database<'_>,
    contender: impl Contender,
    orders: &Arc<[Order]>,
) -> Result<Cost> {
    database.cost_of(produce_and_consume(&Arc::new(contender), orders)).await
}

pub(super) async fn produce_and_consume(
    contender: &Arc<impl Contender>,
    orders: &Arc<[Order]>,
) -> Result<()> {
    let arrivals = Arc::new(Arrivals::expect(orders));
    tokio::try_join!(produce(contender, orders), consume(contender, &arrivals)).map(drop)
}

async fn produce(contender: &Arc<impl Contender>, orders: &Arc<[Order]>) -> Result<()> {
    let producers = (0..PRODUCERS).map(|producer| {
        let (contender, orders) = (Arc::clone(contender), Arc::clone(orders));
        async move {
            for batch in orders.chunks(BATCH).skip(producer).step_by(PRODUCERS) {
                contender.produce(producer, batch).await?;
            }
            Ok(())
        }
    });
    in_parallel(producers).await
}

/// Fails unless every message arrives once and unchanged.
pub(super) async fn consume(
    contender: &Arc<impl Contender>,
    arrivals: &Arc<Arrivals>,
) -> Result<()> {
    let (contender, noting) = (Arc::clone(contender), Arc::clone(arrivals));
    in_parallel([async move { contender.consume(&noting).await }]).await?;
    arrivals.check()
}
