//! One message a call, beside one plain INSERT a message. respool's time includes giving every
//! message its id.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::try_join_all;
use respool::Stream;

use super::{in_parallel, in_turn};
use crate::Result;
use crate::bench::Bench;
use crate::bench::database::Database;
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};

pub(super) const PLAIN_TABLE: &str = "CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key text, payload bytea)";
const INSERT: &str = "INSERT INTO plain (key, payload) VALUES ($1, $2)";
const PRODUCE: &str = "SELECT respool.produce_bytes('orders', $2, $1)";

#[derive(Debug, Clone, Copy)]
enum Senders {
    /// This many connections, each with one prepared INSERT in flight.
    Inserts(usize),
    /// The same with `respool.produce_bytes`.
    Sql(usize),
    Library {
        clients: usize,
        tasks_each: usize,
    },
}

pub(super) async fn measure_tasks(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let senders = [
        (Senders::Inserts(16), 40_000),
        (Senders::Library { clients: 1, tasks_each: 256 }, 400_000),
    ];
    let rates = in_turn(&senders, run, async |senders| rate_of(bench, senders).await).await?;
    report.add("plain INSERT, pool of 16", Unit::PerSecond, rates[0]);
    report.add("respool, 256 tasks", Unit::PerSecond, rates[1]);
    report.add("respool / INSERT", Unit::Ratio, rates[1] / rates[0]).target(Target::AtLeast(8.0));
    Ok(())
}

pub(super) async fn measure_connections(
    bench: &Bench,
    run: usize,
    report: &mut Report,
) -> Result<()> {
    let senders =
        [Senders::Inserts(32), Senders::Sql(32), Senders::Library { clients: 32, tasks_each: 1 }];
    let rates =
        in_turn(&senders, run, async |senders| rate_of(bench, (senders, 40_000)).await).await?;
    report.add("plain INSERT", Unit::PerSecond, rates[0]);
    for (name, rate) in [("SQL", rates[1]), ("separate clients", rates[2])] {
        report.add(name, Unit::PerSecond, rate);
        report
            .add(format!("{name} / INSERT"), Unit::Ratio, rate / rates[0])
            .target(Target::AtLeast(0.8));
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

async fn rate_of(bench: &Bench, (senders, count): (Senders, usize)) -> Result<f64> {
    let orders = orders::generate(Shape::Small, bench.count(count));
    let pile = Arc::new(Pile { orders: Arc::clone(&orders), taken: 0.into() });
    let database = Database::create(&bench.server).await?;
    let (stream, group) = database.register().await?;
    let drain = async || Ok(stream.status().await.map(drop)?);

    let cost = match senders {
        Senders::Inserts(connections) => {
            database.sql.batch_execute(PLAIN_TABLE).await?;
            let senders = statements(&database, INSERT, connections, &pile).await?;
            database.cost_of(in_parallel(senders)).await?
        }
        Senders::Sql(connections) => {
            let senders = statements(&database, PRODUCE, connections, &pile).await?;
            database.cost_of(async { in_parallel(senders).await.and(drain().await) }).await?
        }
        Senders::Library { clients, tasks_each } => {
            let mut senders = Vec::new();
            for _ in 0..clients {
                let (stream, _) = database.register().await?;
                senders.extend((0..tasks_each).map(|_| produce(stream.clone(), Arc::clone(&pile))));
            }
            database.cost_of(async { in_parallel(senders).await.and(drain().await) }).await?
        }
    };

    if let Senders::Inserts(_) = senders {
        database.expect_count("SELECT count(*) FROM plain", orders.len()).await?;
    } else {
        let arrivals = Arrivals::expect(&orders);
        orders::consume(&group, &arrivals).await.and_then(|()| arrivals.check())?;
    }
    database.remove().await?;
    Ok(orders.len() as f64 / cost.seconds)
}

async fn produce(stream: Stream<Order>, pile: Arc<Pile>) -> Result<()> {
    while let Some(order) = pile.take() {
        stream.produce(order).key(&order.customer).await?;
    }
    Ok(())
}

async fn statements(
    database: &Database<'_>,
    sql: &str,
    connections: usize,
    pile: &Arc<Pile>,
) -> Result<Vec<impl Future<Output = Result<()>> + Send + use<>>> {
    let sender = async |_| -> Result<_> {
        let (connection, pile) = (database.connect().await?, Arc::clone(pile));
        let statement = connection.prepare(sql).await?;
        Ok(async move {
            while let Some(order) = pile.take() {
                connection.execute(&statement, &[&order.customer, &order.json()?]).await?;
            }
            Ok(())
        })
    };
    try_join_all((0..connections).map(sender)).await
}
