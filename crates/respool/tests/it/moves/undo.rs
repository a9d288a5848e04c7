//! The record of moves, and going back on one.

use respool::{Code, GroupConfig, MoveId, MoveKind, Position, StreamConfig};

use super::fixture::*;
use crate::support::{consume_all, id};

#[tokio::test]
async fn undoing_a_skip_recovers_what_was_skipped_and_repeats_what_came_after() {
    let scene = Scene::new(100).await;
    scene.handle(19).await;
    let before = scene.positions().await;
    let skipped = scene.group.skip(id(80)).await.unwrap().apply().await.unwrap();
    assert_eq!(counts(&skipped.record().impact), (0, 60, 0));
    scene.handle(10).await;

    let undo = apply(skipped.undo()).await;
    assert_eq!(counts(&undo.impact), (10, 0, 60));
    assert_eq!((undo.kind, undo.undoes), (MoveKind::Undo, Some(skipped.record().id)));
    assert_eq!(scene.positions().await, before);
    let again = consume_all(&scene.group).await;
    assert_eq!((again.len(), those(&again, |d| d.is_repeat())), (81, all(80..=89)));
}

#[tokio::test]
async fn a_second_rewind_during_a_replay_counts_repeats_up_to_the_last_handled() {
    let scene = Scene::new(120).await;
    scene.handle(100).await;
    apply(scene.group.rewind(id(1))).await;
    scene.handle(29).await;

    let impact = apply(scene.group.rewind(id(10))).await.impact;
    assert_eq!((counts(&impact), span(&impact)), ((91, 0, 0), Some((10, 100))));
    assert_eq!(those(&consume_all(&scene.group).await, |d| d.is_repeat()), all(10..=100));
}

#[tokio::test]
async fn cutting_a_replay_short_skips_nothing() {
    let scene = Scene::caught_up(100).await;
    apply(scene.group.rewind(id(1))).await;
    scene.handle(30).await;
    assert_eq!(counts(&preview(scene.group.skip(id(91))).await), (10, 0, 0));
    assert_eq!(counts(&apply(scene.group.undo(None)).await.impact), (0, 0, 0));
    assert_eq!(scene.rest().await, all([]));
}

#[tokio::test]
async fn history_has_who_when_why_and_what_was_really_repeated() {
    let scene = Scene::caught_up(100).await;
    let (before, began) = (scene.positions().await, scene.now().await);
    apply(scene.group.rewind(id(41)).reason("bad\0deploy")).await;
    scene.handle(25).await;
    apply(scene.group.skip(id(91))).await;
    scene.handle(4).await;

    let history = scene.history().await;
    let summary: Vec<_> = history.iter().map(|m| (m.kind, m.impact.repeat, m.repeated)).collect();
    assert_eq!(summary, [(MoveKind::Skip, 10, 4), (MoveKind::Rewind, 60, 25)]);
    let rewind = &history[1];
    assert!(rewind.reason.as_ref().is_some_and(|why| why.ends_with("deploy")), "{rewind:?}");
    assert!(rewind.actor.contains("role postgres"), "{rewind:?}");
    assert!(began < rewind.time && rewind.time < history[0].time);
    assert_eq!(all(rewind.impact.shares.iter().map(|share| share.from.get())), before);
}

#[tokio::test]
async fn undoing_an_earlier_move_says_that_it_overrides_the_later() {
    let scene = Scene::new(100).await;
    let first = apply(scene.group.skip(id(31))).await;
    let second = apply(scene.group.skip(id(61))).await;

    assert!(notes(scene.group.undo(first.id)).await.contains(&format!("Move {}", second.id)));
    assert_eq!(counts(&apply(scene.group.undo(first.id)).await.impact), (0, 0, 60));
    assert_eq!(counts(&apply(scene.group.undo(None)).await.impact), (0, 60, 0));
    assert_eq!(scene.rest().await, all(61..=100));
}

#[tokio::test]
async fn a_start_or_another_groups_move_cannot_be_undone() {
    let config = GroupConfig::default().start(Position::Head);
    let scene = Scene::with(10, StreamConfig::default(), config).await;
    let other = scene.orders.group("other");
    other.register(GroupConfig::default()).await.unwrap();
    let foreign = apply(other.skip(Position::Head)).await.id;

    let start = scene.history().await[0].id;
    for id in [None, Some(start), Some(foreign), Some(MoveId::new(u64::MAX))] {
        assert_eq!(scene.group.undo(id).await.unwrap_err().code(), Code::UnknownMove, "{id:?}");
    }
    assert_eq!(counts(&preview(scene.group.rewind(Position::Earliest)).await), (0, 0, 10));
}
