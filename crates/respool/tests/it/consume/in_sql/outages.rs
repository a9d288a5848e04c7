//! A member in SQL notices an outage as one in Rust does.

use super::*;

#[tokio::test]
async fn probes_come_alone_and_cost_no_attempt_until_one_succeeds() {
    let scene = Scene::new(30, patient().outage_after(5).max_attempts(2)).await;
    let member = scene.member("a").await;
    let fail_all = async |batch: &str| {
        let messages = member.messages(batch).await;
        for got in &messages {
            member.fail(batch, got.number, "'down'").await;
        }
        run(&member.sql, &format!("SELECT respool.commit_batch('{batch}')")).await;
        numbers(&messages)
    };
    assert_eq!(fail_all(&member.lease(5).await.unwrap()).await, [1, 2, 3, 4, 5]);

    let probe = async || {
        scene.wake().await;
        run(&scene.db.sql().await, "UPDATE respool.troubles SET next_probe_at = now()").await;
        member.lease(5).await.unwrap()
    };
    // A new message and a retry take turns.
    for number in [6, 1, 7] {
        assert_eq!(fail_all(&probe().await).await, [number]);
    }
    assert!(scene.group.status().await.unwrap().members[0].backing_off);
    assert_eq!(scene.counts().await[3], 0);

    let sound = probe().await;
    run(&member.sql, &format!("SELECT respool.commit_batch('{sound}')")).await;
    assert_eq!(member.rest().await.len(), 29);
    assert!(!scene.group.status().await.unwrap().members[0].backing_off);
}
