//! Skips that pass over named messages.

use std::time::Duration;

use respool::{Code, GroupConfig, MessageId, StreamConfig};

use super::fixture::*;
use crate::support::id;

fn named(ids: &[u64]) -> Vec<MessageId> {
    ids.iter().copied().map(MessageId::new).collect()
}

#[tokio::test]
async fn unread_ones_are_passed_over_and_an_undo_brings_them() {
    let scene = Scene::new(10).await;
    scene.handle(2).await;
    let record = apply(scene.group.skip_messages(named(&[1, 4, 9]))).await;
    assert_eq!(counts(&record.impact), (0, 2, 0), "the first is handled already");
    assert_eq!(scene.group.status().await.unwrap().unread, 6);
    assert_eq!(scene.rest().await, [3, 5, 6, 7, 8, 10]);

    assert_eq!(counts(&preview(scene.group.replay(id(1))).await), (8, 0, 2));
    assert_eq!(apply(scene.group.undo(None)).await.impact.recovered, 2);
    let again = scene.rest().await;
    assert!(again.contains(&4) && again.contains(&9), "{again:?}");
}

#[tokio::test]
async fn a_failing_one_lets_its_key_go_on() {
    let config = GroupConfig::default().backoff(HOUR).max_backoff(HOUR);
    let scene = Scene::with(70, StreamConfig::default(), config).await;
    scene.handle_with(67, failing(&[5])).await;
    let status = scene.group.status().await.unwrap();
    assert_eq!(status.failing.map(|one| (one.id.get(), one.error)), Some((5, "broken".into())));

    assert_eq!(apply(scene.group.skip_messages(named(&[5]))).await.impact.skip, 1);
    assert_eq!(scene.rest().await, [37, 69]);
    scene.group.verify(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_job_of_a_queue_is_passed_over() {
    let queue = StreamConfig::default().kind(respool::StreamKind::Queue);
    let scene = Scene::with(6, queue, GroupConfig::default()).await;
    assert_eq!(apply(scene.group.skip_messages(named(&[2, 5]))).await.impact.skip, 2);
    let mut rest = scene.rest().await;
    rest.sort_unstable();
    assert_eq!(rest, [1, 3, 4, 6]);
}

#[tokio::test]
async fn an_id_that_the_stream_lacks_is_refused() {
    let scene = Scene::new(3).await;
    for ids in [&[2, 4][..], &[0], &[u64::MAX]] {
        let error = scene.group.skip_messages(named(ids)).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidPosition);
    }
    assert_eq!(scene.group.skip_messages([]).await.unwrap_err().code(), Code::InvalidSetting);
}
