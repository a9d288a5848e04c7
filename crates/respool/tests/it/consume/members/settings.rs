//! Live members pick up what an operator changes.

use respool::{Code, Failure};

use super::*;
use crate::support::consume_all;

#[tokio::test]
async fn a_rate_limit_holds_work_back_until_it_is_lifted() {
    let (_db, _, group) = backlog(5000, quick().rate_limit(2)).await;
    let seen = Seen::default();
    let script = async {
        seen.reaches(2).await;
        // Unhindered, a member takes thousands of messages before it first commits.
        status_when(&group, |status| status.unread < 5000).await;
        assert!(seen.all().len() < 200);
        group.configure(|config| config.rate_limit(None)).await.unwrap();
        seen.reaches(5000).await;
    };
    beside(seen.member(&group), script).await;
    assert_eq!(seen.all(), up_to(5000));
}

#[tokio::test]
async fn a_paused_group_keeps_its_members_and_handles_nothing() {
    let (_db, orders, group) = backlog(10, quick()).await;
    let seen = Seen::default();
    let script = async {
        seen.reaches(10).await;
        assert_eq!(group.wait_for_pause(HOUR).await.unwrap_err().code(), Code::NotPaused);
        group.pause().await.unwrap();
        group.wait_for_pause(HOUR).await.unwrap();
        produce(&orders, 11..=20).await;
        // Another group has had the time to read them all.
        let other = orders.group("other");
        other.register(quick()).await.unwrap();
        assert_eq!(consume_all(&other).await.len(), 20);
        let status = group.status().await.unwrap();
        assert_eq!((status.paused, status.unread, seen.all().len()), (true, 10, 10));

        group.resume().await.unwrap();
        seen.reaches(20).await;
    };
    beside(seen.member(&group), script).await;
    assert_eq!(seen.all(), up_to(20));
}

#[tokio::test]
async fn verify_passes_only_with_nothing_unread_and_nothing_unresolved() {
    let (_db, _, group) = backlog(10, quick()).await;
    let complaint = async |wait| {
        let error = soon(group.verify(wait)).await.unwrap_err();
        assert_eq!(error.code(), Code::NotVerified);
        error.cause().to_owned()
    };
    assert!(complaint(Duration::ZERO).await.contains("10 unread"));

    let member = group.consume(async |n| match **n {
        3 => Err(Failure::give_up("no")),
        _ => Ok(()),
    });
    let (_, cause) = beside(member, complaint(HOUR)).await;
    assert!(cause.contains("0 unread") && cause.contains("1 dead"), "{cause}");

    let plan = group.dead_letters(DeadFilter::default()).redrive().await.unwrap();
    plan.apply().await.unwrap();
    assert!(complaint(Duration::ZERO).await.contains("1 retrying"));
    beside(Seen::default().member(&group), group.verify(HOUR)).await.1.unwrap();
}

#[tokio::test]
async fn a_setting_out_of_range_changes_nothing() {
    let (_db, _, group) = backlog(0, quick()).await;
    let changes: [fn(GroupConfig) -> GroupConfig; 4] = [
        |config| config.max_attempts(0),
        |config| config.rate_limit(0),
        |config| config.lease(299 * MILLISECOND),
        |config| config.backoff(Duration::MAX),
    ];
    for change in changes {
        let error = group.configure(|config| change(config.outage_after(7))).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidSetting);
    }
    assert_eq!(group.config().await.unwrap(), quick());
}

#[tokio::test]
async fn a_group_is_deleted_only_without_members_and_leaves_nothing_behind() {
    let (db, _, group) = backlog(5, quick()).await;
    let script = async {
        status_when(&group, |status| status.dead == 5).await;
        group.delete().await.unwrap_err()
    };
    let member = group.consume(async |_| Err(Failure::give_up("no"))).name("worker-1");
    let (_, error) = beside(member, script).await;
    assert!(error.code() == Code::GroupIsLive && error.cause().contains("worker-1"), "{error}");

    group.delete().await.unwrap();
    let rows = "SELECT (SELECT count(*) FROM respool.progress) + count(*) FROM respool.deliveries";
    assert_eq!(number(&db.sql().await, rows).await, 0);
    assert!(group.register(quick()).await.unwrap().created);
    assert_eq!(consume_all(&group).await.len(), 5);
}
