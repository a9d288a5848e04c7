//! `as-of:` goes by when the group handled a message, not by when that was produced.

use jiff::Timestamp;
use respool::{Code, GroupConfig, Position, StreamConfig};

use super::fixture::*;
use crate::support::{id, payloads, produce};

/// The group has read 1 to 40 of 100, and message 7 awaits a retry. Then comes the bad deploy.
async fn lagging_with_a_retry() -> (Scene, Timestamp) {
    let config = slow_retries(GroupConfig::default());
    let scene = Scene::with(100, StreamConfig::default(), config).await;
    scene.handle_with(39, failing(&[7])).await;
    let deploy = scene.now().await;
    (scene, deploy)
}

#[tokio::test]
async fn a_lagging_group_repeats_exactly_what_it_handled_since() {
    let scene = Scene::new(100).await;
    scene.handle(40).await;
    let deploy = scene.now().await;
    produce(&scene.orders, 101..=120).await;
    scene.rest().await;

    let by_message_time = scene.group.rewind(Position::AtTime(deploy)).await.unwrap();
    assert_eq!(by_message_time.preview().impact.repeat, 20);
    let note = &by_message_time.preview().notes[0];
    assert!(note.contains("from id 41"), "{note}");

    let advice = note.split_whitespace().last().unwrap().trim_end_matches('.');
    assert_eq!(apply(scene.group.rewind(advice.parse().unwrap())).await.impact.repeat, 80);
    assert_eq!(scene.rest().await, all(41..=120));
}

#[tokio::test]
async fn a_group_that_did_not_lag_gets_no_note() {
    let scene = Scene::caught_up(10).await;
    let deploy = scene.now().await;
    produce(&scene.orders, 11..=20).await;
    scene.rest().await;
    assert_eq!(notes(scene.group.rewind(Position::AtTime(deploy))).await, "");
}

#[tokio::test]
async fn a_retry_since_then_arrives_again() {
    let (scene, deploy) = lagging_with_a_retry().await;
    scene.make_retries_due().await;
    let since = scene.rest().await;
    assert!(since.contains(&7));

    assert_eq!(
        span(&apply(scene.group.rewind(Position::AsOf(deploy))).await.impact),
        Some((7, 100))
    );
    let again = scene.rest().await;
    assert!(since.iter().all(|id| again.contains(id)), "{again:?}");
}

#[tokio::test]
async fn merged_history_errs_early() {
    let (scene, deploy) = lagging_with_a_retry().await;
    let mut since = payloads(&scene.handle(20).await);
    scene.make_retries_due().await;
    since.extend(scene.rest().await);

    scene.execute("UPDATE respool.progress SET at = at - interval '720 hours'").await;
    assert!(scene.db.client.upkeep().await.unwrap().history_merged > 0);
    apply(scene.group.rewind(Position::AsOf(deploy - 720 * HOUR))).await;
    let again = scene.rest().await;
    assert!(since.iter().all(|id| again.contains(id)), "{again:?}");
}

#[tokio::test]
async fn shares_that_begin_only_after_the_preview_are_rewound_too() {
    let scene = Scene::new(100).await;
    scene.handle(40).await;
    let deploy = scene.now().await;
    scene.handle(1).await;

    let plan = scene.group.rewind(Position::AsOf(deploy)).await.unwrap();
    assert_eq!(plan.preview().impact.repeat, 1);
    scene.rest().await;
    assert_eq!(plan.apply().await.unwrap().record().impact.repeat, 60);
    assert_eq!(scene.rest().await, all(41..=100));
}

#[tokio::test]
async fn a_retry_below_the_target_after_the_preview_makes_the_plan_stale() {
    let (scene, deploy) = lagging_with_a_retry().await;
    scene.handle(20).await;
    let plan = scene.group.rewind(Position::AsOf(deploy)).await.unwrap();
    assert_eq!(span(&plan.preview().impact), Some((41, 60)));
    scene.handle(10).await;
    assert!(scene.db.client.load_plan(&plan.save()).await.is_ok());

    scene.make_retries_due().await;
    scene.rest().await;
    let error = plan.apply().await.unwrap_err();
    assert_eq!(error.code(), Code::PlanStale);
    assert!(error.cause().contains("message 7"), "{error}");
    assert_eq!(
        span(&apply(scene.group.rewind(Position::AsOf(deploy))).await.impact),
        Some((7, 100))
    );
}

#[tokio::test]
async fn it_reaches_across_an_earlier_rewind() {
    let scene = Scene::caught_up(100).await;
    apply(scene.group.rewind(id(21))).await;
    scene.handle(10).await;
    let deploy = scene.now().await;
    scene.handle(10).await;

    apply(scene.group.rewind(Position::AsOf(deploy))).await;
    assert_eq!(scene.rest().await, all(31..=100));
}
