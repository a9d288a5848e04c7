//! A move never makes a partial replay, and retention keeps what its undo needs.

use std::time::Duration;

use respool::{Code, GroupConfig, MoveKind, Position, StreamConfig, Verdict};

use super::fixture::*;
use crate::support::{id, produce};

#[tokio::test]
async fn a_target_that_has_expired_is_refused_naming_the_oldest_message() {
    let scene = Scene::new(100).await;
    let began = scene.now().await;
    let time = scene.handle(60).await[0].time();
    let plan = scene.group.rewind(id(11)).await.unwrap();
    assert_eq!(scene.expire().await, 61);

    let mut errors = vec![plan.apply().await.unwrap_err()];
    for position in [id(60), Position::AtTime(time), Position::AsOf(began), Position::Back(1)] {
        errors.push(scene.group.rewind(position).await.unwrap_err());
    }
    for error in errors {
        assert_eq!(error.code(), Code::TargetExpired);
        assert!(error.cause().contains(&format!("id 61, of {time:.6}")), "{error}");
    }
    assert!(scene.history().await.is_empty());
    scene.handle(10).await;
    assert_eq!(apply(scene.group.rewind(Position::Earliest)).await.impact.repeat, 10);
}

#[tokio::test]
async fn skipped_messages_are_kept_until_the_undo_window_ends() {
    let scene = Scene::new(100).await;
    scene.handle(20).await;
    let skip = apply(scene.group.skip(Position::Head)).await;
    assert_eq!(scene.expire().await, 21);
    let hold = scene.orders.status().await.unwrap().held_back_by.unwrap();
    assert_eq!((hold.id.get(), hold.undo_until), (21, skip.undo_until));
    assert_eq!(preview(scene.group.undo(None)).await.recovered, 80);

    scene.execute("UPDATE respool.moves SET hold_until = now()").await;
    assert_eq!(scene.expire().await, 101);
    assert_eq!(scene.group.undo(None).await.unwrap_err().code(), Code::TargetExpired);
}

#[tokio::test]
async fn the_move_of_a_group_that_was_caught_up_can_be_undone_after_more_traffic() {
    let scene = Scene::caught_up(20).await;
    apply(scene.group.rewind(id(11))).await;
    produce(&scene.orders, 21..=30).await;
    scene.rest().await;

    assert_eq!(scene.expire().await, 21);
    apply(scene.group.undo(None)).await;
    assert_eq!(scene.rest().await, all(21..=30));
}

#[tokio::test]
async fn retries_that_have_outlived_their_messages_are_counted() {
    let stream = StreamConfig::default().undo_window(Duration::ZERO);
    let scene = Scene::with(20, stream, slow_retries(GroupConfig::default())).await;
    scene.handle(10).await;
    apply(scene.group.rewind(id(1))).await;
    scene.handle_with(18, failing(&[5, 15])).await;
    assert_eq!(scene.expire().await, 21);

    assert_eq!(counts(&apply(scene.group.skip(Position::Head)).await.impact), (0, 1, 0));
    assert_eq!(counts(&apply(scene.group.undo(None)).await.impact), (1, 0, 1));
    scene.make_retries_due().await;
    assert_eq!(scene.rest().await.len(), 2);
}

#[tokio::test]
async fn a_gap_after_a_move_is_not_taken_for_an_overwrite() {
    let stream = StreamConfig::default().allow_drop_past_committed(true);
    let scene = Scene::with(100, stream, GroupConfig::default()).await;
    scene.handle(60).await;
    apply(scene.group.rewind(id(1))).await;
    assert_eq!(scene.expire().await, 61);

    assert_eq!(scene.rest().await, all(61..=100));
    assert_eq!(scene.history().await[0].kind, MoveKind::Gap);
    assert_eq!(scene.group.observe().await.unwrap().verdict, Verdict::Resumed);
}
