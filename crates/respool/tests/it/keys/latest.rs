//! Looking keys up, and tables in memory.

use respool::{Code, Delivery, GroupConfig, Message, Position, StreamConfig, StreamKind, Table};

use super::{latest, produce_keyed};
use crate::db::roles::granted;
use crate::links::standby::fixture::{Pair, apply, refused};
use crate::support::tools::{AT_ONCE, column, ids, number, read_all, rest, run, until_due, upkeep};
use crate::support::{Db, eventually, indexer, soon};

fn values(table: &Table<u64>) -> Vec<u64> {
    table.messages().map(|message| message.unwrap().into_payload()).collect()
}

#[tokio::test]
async fn a_lookup_a_table_and_sql_agree_and_a_tombstone_deletes_its_key() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    produce_keyed(&orders, 1..=25).await;
    orders.produce(&99).await.unwrap();
    orders.produce_tombstone("3").await.unwrap();
    run(&db.sql().await, "SELECT respool.produce('orders', NULL, '4', tombstone => true), respool.produce('orders', '26', '6')").await;

    let consumer = granted(&db, &["consumer"]).await;
    let (orders, sql) = (consumer.client.stream::<u64>("orders"), consumer.sql().await);
    for (key, value) in [("1", Some(21)), ("6", Some(26)), ("3", None), ("4", None), ("x", None)] {
        assert_eq!(latest(&orders, key).await, value);
        let query = format!("SELECT payload::text::bigint FROM respool.latest('orders', '{key}')");
        assert_eq!(column(&sql, &query).await, Vec::from_iter(value));
    }
    let expected = [20, 21, 22, 25, 26, 17, 18, 19];
    assert_eq!(values(&orders.table().await.unwrap()), expected);
    assert_eq!(
        column(&sql, "SELECT payload::text::bigint FROM respool.latest('orders') ORDER BY key")
            .await,
        expected
    );
    assert_eq!(
        ids(&rest(orders.read(Position::Earliest).key("1").await.unwrap()).await),
        [1, 11, 21]
    );
    let producer = granted(&db, &["producer"]).await;
    refused(producer.client.stream::<u64>("orders").latest("1").await, Code::PermissionDenied);
}

#[tokio::test]
async fn a_tombstone_reads_as_none_and_is_a_dead_letter_for_a_type_that_cannot_hold_it() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce_tombstone("a").await.unwrap();
    let read = read_all(&db.client.stream::<Option<u64>>("orders")).await;
    assert_eq!((*read[0].payload(), Message::is_tombstone(&read[0])), (None, true));
    let group = indexer(&orders, GroupConfig::default()).await;
    assert_eq!(
        soon(group.consume(async |_: Delivery<u64>| Ok(())).until_idle()).await.unwrap().dead,
        1
    );
}

#[tokio::test]
async fn lookups_on_a_long_stream_get_an_index_and_stay_right_beyond_it() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default().shares(1)).await, db.sql().await);
    orders.produce(&0).key("old").await.unwrap();
    for first in (1..=200).step_by(10) {
        produce_keyed(&orders, first..=first + 9).await;
    }
    let searched =
        "SELECT searched::bigint FROM respool.find_latest(respool.find_stream('orders'), 'old')";
    assert_eq!((latest(&orders, "old").await, number(&sql, searched).await), (Some(0), 21));
    upkeep(&db).await;
    assert_eq!((latest(&orders, "old").await, number(&sql, searched).await), (Some(0), 0));

    produce_keyed(&orders, 201..=201).await;
    assert_eq!((latest(&orders, "1").await, latest(&orders, "2").await), (Some(201), Some(192)));
    run(&sql, "UPDATE respool.key_indexes SET wanted_until = now()").await;
    upkeep(&db).await;
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.latest_keys").await, 0);
}

#[tokio::test]
#[ignore = "long"]
async fn a_table_follows_values_tombstones_erasures_and_expiry() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    produce_keyed(&orders, 1..=4).await;
    let (mut table, snapshot) =
        (orders.table().follow().await.unwrap(), orders.table().await.unwrap());
    produce_keyed(&orders, 11..=11).await;
    soon(table.changed()).await.unwrap();
    orders.produce_tombstone("2").await.unwrap();
    soon(table.catch_up()).await.unwrap();
    assert_eq!((values(&table), values(&snapshot)), (vec![11, 3, 4], vec![1, 2, 3, 4]));
    refused(snapshot.catch_up().await, Code::InvalidSetting);

    soon(orders.erase("3").await.unwrap().apply()).await.unwrap();
    eventually(async || values(&table) == [11, 4]).await;
    orders.configure(|config| config.retention(AT_ONCE)).await.unwrap();
    until_due(&db).await;
    upkeep(&db).await;
    assert_eq!(latest(&orders, "1").await, None);
    eventually(async || table.count().unwrap() == 0).await;
}

#[tokio::test]
async fn a_table_follows_a_failover_and_forgets_what_that_stranded() {
    let pair = Pair::new().await;
    pair.indexer().await;
    produce_keyed(&pair.orders, 1..=2).await;
    pair.mirror().await;
    produce_keyed(&pair.orders, 3..=3).await;
    let table = pair.service().await.stream::<u64>("orders").table().follow().await.unwrap();
    assert_eq!(values(&table), [1, 2, 3]);
    apply(pair.unplanned().force()).await;
    produce_keyed(&pair.copy, 4..=4).await;
    eventually(async || values(&table) == [1, 2, 4]).await;
}

#[tokio::test]
async fn a_table_past_its_limit_fails_every_call_and_a_queue_has_no_values() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    produce_keyed(&orders, 1..=2).await;
    let table = orders.table().max_bytes(1000).follow().await.unwrap();
    produce_keyed(&orders, 3..=10).await;
    eventually(async || table.count().is_err()).await;
    refused(table.get("1"), Code::TooLarge);
    assert_eq!(table.messages().count(), 1);
    refused(orders.table().max_bytes(1000).await, Code::TooLarge);

    let (jobs, queue) =
        (db.client.stream::<u64>("jobs"), StreamConfig::default().kind(StreamKind::Queue));
    refused(jobs.register(queue.clone().compact(true)).await, Code::InvalidSetting);
    jobs.register(queue).await.unwrap();
    refused(jobs.latest("1").await, Code::InvalidSetting);
    refused(jobs.table().await, Code::InvalidSetting);
}
