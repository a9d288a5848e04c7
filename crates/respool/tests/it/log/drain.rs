//! The drain finds every committed row of the inbox, in order, and before any later append.

use respool::{Position, StreamConfig};
use respool_embedded::Server;
use tokio_postgres::Client as Sql;

use crate::support::tools::{
    kill_at_the_gate, next_number, number, numbers, produce_in_sql, run, until_blocked,
};
use crate::support::{Db, soon};

/// Makes drains stop after they have chosen their rows, until the returned session commits.
async fn gate(db: &Db) -> Sql {
    let sql = db.sql().await;
    let trigger = "
        CREATE FUNCTION wait_at_the_gate() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER gate AFTER DELETE ON respool.inbox EXECUTE FUNCTION wait_at_the_gate()";
    run(&sql, trigger).await;
    run(&sql, "BEGIN; SELECT pg_advisory_xact_lock(1)").await;
    sql
}

#[tokio::test]
async fn sql_sees_messages_only_once_they_are_drained() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    let readable = "SELECT count(*) FROM respool.read('orders')";
    for (n, drain) in [(1, "CALL respool.drain()"), (2, "CALL respool.drain('orders')")] {
        produce_in_sql(&sql, n).await;
        assert_eq!(number(&sql, readable).await, n - 1);
        run(&sql, drain).await;
        assert_eq!(number(&sql, readable).await, n);
    }
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.inbox").await, 0);
}

#[tokio::test]
async fn a_key_keeps_the_order_of_its_inserts_not_that_of_its_transactions_ids() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let (older, newer) = (db.sql().await, db.sql().await);
    run(&older, "BEGIN; SELECT pg_current_xact_id()").await;
    // This session has used the sequence before: one that cached numbers would use a stale one.
    produce_in_sql(&older, 1).await;
    produce_in_sql(&newer, 2).await;
    produce_in_sql(&older, 3).await;
    run(&older, "COMMIT").await;
    orders.produce(&4).key("key").await.unwrap();
    assert_eq!(numbers(&orders).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_commit_in_the_middle_of_a_drain_is_not_taken_for_drained() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let (gate, sql, early) = (gate(&db).await, db.sql().await, db.sql().await);
    run(&early, "BEGIN").await;
    produce_in_sql(&early, 2).await;
    produce_in_sql(&sql, 1).await;

    let meanwhile = async {
        until_blocked(&sql, 1).await;
        run(&early, "COMMIT").await;
        produce_in_sql(&sql, 3).await;
        run(&gate, "COMMIT").await;
    };
    tokio::join!(soon(orders.status()), meanwhile).0.unwrap();
    orders.produce(&4).key("key").await.unwrap();
    assert_eq!(numbers(&orders).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_drain_that_dies_leaves_its_rows_for_the_next() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let (gate, sql, doomed) = (gate(&db).await, db.sql().await, db.sql().await);
    produce_in_sql(&sql, 1).await;
    let kill = async {
        until_blocked(&sql, 1).await;
        kill_at_the_gate(&sql).await;
        run(&gate, "COMMIT").await;
    };
    tokio::join!(doomed.batch_execute("CALL respool.drain()"), kill).0.unwrap_err();
    orders.produce(&2).key("key").await.unwrap();
    assert_eq!(numbers(&orders).await, [1, 2]);
}

#[tokio::test]
async fn a_large_inbox_is_drained_in_pieces_and_wholly_before_the_next_append() {
    let many = ("n::text", "NULL", 50_010);
    let long = ("n || repeat(' ', 1 << 20)", "NULL", 34);
    let with_long_headers = ("n::text", "jsonb_build_object('h', repeat('x', 16000))", 2200);
    for (payload, headers, count) in [many, long, with_long_headers] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default()).await;
        let sql = db.sql().await;
        let fill = format!(
            "SELECT count(respool.produce_bytes('orders', ({payload})::bytea, 'key', {headers}))
             FROM generate_series(1, {count}) n"
        );
        run(&sql, &fill).await;

        let receipt = soon(orders.produce(&0).key("key")).await.unwrap();
        assert_eq!(receipt.first_id.unwrap().get(), count + 1);
        let appends = number(&sql, "SELECT max(seq) FROM respool.heads").await;
        assert_eq!(appends, 3, "two pieces of {count} messages, and the produce");
        let mut reader = orders.read(Position::Earliest).await.unwrap();
        for n in (1..=count).chain([0]) {
            assert_eq!(next_number(&mut reader).await, n);
        }
    }
}

#[tokio::test]
async fn a_hint_from_before_a_restart_is_not_trusted() {
    let server = Server::temporary().unwrap();
    let db = Db::at(server.url()).await;
    db.orders(StreamConfig::default()).await.produce(&1).key("key").await.unwrap();
    let sql = db.sql().await;
    produce_in_sql(&sql, 2).await;
    // As on a promoted replica that gives out again a transaction id which the hint has seen.
    run(&sql, "UPDATE respool.inbox SET xid = '3'").await;

    server.crash().unwrap();
    server.restart().unwrap();
    let orders = db.client.stream("orders");
    soon(orders.produce(&3).key("key")).await.unwrap();
    assert_eq!(numbers(&orders).await, [1, 2, 3]);
}

#[tokio::test]
async fn looking_for_new_rows_does_not_walk_over_dead_ones() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let (sql, pin) = (db.sql().await, db.sql().await);
    run(&pin, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    let fill = "SELECT respool.produce('orders', to_jsonb(repeat('x', 1000)))
                FROM generate_series(1, 3000)";
    run(&sql, fill).await;
    run(&sql, "CALL respool.drain()").await;
    assert!(number(&sql, "SELECT pg_relation_size('respool.inbox') / 8192").await > 400);

    let mut pages = 0;
    for _warm in 0..2 {
        let explain = "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)
                       SELECT respool.drain_piece(s) FROM respool.streams s";
        let plan: serde_json::Value = sql.query_one(explain, &[]).await.unwrap().get(0);
        pages = plan[0]["Plan"]["Shared Hit Blocks"].as_u64().unwrap();
    }
    assert!(pages < 200, "{pages} pages were read");
}
