//! The time from a producer to a handler, which are separate clients. Messages are sent on a
//! schedule, without waiting for earlier ones, so a stall counts for every message that it delays.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::poll_fn;
use respool::{Delivery, Group};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};
use tokio_postgres::{AsyncMessage, NoTls};
use tokio_util::task::AbortOnDropHandle;

use super::{flow, in_turn};
use crate::Result;
use crate::bench::Bench;
use crate::bench::contenders::pgmq::Pgmq;
use crate::bench::contenders::pgq::{Pgq, Way};
use crate::bench::contenders::single::{Call, PLAIN_TABLE, Sender};
use crate::bench::contenders::{Contender, Peer};
use crate::bench::database::Database;
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::timing::{Latencies, Percentiles};

const EVERY: Duration = Duration::from_millis(1);
/// So many that one slow flush, which may take a tenth of a second, does not decide the p99.
const MESSAGES: usize = 15_000;
/// Messages that only warm connections and caches up.
const WARM_UP: usize = 300;
/// As many as respool's pool has.
const CONNECTIONS: usize = 8;

#[derive(Debug, Clone, Copy)]
enum Entrant {
    Ours,
    Bare,
    Pgq,
    Pgmq,
}

impl Entrant {
    fn name(self) -> &'static str {
        match self {
            Self::Ours => "respool",
            Self::Bare => "INSERT, NOTIFY, SELECT",
            Self::Pgq => "PgQ",
            Self::Pgmq => "pgmq",
        }
    }
}

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, WARM_UP + bench.count(MESSAGES));
    let mut entrants = vec![Entrant::Ours, Entrant::Bare];
    entrants.extend(bench.peers.has(Peer::Pgq).then_some(Entrant::Pgq));
    entrants.extend(bench.peers.has(Peer::Pgmq).then_some(Entrant::Pgmq));
    let results = in_turn(&entrants, run, async |entrant| {
        let database = Database::create(&bench.server).await?;
        let result = match entrant {
            Entrant::Ours => ours(&database, &orders).await?,
            Entrant::Bare => bare(&database, &orders).await?,
            Entrant::Pgq => {
                let pgq = Pgq::open(&database, Way::InsertEvent).await?.ticking_every(EVERY);
                peer(&database, pgq, Call::Pgq, &orders).await?
            }
            Entrant::Pgmq => {
                let pgmq = Pgmq::open(&database, &bench.peers.pgmq_sql).await?;
                peer(&database, pgmq, Call::Pgmq, &orders).await?
            }
        };
        database.remove().await.map(|()| result)
    })
    .await?;

    for (name, of, most) in
        [("p50", (|all| all.p50) as fn(Percentiles) -> f64, 1.7), ("p99", |all| all.p99, 3.0)]
    {
        for (entrant, &result) in entrants.iter().zip(&results) {
            report.add(format!("{name}, {}", entrant.name()), Unit::Ms, of(result));
        }
        report
            .add(format!("{name}, respool / bare"), Unit::Ratio, of(results[0]) / of(results[1]))
            .target(Target::AtMost(most));
    }
    Ok(())
}

pub(super) async fn measure_sql(bench: &Bench, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(300));
    let database = Database::create(&bench.server).await?;
    let (_, group) = database.register().await?;
    let produce = async {
        let mut rng = fastrand::Rng::with_seed(1);
        for order in orders.iter() {
            sleep(Duration::from_millis(rng.u64(150..250))).await;
            // From before the commit, so this errs on the slow side.
            let json = order.sent_now().json()?;
            let sql = "SELECT respool.produce_bytes('orders', $1, $2)";
            database.sql.execute(sql, &[&json, &order.customer]).await?;
        }
        Ok(())
    };
    let (_, latencies) = tokio::try_join!(produce, handle(group, orders.len(), 0))?;
    report.add("p50", Unit::Ms, latencies.p50);
    report.add("p99", Unit::Ms, latencies.p99).target(Target::AtMost(150.0));
    database.remove().await
}

/// Calls `send` for each order at its time, in a task of its own.
async fn send_on_schedule<F>(
    database: &Database<'_>,
    orders: &[Order],
    send: impl Fn(Order) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let work = async {
        let (mut ticks, mut sends) = (interval(EVERY), JoinSet::new());
        for order in orders {
            ticks.tick().await;
            sends.spawn(send(order.sent_now()));
        }
        sends.join_all().await.into_iter().collect()
    };
    database.cost_of(work).await.map(drop)
}

pub(super) async fn handle(
    group: Group<Order>,
    count: usize,
    warm_up: usize,
) -> Result<Percentiles> {
    let member = tokio::spawn(async move {
        let latencies = Latencies::default();
        let handler = |order: Delivery<Order>| {
            if order.number >= warm_up {
                latencies.note(order.at);
            }
            async { Ok(()) }
        };
        group.consume(handler).max_messages(count as u64).await?;
        Ok(latencies.take())
    });
    AbortOnDropHandle::new(member).await?
}

async fn ours(database: &Database<'_>, orders: &[Order]) -> Result<Percentiles> {
    let ((stream, _), (_, group)) = (database.register().await?, database.register().await?);
    let produce = send_on_schedule(database, orders, |order| {
        let stream = stream.clone();
        async move { Ok(stream.produce(&order).key(&order.customer).await.map(drop)?) }
    });
    Ok(tokio::try_join!(produce, handle(group, orders.len(), WARM_UP))?.1)
}

async fn bare(database: &Database<'_>, orders: &[Order]) -> Result<Percentiles> {
    database.sql.batch_execute(PLAIN_TABLE).await?;
    let (listener, mut io) = tokio_postgres::connect(&database.url, NoTls).await?;
    let (announce, mut announced) = mpsc::channel(orders.len());
    let _listening = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut messages = poll_fn(move |context| io.poll_message(context));
        while let Some(Ok(message)) = messages.next().await {
            if let AsyncMessage::Notification(notification) = message
                && let Ok(id) = notification.payload().parse::<i64>()
            {
                announce.send(id).await.ok();
            }
        }
    }));
    listener.batch_execute("LISTEN plain; SET enable_seqscan = off").await?;
    let select = listener.prepare("SELECT payload FROM plain WHERE id = ANY ($1)").await?;
    let mut left = orders.len();
    let consumer = AbortOnDropHandle::new(tokio::spawn(async move {
        let (latencies, mut ids) = (Latencies::default(), Vec::new());
        while announced.recv_many(&mut ids, left).await > 0 {
            for row in listener.query(&select, &[&std::mem::take(&mut ids)]).await? {
                let order: Order = serde_json::from_slice(row.get(0))?;
                if order.number >= WARM_UP {
                    latencies.note(order.at);
                }
                left -= 1;
            }
        }
        if left == 0 {
            Ok(latencies.take())
        } else {
            Result::Err("the listener was cut off".into())
        }
    }));

    send_in_sql(database, Call::InsertAndNotify, orders).await?;
    consumer.await?
}

async fn peer(
    database: &Database<'_>,
    contender: impl Contender,
    call: Call,
    orders: &Arc<[Order]>,
) -> Result<Percentiles> {
    let (contender, arrivals) = (Arc::new(contender), Arc::new(Arrivals::timed(orders, WARM_UP)));
    tokio::try_join!(send_in_sql(database, call, orders), flow::consume(&contender, &arrivals))?;
    Ok(arrivals.latencies.take())
}

async fn send_in_sql(database: &Database<'_>, call: Call, orders: &[Order]) -> Result<()> {
    let senders = try_join_all((0..CONNECTIONS).map(|_| Sender::open(database, call))).await?;
    let senders: Arc<[_]> = senders.into();
    send_on_schedule(database, orders, |order| {
        let senders = Arc::clone(&senders);
        async move { senders[order.number % CONNECTIONS].send(&order).await }
    })
    .await
}
