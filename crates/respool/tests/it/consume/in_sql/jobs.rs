//! Members in SQL on a queue, and with a batch in hand while their shares pass on.

use respool::{FindingKind, StreamKind};

use super::*;

async fn queue(count: u64) -> Scene {
    Scene::with(StreamConfig::default().kind(StreamKind::Queue).shares(1), count, patient()).await
}

#[tokio::test]
async fn more_members_than_shares_each_get_jobs_and_a_key_stays_with_one() {
    for level in ["READ COMMITTED", "SERIALIZABLE"] {
        let scene = queue(34).await;
        let (first, second) = (scene.member("first").await, scene.member("second").await);
        let ones = first.lease(2).await.unwrap();
        run(&first.sql, &format!("BEGIN ISOLATION LEVEL {level}")).await;
        assert_eq!(numbers(&first.messages(&ones).await), [1, 2]);
        // Messages 33 and 34 have their keys.
        assert_eq!(numbers(&second.rest().await), all(3..=32));

        first.fail(&ones, 2, "'no'").await;
        first.commit(&ones).await;
        assert_eq!(numbers(&second.rest().await), [33]);
        assert_eq!(scene.counts().await, [0, 1, 1, 0]);
    }
}

#[tokio::test]
async fn a_batch_of_jobs_holds_several_of_a_key_and_a_failure_holds_the_later_ones_back() {
    let scene = queue(70).await;
    let member = scene.member("only").await;
    let batch = member.begin(100).await;
    assert_eq!(numbers(&member.messages(&batch).await), all(1..=70));
    assert_eq!(member.fail(&batch, 1, "'no'").await, [33, 65]);
    member.commit(&batch).await;
    assert_eq!(scene.counts().await, [0, 1, 2, 0]);
    assert_eq!(member.lease(100).await, None);
}

#[tokio::test]
async fn jobs_that_are_rolled_back_come_again_and_one_that_always_is_fails_alone() {
    let scene = queue(3).await;
    let member = scene.member("only").await;
    for expected in [&[1, 2, 3][..], &[1, 2, 3], &[1]] {
        let batch = member.begin(10).await;
        assert_eq!(numbers(&member.messages(&batch).await), expected);
        run(&member.sql, "ROLLBACK").await;
    }
    assert_eq!(numbers(&member.rest().await), [2, 3]);
    assert_eq!(scene.counts().await, [0, 1, 0, 0]);
}

#[tokio::test]
async fn a_share_passes_on_with_only_the_keys_of_an_open_batch_held_back() {
    for level in ["READ COMMITTED", "REPEATABLE READ"] {
        let scene = Scene::with(StreamConfig::default().shares(2), 64, patient()).await;
        let (slow, other) = (scene.member("slow").await, scene.member("other").await);
        let batch = slow.lease(8).await.unwrap();
        run(&slow.sql, &format!("BEGIN ISOLATION LEVEL {level}")).await;
        assert_eq!(numbers(&slow.messages(&batch).await), all(1..=8));

        let early = numbers(&other.rest().await);
        assert!(!early.is_empty() && early.iter().all(|n| !(1..=8).contains(&(n % 32))));
        slow.commit(&batch).await;
        let mut seen = [early, numbers(&slow.rest().await), numbers(&other.rest().await)].concat();
        seen.sort_unstable();
        assert_eq!((seen, scene.counts().await), (all(9..=64), [0; 4]));
    }
}

#[tokio::test]
async fn a_renewed_batch_outlasts_its_lease_and_a_lost_one_is_a_finding() {
    let scene = Scene::new(10, patient()).await;
    let (member, beside) = (scene.member("slow").await, scene.member("unused").await);
    let renew = |batch: &str| format!("CALL respool.renew_batch('{batch}')");
    let lost = async || {
        let findings = scene.db.client.checkup().await.unwrap().findings;
        let is_found = findings.iter().any(|finding| finding.kind == FindingKind::LostBatches);
        (scene.group.status().await.unwrap().lost_batches, is_found)
    };

    let batch = member.begin(5).await;
    scene.expire_leases().await;
    run(&beside.sql, &renew(&batch)).await;
    assert_eq!(lost().await, (0, false));
    member.commit(&batch).await;

    let batch = member.begin(5).await;
    scene.expire_leases().await;
    assert_eq!(scene.counts().await, [5, 0, 0, 0]);
    beside.refused(&renew(&batch), "lease_lost").await;
    assert_eq!(lost().await, (1, true));
}
