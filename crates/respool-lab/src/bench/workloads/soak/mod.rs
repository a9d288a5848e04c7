//! An hour at a steady rate, as a service would see it: varied payloads, a short retention, handlers
//! that fail, members that are replaced, and four groups that must each get every message once.

mod ledger;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use respool::{Batch, Delivery, Effects, Failure, Group, GroupConfig, Position, Stream};
use tokio::time::{Instant, interval, sleep};
use tokio_util::sync::CancellationToken;

use self::ledger::{Ledger, Patterns};
use crate::Result;
use crate::bench::Bench;
use crate::bench::database::Database;
use crate::bench::orders::Order;
use crate::bench::report::{Report, Target, Unit};
use crate::bench::timing::{Latencies, now_micros};

const PERIODS: u32 = 6;
const PERIOD: Duration = Duration::from_mins(10);
const RETENTION: Duration = Duration::from_mins(2);
/// 10,000 messages per second.
const BATCH: usize = 100;
const BATCH_EVERY: Duration = Duration::from_millis(10);
/// How long a member runs before another takes its place.
const DEPLOY_EVERY: Duration = Duration::from_mins(3);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Batches,
    /// Concurrent, and one message in a hundred fails its first attempt.
    Flaky,
    OneWay,
}

const GROUPS: [(&str, Kind); 4] = [
    ("indexer", Kind::Plain),
    ("warehouse", Kind::Batches),
    ("webhooks", Kind::Flaky),
    ("mailer", Kind::OneWay),
];

struct Reader {
    kind: Kind,
    group: Group<Order>,
    ledger: Ledger,
    /// Of all groups' first attempts.
    latencies: Arc<Latencies>,
}

pub(super) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let database = Database::create(&bench.server).await?;
    let (stream, _) = database.register().await?;
    let retention = bench.time(RETENTION).max(Duration::from_secs(1));
    stream.configure(|config| config.retention(retention)).await?;
    let (patterns, latencies) = (Patterns::new(), Arc::<Latencies>::default());
    let (sending, handling) = (CancellationToken::new(), CancellationToken::new());

    let (mut readers, mut members) = (Vec::new(), Vec::new());
    for (name, kind) in GROUPS {
        let group = database.client().await?.stream(stream.name()).group(name);
        let effects = if kind == Kind::OneWay { Effects::OneWay } else { Effects::default() };
        group.register(GroupConfig::default().effects(effects).start(Position::Earliest)).await?;
        let (ledger, latencies) = (Ledger::new(patterns.clone()), Arc::clone(&latencies));
        let reader = Arc::new(Reader { kind, group, ledger, latencies });
        let serve = Arc::clone(&reader).serve(bench.time(DEPLOY_EVERY), handling.clone());
        members.push(tokio::spawn(serve));
        readers.push(reader);
    }
    let members = async { try_join_all(members).await?.into_iter().collect::<Result<()>>() };
    let traffic = async {
        let sent = produce(&database, &stream, &patterns, &sending).await?;
        for reader in &readers {
            reader.group.verify(Duration::from_mins(2)).await?;
        }
        handling.cancel();
        Ok(sent)
    };
    let watch = async {
        let watched = watch(bench, &database, &latencies, report).await;
        sending.cancel();
        watched
    };
    let ((), sent, ()) = tokio::try_join!(members, traffic, watch)?;
    readers.iter().try_for_each(|reader| reader.ledger.check(sent))?;
    report.add("checked in each group", Unit::Messages, sent as f64);
    database.remove().await
}

/// Sends on a schedule, every tenth batch in a transaction, and says how many messages that made.
async fn produce(
    database: &Database<'_>,
    stream: &Stream<Order>,
    patterns: &Patterns,
    end: &CancellationToken,
) -> Result<usize> {
    let (mut connection, mut ticks) = (database.connect().await?, interval(BATCH_EVERY));
    let mut sent = 0;
    while let Some(due) = end.run_until_cancelled(ticks.tick()).await {
        // From when it was due, so that a stall counts for all that it delays.
        let at = now_micros().saturating_sub((Instant::now() - due).as_micros() as u64);
        let batch: Vec<_> = (sent..sent + BATCH).map(|number| patterns.order(number, at)).collect();
        let produce = stream.produce_batch(batch.iter().map(Order::draft));
        if sent % (10 * BATCH) == 0 {
            let mut transaction = connection.transaction().await?;
            produce.within(&mut transaction).await?;
            transaction.commit().await?;
        } else {
            produce.await?;
        }
        sent += BATCH;
    }
    Ok(sent)
}

async fn watch(
    bench: &Bench,
    database: &Database<'_>,
    latencies: &Latencies,
    report: &mut Report,
) -> Result<()> {
    let mut periods = Vec::new();
    for period in 1..=PERIODS {
        sleep(bench.time(PERIOD)).await;
        let (latencies, size) = (latencies.take(), database.megabytes().await?);
        let minutes = (PERIOD * period).as_secs() / 60;
        eprintln!("  p50 {} ms, p99 {} ms, {size:.0} MB", latencies.p50, latencies.p99);
        report.add(format!("p50, up to minute {minutes}"), Unit::Ms, latencies.p50);
        report.add(format!("p99, up to minute {minutes}"), Unit::Ms, latencies.p99);
        report.add(format!("size at minute {minutes}"), Unit::Megabytes, size);
        periods.push((latencies.p99, size));
    }
    // Nothing expires at first, so the second period is the first that is like the others.
    let (second, last) = (periods[1], periods[periods.len() - 1]);
    report.add("p99, last / second", Unit::Ratio, last.0 / second.0).target(Target::AtMost(1.25));
    report.add("size, last / second", Unit::Ratio, last.1 / second.1).target(Target::AtMost(1.25));
    Ok(())
}

impl Reader {
    async fn serve(self: Arc<Self>, lifetime: Duration, end: CancellationToken) -> Result<()> {
        while !end.is_cancelled() {
            let one = |order: Delivery<Order>| std::future::ready(self.handle(&order));
            let many = |batch: Batch<Order>| {
                std::future::ready(batch.iter().try_for_each(|order| self.handle(order)))
            };
            let member = match self.kind {
                Kind::Plain | Kind::OneWay => self.group.consume(one),
                Kind::Flaky => self.group.consume(one).concurrency(16),
                Kind::Batches => self.group.consume_batches(500, many),
            };
            member.until(end.run_until_cancelled(sleep(lifetime))).await?;
        }
        Ok(())
    }

    fn handle(&self, order: &Delivery<Order>) -> Result<(), Failure> {
        if order.attempt() == 1 {
            self.latencies.note(order.at);
            // Not the same keys every time.
            if self.kind == Kind::Flaky && order.number.is_multiple_of(101) {
                return Err("one in a hundred fails once".into());
            }
        }
        if order.effects_allowed() {
            self.ledger.note(order);
        }
        Ok(())
    }
}
