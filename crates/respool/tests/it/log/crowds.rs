//! A producer that keeps waiting for the stream lock turns to the inbox, with the same promises.

use respool::{Client, Code, Receipt, Stream, StreamConfig};
use tokio::sync::oneshot;

use crate::support::proxy::{Fault, Proxy};
use crate::support::tools::{number, numbers, run, until_blocked};
use crate::support::{Db, soon};

const ENQUEUE: &str = "respool.enqueue";

/// Produces 0, after a long wait for the lock.
pub(crate) async fn wait_for_the_lock(db: &Db, orders: &Stream<u64>) {
    let (holder, sql) = (db.sql().await, db.sql().await);
    run(&holder, "BEGIN; SELECT respool.lock_stream('orders')").await;
    let release = async {
        until_blocked(&sql, 1).await;
        run(&holder, "SELECT pg_sleep(0.01); ROLLBACK").await;
    };
    let produce = orders.produce(&0).idempotency_key(fastrand::u64(..).to_string());
    tokio::join!(soon(produce), release).0.unwrap();
}

/// Calls `attempt` just after the producer has turned to the inbox, until it comes soon enough to
/// find it still there: a producer returns to the lock after a while, and a test may be held up.
async fn while_crowded(
    db: &Db,
    orders: &Stream<u64>,
    mut attempt: impl AsyncFnMut(u64) -> Receipt,
) -> Vec<u64> {
    let mut sent = Vec::new();
    for payload in 1..100 {
        wait_for_the_lock(db, orders).await;
        wait_for_the_lock(db, orders).await;
        sent.push(payload);
        if soon(attempt(payload)).await.first_id.is_none() {
            return sent;
        }
    }
    panic!("the producer never used the inbox");
}

async fn without_zeros(orders: &Stream<u64>) -> Vec<u64> {
    numbers(orders).await.into_iter().filter(|&payload| payload > 0).collect()
}

async fn behind_a_proxy(db: &Db) -> (Proxy, Stream<u64>) {
    let proxy = Proxy::before(db).await;
    let client = Client::builder().upkeep_every(None).connect(&proxy.url).await.unwrap();
    (proxy, client.stream("orders"))
}

#[tokio::test]
async fn a_message_keeps_its_parts_and_its_order_through_the_inbox() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let produce = async |n| orders.produce(&n).key("ké").header("a", "b").await.unwrap();
    let mut sent = while_crowded(&db, &orders, produce).await;
    assert_eq!(number(&db.sql().await, "SELECT count(*) FROM respool.inbox").await, 1);

    // A batch and an idempotency key need the lock, and overtake nothing.
    assert!(orders.produce_batch(&[100]).await.unwrap().first_id.is_some());
    for duplicates in [0, 1] {
        assert_eq!(orders.produce(&101).idempotency_key("i").await.unwrap().duplicates, duplicates);
    }
    sent.extend([100, 101]);
    assert_eq!(without_zeros(&orders).await, sent);
    let queued = crate::support::tools::read_all(&orders).await.into_iter().nth_back(2).unwrap();
    assert_eq!((queued.key(), &*queued.headers()["a"]), (Some("ké"), "b"));
}

#[tokio::test]
async fn a_message_is_stored_once_whether_the_request_or_the_answer_is_lost() {
    for loses_answer in [false, true] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default()).await;
        let (proxy, proxied) = behind_a_proxy(&db).await;
        let produce = async |n| {
            proxy.on(ENQUEUE, if loses_answer { Fault::LoseAnswer } else { Fault::LoseRequest });
            proxied.produce(&n).await.unwrap()
        };
        let sent = while_crowded(&db, &proxied, produce).await;
        assert_eq!(without_zeros(&orders).await, sent);
    }
}

#[tokio::test]
async fn a_request_that_was_given_up_is_dropped_if_it_arrives_late() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let (proxy, proxied) = behind_a_proxy(&db).await;
    let produce = async |n| {
        let (deliver, signal) = oneshot::channel();
        let delivered = proxy.on(ENQUEUE, Fault::DeliverLate(signal));
        let receipt = proxied.produce(&n).await.unwrap();
        if receipt.first_id.is_none() {
            deliver.send(()).unwrap();
            delivered.await.unwrap();
        }
        receipt
    };
    let sent = while_crowded(&db, &proxied, produce).await;
    assert_eq!(number(&db.sql().await, "SELECT count(*) FROM respool.inbox").await, 2);
    assert_eq!(without_zeros(&orders).await, sent);
}

#[tokio::test]
async fn a_request_is_known_after_it_has_been_drained() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    db.client.stream::<u64>("twin").register(StreamConfig::default()).await.unwrap();
    // In a window, one append takes the rows of both streams.
    soon(orders.cutover().open("twin")).await.unwrap();
    let enqueue =
        "SELECT respool.enqueue(name, revision::text, id, '{NULL}', '{NULL}', '{NULL}', '{1}')
                   FROM respool.streams";
    run(&sql, enqueue).await;
    let known = "SELECT count(respool.resolve_append(name, id)) FROM respool.streams";
    for _ in 0..2 {
        assert_eq!(number(&sql, known).await, 2);
        assert_eq!(numbers(&orders).await, [1, 1]);
    }
}

#[tokio::test]
async fn a_lowered_limit_holds_in_the_inbox() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    while_crowded(&db, &orders, async |n| orders.produce(&n).await.unwrap()).await;
    orders.configure(|config| config.max_message_bytes(2)).await.unwrap();
    assert_eq!(orders.produce(&100).await.unwrap_err().code(), Code::TooLarge);
}
