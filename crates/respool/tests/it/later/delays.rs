//! Messages for a later time, within one database.

use std::time::Duration;

use jiff::Timestamp;
use respool::{Code, Draft, FindingKind, GroupConfig, Message, StreamConfig, StreamKind};

use super::{HOUR, waiting};
use crate::db::roles::granted;
use crate::links::standby::fixture::{Member, refused, sorted};
use crate::support::tools::{
    column, consume_in_sql, findings, let_pass, numbers, read_all, refusal, run, upkeep,
};
use crate::support::{Db, consume_all, indexer, payloads, soon};

#[tokio::test]
async fn a_delayed_message_holds_nothing_up_and_counts_for_no_group_until_it_is_due() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    let later = Draft::new(&1).key("a").subject("reminder").header("h", "v").delay(HOUR * 2);
    let drafts = [later, Draft::new(&2).key("a").delay(HOUR), Draft::new(&3).key("a")];
    let receipt = orders.produce_batch(drafts).await.unwrap();
    assert_eq!((receipt.produced, receipt.delayed, receipt.first_id.unwrap().get()), (3, 2, 1));

    assert_eq!(payloads(&consume_all(&group).await), [3]);
    group.verify(Duration::ZERO).await.unwrap();
    assert_eq!((waiting(&orders).await, orders.status().await.unwrap().delayed), (vec![2, 1], 2));

    let_pass(&db, "3 hours").await;
    assert!(findings(&db).await.contains(&FindingKind::DelaysOverdue));
    let seen = consume_all(&group).await;
    assert_eq!(payloads(&seen), [2, 1]);
    assert_eq!(
        (Message::subject(&seen[1]), seen[1].header("h")),
        (Some("reminder"), Some("v".into()))
    );
    assert!(waiting(&orders).await.is_empty());
    assert!(!findings(&db).await.contains(&FindingKind::DelaysOverdue));
}

#[tokio::test]
async fn a_waiting_member_gets_it_when_it_is_due_and_not_before() {
    for kind in [StreamKind::Log, StreamKind::Queue] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default().kind(kind)).await;
        let member = Member::start(&indexer(&orders, GroupConfig::default()).await);
        orders.produce(&1).await.unwrap();
        member.sees(1).await;
        let due = Timestamp::now() + Duration::from_millis(300);
        orders.produce(&2).deliver_at(due).await.unwrap();
        member.sees(2).await;
        assert!(member.stop().await[1].time() >= due);
    }
}

#[tokio::test]
async fn delaying_and_cancelling_happen_with_a_transaction_or_not_at_all() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let producer = granted(&db, &["producer"]).await;
    let (own, mut sql) = (producer.client.stream::<u64>("orders"), producer.sql().await);
    own.produce(&1).key("a").delay(HOUR).await.unwrap();
    own.produce(&2).idempotency_key("two").delay(HOUR).await.unwrap();
    for (commits, expected) in [(false, [1, 2]), (true, [3, 5])] {
        let mut transaction = sql.transaction().await.unwrap();
        own.delayed().key("a").cancel_within(&mut transaction).await.unwrap();
        own.delayed().idempotency_key("two").cancel_within(&mut transaction).await.unwrap();
        own.produce(&3).key("a").delay(HOUR).within(&mut transaction).await.unwrap();
        let in_sql = "SELECT respool.produce('orders', '4', 'b', deliver_at => now() + '2 hours');
            SELECT respool.produce('orders', '5', 'b', deliver_at => now() + '2 hours', replace => true)";
        transaction.batch_execute(in_sql).await.unwrap();
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
        assert_eq!(waiting(&orders).await, expected);
    }
    let view = "SELECT payload::text::bigint FROM respool.delayed_messages ORDER BY deliver_at";
    assert_eq!(column(&granted(&db, &["consumer"]).await.sql().await, view).await, [3, 5]);
    refused(own.delayed().page(None).await, Code::PermissionDenied);
    assert_eq!(own.delayed().key("b").cancel().await.unwrap(), 1);
}

#[tokio::test]
async fn an_idempotency_key_drops_a_repeat_while_it_waits_and_after_unless_that_replaces_it() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let reminder = |n| orders.produce(n).idempotency_key("cart-81").delay(HOUR);
    assert_eq!(reminder(&1).await.unwrap().delayed, 1);
    assert_eq!(reminder(&2).await.unwrap().duplicates, 1);
    assert_eq!(orders.produce(&3).idempotency_key("cart-81").await.unwrap().duplicates, 1);
    assert_eq!(reminder(&4).replace().await.unwrap().delayed, 1);
    assert_eq!(waiting(&orders).await, [4]);

    let_pass(&db, "2 hours").await;
    assert_eq!(numbers(&orders).await, [4]);
    assert_eq!(reminder(&5).replace().await.unwrap().duplicates, 1);
    assert_eq!(orders.status().await.unwrap().duplicates, 3);
}

#[tokio::test]
async fn a_cancellation_keeps_to_what_was_counted() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let batch = (1..=10_500).map(|n| Draft::owned(n).key((n % 2).to_string()).delay(HOUR));
    orders.produce_batch(batch).await.unwrap();
    assert_eq!(orders.delayed().key("1").count().await.unwrap().count, 5250);
    let newest = orders.delayed().count().await.unwrap().newest.unwrap();
    orders.produce(&0).delay(HOUR).await.unwrap();
    assert_eq!(orders.delayed().produced_until(newest).cancel().await.unwrap(), 10_500);
    let_pass(&db, "2 hours").await;
    assert_eq!(numbers(&orders).await, [0]);
}

#[tokio::test]
async fn many_clients_fire_each_message_once_and_in_order() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce_batch((1..=3500).map(|n| Draft::owned(n).delay(HOUR))).await.unwrap();
    assert_eq!(waiting(&orders).await, Vec::from_iter(1..=3500));
    let_pass(&db, "2 hours").await;
    let others = [Db::at(db.url.clone()).await, Db::at(db.url.clone()).await];
    tokio::join!(upkeep(&db), upkeep(&others[0]), upkeep(&others[1]));
    assert_eq!(numbers(&orders).await, Vec::from_iter(1..=3500));
}

#[tokio::test]
async fn a_member_in_sql_is_enough_to_fire_delays_and_schedules() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    indexer(&orders, GroupConfig::default()).await;
    orders.produce(&1).delay(HOUR).await.unwrap();
    orders.schedule("yearly", "0 0 1 1 *", &2).await.unwrap();
    assert!(consume_in_sql(&db, "indexer", None).await.is_empty());
    let_pass(&db, "1 year").await;
    assert_eq!(sorted(consume_in_sql(&db, "indexer", None).await), [1, 2]);
}

#[tokio::test]
async fn a_time_past_the_limit_is_refused_and_one_that_has_passed_is_due() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    let (good, too_late) = tokio::join!(
        orders.produce(&1).deliver_at(Timestamp::MIN).into_future(),
        orders.produce(&2).deliver_at(Timestamp::MAX).into_future(),
    );
    good.unwrap();
    refused(too_late, Code::InvalidMessage);
    refused(orders.produce(&2).delay(Duration::MAX).await, Code::InvalidMessage);
    refused(orders.produce(&2).delay(HOUR).replace().await, Code::InvalidMessage);
    refused(orders.produce(&2).key("a").replace().await, Code::InvalidMessage);
    for time in ["'infinity'", "now() + '11 years'"] {
        let produce = format!("SELECT respool.produce('orders', '2', deliver_at => {time})");
        assert_eq!(refusal(&sql, &produce).await.detail(), Some("invalid_message"));
    }
    run(&sql, "SELECT respool.produce('orders', '3', deliver_at => now() + '9 years')").await;
    assert_eq!(soon(read_all(&orders)).await.len(), 1);
    assert_eq!(waiting(&orders).await, [3]);
}
