//! Nobody can keep the stream lock: not a frozen client, and not a caller's transaction.

use futures_util::future::try_join_all;
use respool::{Position, StreamConfig};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::support::proxy::{Fault, Proxy};
use crate::support::tools::{number, numbers, produce_in_sql, refusal, run, until_blocked};
use crate::support::{Db, eventually, soon};

/// Returns once a session has stopped, in the middle of `statement`, to wait for its client.
async fn until_frozen(db: &Db, statement: &str, wait_event: &str) {
    let sql = db.sql().await;
    let query = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
         AND state = 'active' AND query LIKE '%{statement}%' AND wait_event = '{wait_event}'"
    );
    eventually(async || number(&sql, &query).await == 1).await;
}

#[tokio::test]
async fn a_client_that_sends_no_sync_holds_up_nobody() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;

    let ways = [("append", "respool.append"), ("drain", "respool.drain"), ("run", "configure_")];
    for (procedure, request) in ways {
        let proxy = Proxy::before(&db).await;
        let frozen = Db::at(proxy.url.clone()).await.client.stream::<u64>("orders");
        produce_in_sql(&sql, 1).await;
        proxy.on(request, Fault::NoSync);
        let freeze = async {
            match procedure {
                "append" => frozen.produce(&2).await.map(drop),
                "drain" => frozen.read(Position::Head).await.map(drop),
                _ => frozen.configure(|config| config.max_message_bytes(9)).await.map(drop),
            }
        };
        tokio::select! {
            result = freeze => panic!("{procedure} did not freeze: {result:?}"),
            () = until_frozen(&db, procedure, "ClientRead") => {}
        }
        soon(orders.produce(&3)).await.unwrap();
    }
    assert_eq!(numbers(&orders).await, [1, 2, 3, 1, 3, 1, 3]);
}

#[tokio::test]
async fn a_client_that_leaves_its_answer_unread_holds_up_nobody() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let longer_than_any_buffer = "CREATE FUNCTION respool.lock_and_talk() RETURNS text LANGUAGE sql
        AS $$ SELECT repeat((respool.lock_stream('orders')).name, 4 << 20) $$";
    run(&db.sql().await, longer_than_any_buffer).await;

    let proxy = Proxy::before(&db).await;
    let frozen = Db::at(proxy.url.clone()).await.sql().await;
    proxy.on("lock_and_talk", Fault::LeaveUnread);
    let call = "CALL respool.run($1, '{}', NULL)";
    tokio::select! {
        _ = frozen.query_typed(call, &[(&"lock_and_talk", Type::TEXT)]) => panic!("it was read"),
        () = until_frozen(&db, "respool.run", "ClientWrite") => {}
    }
    assert_eq!(soon(orders.produce(&1)).await.unwrap().produced, 1);
}

#[tokio::test]
async fn producers_that_queue_for_the_lock_all_succeed_under_a_serializable_default() {
    let db = Db::new().await;
    let sql = db.sql().await;
    let set_default = "DO $$ BEGIN EXECUTE format(
        'ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database());
        END $$";
    run(&sql, set_default).await;
    let db = Db::at(db.url).await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce(&0).await.unwrap();

    let holder = db.sql().await;
    run(&holder, "BEGIN; SELECT respool.lock_stream('orders')").await;
    let producing = try_join_all([1, 2, 3, 4].map(|n| orders.produce_batch([&n]).into_future()));
    let release = async {
        until_blocked(&sql, 4).await;
        // Committed after any snapshot that the waiting producers could have taken.
        produce_in_sql(&sql, 9).await;
        run(&holder, "COMMIT").await;
    };
    tokio::join!(soon(producing), release).0.unwrap();
    let mut stored = numbers(&orders).await;
    stored[2..].sort_unstable();
    assert_eq!(stored, [0, 9, 1, 2, 3, 4]);
}

#[tokio::test]
async fn what_takes_the_lock_refuses_to_run_in_a_callers_transaction() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    produce_in_sql(&sql, 1).await;
    for call in [
        "respool.drain()",
        r#"respool.run('lock_stream', '{"stream": "orders"}', NULL)"#,
        "respool.append('orders', '', 1, '{}', '{}', '{}', '{}', '{}', '{}', '{}', NULL, 0, NULL, NULL, NULL, NULL, NULL)",
    ] {
        let error = refusal(&sql, &format!("BEGIN; CALL {call}")).await;
        assert_eq!(error.code(), &SqlState::INVALID_TRANSACTION_TERMINATION, "{call}");
        run(&sql, "ROLLBACK").await;
    }
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.inbox").await, 1);
}
