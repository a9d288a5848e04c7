//! One-way effects never repeat unless a move says that they may.

use std::time::Duration;

use respool::{Code, Position, Propose, StreamConfig};

use super::fixture::*;
use crate::support::{consume_all, eventually, id};

/// A mailer that has handled 1 to 50 of 60.
async fn mailer() -> Scene {
    let scene = Scene::with(60, StreamConfig::default(), slow_retries(one_way())).await;
    scene.handle(50).await;
    scene
}

async fn muted(scene: &Scene) -> Vec<u64> {
    let mut muted = those(&consume_all(&scene.group).await, |d| !d.effects_allowed());
    muted.sort_unstable();
    muted
}

async fn refusal(propose: Propose) -> Code {
    let plan = propose.await.unwrap();
    let foreseen = plan.refusal().unwrap().code();
    assert_eq!(plan.apply().await.unwrap_err().code(), foreseen);
    foreseen
}

#[tokio::test]
async fn a_move_that_repeats_has_to_decide() {
    let scene = mailer().await;
    assert_eq!(refusal(scene.group.rewind(id(41))).await, Code::EffectsUndecided);
    apply(scene.group.skip(id(56))).await;
    apply(scene.group.rewind(id(51))).await;
    apply(scene.group.rewind(id(41)).allow_effects()).await;
    assert_eq!(muted(&scene).await, all([]));
}

#[tokio::test]
async fn a_move_that_begins_to_repeat_after_its_preview_has_to_decide() {
    let scene = mailer().await;
    let plan = scene.group.move_to(id(53)).await.unwrap();
    scene.handle(5).await;
    assert_eq!(plan.apply().await.unwrap_err().code(), Code::EffectsUndecided);
}

#[tokio::test]
async fn suppression_is_refused_where_nothing_would_honour_it() {
    let scene = Scene::caught_up(10).await;
    assert_eq!(refusal(scene.group.rewind(id(1)).suppress_effects()).await, Code::EffectsUnchecked);
}

#[tokio::test]
async fn suppression_covers_exactly_what_was_handled_and_ends_by_itself() {
    let scene = mailer().await;
    assert_eq!(apply(scene.group.rewind(id(41)).suppress_effects()).await.impact.effects_off, 10);
    assert_eq!(muted(&scene).await, all(41..=50));
    apply(scene.group.rewind(id(41)).allow_effects()).await;
    assert_eq!(muted(&scene).await, all([]));
}

#[tokio::test]
async fn skipped_messages_are_first_deliveries_with_effects_on() {
    let scene = mailer().await;
    apply(scene.group.skip(id(56))).await;
    scene.rest().await;

    let impact = apply(scene.group.rewind(id(46)).suppress_effects()).await.impact;
    assert_eq!((counts(&impact), impact.effects_off), ((10, 0, 5), 10));
    let again = consume_all(&scene.group).await;
    assert_eq!(those(&again, |d| d.effects_allowed()), all(51..=55));
    assert_eq!(those(&again, |d| !d.is_repeat()), all(51..=55));
}

#[tokio::test]
async fn a_skip_during_a_suppressed_replay_leaves_the_rest_suppressed() {
    let scene = mailer().await;
    apply(scene.group.rewind(id(1)).suppress_effects()).await;
    scene.handle(10).await;
    apply(scene.group.skip(id(31))).await;
    assert_eq!(muted(&scene).await, all(31..=50));
}

#[tokio::test]
async fn an_undo_restores_an_earlier_suppression() {
    let scene = mailer().await;
    apply(scene.group.rewind(id(31)).suppress_effects()).await;
    apply(scene.group.rewind(id(21)).allow_effects()).await;
    apply(scene.group.undo(None)).await;
    assert_eq!(muted(&scene).await, all(31..=50));
}

#[tokio::test]
async fn what_failed_during_a_suppressed_replay_stays_suppressed_after_its_undo() {
    let scene = mailer().await;
    apply(scene.group.rewind(id(1)).suppress_effects()).await;
    scene.handle_with(10, |id| giving_up(&[3])(id).and(failing(&[5])(id))).await;
    apply(scene.group.undo(None)).await;

    scene.redrive().await;
    scene.make_retries_due().await;
    assert_eq!(muted(&scene).await, [3, 5]);
}

#[tokio::test]
async fn an_undo_does_not_bring_back_a_suppression_that_was_over() {
    let scene = mailer().await;
    apply(scene.group.rewind(id(1)).suppress_effects()).await;
    scene.rest().await;
    apply(scene.group.rewind(id(1)).allow_effects()).await;
    scene.handle_with(10, giving_up(&[3])).await;
    apply(scene.group.undo(None)).await;

    assert_eq!(scene.redrive().await, 1);
    assert_eq!(muted(&scene).await, all([]));
}

#[tokio::test]
async fn an_undo_does_not_end_a_later_suppression() {
    let scene = mailer().await;
    let skip = apply(scene.group.skip(id(56))).await;
    scene.rest().await;
    apply(scene.group.rewind(id(56)).suppress_effects()).await;

    apply(scene.group.undo(skip.id)).await;
    assert_eq!(muted(&scene).await, all(56..=60));
}

#[tokio::test]
async fn a_plan_says_when_it_repeats_effects_beyond_the_providers_window() {
    let scene = mailer().await;
    let rewind = || scene.group.rewind(Position::Earliest);
    let _ = scene.group.configure(|config| config.provider_window(HOUR)).await.unwrap();
    assert_eq!(notes(rewind().allow_effects()).await, "");

    let window = Duration::from_millis(1);
    let _ = scene.group.configure(|config| config.provider_window(window)).await.unwrap();
    eventually(async || notes(rewind().allow_effects()).await.contains("than the 1ms")).await;
    assert_eq!(notes(rewind().suppress_effects()).await, "");
}
