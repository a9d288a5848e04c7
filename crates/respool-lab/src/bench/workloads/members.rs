//! Members in SQL, Python and TypeScript that work off a backlog, each beside one of pgmq's.

use respool::{GroupConfig, StreamConfig, StreamKind};
use serde_json::json;

use super::in_turn;
use crate::Result;
use crate::bench::contenders::pgmq::Pgmq;
use crate::bench::contenders::{Contender, Peer};
use crate::bench::database::{Database, GROUP, STREAM};
use crate::bench::orders::{self, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::{BATCH, Bench};
use crate::languages::{Language, program};

const OUR_LOOP: &str = "
    CALL respool.lease_batch('orders', 'indexer', 'bench', 100, batch);
    EXIT WHEN batch IS NULL;
    SELECT handled + count(payload) INTO handled FROM respool.batch_messages(batch);
    PERFORM respool.commit_batch(batch);";
/// As ours, it commits what it has taken before it works on that.
const PGMQ_LOOP: &str = "
    SELECT array_agg(msg_id), handled + count(message) INTO ids, handled
    FROM pgmq.read('orders', 600, 100);
    EXIT WHEN ids IS NULL;
    COMMIT;
    PERFORM pgmq.delete('orders', ids);";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Store {
    Ours(StreamKind),
    Pgmq,
}

pub(super) async fn measure_sql(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(200_000));
    let stores = [Store::Ours(StreamKind::Log), Store::Ours(StreamKind::Queue), Store::Pgmq];
    let stores = &stores[..if bench.peers.has(Peer::Pgmq) { 3 } else { 2 }];
    let rates = in_turn(stores, run, async |store| {
        let database = fill(bench, store, &orders).await?;
        let turn = if store == Store::Pgmq { PGMQ_LOOP } else { OUR_LOOP };
        let count = orders.len();
        let member = format!(
            "DO $$ DECLARE batch uuid; ids bigint[]; handled bigint := 0; BEGIN
                 LOOP {turn} COMMIT; END LOOP;
                 ASSERT handled = {count};
             END $$"
        );
        let cost =
            database.cost_of(async { Ok(database.sql.batch_execute(&member).await?) }).await?;
        database.remove().await.map(|()| count as f64 / cost.seconds)
    })
    .await?;

    report.add("respool", Unit::PerSecond, rates[0]);
    report.add("respool, on a queue", Unit::PerSecond, rates[1]);
    if let [log, queue, pgmq] = rates[..] {
        report.add("pgmq", Unit::PerSecond, pgmq);
        report.add("respool / pgmq", Unit::Ratio, log / pgmq).target(Target::AtLeast(1.0));
        report.add("respool on a queue / pgmq", Unit::Ratio, queue / pgmq);
    }
    Ok(())
}

pub(super) async fn measure_clients(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let orders = orders::generate(Shape::Small, bench.count(300_000));
    // The size of pgmq's batches. Our members choose their own, up to the larger of these.
    let sizes = [None, Some(100), Some(BATCH)];
    let sizes = &sizes[..if bench.peers.has(Peer::Pgmq) { 3 } else { 1 }];
    for language in Language::ALL.into_iter().filter(|language| language.home().is_ok()) {
        let rates = in_turn(sizes, run, async |size| {
            let store = size.map_or(Store::Ours(StreamKind::Log), |_| Store::Pgmq);
            let database = fill(bench, store, &orders).await?;
            database.sql.batch_execute("CHECKPOINT").await?;
            let options = json!({ "url": database.url, "count": orders.len(), "pgmq_batch": size });
            let output = language.command(program!("drain"), &options)?.output().await?;
            let seconds: f64 = String::from_utf8(output.stdout)?.trim().parse().map_err(|_| {
                format!("a worker has failed: {}", String::from_utf8_lossy(&output.stderr))
            })?;
            database.remove().await.map(|()| orders.len() as f64 / seconds)
        })
        .await?;

        report.add(format!("{language:?}: respool"), Unit::PerSecond, rates[0]);
        if let [ours, by_100, by_1000] = rates[..] {
            report.add(format!("{language:?}: pgmq, 100 per read"), Unit::PerSecond, by_100);
            report.add(format!("{language:?}: pgmq, 1,000 per read"), Unit::PerSecond, by_1000);
            let ratio = ours / by_100.max(by_1000);
            let name = format!("{language:?}: respool / the faster pgmq");
            report.add(name, Unit::Ratio, ratio).target(Target::AtLeast(1.5));
        }
    }
    Ok(())
}

/// A database with all the orders waiting.
async fn fill<'a>(bench: &'a Bench, store: Store, all: &[Order]) -> Result<Database<'a>> {
    let database = Database::create(&bench.server).await?;
    if let Store::Ours(kind) = store {
        let stream = database.client().await?.stream(STREAM);
        stream.register(StreamConfig::default().kind(kind)).await?;
        stream.group(GROUP).register(GroupConfig::default()).await?;
        orders::produce(&stream, all).await?;
    } else {
        let pgmq = Pgmq::open(&database, &bench.peers.pgmq_sql).await?;
        for batch in all.chunks(BATCH) {
            pgmq.produce(0, batch).await?;
        }
    }
    database.sql.batch_execute("VACUUM ANALYZE").await?;
    Ok(database)
}
