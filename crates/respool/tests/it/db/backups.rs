//! Dumping and restoring a database that is in use.

use std::process::Stdio;

use respool::{Delivery, GroupConfig, StreamConfig};
use respool_embedded::Server;
use tokio_postgres::Client as Sql;

use crate::support::tools::{
    AT_ONCE, blobs, ids, noise, number, produce_in_sql, read_all, run, segment_tables, until_due,
};
use crate::support::{
    Db, SERVER, consume_all, eventually, files, indexer, payloads, produce, soon,
};

const COUNTER: &str = "SELECT pg_current_xact_id()::text::bigint";

async fn raise_counter(sql: &Sql, to: u64) {
    let burn = format!("DO $$ BEGIN WHILE ({COUNTER}) < {to} LOOP ROLLBACK; END LOOP; END $$");
    run(sql, &burn).await;
}

async fn restore(server: &Server, dump: &[u8]) -> Db {
    Db::at(files::restore(server, dump)).await
}

#[tokio::test]
async fn a_half_read_stream_goes_on_in_a_cluster_with_a_lower_or_a_higher_transaction_counter() {
    let db = Db::new().await;
    let sql = db.sql().await;
    raise_counter(&sql, 5000).await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=10).await;
    soon(group.consume(|_: Delivery<u64>| async { Ok(()) }).max_messages(5)).await.unwrap();
    let before = number(&sql, COUNTER).await;
    produce_in_sql(&sql, 11).await;
    produce_in_sql(&sql, 12).await;
    let dump = SERVER.command("pg_dump").arg(&db.url).output().unwrap();
    assert!(dump.status.success());
    let after = number(&sql, COUNTER).await;

    let other = Server::temporary().unwrap();
    for is_higher in [false, true] {
        let db = restore(&other, &dump.stdout).await;
        let sql = db.sql().await;
        if is_higher {
            raise_counter(&sql, after + 1000).await;
        }
        assert_eq!(number(&sql, COUNTER).await > before, is_higher);
        assert_eq!(number(&sql, "SELECT count(*) FROM respool.inbox").await, 2);

        let orders = db.client.stream("orders");
        produce_in_sql(&sql, 13).await;
        orders.produce(&14).key("key").await.unwrap();
        produce_in_sql(&sql, 15).await;
        assert_eq!(payloads(&consume_all(&orders.group("indexer")).await), Vec::from_iter(6..=15));
        assert_eq!(ids(&read_all(&orders).await), Vec::from_iter(1..=15));
    }
}

#[tokio::test]
async fn a_slow_dump_holds_up_no_producer_while_segments_come_and_go() {
    let db = Db::new().await;
    let sql = db.sql().await;
    let stream = blobs(&db, StreamConfig::default().retention(AT_ONCE)).await;
    let dumped = noise(0, 1 << 20);
    stream.produce(&dumped).await.unwrap();

    // Nobody reads the pipe yet, so the dump stalls with all its locks held.
    let dump = SERVER.command("pg_dump").arg(&db.url).stdout(Stdio::piped()).spawn().unwrap();
    let locks = "SELECT count(*) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
                 WHERE a.datname = current_database() AND application_name = 'pg_dump'
                 AND relation = 'respool.segment_1'::regclass";
    eventually(async || number(&sql, locks).await > 0).await;
    for (round, dropped) in [(1, 0), (2, 1), (3, 1)] {
        until_due(&db).await;
        let report = soon(db.client.upkeep()).await.unwrap();
        assert!(report.problems.is_empty(), "{report:?}");
        assert_eq!((report.expired, report.segments_dropped), (1, dropped));
        soon(stream.produce(&noise(round, 10))).await.unwrap();
        assert_eq!(segment_tables(&sql).await, 2);
    }

    let dump = dump.wait_with_output().unwrap();
    assert!(dump.status.success());
    eventually(async || {
        db.client.upkeep().await.unwrap();
        segment_tables(&sql).await == 0
    })
    .await;
    let restored = read_all(&restore(&SERVER, &dump.stdout).await.client.stream("blobs")).await;
    assert!(restored.into_iter().map(respool::Message::<respool::Raw>::into_payload).eq([dumped]));
}
