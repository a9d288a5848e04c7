//! Retention passes no group unless it may, and then leaves a counted gap.

use std::time::Duration;

use respool::{
    Client, Code, DeadFilter, Delivery, Failure, Group, GroupConfig, MoveKind, Position,
    StreamConfig,
};
use tokio::sync::{Notify, Semaphore, mpsc};

use crate::support::tools::{
    AT_ONCE, blobs, ids, noise, number, numbers, produce_in_sql, read_all, refusal, run,
    stored_messages, until_due,
};
use crate::support::warnings::Warnings;
use crate::support::{Db, consume_all, eventually, id, indexer, payloads, produce, soon};

async fn handle(group: &Group<u64>, count: u64) {
    soon(group.consume(|_| async { Ok(()) }).max_messages(count)).await.unwrap();
}

/// Expires all that may go, and says how many messages that was.
async fn expire(db: &Db) -> u64 {
    until_due(db).await;
    let report = soon(db.client.upkeep()).await.unwrap();
    assert!(report.problems.is_empty(), "{report:?}");
    report.expired
}

#[tokio::test]
async fn by_age_only_what_is_older_goes_and_a_read_of_it_names_the_oldest_left() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    run(
        &sql,
        "SELECT respool.produce('orders', to_jsonb(n), n::text) FROM generate_series(1, 30) n",
    )
    .await;
    run(&sql, "UPDATE respool.inbox SET time = time - interval '2 hours' WHERE seq <= 20").await;
    assert_eq!(expire(&db).await, 0, "the default is to keep everything");

    orders.configure(|config| config.retention(Duration::from_secs(3600))).await.unwrap();
    assert_eq!(expire(&db).await, 20);
    assert_eq!(numbers(&orders).await, Vec::from_iter(21..=30));
    assert_eq!(number(&sql, "SELECT min(id) FROM respool.read('orders')").await, 21);
    let status = orders.status().await.unwrap();
    assert_eq!((status.messages, status.earliest.get()), (10, 21));

    for position in ["id:20", "back:11", "3h ago"] {
        let error = orders.read(position.parse().unwrap()).await.unwrap_err();
        assert_eq!(error.code(), Code::TargetExpired);
        assert!(error.cause().contains("id 21"), "{error}");
        let error = refusal(&sql, &format!("SELECT respool.read('orders', '{position}')")).await;
        assert_eq!(error.detail(), Some("target_expired"));
    }
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.read('orders', '90m ago')").await, 10);
}

#[tokio::test]
async fn by_size_the_newest_bytes_stay() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default().retention_bytes(1 << 20)).await;
    for seed in 0..100 {
        stream.produce(&noise(seed, 32 << 10)).await.unwrap();
    }
    let expired = expire(&db).await;
    assert!((32..=36).contains(&(100 - expired)), "{expired} expired");
    assert_eq!(ids(&read_all(&stream).await), Vec::from_iter(expired + 1..=100));
    assert!(stream.status().await.unwrap().disk_bytes < 2 << 20);
}

#[tokio::test]
async fn the_slowest_group_holds_retention_back_and_is_named() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let (quick, slow) = (orders.group("quick"), orders.group("slow"));
    quick.register(GroupConfig::default()).await.unwrap();
    slow.register(GroupConfig::default()).await.unwrap();
    produce(&orders, 1..=100).await;
    handle(&quick, 70).await;
    handle(&slow, 30).await;
    let hold = async || {
        let hold = orders.status().await.unwrap().held_back_by;
        hold.map(|hold| (hold.group.unwrap(), hold.id.get()))
    };

    assert_eq!(expire(&db).await, 30);
    assert_eq!(hold().await, Some(("slow".into(), 31)));
    assert_eq!(payloads(&consume_all(&slow).await), Vec::from_iter(31..=100));
    assert_eq!(expire(&db).await, 40);
    assert_eq!(hold().await, Some(("quick".into(), 71)));
    quick.delete().await.unwrap();
    assert_eq!(expire(&db).await, 30);
    assert_eq!(hold().await, None);

    produce(&orders, [101]).await;
    assert_eq!(ids(&read_all(&orders).await), [101]);
    assert_eq!(payloads(&consume_all(&slow).await), [101]);
    assert_eq!(slow.status().await.unwrap().lost, 0);
}

fn dropping() -> StreamConfig {
    StreamConfig::default().retention(AT_ONCE).allow_drop_past_committed(true)
}

#[tokio::test]
async fn an_overtaken_group_gets_one_gap_with_the_exact_count_and_a_warning() {
    let db = Db::new().await;
    let orders = db.orders(dropping()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=100).await;
    handle(&group, 30).await;
    assert_eq!(expire(&db).await, 100);
    produce(&orders, 101..=105).await;
    assert_eq!(expire(&db).await, 5);
    assert_eq!(stored_messages(&db.sql().await).await, 0);
    produce(&orders, 106..=110).await;

    let status = group.status().await.unwrap();
    assert_eq!((status.lost, status.unread), (75, 5));
    let history = group.history(10).await.unwrap();
    let [gap] = &history[..] else { panic!("{history:?}") };
    assert_eq!((gap.kind, gap.impact.skip), (MoveKind::Gap, 75));
    assert_eq!([gap.impact.first_id, gap.impact.last_id].map(|id| id.unwrap().get()), [31, 105]);
    assert!(gap.impact.first_time.unwrap() < gap.impact.last_time.unwrap());

    let warnings = Warnings::collect();
    assert_eq!(payloads(&consume_all(&group).await), Vec::from_iter(106..=110));
    assert!(warnings.text().contains("lost=75"), "{}", warnings.text());
}

#[tokio::test]
async fn when_a_busy_member_is_overtaken_every_message_is_either_handled_or_counted() {
    let db = Db::new().await;
    let stream = blobs(&db, dropping()).await;
    let group = indexer(&stream, GroupConfig::default()).await;
    // More than a member takes ahead.
    stream.produce_batch(&vec![respool::Raw::new(vec![0; 1 << 20]); 100]).await.unwrap();

    let (gate, (started, mut starts)) = (Semaphore::new(0), mpsc::unbounded_channel());
    let handler = |_| async {
        started.send(()).unwrap();
        drop(gate.acquire().await);
        Ok(())
    };
    let (warnings, stop) = (Warnings::collect(), Notify::new());
    let overtake = async {
        starts.recv().await;
        assert_eq!(expire(&db).await, 100);
        gate.add_permits(1);
        eventually(async || warnings.text().contains("retention has removed")).await;
        stop.notify_one();
    };
    let consuming = soon(group.consume(handler).until(stop.notified()));
    let handled = tokio::join!(consuming, overtake).0.unwrap().handled;
    let status = group.status().await.unwrap();
    assert!(handled > 0 && status.lost > 0);
    assert_eq!((handled + status.lost, status.unread), (100, 0));
}

#[tokio::test]
async fn dead_letters_outlive_retention_and_can_be_redriven() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=10).await;
    let handler = |order: Delivery<u64>| async move {
        if *order.payload() == 4 { Err(Failure::give_up("no")) } else { Ok(()) }
    };
    soon(group.consume(handler).until_idle()).await.unwrap();
    assert_eq!(expire(&db).await, 10);
    let sql = db.sql().await;
    assert_eq!(stored_messages(&sql).await, 0);

    assert_eq!(number(&sql, "SELECT payload::text::bigint FROM respool.dead_letters").await, 4);
    group.dead_letters(DeadFilter::default()).redrive().await.unwrap().apply().await.unwrap();
    assert_eq!(payloads(&consume_all(&group).await), [4]);
}

#[tokio::test]
async fn a_new_group_cannot_start_below_the_floor() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    produce(&orders, 1..=10).await;
    expire(&db).await;
    produce(&orders, [11]).await;
    let error = orders.group("late").register(GroupConfig::default().start(id(10))).await;
    assert_eq!(error.unwrap_err().code(), Code::TargetExpired);
    let group = indexer(&orders, GroupConfig::default().start(Position::Earliest)).await;
    assert_eq!(payloads(&consume_all(&group).await), [11]);
    assert_eq!(group.status().await.unwrap().lost, 0);
}

#[tokio::test]
async fn clients_do_the_upkeep_by_themselves_and_take_over_from_one_that_is_gone() {
    let db = Db::new().await;
    db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let sql = db.sql().await;
    for n in 1..=2 {
        let builder = Client::builder().upkeep_every(Duration::from_millis(20));
        let _client = builder.connect(&db.url).await.unwrap();
        produce_in_sql(&sql, n).await;
        eventually(async || {
            number(&sql, "SELECT floor FROM respool.streams").await == n + 1
                && stored_messages(&sql).await == 0
        })
        .await;
    }
}

#[tokio::test]
async fn a_stream_that_cannot_be_drained_does_not_stop_the_upkeep_of_others() {
    let db = Db::new().await;
    let sql = db.sql().await;
    blobs(&db, StreamConfig::default()).await.produce(&noise(0, 1)).await.unwrap();
    db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let spoil = "SELECT respool.produce('blobs', '1'); ALTER TABLE respool.chunks ADD CHECK (stream_id <> 1) NOT VALID";
    run(&sql, spoil).await;
    produce_in_sql(&sql, 1).await;

    let report = db.client.upkeep().await.unwrap();
    assert!(matches!(&report.problems[..], [one] if one.code() == Code::Database), "{report:?}");
    let waiting = "SELECT count(*) FROM respool.inbox";
    assert_eq!(number(&sql, waiting).await, 1);
}

#[tokio::test]
async fn old_heads_are_deleted_and_the_current_one_never() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    for n in 1..=3 {
        orders.produce(&n).await.unwrap();
    }
    db.client.upkeep().await.unwrap();
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.heads").await, 4);
    run(&sql, "UPDATE respool.heads SET at = at - interval '1 hour'").await;
    db.client.upkeep().await.unwrap();
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.heads").await, 1);
    assert_eq!(orders.produce(&4).await.unwrap().first_id.unwrap().get(), 4);
}
