//! Databases whose defaults are not PostgreSQL's.

use respool::{Client, Code, GroupConfig, StreamConfig};
use respool_embedded::Server;
use tokio::task::block_in_place;

use super::tour::tour;
use super::{failure, insist, reconfigure, with_defaults};
use crate::links::standby::fixture::{Member, numbers, stored, until_idle};
use crate::support::tools::{number, run};
use crate::support::{Db, SERVER, consume_all, indexer, payloads, produce, soon};

async fn new_with(settings: &[&str]) -> Db {
    with_defaults(SERVER.create_database().unwrap(), settings).await
}

async fn encoded_in(encoding: &str) -> Db {
    let name = format!("encoded_{}", fastrand::u64(..));
    let create = format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'");
    run(&Db::at(SERVER.url()).await.sql().await, &create).await;
    Db::at(SERVER.url().replacen("///postgres", &format!("///{name}"), 1)).await
}

#[tokio::test]
async fn everything_works_under_odd_defaults() {
    let odd = [
        "default_transaction_isolation = serializable",
        "statement_timeout = '30s'",
        "lock_timeout = '20s'",
        "idle_in_transaction_session_timeout = '20s'",
        "synchronous_commit = off",
        "bytea_output = escape",
        "standard_conforming_strings = off",
        "backslash_quote = off",
        "array_nulls = off",
        "transform_null_equals = on",
        "quote_all_identifiers = on",
        "extra_float_digits = -15",
        "client_encoding = LATIN1",
    ];
    // In this style India's zone is written IST, which is read as Israel's.
    let here = [
        "search_path = ''",
        "TimeZone = 'Asia/Kolkata'",
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
    ];
    let there = [
        "search_path = nowhere, pg_temp",
        "TimeZone = 'America/St_Johns'",
        "DateStyle = German",
        "IntervalStyle = iso_8601",
    ];
    tour(new_with(&[&odd[..], &here].concat()).await, new_with(&[&odd[..], &there].concat()).await)
        .await;
}

/// As change-data-capture tools make one. It forbids deleting from a table that has no identity.
#[tokio::test]
async fn everything_works_under_a_publication_of_all_tables() {
    let (primary, standby) = (Db::empty().await, Db::empty().await);
    let sql = primary.sql().await;
    for db in [&primary, &standby] {
        run(&db.sql().await, "CREATE PUBLICATION everything FOR ALL TABLES").await;
    }
    tour(primary, standby).await;
    run(&sql, "DELETE FROM respool.verdicts; DELETE FROM respool.uses").await;
}

#[tokio::test]
async fn everything_works_in_sql_ascii() {
    tour(encoded_in("SQL_ASCII").await, encoded_in("SQL_ASCII").await).await;
}

#[tokio::test]
async fn in_sql_ascii_a_long_error_is_not_cut_inside_a_character() {
    let db = encoded_in("SQL_ASCII").await;
    let (old, new) = (db.orders(StreamConfig::default()).await, db.client.stream::<u64>("new"));
    new.register(StreamConfig::default()).await.unwrap();
    let picky = "CREATE FUNCTION picky(jsonb) RETURNS jsonb LANGUAGE plpgsql \
                 AS $$ BEGIN RAISE 'no %', repeat('☕', 200); END $$";
    run(&db.sql().await, picky).await;
    old.cutover().open("new").convert("picky").await.unwrap();
    old.produce(&1).await.unwrap();
    assert_eq!(stored(&old).await, [1]);
    old.cutover().status().await.unwrap();
}

#[tokio::test]
async fn an_encoding_that_cannot_hold_all_text_is_refused_at_the_start() {
    let db = encoded_in("LATIN1").await;
    let orders = db.client.stream::<u64>("orders");
    for error in [
        failure(orders.register(StreamConfig::default())).await,
        failure(Client::builder().migrate(&db.url)).await,
    ] {
        assert_eq!(error.code(), Code::InvalidSetting);
        assert!(error.cause().contains("LATIN1") && error.next_step().contains("UTF8"), "{error}");
    }
    let schemas = "SELECT count(*) FROM pg_namespace WHERE nspname = 'respool'";
    assert_eq!(number(&db.sql().await, schemas).await, 0);
}

/// conda-forge builds PostgreSQL 14 without lz4, so `.ci/run` takes both branches.
#[tokio::test]
async fn chunks_are_compressed_with_the_best_that_the_server_has() {
    let db = Db::new().await;
    let texts = db.client.stream::<String>("texts");
    texts.register(StreamConfig::default()).await.unwrap();
    texts.produce(&"again ".repeat(10_000)).await.unwrap();
    let query = "SELECT pg_column_compression(body), 'lz4' = ANY (enumvals) \
                 FROM respool.chunks, pg_settings WHERE name = 'default_toast_compression'";
    let row = db.sql().await.query_one(query, &[]).await.unwrap();
    assert_eq!(row.get::<_, &str>(0), if row.get(1) { "lz4" } else { "pglz" });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn acknowledgements_survive_a_crash_with_synchronous_commit_off() {
    let builder = Server::builder().setting("synchronous_commit", "off");
    let server = builder.setting("wal_writer_delay", "10s").start().unwrap();
    let db = Db::at(server.url()).await;
    let orders = db.orders(StreamConfig::default()).await;
    let crash = || block_in_place(|| server.crash().and_then(|()| server.restart()).unwrap());

    let group = indexer(&orders, GroupConfig::default()).await;
    insist(&orders, 1..=5).await;
    crash();
    assert_eq!(payloads(&consume_all(&group).await), numbers(1..=5));
    crash();
    assert_eq!(payloads(&consume_all(&group).await), [0; 0]);
}

#[tokio::test]
async fn a_produce_that_keeps_timing_out_says_why_and_stores_nothing() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let locker = db.sql().await;
    produce(&orders, [1]).await;
    run(&locker, "BEGIN; LOCK respool.chunks IN SHARE MODE").await;

    let impatient = with_defaults(db.url.clone(), &["lock_timeout = '20ms'"]).await;
    let impatient = impatient.client.stream::<u64>("orders");
    let error = failure(impatient.produce(&2)).await;
    assert!(error.code() == Code::Unavailable && error.cause().contains("lock timeout"), "{error}");
    run(&locker, "COMMIT").await;
    insist(&impatient, [3]).await;
    assert_eq!(stored(&orders).await, [1, 3]);
}

#[tokio::test]
async fn a_backlog_is_drained_in_pieces_that_fit_the_statement_timeout() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    // Draining it all at once takes over twice the timeout, on any machine.
    let slow_backlog = "
        SELECT respool.produce('orders', to_jsonb(n), 'key') FROM generate_series(1, 12000) n;
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_sleep(count(*) / 10000.0) FROM taken;
            RETURN NULL;
        END $$;
        CREATE TRIGGER dawdle AFTER DELETE ON respool.inbox REFERENCING OLD TABLE AS taken
        EXECUTE FUNCTION dawdle()";
    run(&db.sql().await, slow_backlog).await;

    let hurried = with_defaults(db.url.clone(), &["statement_timeout = '500ms'"]).await;
    insist(&hurried.client.stream("orders"), [12_001]).await;
    assert_eq!(stored(&orders).await, numbers(1..=12_001));
}

#[tokio::test]
async fn a_read_only_server_refuses_clearly_and_the_same_clients_go_on_afterwards() {
    let server = Server::temporary().unwrap();
    let db = Db::at(server.url()).await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    let group = indexer(&orders, GroupConfig::default()).await;
    insist(&orders, 1..=3).await;
    let member = Member::start(&group);
    member.sees(3).await;
    let straggler = db.sql().await;
    run(&straggler, "BEGIN; SELECT respool.produce('orders', '4', 'key')").await;

    reconfigure(&sql, "default_transaction_read_only", "on").await;
    let late = Db::at(server.url()).await.client.stream::<u64>("orders");
    for error in [failure(late.produce(&0)).await, failure(late.group("indexer").pause()).await] {
        assert!(
            error.code() == Code::Unavailable && error.cause().contains("read-only"),
            "{error}"
        );
    }
    assert_eq!(soon(stored(&late)).await, [1, 2, 3]);
    run(&straggler, "COMMIT").await;

    reconfigure(&sql, "default_transaction_read_only", "off").await;
    insist(&orders, [5]).await;
    insist(&late, [6]).await;
    until_idle(&group).await;
    assert_eq!(payloads(&member.stop().await), numbers(1..=6));
}

/// Compiling one query for a client's routing took seconds, each time.
#[tokio::test]
async fn no_call_is_compiled_where_the_server_would() {
    let db = with_defaults(Db::new().await.url, &["jit = on"]).await;
    let sql = db.sql().await;
    run(&sql, "CREATE FUNCTION respool.jit() RETURNS text RETURN current_setting('jit')").await;
    let row = sql.query_one("CALL respool.run('jit', '{}', NULL)", &[]).await.unwrap();
    assert_eq!(row.get::<_, &str>(0), r#""off""#);
}
