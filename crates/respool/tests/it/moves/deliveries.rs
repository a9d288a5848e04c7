//! What a move does with waiting, retrying and dead messages.

use respool::{Code, DeadFilter, DeliveryChoice, GroupConfig, Ordering, Position, StreamConfig};

use super::fixture::*;
use crate::support::{consume_all, id, payloads};

/// 1 to 20 of 30 are read: 5 is dead, and 9 has failed once.
async fn troubled() -> Scene {
    let config = slow_retries(GroupConfig::default());
    let scene = Scene::with(30, StreamConfig::default(), config).await;
    scene.handle_with(18, |id| giving_up(&[5])(id).and(failing(&[9])(id))).await;
    scene
}

#[tokio::test]
async fn reset_runs_them_afresh_once_and_keeps_their_history() {
    let scene = troubled().await;
    let impact = apply(scene.group.rewind(id(1))).await.impact;
    assert_eq!((counts(&impact), impact.deliveries.reset), ((18, 0, 0), 2));
    assert_eq!(scene.dead().await, all([]));

    let again = scene.handle_with(29, giving_up(&[5])).await;
    assert_eq!(payloads(&again), all(1..=30));
    assert_eq!(those(&again, |d| d.attempt() > 1), all([]));
    assert_eq!(those(&again[..20], |d| !d.is_repeat()), [5, 9]);
    let letters = scene.group.dead_letters(DeadFilter::default()).page(None).await.unwrap();
    assert_eq!(letters[0].attempts.len(), 2);
    assert_eq!(scene.rest().await, all([]));
}

#[tokio::test]
async fn keep_carries_attempts_over_and_leaves_the_dead() {
    let scene = troubled().await;
    let impact = apply(scene.group.rewind(id(1)).deliveries(DeliveryChoice::Keep)).await.impact;
    assert_eq!((counts(&impact), impact.deliveries.kept), ((18, 0, 0), 2));

    scene.make_retries_due().await;
    let again = consume_all(&scene.group).await;
    assert_eq!(payloads(&again), all((1..=30).filter(|&id| id != 5)));
    assert_eq!(those(&again, |d| d.attempt() == 2), [9]);
    assert_eq!(scene.dead().await, [5]);
}

#[tokio::test]
async fn block_refuses_only_a_span_that_holds_one() {
    let scene = troubled().await;
    let plan = scene.group.rewind(id(9)).deliveries(DeliveryChoice::Block).await.unwrap();
    assert_eq!(plan.refusal().unwrap().code(), Code::DeliveriesBlock);
    assert_eq!(plan.apply().await.unwrap_err().code(), Code::DeliveriesBlock);
    assert!(scene.history().await.is_empty());

    let plan = scene.group.rewind(id(10)).deliveries(DeliveryChoice::Block).await.unwrap();
    assert!(plan.refusal().is_none());
    scene.handle_with(1, giving_up(&[21])).await;
    assert_eq!(plan.apply().await.unwrap_err().code(), Code::DeliveriesBlock);
}

#[tokio::test]
async fn dead_letters_are_dead_again_after_an_undo() {
    let scene = Scene::new(20).await;
    scene.handle_with(17, giving_up(&[3, 8, 13])).await;
    apply(scene.group.rewind(Position::Earliest)).await;

    let impact = apply(scene.group.undo(None)).await.impact;
    assert_eq!((counts(&impact), impact.deliveries.reopened), ((0, 0, 0), 3));
    assert_eq!((scene.dead().await, scene.rest().await), (vec![3, 8, 13], vec![]));
}

#[tokio::test]
async fn an_undo_does_not_reopen_what_has_succeeded_since() {
    let scene = Scene::new(20).await;
    scene.handle_with(17, giving_up(&[3, 8, 13])).await;
    apply(scene.group.rewind(Position::Earliest)).await;
    scene.handle_with(9, giving_up(&[8])).await;

    assert_eq!(apply(scene.group.undo(None)).await.impact.deliveries.reopened, 1);
    assert_eq!(scene.dead().await, [8, 13]);
}

#[tokio::test]
async fn rows_in_a_skipped_span_are_closed_counted_and_reopened_by_an_undo() {
    let scene = troubled().await;
    apply(scene.group.rewind(id(1)).deliveries(DeliveryChoice::Keep)).await;

    let impact = apply(scene.group.skip(id(26))).await.impact;
    assert_eq!((counts(&impact), impact.deliveries.skipped), ((0, 7, 0), 2));
    assert_eq!((scene.dead().await, scene.rest().await), (vec![], all(26..=30)));

    assert_eq!(apply(scene.group.undo(None)).await.impact.deliveries.reopened, 2);
    let status = scene.group.status().await.unwrap();
    assert_eq!((status.dead, status.retrying), (1, 1));
}

#[tokio::test]
async fn a_skip_ends_the_retries_behind_the_position_and_leaves_the_dead() {
    let scene = troubled().await;
    let impact = apply(scene.group.skip(Position::Head)).await.impact;
    assert_eq!((counts(&impact), span(&impact)), ((0, 11, 0), Some((9, 30))));
    assert_eq!((scene.dead().await, scene.rest().await), (vec![5], vec![]));
}

#[tokio::test]
async fn a_skip_past_its_dead_letter_frees_a_halted_share() {
    let strict = GroupConfig::default().ordering(Ordering::Strict);
    let scene = Scene::with(10, StreamConfig::default().shares(1), strict).await;
    let handler = async |order: respool::Delivery<u64>| giving_up(&[4])(*order.payload());
    let halted = scene.group.consume(handler).until_idle().await.unwrap_err();
    assert_eq!(halted.code(), Code::ShareHalted);

    assert_eq!(counts(&apply(scene.group.skip(id(5))).await.impact), (0, 1, 0));
    assert_eq!(scene.rest().await, all(5..=10));
}

#[tokio::test]
async fn messages_that_wait_behind_a_retry_arrive_once_and_in_order() {
    for choice in [DeliveryChoice::Reset, DeliveryChoice::Keep] {
        let config = GroupConfig::default().backoff(HOUR).max_backoff(HOUR);
        let scene = Scene::with(100, StreamConfig::default(), config).await;
        scene.handle_with(96, failing(&[1])).await;
        assert_eq!(scene.group.status().await.unwrap().waiting, 3);

        assert_eq!(apply(scene.group.rewind(id(30)).deliveries(choice)).await.impact.repeat, 68);
        scene.make_retries_due().await;
        let again = scene.rest().await;
        assert_eq!(again.len(), 72);
        assert_eq!(all(again.into_iter().filter(|id| id % 32 == 1)), [1, 33, 65, 97]);
    }
}
