//! Ten minutes at full speed while an open transaction keeps vacuum from removing any row.
//!
//! Producers send as fast as the member takes messages, with a bound on those under way. A tenth
//! go through the inbox, and one in a hundred fails its first attempt.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use respool::Delivery;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::bench::Bench;
use crate::bench::database::{Database, PIN_HORIZON};
use crate::bench::orders::{self, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::timing::{Latencies, now_micros};

const MINUTES: usize = 10;
const BATCH: usize = 100;
const UNDER_WAY: usize = 5000;
/// Many, so that few messages wait behind a failed one of their key.
const KEYS: usize = 10_000_000;

struct Traffic {
    patterns: Arc<[Order]>,
    sent: AtomicUsize,
    room: Semaphore,
    /// Of first attempts.
    latencies: Latencies,
    end: CancellationToken,
}

pub(super) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let database = Database::create(&bench.server).await?;
    let ((stream, _), (_, group)) = (database.register().await?, database.register().await?);
    stream.configure(|config| config.retention(Duration::from_secs(30))).await?;
    let pin = database.connect().await?;
    pin.batch_execute(PIN_HORIZON).await?;
    let traffic = Arc::new(Traffic {
        patterns: orders::generate(Shape::Small, 10_000),
        sent: 0.into(),
        room: Semaphore::new(UNDER_WAY),
        latencies: Latencies::default(),
        end: CancellationToken::new(),
    });

    let mut connection = database.connect().await?;
    let produce = async {
        for n in 0.. {
            let Some(batch) = traffic.next_batch().await else { break };
            let produce = stream.produce_batch(batch.iter().map(Order::draft));
            if n % 10 == 0 {
                let mut transaction = connection.transaction().await?;
                produce.within(&mut transaction).await?;
                transaction.commit().await?;
            } else {
                produce.await?;
            }
        }
        group.verify(Duration::from_secs(120)).await?;
        Result::<()>::Ok(())
    };
    let mut minutes = Vec::new();
    let watch = async {
        for _ in 0..MINUTES {
            let began = Instant::now();
            sleep(bench.time(Duration::from_secs(60))).await;
            let latencies = traffic.latencies.take();
            let rate = latencies.count as f64 / began.elapsed().as_secs_f64();
            eprintln!("  {rate:.0} messages/s, p50 {} ms, p99 {} ms", latencies.p50, latencies.p99);
            minutes.push([rate, latencies.p50, latencies.p99]);
        }
        traffic.end.cancel();
        Ok(())
    };

    let done = CancellationToken::new();
    let (handling, member, until) = (Arc::clone(&traffic), group.clone(), done.clone());
    let member = tokio::spawn(async move {
        member.consume(|order| handling.handle(order)).until(until.cancelled()).await
    });
    let result = tokio::try_join!(produce, watch);
    done.cancel();
    let (handled, sent) = (member.await??.handled, traffic.sent.load(Relaxed) as u64);
    result?;
    if handled != sent {
        return Err(format!("{sent} messages were sent and {handled} handled").into());
    }

    let figures = [
        ("rate", Unit::PerSecond, Target::AtLeast(0.9)),
        ("p50", Unit::Ms, Target::AtMost(1.0 / 0.9)),
        ("p99", Unit::Ms, Target::AtMost(1.0 / 0.9)),
    ];
    for (n, (name, unit, target)) in figures.into_iter().enumerate() {
        let (first, last) = (minutes[0][n], minutes[MINUTES - 1][n]);
        report.add(format!("{name}, first minute"), unit, first);
        report.add(format!("{name}, last minute"), unit, last);
        report.add(format!("{name}, last / first"), Unit::Ratio, last / first).target(target);
    }
    database.remove().await
}

impl Traffic {
    async fn next_batch(&self) -> Option<Vec<Order>> {
        self.end.run_until_cancelled(self.room.acquire_many(BATCH as u32)).await?.ok()?.forget();
        let (first, at) = (self.sent.fetch_add(BATCH, Relaxed), now_micros());
        let order = |number: usize| {
            let mut order = self.patterns[number % self.patterns.len()].clone();
            (order.number, order.at) = (number, at);
            order.customer = format!("customer-{}", number % KEYS);
            order
        };
        Some((first..first + BATCH).map(order).collect())
    }

    async fn handle(&self, order: Delivery<Order>) -> Result<(), respool::Failure> {
        if order.attempt() > 1 {
            return Ok(());
        }
        self.latencies.note(order.at);
        self.room.add_permits(1);
        if order.number % 100 == 50 { Err("one in a hundred fails once".into()) } else { Ok(()) }
    }
}
