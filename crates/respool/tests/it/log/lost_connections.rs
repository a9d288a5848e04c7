//! After a lost connection a producer knows whether its batch is stored, or says that it cannot.

use std::time::Duration;

use respool::{Client, Code, Draft, MessageId, Position, Stream, StreamConfig};
use tokio::sync::oneshot;

use crate::support::proxy::{Fault, Proxy};
use crate::support::tools::{next_number, number, numbers, run, until_blocked};
use crate::support::{Db, SERVER, soon};

const APPEND: &str = "respool.append";

/// `orders`, and the same through a proxy.
async fn two_ways_in(db: &Db) -> (Stream<u64>, Proxy, Stream<u64>) {
    let orders = db.orders(StreamConfig::default()).await;
    let proxy = Proxy::before(db).await;
    let builder = Client::builder().upkeep_every(None).max_connections(1);
    let proxied = builder.connect(&proxy.url).await.unwrap().stream("orders");
    (orders, proxy, proxied)
}

#[tokio::test]
async fn a_batch_is_stored_once_whether_the_request_or_the_answer_is_lost() {
    for fault in [Fault::LoseRequest, Fault::LoseAnswer] {
        let db = Db::new().await;
        let (orders, proxy, proxied) = two_ways_in(&db).await;
        orders.produce(&1).await.unwrap();

        let sprung = proxy.on(APPEND, fault);
        let receipt = soon(proxied.produce_batch(&[2, 3])).await.unwrap();
        soon(sprung).await.unwrap();
        assert_eq!((receipt.produced, receipt.first_id), (2, Some(MessageId::new(2))));
        assert_eq!(numbers(&orders).await, [1, 2, 3]);
    }
}

#[tokio::test]
async fn a_lost_answer_does_not_make_a_message_its_own_duplicate() {
    let db = Db::new().await;
    let (orders, proxy, proxied) = two_ways_in(&db).await;
    let sprung = proxy.on(APPEND, Fault::LoseAnswer);
    let receipt = soon(proxied.produce_batch([Draft::new(&1).idempotency_key("a")])).await.unwrap();
    soon(sprung).await.unwrap();
    assert_eq!((receipt.produced, receipt.duplicates), (1, 0));
    assert_eq!(orders.status().await.unwrap().duplicates, 0);
}

#[tokio::test]
async fn a_lost_answer_still_tells_which_delayed_messages_were_duplicates() {
    let db = Db::new().await;
    let (orders, proxy, proxied) = two_ways_in(&db).await;
    let later = |key| Draft::new(&1).idempotency_key(key).delay(Duration::from_secs(3600));
    orders.produce_batch([later("a")]).await.unwrap();

    for (keys, expected) in [(["a", "b"], (1, 1, 1)), (["c", "d"], (2, 2, 0))] {
        let sprung = proxy.on(APPEND, Fault::LoseAnswer);
        let receipt = soon(proxied.produce_batch(keys.map(later))).await.unwrap();
        soon(sprung).await.unwrap();
        assert_eq!((receipt.produced, receipt.delayed, receipt.duplicates), expected);
    }
}

#[tokio::test]
async fn a_request_that_was_given_up_cannot_arrive_late() {
    let db = Db::new().await;
    let (orders, proxy, proxied) = two_ways_in(&db).await;
    let (deliver, signal) = oneshot::channel();
    let delivered = proxy.on(APPEND, Fault::DeliverLate(signal));
    soon(proxied.produce(&1)).await.unwrap();

    deliver.send(()).unwrap();
    soon(delivered).await.unwrap();
    assert_eq!(numbers(&orders).await, [1]);
}

#[tokio::test]
async fn a_producer_that_cannot_ask_says_that_the_outcome_is_unknown() {
    let db = Db::new().await;
    let (orders, proxy, proxied) = two_ways_in(&db).await;
    let name: String =
        db.sql().await.query_one("SELECT current_database()::text", &[]).await.unwrap().get(0);
    let admin = Db::at(SERVER.url()).await.sql().await;
    run(&admin, &format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false")).await;

    proxy.on(APPEND, Fault::LoseAnswer);
    let error = soon(proxied.produce(&1)).await.unwrap_err();
    assert_eq!(error.code(), Code::OutcomeUnknown, "{error}");
    assert!(error.next_step().contains("idempotency keys"), "{error}");
    assert_eq!(numbers(&orders).await, [1]);
}

#[tokio::test]
async fn an_error_that_strikes_after_the_commit_is_not_taken_for_a_failure() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    // What a role's statement_timeout or lock_timeout can do to the wake-up's transaction.
    for (payload, state) in [(1, "query_canceled"), (2, "lock_not_available")] {
        let failing = format!(
            "CREATE OR REPLACE FUNCTION respool.announce(_stream_id integer) RETURNS void
             LANGUAGE plpgsql AS 'BEGIN RAISE {state}; END'"
        );
        run(&sql, &failing).await;
        assert_eq!(soon(orders.produce(&payload)).await.unwrap().produced, 1);
    }
    assert_eq!(numbers(&orders).await, [1, 2]);
}

#[tokio::test]
async fn a_producer_whose_session_is_killed_at_the_lock_sends_again() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let (holder, sql) = (db.sql().await, db.sql().await);
    run(&holder, "BEGIN; SELECT respool.lock_stream('orders')").await;
    let kill = async {
        until_blocked(&sql, 1).await;
        let query = "SELECT count(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity \
                     WHERE datname = current_database() AND wait_event_type = 'Lock'";
        assert_eq!(number(&sql, query).await, 1);
        run(&holder, "ROLLBACK").await;
    };
    tokio::join!(soon(orders.produce(&1)), kill).0.unwrap();
    assert_eq!(numbers(&orders).await, [1]);
}

#[tokio::test]
async fn a_reader_goes_on_where_it_was() {
    let db = Db::new().await;
    let (orders, proxy, proxied) = two_ways_in(&db).await;
    orders.produce(&1).await.unwrap();
    let mut reader = proxied.read(Position::Earliest).follow().await.unwrap();
    assert_eq!(next_number(&mut reader).await, 1);

    let sprung = proxy.on("respool.fetch", Fault::LoseAnswer);
    for payload in [2, 3] {
        orders.produce(&payload).await.unwrap();
        assert_eq!(next_number(&mut reader).await, payload);
    }
    soon(sprung).await.unwrap();
}
