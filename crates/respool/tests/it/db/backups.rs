//! Dumping and restoring a database that is in use.

use std::io::Write;
use std::process::Stdio;

use respool::{Delivery, GroupConfig, StreamConfig};
use respool_embedded::Server;
use tokio_postgres::Client as Sql;
use tokio_postgres::error::SqlState;

use super::roles::granted;
use crate::support::tools::{
    AT_ONCE, blobs, ids, noise, number, produce_in_sql, read_all, refusal, run, stored_messages,
    until_due,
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
#[ignore = "long"]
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
async fn a_slow_dump_holds_up_neither_producers_nor_expiry() {
    let db = Db::new().await;
    let sql = db.sql().await;
    let stream = blobs(&db, StreamConfig::default().retention(AT_ONCE)).await;
    let dumped = noise(0, 1 << 20);
    stream.produce(&dumped).await.unwrap();

    // Nobody reads the pipe yet, so the dump stalls with all its locks held.
    let dump = SERVER.command("pg_dump").arg(&db.url).stdout(Stdio::piped()).spawn().unwrap();
    let locks = "SELECT count(*) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
                 WHERE a.datname = current_database() AND application_name = 'pg_dump'
                 AND relation = 'respool.chunks'::regclass";
    eventually(async || number(&sql, locks).await > 0).await;
    for round in 1..=3 {
        until_due(&db).await;
        assert_eq!(soon(db.client.upkeep()).await.unwrap().erased, 1);
        soon(stream.produce(&noise(round, 10))).await.unwrap();
    }

    let dump = dump.wait_with_output().unwrap();
    assert!(dump.status.success());
    let restored = read_all(&restore(&SERVER, &dump.stdout).await.client.stream("blobs")).await;
    assert!(restored.into_iter().map(respool::Message::<respool::Raw>::into_payload).eq([dumped]));
}

/// Dumps the database now, and gives a way to restore that over whatever it holds by then.
fn backed_up(db: &Db) -> impl Fn(&[&str]) {
    let dump = SERVER.command("pg_dump").args(["-Fc", &db.url]).output().unwrap().stdout;
    move |flags| {
        let mut command = SERVER.command("pg_restore");
        command.args(["--clean", "--if-exists", "--exit-on-error", "-d", &db.url]).args(flags);
        let mut restoring = command.stdin(Stdio::piped()).spawn().unwrap();
        restoring.stdin.take().unwrap().write_all(&dump).unwrap();
        assert!(restoring.wait().unwrap().success());
    }
}

#[tokio::test]
async fn a_restore_in_place_leaves_nothing_of_what_came_after_the_dump() {
    let db = Db::new().await;
    produce(&db.orders(StreamConfig::default()).await, 1..=3).await;
    let restore = backed_up(&db);
    blobs(&db, StreamConfig::default()).await.produce(&noise(0, 9)).await.unwrap();
    restore(&[]);

    let db = Db::at(db.url.clone()).await;
    let stream = blobs(&db, StreamConfig::default()).await;
    stream.produce(&noise(1, 9)).await.unwrap();
    assert_eq!(ids(&read_all(&stream).await), [1]);
    assert_eq!(stored_messages(&db.sql().await).await, 4);
}

#[tokio::test]
async fn a_restore_without_rights_gives_no_role_any() {
    let db = Db::new().await;
    indexer(&db.orders(StreamConfig::default()).await, GroupConfig::default()).await;
    let role = granted(&db, &["producer"]).await;
    let name: String =
        role.sql().await.query_one("SELECT current_user::text", &[]).await.unwrap().get(0);
    backed_up(&db)(&["--no-acl"]);

    // As a role that may read all data has it.
    let (owner, sql) = (db.sql().await, role.sql().await);
    run(&owner, &format!("GRANT USAGE ON SCHEMA respool TO {name}")).await;
    let as_consumer = r#"SELECT respool.as_consumer('stream_status', '{"stream": "orders"}')"#;
    for call in
        [as_consumer, "SELECT respool.drain_step('orders')", "SELECT respool.touch_stream(1)"]
    {
        assert_eq!(refusal(&sql, call).await.detail(), Some("permission_denied"), "{call}");
    }
    let unguarded =
        "SELECT count(*) FROM pg_proc WHERE prosecdef AND pronamespace = 'respool'::regnamespace
                     AND prosrc NOT LIKE '%require_closed_definers%'";
    assert_eq!(number(&owner, unguarded).await, 0);

    run(&owner, &format!("SELECT respool.grant('producer', '{name}')")).await;
    produce_in_sql(&sql, 1).await;
    assert_eq!(refusal(&sql, as_consumer).await.code(), &SqlState::INSUFFICIENT_PRIVILEGE);
}
