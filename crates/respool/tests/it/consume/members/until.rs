//! Members that end at a position.

use std::sync::Mutex;

use respool::{Code, Delivery, GroupConfig, StreamConfig, StreamKind};

use crate::moves::fixture::{Scene, all};
use crate::support::{id, soon};

#[tokio::test]
async fn it_runs_all_before_the_position_with_retries_and_nothing_after() {
    let config = GroupConfig::default().backoff(std::time::Duration::from_millis(1));
    let scene = Scene::with(100, StreamConfig::default(), config).await;
    let seen = Mutex::new(Vec::new());
    let handler = |delivery: Delivery<u64>| {
        let fails = *delivery.payload() == 7 && delivery.attempt() == 1;
        seen.lock().unwrap().extend((!fails).then_some(*delivery.payload()));
        async move { if fails { Err("once".into()) } else { Ok(()) } }
    };
    soon(scene.group.consume(handler).concurrency(4).until_position(id(41))).await.unwrap();
    let mut seen = seen.into_inner().unwrap();
    seen.sort_unstable();
    assert_eq!(seen, all(1..=40));

    let in_batches = scene.group.consume_batches(500, async |_| Ok(())).until_position(id(61));
    soon(in_batches).await.unwrap();
    assert_eq!(scene.rest().await, all(61..=100));
}

#[tokio::test]
async fn a_queue_has_no_such_position() {
    let queue = StreamConfig::default().kind(StreamKind::Queue);
    let scene = Scene::with(3, queue, GroupConfig::default()).await;
    let member = scene.group.consume(async |_| Ok(())).until_position(id(2));
    assert_eq!(member.await.unwrap_err().code(), Code::InvalidSetting);
}
