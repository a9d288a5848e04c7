//! A repeat of an idempotency key within its window is dropped and counted.

use std::time::Duration;

use futures_util::future::try_join_all;
use respool::{Code, Draft, MessageId, StreamConfig};

use crate::support::tools::{ids, number, numbers, read_all, refusal, run};
use crate::support::{Db, eventually, soon};

fn keyed<'a>(pairs: &'a [(u64, &'a str)]) -> impl Iterator<Item = Draft<'a, u64>> {
    pairs.iter().map(|(payload, key)| Draft::new(payload).idempotency_key(*key))
}

#[tokio::test]
async fn a_direct_produce_reports_its_duplicates() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce(&1).idempotency_key("a").await.unwrap();

    let mixed = keyed(&[(2, "a"), (3, "b"), (4, "b"), (5, "c")]).chain([Draft::new(&6)]);
    let receipt = orders.produce_batch(mixed).await.unwrap();
    assert_eq!((receipt.produced, receipt.duplicates), (3, 2));
    assert_eq!(receipt.first_id, Some(MessageId::new(2)));
    let receipt = orders.produce_batch(keyed(&[(7, "b"), (8, "c")])).await.unwrap();
    assert_eq!((receipt.produced, receipt.duplicates, receipt.first_id), (0, 2, None));

    assert_eq!(numbers(&orders).await, [1, 3, 5, 6]);
    assert_eq!(ids(&read_all(&orders).await), [1, 2, 3, 4]);
    assert_eq!(orders.status().await.unwrap().duplicates, 4);
}

#[tokio::test]
async fn a_transactional_duplicate_is_accepted_then_dropped_and_counted() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce(&1).idempotency_key("a").await.unwrap();
    let mut sql = db.sql().await;
    let mut transaction = sql.transaction().await.unwrap();
    let batch = orders.produce_batch(keyed(&[(2, "a"), (3, "b"), (4, "b")]));
    batch.within(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();

    // The key `b` is still in the inbox.
    assert_eq!(orders.produce(&5).idempotency_key("b").await.unwrap().duplicates, 1);
    run(&sql, "SELECT respool.produce('orders', '6', idempotency_key => 'a')").await;
    assert_eq!(numbers(&orders).await, [1, 3]);
    assert_eq!(orders.status().await.unwrap().duplicates, 4);
}

#[tokio::test]
async fn an_open_transaction_does_not_block_others_with_its_key() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let (first, second) = (db.sql().await, db.sql().await);
    run(&first, "BEGIN; SELECT respool.produce('orders', '1', idempotency_key => 'a')").await;
    run(&second, "BEGIN; SELECT respool.produce('orders', '2', idempotency_key => 'a')").await;
    assert_eq!(soon(orders.produce(&3).idempotency_key("a")).await.unwrap().produced, 1);

    run(&first, "COMMIT").await;
    run(&second, "ROLLBACK").await;
    assert_eq!(numbers(&orders).await, [3]);
    assert_eq!(orders.status().await.unwrap().duplicates, 1);
}

#[tokio::test]
async fn of_racing_producers_exactly_one_stores_each_key() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let payloads = Vec::from_iter(0..200_u64);
    let draft = |n| Draft::<u64>::new(n).idempotency_key(n.to_string());
    let batches = (1..=8).map(|k| orders.produce_batch(payloads[..k * 25].iter().map(draft)));
    let singles = payloads.iter().map(|n| orders.produce(n).idempotency_key(n.to_string()));
    let calls = batches.map(IntoFuture::into_future).chain(singles.map(IntoFuture::into_future));
    let receipts = soon(try_join_all(calls)).await.unwrap();

    assert_eq!(receipts.iter().map(|receipt| receipt.produced).sum::<u64>(), 200);
    assert_eq!(receipts.iter().map(|receipt| receipt.duplicates).sum::<u64>(), 900);
    assert_eq!(orders.status().await.unwrap().duplicates, 900);
    let mut stored = numbers(&orders).await;
    stored.sort_unstable();
    assert_eq!(stored, payloads);
}

#[tokio::test]
async fn a_key_is_forgotten_after_its_window_and_belongs_to_one_stream() {
    let db = Db::new().await;
    let window = Duration::from_millis(50);
    let orders = db.orders(StreamConfig::default().idempotency_window(window)).await;
    let refunds = db.client.stream::<u64>("refunds");
    refunds.register(StreamConfig::default()).await.unwrap();
    refunds.produce(&1).idempotency_key("a").await.unwrap();
    assert_eq!(orders.produce(&1).idempotency_key("a").await.unwrap().produced, 1);

    // Repeats do not extend the window, or this would never end.
    eventually(async || orders.produce(&2).idempotency_key("a").await.unwrap().produced == 1).await;
    let sql = db.sql().await;
    eventually(async || {
        db.client.upkeep().await.unwrap();
        number(&sql, "SELECT count(*) FROM respool.idempotency_keys").await == 1
    })
    .await;
    assert_eq!(refunds.produce(&2).idempotency_key("a").await.unwrap().duplicates, 1);
}

#[tokio::test]
async fn a_blank_key_is_refused_alike_by_the_library_and_by_sql() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    let spaces: String = ('\0'..=char::MAX).filter(|c| c.is_whitespace()).collect();
    for blank in ["", " ", &spaces] {
        let error = orders.produce(&1).idempotency_key(blank).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidMessage);
        let produce =
            format!("SELECT respool.produce('orders', '1', idempotency_key => '{blank}')");
        assert_eq!(refusal(&sql, &produce).await.detail(), Some("invalid_message"));
    }
    orders.produce(&2).key("").idempotency_key(" a ").await.unwrap();
    run(&sql, "SELECT respool.produce('orders', '3', '', idempotency_key => ' b ')").await;
    assert_eq!(numbers(&orders).await, [2, 3]);
}
