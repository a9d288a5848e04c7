//! Small chunks are joined, and nobody who reads, copies or plans can tell.

use respool::{Draft, GroupConfig, Message, Position, Raw, Restart, Stream, StreamConfig};

use crate::links::standby::fixture::{Pair, apply, policy, stored};
use crate::support::tools::{blobs, next_number, noise, number, read_all, run};
use crate::support::{Db, consume_all, id, indexer, payloads, soon};

/// Two shares, so that 128 messages are worth repacking.
fn two_shares() -> StreamConfig {
    StreamConfig::default().shares(2)
}

async fn trickle(stream: &Stream<u64>, numbers: impl IntoIterator<Item = u64>) {
    for n in numbers {
        stream.produce(&n).key(format!("key-{}", n % 7)).await.unwrap();
    }
}

async fn repack(db: &Db) {
    let report = db.client.upkeep().await.unwrap();
    assert!(report.chunks_repacked > 0 && report.problems.is_empty(), "{report:?}");
}

async fn contents(stream: &Stream<u64>) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let parts =
        |m: Message<u64>| (m.id(), m.share(), m.time(), m.key().map(str::to_owned), *m.payload());
    read_all(stream).await.into_iter().map(parts).collect()
}

#[tokio::test]
async fn a_trickle_takes_little_more_room_than_the_same_messages_in_bulk() {
    let order = |n| {
        let text = format!(
            r#"{{"order":{n},"token":"{}","status":"placed","currency":"EUR","items":[{{"sku":"A-{}","quantity":1}}],"note":"Leave it at the door."}}"#,
            hex::encode(&noise(n, 24).0),
            n % 100,
        );
        Raw::new(text.into_bytes())
    };
    let orders = Vec::from_iter((0..2000).map(order));
    let mut sizes = Vec::new();
    for batch_size in [1000, 1] {
        let (_server, db) = Db::alone().await;
        let (stream, sql) = (blobs(&db, StreamConfig::default()).await, db.sql().await);
        for (n, batch) in orders.chunks(batch_size).enumerate() {
            let drafts = (n..).zip(batch).map(|(n, raw)| Draft::new(raw).key((n % 50).to_string()));
            stream.produce_batch(drafts).await.unwrap();
        }
        db.client.upkeep().await.unwrap();
        run(&sql, "VACUUM FULL respool.chunks").await;
        sizes.push(number(&sql, "SELECT pg_total_relation_size('respool.chunks')").await);
    }
    assert!(sizes[1] < sizes[0] * 3 / 2, "{sizes:?}");
}

#[tokio::test]
async fn readers_groups_and_saved_plans_go_on() {
    let db = Db::new().await;
    let orders = db.orders(two_shares()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    trickle(&orders, 1..=60).await;
    soon(group.consume(|_| async { Ok(()) }).max_messages(50)).await.unwrap();
    let saved = group.rewind(id(21)).await.unwrap().save();
    let mut reader = orders.read(Position::Earliest).follow().await.unwrap();
    trickle(&orders, 61..=200).await;
    let before = contents(&orders).await;

    repack(&db).await;
    assert_eq!(number(&db.sql().await, "SELECT count(*) FROM respool.chunks").await, 2);
    assert_eq!(contents(&orders).await, before);
    trickle(&orders, 201..=205).await;
    for n in 1..=205 {
        assert_eq!(next_number(&mut reader).await, n);
    }
    let applied = soon(db.client.load_plan(&saved).await.unwrap().apply()).await.unwrap();
    assert_eq!(applied.record().impact.repeat, 30);
    assert_eq!(payloads(&consume_all(&group).await), Vec::from_iter(21..=205));
}

#[tokio::test]
async fn a_fetch_that_goes_on_from_within_a_joined_chunk_misses_nothing() {
    let db = Db::new().await;
    trickle(&db.orders(StreamConfig::default().shares(1)).await, 1..=70).await;
    repack(&db).await;
    trickle(&db.client.stream("orders"), [71]).await;
    let fetch = "SELECT min(first_id) FROM respool.fetch(1, '{11}', 1, NULL, NULL, 11, '{10}')";
    assert_eq!(number(&db.sql().await, fetch).await, 1);
}

#[tokio::test]
async fn a_mirror_a_fork_and_a_failback_may_all_lie_within_joined_chunks() {
    let pair = Pair::with(two_shares()).await;
    pair.group("indexer", GroupConfig::default(), policy(Restart::Early)).await;
    trickle(&pair.orders, 1..=50).await;
    pair.mirror().await;
    trickle(&pair.orders, 51..=150).await;
    repack(&pair.primary).await;
    trickle(&pair.orders, 151..=170).await;
    pair.mirror().await;
    repack(&pair.standby).await;
    assert_eq!(contents(&pair.copy).await, contents(&pair.orders).await);

    trickle(&pair.orders, 171..=300).await;
    repack(&pair.primary).await;
    apply(pair.unplanned()).await;
    assert_eq!(soon(pair.reconcile().await.recover()).await.unwrap().appended, 130);
    soon(pair.standby.client.mirror(&pair.primary.client).once()).await.unwrap();
    assert_eq!(stored(&pair.orders).await, Vec::from_iter(1..=300));
    assert_eq!(contents(&pair.orders).await, contents(&pair.copy).await);
}

#[tokio::test]
async fn a_backfill_may_begin_within_a_joined_chunk() {
    for shares in [2, 3] {
        let db = Db::new().await;
        let (orders, new) = (db.orders(two_shares()).await, db.client.stream::<u64>("orders-v2"));
        new.register(StreamConfig::default().shares(shares)).await.unwrap();
        trickle(&orders, 1..=90).await;
        soon(orders.cutover().open("orders-v2")).await.unwrap();
        trickle(&orders, 91..=300).await;
        repack(&db).await;
        soon(orders.cutover().open("orders-v2").backfill()).await.unwrap();
        assert_eq!(stored(&new).await, Vec::from_iter(1..=300));
        let size = "SELECT respool.disk_bytes(2) - respool.size_between(2, 1, 301)";
        assert_eq!(number(&db.sql().await, size).await, 0);
    }
}
