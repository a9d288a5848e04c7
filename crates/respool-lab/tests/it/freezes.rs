//! A member that wakes after its lease has passed on changes nothing.

use respool::GroupConfig;

use crate::stage::{Event, SHORT_LEASE, Stage};

/// Freezes a member in its first message, which comes to `ending` once it wakes.
async fn freeze_and_thaw(options: &str, ending: Event) {
    let stage = Stage::new(GroupConfig::default().lease(SHORT_LEASE)).await;
    stage.produce(40).await;
    let frozen = stage.actor("frozen", &format!("--freeze-on 1 {options}"));
    stage.has_started(&frozen, 1).await;
    assert!(stage.actor("successor", "--until-idle").exit().await.success());

    frozen.thaw();
    // It joins anew only after it has tried to commit.
    stage.is_divided_among(1).await;
    frozen.stop().await;

    let own = |event| {
        let entries = stage.entries(event).into_iter();
        Vec::from_iter(entries.filter(|entry| entry.actor == "frozen").map(|entry| entry.id))
    };
    assert_eq!((own(Event::Started), own(ending)), (vec![1], vec![1]));
    let written = "SELECT sum(count)::bigint, (SELECT count(*) FROM respool.deliveries)
                   FROM respool.progress";
    let written = stage.sql().await.query_one(written, &[]).await.unwrap();
    assert_eq!((written.get(0), written.get(1)), (40_i64, 0_i64));
}

#[tokio::test]
async fn a_late_success_is_refused_and_no_buffered_message_starts() {
    freeze_and_thaw("", Event::Succeeded).await;
}

#[tokio::test]
async fn a_late_failure_is_refused_and_no_buffered_message_starts() {
    freeze_and_thaw("--give-up-on 1", Event::GaveUp).await;
}

#[tokio::test]
async fn calls_that_were_about_to_begin_beside_the_frozen_one_do_not() {
    freeze_and_thaw("--concurrency 16", Event::Succeeded).await;
}
