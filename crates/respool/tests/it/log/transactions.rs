//! What a caller's transaction produces arrives if it commits, and nobody waits for it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use respool::{Code, Delivery, Draft, Group, GroupConfig, Position, StreamConfig};
use sqlx::Connection;
use tokio::sync::{Notify, mpsc};

use crate::support::tools::{ids, next_number, numbers, produce_in_sql, read_all, run};
use crate::support::{Db, consume_all, eventually, indexer, payloads, soon};

#[tokio::test]
async fn a_tokio_postgres_transaction_produces_only_if_it_commits() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let mut sql = db.sql().await;

    let mut rolled_back = sql.transaction().await.unwrap();
    orders.produce(&1).within(&mut rolled_back).await.unwrap();
    rolled_back.rollback().await.unwrap();

    let mut committed = sql.transaction().await.unwrap();
    orders.produce_batch(&[2, 3]).within(&mut committed).await.unwrap();
    let mut savepoint = committed.savepoint("attempt").await.unwrap();
    orders.produce(&4).within(&mut savepoint).await.unwrap();
    savepoint.rollback().await.unwrap();
    orders.produce(&5).within(&mut committed).await.unwrap();
    assert!(numbers(&orders).await.is_empty());
    committed.commit().await.unwrap();
    assert_eq!(numbers(&orders).await, [2, 3, 5]);
}

#[tokio::test]
async fn an_sqlx_transaction_produces_only_if_it_commits() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().max_message_bytes(3)).await;
    let mut connection = sqlx::PgConnection::connect(&db.url).await.unwrap();

    let mut rolled_back = connection.begin().await.unwrap();
    orders.produce(&1).within(&mut rolled_back).await.unwrap();
    let error = orders.produce(&1000).within(&mut rolled_back).await.unwrap_err();
    assert_eq!(error.code(), Code::TooLarge, "{error}");
    rolled_back.rollback().await.unwrap();

    let error = orders.produce(&1).within(&mut connection).await.unwrap_err();
    assert!(error.cause().contains("in no transaction"), "{error}");

    let mut committed = connection.begin().await.unwrap();
    orders.produce(&2).within(&mut committed).await.unwrap();
    orders.produce_batch(&[3, 4]).within(&mut *committed).await.unwrap();
    committed.commit().await.unwrap();
    assert_eq!(numbers(&orders).await, [2, 3, 4]);
}

#[tokio::test]
async fn a_transaction_that_stays_open_is_overtaken_and_still_arrives() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let mut reader = orders.read(Position::Earliest).follow().await.unwrap();
    let (slow, quick) = (db.sql().await, db.sql().await);

    run(&slow, "BEGIN; SAVEPOINT nested").await;
    produce_in_sql(&slow, 1).await;
    produce_in_sql(&quick, 2).await;
    assert_eq!(next_number(&mut reader).await, 2);
    soon(orders.produce(&3).key("key")).await.unwrap();
    assert_eq!(next_number(&mut reader).await, 3);
    run(&slow, "COMMIT").await;
    assert_eq!(next_number(&mut reader).await, 1);

    let messages = read_all(&orders).await;
    assert_eq!(ids(&messages), [1, 2, 3]);
    assert!(messages.is_sorted_by_key(|message| message.time()));
}

#[tokio::test]
async fn an_unrelated_open_transaction_here_or_in_another_database_delays_nothing() {
    let (db, elsewhere) = (Db::new().await, Db::new().await);
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    let open = [db.sql().await, elsewhere.sql().await];
    for sql in &open {
        run(sql, "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE unrelated AS SELECT 1").await;
    }

    let (sender, mut arrivals) = mpsc::unbounded_channel();
    let handler = |delivery: Delivery<u64>| {
        sender.send(*delivery.payload()).unwrap();
        async { Ok(()) }
    };
    let sql = db.sql().await;
    let traffic = async {
        for n in 0..3 {
            produce_in_sql(&sql, n).await;
            assert_eq!(arrivals.recv().await, Some(n));
            orders.produce(&n).await.unwrap();
            assert_eq!(arrivals.recv().await, Some(n));
        }
    };
    assert_eq!(soon(group.consume(handler).until(traffic)).await.unwrap().handled, 6);
}

/// Follows the stream until `stop`, and returns what arrived.
async fn tail(group: &Group<u64>, stop: &Notify) -> Vec<u64> {
    let seen = Mutex::new(Vec::new());
    let handler = |delivery: Delivery<u64>| {
        seen.lock().unwrap().push(*delivery.payload());
        async { Ok(()) }
    };
    group.consume(handler).until(stop.notified()).await.unwrap();
    seen.into_inner().unwrap()
}

fn by_producer(numbers: impl IntoIterator<Item = u64>) -> BTreeMap<u64, Vec<u64>> {
    let mut producers = BTreeMap::<_, Vec<_>>::new();
    numbers.into_iter().for_each(|n| producers.entry(n / 1000).or_default().push(n));
    producers
}

#[tokio::test]
async fn of_sixteen_producers_exactly_what_commits_arrives_in_each_keys_order() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let (tailing, replaying) = (orders.group("tailing"), orders.group("replaying"));
    tailing.register(GroupConfig::default()).await.unwrap();
    replaying.register(GroupConfig::default()).await.unwrap();

    let producer = async |producer: u64| {
        let (mut sql, mut rng) = (db.sql().await, fastrand::Rng::with_seed(producer));
        let mut committed = Vec::new();
        for round in 0..40 {
            let pair = [0, 1].map(|n| producer * 1000 + round * 2 + n);
            let batch =
                orders.produce_batch(pair.iter().map(|n| Draft::new(n).key(producer.to_string())));
            if rng.u8(..4) == 0 {
                batch.await.unwrap();
                committed.extend(pair);
                continue;
            }
            let mut transaction = sql.transaction().await.unwrap();
            batch.within(&mut transaction).await.unwrap();
            tokio::time::sleep(Duration::from_millis(rng.u64(..20))).await;
            if rng.u8(..3) > 0 {
                transaction.commit().await.unwrap();
                committed.extend(pair);
            }
        }
        committed
    };
    let stop = Notify::new();
    let producing = async {
        let committed = join_all((0..16).map(&producer)).await.concat();
        eventually(async || tailing.status().await.unwrap().unread == 0).await;
        stop.notify_one();
        committed
    };
    let replay = async {
        eventually(async || orders.status().await.unwrap().messages >= 100).await;
        consume_all(&replaying).await;
        replaying.rewind(Position::Earliest).await.unwrap().apply().await.unwrap();
        consume_all(&replaying).await
    };
    let (committed, tailed, mut replayed) =
        soon(async { tokio::join!(producing, tail(&tailing, &stop), replay) }).await;
    replayed.extend(consume_all(&replaying).await);

    assert_eq!(ids(&read_all(&orders).await), Vec::from_iter(1..=committed.len() as u64));
    let committed = by_producer(committed);
    assert_eq!(by_producer(tailed), committed);
    assert_eq!(by_producer(payloads(&replayed)), committed);
}

#[tokio::test]
async fn keyless_messages_take_turns_though_other_appends_come_between() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default().shares(4)).await, db.sql().await);
    for _ in 0..8 {
        run(&sql, "SELECT respool.produce('orders', '1')").await;
        orders.produce(&2).key("key").await.unwrap();
    }
    let mut counts = BTreeMap::new();
    for message in read_all(&orders).await.iter().filter(|message| message.key().is_none()) {
        *counts.entry(message.share()).or_insert(0) += 1;
    }
    assert_eq!(Vec::from_iter(counts.into_values()), [2; 4]);
}
