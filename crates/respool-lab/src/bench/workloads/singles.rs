//! One message per call, beside one plain INSERT per message.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use futures_util::future::try_join_all;
use respool::Stream;

use super::{flow, in_parallel, in_turn};
use crate::Result;
use crate::bench::Bench;
use crate::bench::contenders::Peer;
use crate::bench::contenders::ours::Ours;
use crate::bench::contenders::pgmq::Pgmq;
use crate::bench::contenders::pgq::{Pgq, Way};
use crate::bench::contenders::single::{Call, PLAIN_TABLE, Sender};
use crate::bench::database::Database;
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};

const CONNECTIONS: usize = 32;

#[derive(Debug, Clone, Copy)]
enum Senders {
    /// Each connection has one call in flight.
    Sql {
        call: Call,
        connections: usize,
    },
    Library {
        clients: usize,
        tasks_each: usize,
    },
}

/// Messages a second.
#[derive(Debug, Clone, Copy)]
struct Rates {
    /// Until the last call has returned.
    of_calls: f64,
    /// Until every message has its id.
    with_ids: f64,
}

pub(super) async fn measure_tasks(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let senders = [
        (Senders::Sql { call: Call::Insert, connections: 16 }, 40_000),
        (Senders::Library { clients: 1, tasks_each: 256 }, 400_000),
    ];
    let rates = in_turn(&senders, run, async |senders| rates_of(bench, senders).await).await?;
    let (plain, ours) = (rates[0].with_ids, rates[1].with_ids);
    report.add("plain INSERT, pool of 16", Unit::PerSecond, plain);
    report.add("respool, 256 tasks", Unit::PerSecond, ours);
    report.add("respool / INSERT", Unit::Ratio, ours / plain).target(Target::AtLeast(8.0));
    Ok(())
}

pub(super) async fn measure_connections(
    bench: &Bench,
    run: usize,
    report: &mut Report,
) -> Result<()> {
    let in_sql = |call| Senders::Sql { call, connections: CONNECTIONS };
    let mut entrants = vec![
        ("plain INSERT", in_sql(Call::Insert)),
        ("produce_bytes", in_sql(Call::ProduceBytes)),
        ("produce", in_sql(Call::Produce)),
        ("separate clients", Senders::Library { clients: CONNECTIONS, tasks_each: 1 }),
    ];
    entrants.extend(bench.peers.has(Peer::Pgq).then(|| ("PgQ", in_sql(Call::Pgq))));
    entrants.extend(bench.peers.has(Peer::Pgmq).then(|| ("pgmq", in_sql(Call::Pgmq))));
    let rates =
        in_turn(&entrants, run, async |(_, senders)| rates_of(bench, (senders, 40_000)).await)
            .await?;

    let (plain, ours) = (rates[0].of_calls, rates[1].of_calls);
    report.add("plain INSERT", Unit::PerSecond, plain);
    for (&(name, senders), Rates { of_calls, with_ids }) in entrants.iter().zip(rates).skip(1) {
        report.add(name, Unit::PerSecond, of_calls);
        let ratio = report.add(format!("{name} / INSERT"), Unit::Ratio, of_calls / plain);
        match senders {
            Senders::Sql { call: Call::Pgq, .. } => {
                let ratio = report.add("produce_bytes / PgQ", Unit::Ratio, ours / of_calls);
                ratio.target(Target::AtLeast(1.0));
                continue;
            }
            Senders::Sql { call: Call::Pgmq, .. } => continue,
            Senders::Sql { .. } => ratio.target(Target::AtLeast(0.85)),
            Senders::Library { .. } => {}
        }
        report
            .add(format!("{name}, with ids / INSERT"), Unit::Ratio, with_ids / plain)
            .target(Target::AtLeast(0.7));
    }
    Ok(())
}

/// Hands each order to one sender.
struct Pile {
    orders: Arc<[Order]>,
    taken: AtomicUsize,
}

impl Pile {
    fn take(&self) -> Option<&Order> {
        self.orders.get(self.taken.fetch_add(1, Relaxed))
    }
}

async fn rates_of(bench: &Bench, (senders, count): (Senders, usize)) -> Result<Rates> {
    let orders = orders::generate(Shape::Small, bench.count(count));
    let pile = Arc::new(Pile { orders: Arc::clone(&orders), taken: 0.into() });
    let arrivals = Arc::new(Arrivals::expect(&orders));
    let database = Database::create(&bench.server).await?;
    let rates = match senders {
        Senders::Sql { call: call @ Call::Insert, connections } => {
            database.sql.batch_execute(PLAIN_TABLE).await?;
            let calls = statements(&database, call, connections, &pile).await?;
            let rates = time(&database, orders.len(), in_parallel(calls), None).await?;
            database.expect_count("SELECT count(*) FROM plain", orders.len()).await?;
            rates
        }
        Senders::Sql { call: call @ Call::Pgq, connections } => {
            let pgq = Arc::new(Pgq::open(&database, Way::InsertEvent).await?);
            let calls = statements(&database, call, connections, &pile).await?;
            let rates = time(&database, orders.len(), in_parallel(calls), None).await?;
            flow::consume(&pgq, &arrivals).await.map(|()| rates)?
        }
        Senders::Sql { call: call @ Call::Pgmq, connections } => {
            let pgmq = Arc::new(Pgmq::open(&database, &bench.peers.pgmq_sql).await?);
            let calls = statements(&database, call, connections, &pile).await?;
            let rates = time(&database, orders.len(), in_parallel(calls), None).await?;
            flow::consume(&pgmq, &arrivals).await.map(|()| rates)?
        }
        Senders::Sql { call, connections } => {
            let ours = Arc::new(Ours::open(&database).await?);
            let calls = statements(&database, call, connections, &pile).await?;
            let rates = time(&database, orders.len(), in_parallel(calls), Some(&ours)).await?;
            flow::consume(&ours, &arrivals).await.map(|()| rates)?
        }
        Senders::Library { clients, tasks_each } => {
            let (ours, mut calls) = (Arc::new(Ours::open(&database).await?), Vec::new());
            for _ in 0..clients {
                let (stream, _) = database.register().await?;
                calls.extend((0..tasks_each).map(|_| produce(stream.clone(), Arc::clone(&pile))));
            }
            let rates = time(&database, orders.len(), in_parallel(calls), Some(&ours)).await?;
            flow::consume(&ours, &arrivals).await.map(|()| rates)?
        }
    };
    database.remove().await.map(|()| rates)
}

async fn time(
    database: &Database<'_>,
    count: usize,
    calls: impl Future<Output = Result<()>>,
    ours: Option<&Ours>,
) -> Result<Rates> {
    let mut calls_took = 0.0;
    let work = async {
        let began = Instant::now();
        calls.await?;
        calls_took = began.elapsed().as_secs_f64();
        match ours {
            Some(ours) => ours.give_ids().await,
            None => Ok(()),
        }
    };
    let all_took = database.cost_of(work).await?.seconds;
    Ok(Rates { of_calls: count as f64 / calls_took, with_ids: count as f64 / all_took })
}

async fn produce(stream: Stream<Order>, pile: Arc<Pile>) -> Result<()> {
    while let Some(order) = pile.take() {
        stream.produce(order).key(&order.customer).await?;
    }
    Ok(())
}

async fn statements(
    database: &Database<'_>,
    call: Call,
    connections: usize,
    pile: &Arc<Pile>,
) -> Result<Vec<impl Future<Output = Result<()>> + Send + use<>>> {
    let sender = async |_| -> Result<_> {
        let (sender, pile) = (Sender::open(database, call).await?, Arc::clone(pile));
        Ok(async move {
            while let Some(order) = pile.take() {
                sender.send(order).await?;
            }
            Ok(())
        })
    };
    try_join_all((0..connections).map(sender)).await
}
