//! Schedules, within one database.

use std::collections::BTreeSet;

use jiff::Timestamp;
use respool::{CatchUp, Code, Draft, FindingKind, GroupConfig, Raw, StreamConfig};

use super::HOUR;
use crate::db::roles::granted;
use crate::links::standby::fixture::{Member, refused};
use crate::support::tools::{findings, let_pass, number, numbers, read_all};
use crate::support::{Db, indexer};

/// Daily, at an hour that is far from now, so that no occurrence comes while a test runs.
fn daily() -> String {
    format!("0 {} * * *", (Timestamp::now().as_second() / 3600 + 12) % 24)
}

#[tokio::test]
async fn each_occurrence_is_produced_once_whoever_runs() {
    let db = Db::new().await;
    let (orders, other) = (db.orders(StreamConfig::default()).await, Db::at(db.url.clone()).await);
    let group = indexer(&orders, GroupConfig::default()).await;
    let rival = other.client.stream::<u64>("orders").group("rival");
    rival.register(GroupConfig::default()).await.unwrap();
    let members = [Member::start(&group), Member::start(&rival)];
    orders
        .schedule("tick", "* * * * * *", Draft::new(&7).key("k"))
        .catch_up(CatchUp::All)
        .await
        .unwrap();
    members[0].sees(3).await;

    let [member, _] = members;
    let seconds = Vec::from_iter(member.stop().await.iter().map(|one| {
        assert_eq!((*one.payload(), one.header("respool-schedule")), (7, Some("tick".into())));
        one.header("respool-occurrence").unwrap().parse::<Timestamp>().unwrap().as_second()
    }));
    assert!(seconds.windows(2).all(|pair| pair[1] == pair[0] + 1), "{seconds:?}");
}

#[tokio::test]
async fn after_downtime_it_catches_up_as_it_was_told_and_records_the_rest() {
    for (catch_up, produced, missed) in
        [(CatchUp::One, 1, 399), (CatchUp::All, 400, 0), (CatchUp::None, 0, 400)]
    {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default()).await;
        let next = orders.schedule("daily", &daily(), &1).catch_up(catch_up).await.unwrap().next_at;
        let_pass(&db, "9600 hours").await;
        crate::support::tools::upkeep(&db).await;

        let read = read_all(&orders).await;
        let times = BTreeSet::from_iter(read.iter().map(|one| one.header("respool-occurrence")));
        let status = db.client.schedule("daily").status().await.unwrap();
        assert_eq!((read.len(), times.len(), status.missed), (produced, produced, missed));
        assert_eq!(status.missed_spans.iter().map(|span| span.count).sum::<u64>(), missed);
        assert_eq!(status.next_at, next);
        if catch_up == CatchUp::One {
            assert_eq!(status.last_at, Some(next.unwrap() - HOUR * 24));
        } else {
            assert_eq!(findings(&db).await.contains(&FindingKind::OccurrencesMissed), missed > 0);
        }
    }
}

#[tokio::test]
async fn a_paused_one_misses_nothing_and_can_be_run_by_hand() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let producer = granted(&db, &["producer"]).await;
    let created =
        producer.client.stream::<u64>("orders").schedule("daily", &daily(), &1).await.unwrap();
    let schedule = producer.client.schedule("daily");
    assert_eq!(schedule.pause().await.unwrap().next_at, None);
    let_pass(&db, "3 days").await;
    assert!(numbers(&orders).await.is_empty());

    schedule.run().await.unwrap();
    schedule.run().await.unwrap();
    let resumed = schedule.resume().await.unwrap();
    assert_eq!((resumed.next_at, resumed.missed), (created.next_at, 0));
    assert_eq!((numbers(&orders).await, orders.status().await.unwrap().delayed), (vec![1, 1], 0));

    let consumer = granted(&db, &["consumer"]).await;
    refused(consumer.client.schedule("daily").pause().await, Code::PermissionDenied);
    assert_eq!(number(&consumer.sql().await, "SELECT count(*) FROM respool.schedules").await, 1);
    assert!(
        refused(db.client.schedule("dialy").run().await, Code::UnknownSchedule)
            .next_step()
            .contains("daily")
    );
    schedule.delete().await.unwrap();
    let_pass(&db, "3 days").await;
    assert_eq!((numbers(&orders).await.len(), db.client.schedules().await.unwrap().len()), (2, 0));
}

#[tokio::test]
async fn creating_it_again_changes_nothing_and_a_difference_needs_a_replacement() {
    let db = Db::new().await;
    let (orders, other) =
        (db.orders(StreamConfig::default()).await, db.client.stream::<Raw>("other"));
    other.register(StreamConfig::default()).await.unwrap();
    let (cron, with_header) = (daily(), || Draft::new(&1).header("h", "v"));
    orders.schedule("daily", &cron, with_header()).await.unwrap();
    let_pass(&db, "24 hours").await;
    orders.schedule("daily", &format!(" {cron} "), with_header()).await.unwrap();
    refused(orders.schedule("daily", &cron, &2).await, Code::ScheduleExists);
    refused(other.schedule("daily", &cron, &Raw::default()).replace().await, Code::ScheduleExists);
    orders.schedule("daily", &cron, &2).replace().await.unwrap();
    assert_eq!(numbers(&orders).await, [2]);

    refused(other.schedule("large", &cron, &Raw::new(vec![0; 65_537])).await, Code::TooLarge);
    refused(
        orders.schedule("keyed", &cron, with_header().idempotency_key("k")).await,
        Code::InvalidMessage,
    );
    refused(orders.schedule("no name", &cron, &1).await, Code::InvalidName);
}
