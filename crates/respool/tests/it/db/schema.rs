//! Installing the schema, and which clients it serves.

use futures_util::future::join_all;
use respool::{Client, Code, GroupConfig, StreamConfig};

use crate::support::tools::{
    AT_ONCE, kill_at_the_gate, number, numbers, run, stored_messages, until_blocked, until_due,
};
use crate::support::{Db, consume_all, indexer, payloads, produce, soon};

#[tokio::test]
async fn twenty_clients_install_the_schema_once_though_one_is_killed_at_it() {
    let db = Db::empty().await;
    let (gate, sql) = (db.sql().await, db.sql().await);
    // Stops the installer after its tables, at its first function.
    let trigger = "
        CREATE FUNCTION wait_at_the_gate() RETURNS event_trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); END';
        CREATE EVENT TRIGGER gate ON ddl_command_end WHEN TAG IN ('CREATE FUNCTION')
        EXECUTE FUNCTION wait_at_the_gate()";
    run(&gate, trigger).await;
    run(&gate, "BEGIN; SELECT pg_advisory_xact_lock(1)").await;

    let start = async |n: u64| {
        let orders = Db::at(db.url.clone()).await.client.stream::<u64>("orders");
        orders.register(StreamConfig::default()).await?;
        orders.produce(&n).await
    };
    let kill = async {
        until_blocked(&sql, 20).await;
        kill_at_the_gate(&sql).await;
        run(&gate, "COMMIT").await;
    };
    let (results, ()) = tokio::join!(soon(join_all((0..20).map(&start))), kill);

    let failures = Vec::from_iter(results.into_iter().filter_map(Result::err));
    assert!(matches!(&failures[..], [one] if one.code() == Code::Unavailable), "{failures:?}");
    assert_eq!(numbers(&db.client.stream("orders")).await.len(), 19);
    let version = Client::builder().migrate(&db.url).await.unwrap();
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.migrations").await, u64::from(version));
}

#[tokio::test]
async fn connecting_installs_nothing() {
    let db = Db::empty().await;
    let sql = db.sql().await;
    for _before_and_after_an_empty_schema in 0..2 {
        let error = db.client.stream::<u64>("orders").produce(&1).await.unwrap_err();
        assert_eq!(error.code(), Code::NotInstalled);
        assert!(db.client.stream_names().await.unwrap().is_empty());
        run(&sql, "CREATE SCHEMA IF NOT EXISTS respool").await;
    }
    let tables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'respool'";
    assert_eq!(number(&sql, tables).await, 0);
}

#[tokio::test]
async fn an_older_schema_is_upgraded_only_by_migrate() {
    let db = Db::empty().await;
    let sql = db.sql().await;
    let version_0 = "CREATE SCHEMA respool;
        CREATE TABLE respool.migrations AS SELECT 0 AS version, 0 AS oldest_client";
    run(&sql, version_0).await;
    let orders = db.client.stream::<u64>("orders");
    for error in [
        Client::connect(&db.url).await.unwrap_err(),
        orders.register(StreamConfig::default()).await.unwrap_err(),
    ] {
        assert_eq!(error.code(), Code::SchemaMismatch);
        assert!(error.next_step().contains("Migrate the schema"), "{error}");
    }
    Client::builder().migrate(&db.url).await.unwrap();
    assert!(orders.register(StreamConfig::default()).await.unwrap().created);
}

#[tokio::test]
async fn a_newer_schema_is_left_alone_and_serves_the_clients_that_it_names() {
    let db = Db::empty().await;
    db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    let newer = "INSERT INTO respool.migrations VALUES (99, 1);
        CREATE OR REPLACE FUNCTION respool.stream_names() RETURNS text[] RETURN ARRAY['newer']";
    run(&sql, newer).await;

    assert_eq!(Client::builder().migrate(&db.url).await.unwrap(), 99);
    let rolled_back = Db::at(db.url.clone()).await;
    rolled_back.orders(StreamConfig::default()).await.produce(&1).await.unwrap();
    assert_eq!(rolled_back.client.stream_names().await.unwrap(), ["newer"]);

    run(&sql, "INSERT INTO respool.migrations VALUES (100, 99)").await;
    let error = Client::connect(&db.url).await.unwrap_err();
    assert_eq!(error.code(), Code::SchemaMismatch);
    assert!(error.next_step().starts_with("Upgrade respool"), "{error}");
}

#[tokio::test]
async fn migrating_a_current_schema_keeps_its_messages_and_waits_for_no_transaction() {
    let db = Db::empty().await;
    let sql = db.sql().await;
    run(&sql, &Client::builder().migration_sql().unwrap()).await;
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.streams").await, 0);
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce(&1).await.unwrap();

    // What a handler holds that has produced and committed within its open transaction.
    run(&sql, "BEGIN; LOCK respool.inbox, respool.progress IN ROW EXCLUSIVE MODE").await;
    soon(Client::builder().migrate(&db.url)).await.unwrap();
    assert_eq!(numbers(&orders).await, [1]);
}

#[tokio::test]
async fn a_schema_of_another_name_is_a_world_of_its_own() {
    let db = Db::empty().await;
    let mut sql = db.sql().await;
    // A reserved word, so every use must be quoted.
    let client = Client::builder().schema("order").connect(&db.url).await.unwrap();
    let orders = client.stream::<u64>("orders");
    orders.register(StreamConfig::default()).await.unwrap();
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=2).await;
    let mut transaction = sql.transaction().await.unwrap();
    orders.produce(&3).within(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();
    run(&sql, r#"SELECT "order".produce('orders', '4')"#).await;
    assert_eq!(payloads(&consume_all(&group).await), [1, 2, 3, 4]);
    assert_eq!(number(&sql, r#"SELECT count(*) FROM "order".read('orders')"#).await, 4);
    assert!(db.client.stream_names().await.unwrap().is_empty());

    db.orders(StreamConfig::default().retention(AT_ONCE)).await.produce(&5).await.unwrap();
    until_due(&db).await;
    db.client.upkeep().await.unwrap();
    assert_eq!(numbers(&orders).await, [1, 2, 3, 4]);
    orders.delete().await.unwrap();
    assert_eq!(stored_messages(&sql).await, 0);
}

#[tokio::test]
async fn a_schema_name_that_is_not_plain_is_refused() {
    for name in ["", "Mixed", "a\"b", "a.b", "pg_mine", &"x".repeat(64)] {
        let error = Client::builder().schema(name).migration_sql().unwrap_err();
        assert_eq!(error.code(), Code::InvalidName, "{name}");
    }
}

#[tokio::test]
async fn the_printed_migration_runs_inside_its_callers_transaction() {
    let db = Db::empty().await;
    let (sql, script) = (db.sql().await, Client::builder().migration_sql().unwrap());
    let tables = "SELECT count(*) FROM pg_tables WHERE tablename IN ('before', 'streams', 'after')";
    for (end, left) in [("ROLLBACK", 0), ("COMMIT", 3)] {
        for statement in ["BEGIN", "CREATE TABLE before ()", &script, "CREATE TABLE after ()", end]
        {
            run(&sql, statement).await;
        }
        assert_eq!(number(&sql, tables).await, left);
    }
}
