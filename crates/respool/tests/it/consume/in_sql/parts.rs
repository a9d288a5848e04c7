//! Committing part of a batch, and keeping several open.

use super::*;
use crate::support::tools::column;

impl Member {
    async fn commit_part(&self, batch: &str, ids: &str) {
        run(&self.sql, &format!("SELECT respool.commit_batch('{batch}', '{{{ids}}}'); COMMIT"))
            .await;
    }

    async fn lease_beside(&self, size: usize, kept: &[&str]) -> Option<String> {
        let keep = format!(", keep => '{{{}}}')", kept.join(","));
        self.lease_by(&self.call(size).replace(')', &keep)).await
    }

    /// Returns what had been committed before.
    async fn finish(&self, batch: &str, handled: &str, others: &str) -> Vec<i64> {
        let call =
            format!("CALL respool.finish_messages('{batch}', '{{{handled}}}', '[{others}]')");
        soon(self.sql.query_one(&call, &[])).await.unwrap().get(0)
    }

    async fn uncertain(&self, batch: &str) -> Vec<u64> {
        column(
            &self.sql,
            &format!("SELECT id FROM respool.batch_messages('{batch}') WHERE uncertain"),
        )
        .await
    }
}

#[tokio::test]
async fn what_is_committed_of_a_lost_batch_does_not_come_again() {
    for isolation in ["READ COMMITTED", "REPEATABLE READ"] {
        let scene = Scene::new(20, patient()).await;
        let member = scene.member("a").await;
        member.handle(10).await;
        let batch = member.lease(10).await.unwrap();
        run(&member.sql, &format!("BEGIN ISOLATION LEVEL {isolation}")).await;
        member.fail(&batch, 19, "'no', give_up => true").await;
        member.commit_part(&batch, "12, 15, 19").await;
        assert_eq!(numbers(&member.messages(&batch).await), [11, 13, 14, 16, 17, 18, 20]);

        let next = member.begin(10).await;
        assert_eq!(member.uncertain(&next).await, [11, 13, 14, 16, 17, 18, 20]);
        member.commit(&next).await;
        assert_eq!((member.rest().await, scene.counts().await), (vec![], [0, 0, 0, 1]));
    }
}

#[tokio::test]
async fn of_two_transactions_with_the_same_message_only_one_commits() {
    for isolation in ["READ COMMITTED", "REPEATABLE READ"] {
        for [first, second] in [["'{2}'", "'{2, 3}'"], ["NULL", "'{2}'"], ["NULL", "NULL"]] {
            let scene = Scene::new(5, patient()).await;
            let (member, rival) = (scene.member("a").await, scene.member("a").await);
            let batch = member.lease(5).await.unwrap();
            for (one, ids) in [(&member, first), (&rival, second)] {
                let commit = format!("SELECT respool.commit_batch('{batch}', {ids})");
                run(&one.sql, &format!("BEGIN ISOLATION LEVEL {isolation}; {commit}")).await;
            }
            run(&member.sql, "COMMIT").await;
            let refused = refusal(&rival.sql, "COMMIT").await;
            assert!(["RS000", "40001"].contains(&refused.code().code()), "{refused}");
            assert_eq!(scene.counts().await[0], if first == "NULL" { 0 } else { 4 });
        }
    }
}

#[tokio::test]
async fn a_batch_that_is_kept_holds_back_only_its_keys() {
    let scene = Scene::new(70, patient()).await;
    let member = scene.member("a").await;
    let slow = member.lease(2).await.unwrap();
    member.finish(&slow, "2", "").await;
    let mut seen = Vec::new();
    while let Some(batch) = member.lease_beside(30, &[&slow]).await {
        seen.extend(numbers(&member.messages(&batch).await));
        run(&member.sql, &format!("SELECT respool.commit_batch('{batch}')")).await;
    }
    assert_eq!(seen, all((3..=70).filter(|n| n % 32 != 1)));

    assert_eq!(member.finish(&slow, "1", "").await, [2]);
    assert_eq!(numbers(&member.rest().await), [33, 65]);
    assert_eq!(scene.counts().await, [0; 4]);
}

#[tokio::test]
async fn a_batch_whose_answer_was_missed_is_lost_alone() {
    let scene = Scene::new(3, patient()).await;
    let member = scene.member("a").await;
    let kept = member.lease(1).await.unwrap();
    let missed = member.lease_beside(1, &[&kept]).await.unwrap();
    let next = member.lease_beside(5, &[&kept]).await.unwrap();
    assert_eq!(numbers(&member.messages(&next).await), [2, 3]);
    assert_eq!(member.uncertain(&next).await, [2]);
    member.refused(&format!("SELECT respool.commit_batch('{missed}')"), "lease_lost").await;
    for (batch, ids) in [(&next, "2, 3"), (&kept, "1")] {
        member.finish(batch, ids, "").await;
    }
    assert_eq!(scene.counts().await, [0; 4]);
}

#[tokio::test]
async fn finishing_twice_changes_nothing_and_a_bad_outcome_none() {
    let scene = Scene::new(5, patient()).await;
    let member = scene.member("a").await;
    let batch = member.lease(5).await.unwrap();
    for bad in [r#"{"id": 9, "error": "no"}"#, r#"{"id": 2}"#, r#"{"id": 2, "eror": "no"}"#, "2"] {
        let call = format!("CALL respool.finish_messages('{batch}', '{{1}}', '[{bad}]')");
        member.refused(&call, "invalid_setting").await;
    }
    let others = r#"{"id": 2, "error": "no"}, {"id": 3, "give_back": true, "uncertain": true}"#;
    for _ in 0..2 {
        member.finish(&batch, "1", others).await;
    }
    for _ in 0..2 {
        member.finish(&batch, "4", r#"{"id": 5, "give_back": true}"#).await;
    }
    assert_eq!(scene.counts().await, [2, 1, 0, 0]);
    scene.wake().await;
    let next = member.lease(5).await.unwrap();
    let attempts = member.messages(&next).await.into_iter().map(|got| (got.number, got.attempt));
    assert!(attempts.eq([(2, 2), (3, 1), (5, 1)]));
    assert_eq!(member.uncertain(&next).await, [3]);
}

#[tokio::test]
async fn a_call_that_goes_on_after_its_commit_keeps_the_lease_and_learns_of_that_commit() {
    let scene = Scene::new(2, patient()).await;
    let member = scene.member("a").await;
    let batch = member.lease(2).await.unwrap();
    member.commit_part(&batch, "1").await;
    member.finish(&batch, "2", "").await;
    run(&member.sql, &format!("CALL respool.renew_batch('{batch}')")).await;
    run(&member.sql, &format!("SELECT respool.batch_status('{batch}')")).await;
    assert_eq!(member.finish(&batch, "", r#"{"id": 1, "error": "no commit"}"#).await, [1]);
}
