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

use super::in_turn;
use super::singles::PLAIN_TABLE;
use crate::Result;
use crate::bench::Bench;
use crate::bench::database::Database;
use crate::bench::orders::{self, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::timing::{Latencies, Percentiles};

const EVERY: Duration = Duration::from_millis(1);
/// Messages that only warm connections and caches up.
const WARM_UP: usize = 300;
/// As many as respool's pool has.
const CONNECTIONS: usize = 8;

const INSERT_AND_NOTIFY: &str = "
    WITH added AS (INSERT INTO plain (key, payload) VALUES ($1, $2) RETURNING id)
    SELECT pg_notify('plain', id::text) FROM added";

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, WARM_UP + bench.count(5000));
    let results = in_turn(&[false, true], run, async |is_bare| {
        let database = Database::create(&bench.server).await?;
        let result = if is_bare {
            bare(&database, &orders).await?
        } else {
            ours(&database, &orders).await?
        };
        database.remove().await.map(|()| result)
    })
    .await?;
    let [ours, bare] = [results[0], results[1]];
    for (name, ours, bare, most) in
        [("p50", ours.p50, bare.p50, 2.0), ("p99", ours.p99, bare.p99, 3.0)]
    {
        report.add(format!("{name}, respool"), Unit::Ms, ours);
        report.add(format!("{name}, INSERT, NOTIFY, SELECT"), Unit::Ms, bare);
        report
            .add(format!("{name}, respool / bare"), Unit::Ratio, ours / bare)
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
async fn send_on_schedule<F>(orders: &[Order], send: impl Fn(Order) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (mut ticks, mut sends) = (interval(EVERY), JoinSet::new());
    for order in orders {
        ticks.tick().await;
        sends.spawn(send(order.sent_now()));
    }
    sends.join_all().await.into_iter().collect()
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
    let produce = send_on_schedule(orders, |order| {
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

    let producer = async |_| -> Result<_> {
        let connection = database.connect().await?;
        Ok(Arc::new((connection.prepare(INSERT_AND_NOTIFY).await?, connection)))
    };
    let producers = try_join_all((0..CONNECTIONS).map(producer)).await?;
    let produce = send_on_schedule(orders, |order| {
        let producer = Arc::clone(&producers[order.number % CONNECTIONS]);
        async move {
            let (insert, connection) = &*producer;
            Ok(connection.execute(insert, &[&order.customer, &order.json()?]).await.map(drop)?)
        }
    });
    produce.await?;
    consumer.await?
}
