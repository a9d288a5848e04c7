//! Payload versions: upcasting older ones, and waiting with newer ones.

use std::sync::Mutex;

use respool::{
    Batch, Code, Draft, FindingKind, GroupConfig, Message, Ordering, Position, Raw, Stream,
    StreamConfig, StreamKind,
};

use crate::links::standby::fixture::{Member, one_way, refused, sorted};
use crate::support::tools::{
    column, consume_in_sql, findings, next_number, numbers, read_all, run,
};
use crate::support::{Db, consume_all, eventually, indexer, payloads, soon};

/// 1 to 6, of which 3 has version 2. It shares its key with 1 and 5.
async fn produce_a_newer_one(orders: &Stream<u64>) {
    let draft =
        |n: u64| Draft::owned(n).key((n % 2).to_string()).version(if n == 3 { 2 } else { 1 });
    orders.produce_batch((1..=6).map(draft)).await.unwrap();
}

#[tokio::test]
async fn older_versions_are_upcast_and_the_message_keeps_its_own() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    db.client.stream::<String>("orders").produce(&"1".to_owned()).await.unwrap();
    db.client.stream::<[u64; 1]>("orders").version(2).produce(&[2]).await.unwrap();
    run(&db.sql().await, "SELECT respool.produce('orders', '3', version => 3)").await;
    let orders = (db.client.stream::<u64>("orders").version(4))
        .upcast(1, |text: String| text.parse().unwrap())
        .upcast(2, |[number]: [u64; 1]| number);
    orders.produce(&4).await.unwrap();

    assert_eq!(numbers(&orders).await, [1, 2, 3, 4]);
    let seen = consume_all(&indexer(&orders, GroupConfig::default()).await).await;
    let versions = Vec::from_iter(seen.iter().map(|one| (*one.payload(), Message::version(one))));
    assert_eq!(versions, [(1, None), (2, Some(2)), (3, Some(3)), (4, Some(4))]);
}

#[tokio::test]
async fn a_version_that_cannot_be_is_refused() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders.clone().upcast(1, |n: u64| n), GroupConfig::default()).await;
    refused(soon(group.consume(async |_| Ok(()))).await, Code::InvalidSetting);
    for version in [0, 1 << 31] {
        refused(orders.produce(&1).version(version).await, Code::InvalidMessage);
        refused(orders.clone().version(version).read(Position::Head).await, Code::InvalidSetting);
    }
}

#[tokio::test]
async fn a_newer_version_makes_its_key_wait_until_newer_code_arrives() {
    for kind in [StreamKind::Log, StreamKind::Queue] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default().kind(kind)).await;
        let group = indexer(&orders, one_way().max_attempts(1)).await;
        produce_a_newer_one(&orders).await;
        let old = Member::start(&group);
        old.sees(4).await;
        eventually(async || group.status().await.unwrap().awaits_version == Some(2)).await;
        assert!(findings(&db).await.contains(&FindingKind::NewerCodeAwaited));
        assert_eq!(sorted(payloads(&old.stop().await)), [1, 2, 4, 6]);
        let status = group.status().await.unwrap();
        assert_eq!((status.unread + status.waiting, status.retrying, status.dead), (2, 0, 0));
        refused(soon(group.consume(async |_| Ok(())).until_idle()).await, Code::VersionUnknown);

        let seen = consume_all(&orders.clone().version(2).group("indexer")).await;
        assert_eq!(payloads(&seen), [3, 5]);
        assert!(seen.iter().all(|one| one.attempt() == 1 && !one.is_uncertain()));
        assert!(!findings(&db).await.contains(&FindingKind::NewerCodeAwaited));
    }
}

#[tokio::test]
async fn a_batch_has_no_newer_version_in_it_and_nothing_that_waits_for_one() {
    for (ordering, expected) in [
        (Ordering::Key, &[1, 2, 4, 6][..]),
        (Ordering::None, &[1, 2, 4, 5, 6]),
        (Ordering::Strict, &[1, 2]),
    ] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default().shares(1)).await;
        let group = indexer(&orders, one_way().ordering(ordering)).await;
        produce_a_newer_one(&orders).await;
        let seen = Mutex::new(Vec::new());
        let note = async |batch: Batch<u64>| {
            assert!(!batch.iter().any(|one| one.is_uncertain()));
            seen.lock().unwrap().extend(payloads(&batch));
            Ok(())
        };
        refused(soon(group.consume_batches(10, note).until_idle()).await, Code::VersionUnknown);
        assert_eq!(sorted(seen.into_inner().unwrap()), expected, "{ordering:?}");
        let rest = consume_all(&orders.clone().version(2).group("indexer")).await;
        assert_eq!(rest.len() + expected.len(), 6);
    }
}

#[tokio::test]
async fn a_member_in_sql_waits_in_the_same_way() {
    for kind in [StreamKind::Log, StreamKind::Queue] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default().kind(kind)).await;
        let group = indexer(&orders, GroupConfig::default()).await;
        produce_a_newer_one(&orders).await;
        assert_eq!(sorted(consume_in_sql(&db, "indexer", Some(1)).await), [1, 2, 4, 6]);
        assert_eq!(group.status().await.unwrap().awaits_version, Some(2));
        assert_eq!(consume_in_sql(&db, "indexer", Some(2)).await, [3, 5]);
    }
}

#[tokio::test]
async fn a_typed_reader_ends_at_a_newer_version_and_a_raw_one_takes_any() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    produce_a_newer_one(&orders).await;
    let mut reader = orders.read(Position::Earliest).await.unwrap();
    assert_eq!([next_number(&mut reader).await, next_number(&mut reader).await], [1, 2]);
    refused(reader.next().await, Code::VersionUnknown);
    assert!(reader.next().await.unwrap().is_none());
    assert_eq!(read_all(&db.client.stream::<Raw>("orders")).await.len(), 6);
}

#[tokio::test]
async fn a_stream_says_who_still_needs_each_version() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await.version(2);
    let group = indexer(&orders, GroupConfig::default()).await;
    orders.group("refunds").register(GroupConfig::default().subjects(["refund"])).await.unwrap();
    produce_a_newer_one(&orders).await;
    orders.produce(&7).version(3).delay(crate::moves::fixture::HOUR).await.unwrap();
    let figures = async || {
        let all = orders.versions().await.unwrap();
        Vec::from_iter(all.iter().map(|one| {
            (one.version, one.messages, one.unhandled.values().sum::<u64>(), one.is_needed())
        }))
    };
    assert_eq!(figures().await, [(1, 5, 5, true), (2, 1, 1, true), (3, 0, 0, true)]);
    consume_all(&group).await;
    assert_eq!(figures().await, [(1, 5, 0, false), (2, 1, 0, false), (3, 0, 0, true)]);
}

#[tokio::test]
async fn a_conversion_states_the_version_of_what_it_makes() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await.version(5), db.sql().await);
    db.client.stream::<u64>("new").register(StreamConfig::default()).await.unwrap();
    run(&sql, "CREATE FUNCTION up(jsonb) RETURNS jsonb RETURN to_jsonb($1::bigint * 10)").await;
    orders.cutover().open("new").convert("up").convert_version(6).await.unwrap();
    orders.produce(&1).key("a").subject("order.paid").await.unwrap();
    orders.produce_tombstone("a").await.unwrap();
    let converted = "SELECT payload::text::bigint + version FROM respool.read('new') WHERE subject = 'order.paid'
                     UNION ALL SELECT id FROM respool.read('new') WHERE tombstone";
    assert_eq!(column(&sql, converted).await, [16, 2]);
}

#[tokio::test]
async fn newer_code_that_arrives_while_a_message_is_being_put_off_gets_it() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    let (sql, blocker) = (db.sql().await, db.sql().await);
    let gate = "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END';
                CREATE TRIGGER gate AFTER INSERT ON respool.deliveries
                FOR EACH ROW EXECUTE FUNCTION gate();
                SELECT pg_advisory_lock(7)";
    run(&blocker, gate).await;
    orders.produce(&1).version(2).await.unwrap();
    let waits = "SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let old = Member::start(&group);
    eventually(async || column(&sql, waits).await == [1]).await;

    // It joins once, as a member of a queue may, and so gets no second chance to look.
    let join = "SELECT respool.claim('orders', 'indexer', 1, 'new', NULL, now(), 1, true, 2)";
    let joiner = db.sql().await;
    let open = async {
        let has_joined = "SELECT count(*) FROM respool.members WHERE id = 1";
        eventually(async || {
            column(&sql, waits).await[0] > 1 || column(&sql, has_joined).await == [1]
        })
        .await;
        run(&blocker, "SELECT pg_advisory_unlock(7)").await;
    };
    tokio::join!(run(&joiner, join), open);
    old.stop().await;
    let put_off = "SELECT count(*) FROM respool.deliveries WHERE due_at > now() + '1 minute'";
    assert_eq!(column(&sql, put_off).await, [0]);
}
