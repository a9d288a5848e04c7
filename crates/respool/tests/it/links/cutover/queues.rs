//! A key keeps its order from one queue to the other.

use std::sync::{Arc, Mutex};

use respool::{
    Code, Draft, Failure, FindingKind, GroupConfig, Ordering, Position, Stream, StreamConfig,
    StreamKind,
};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::fixture::{HOUR, Scene, fails, handle_with, on, rest};
use crate::support::tools::findings;
use crate::support::{eventually, indexer, soon};

async fn queues() -> Scene {
    let queue = |count| StreamConfig::default().kind(StreamKind::Queue).shares(count);
    let scene = Scene::with(queue(2), queue(3)).await;
    for stream in [&scene.old, &scene.new] {
        indexer(
            stream,
            GroupConfig::default().start(Position::Earliest).backoff(HOUR).max_backoff(HOUR),
        )
        .await;
    }
    scene
}

async fn produce_keyed(stream: &Stream<u64>, number: u64) {
    stream.produce_batch([Draft::new(&number).key("customer")]).await.unwrap();
}

async fn awaited(stream: &Stream<u64>) -> Option<String> {
    on(stream).status().await.unwrap().awaits_queue
}

/// Starts a member that ends after one job, and returns once it holds its shares.
async fn idle_member(stream: &Stream<u64>, seen: &Arc<Mutex<Vec<u64>>>) -> JoinHandle<()> {
    let seen = Arc::clone(seen);
    let member = on(stream).consume(move |job| {
        seen.lock().unwrap().push(**job);
        async { Ok(()) }
    });
    let task = tokio::spawn(async { _ = member.max_messages(1).await.unwrap() });
    let holds_shares = async || on(stream).status().await.unwrap().shares[0].member.is_some();
    eventually(holds_shares).await;
    task
}

/// Has the job 1 wait in `first`, and `second` get the job 2 while its member is at work.
async fn assert_order(first: &Stream<u64>, second: &Stream<u64>, switch: impl Future<Output = ()>) {
    let seen = Arc::default();
    let member = idle_member(second, &seen).await;
    switch.await;
    produce_keyed(second, 2).await;
    let status = on(second).status().await.unwrap();
    assert!(status.shares.iter().all(|share| share.member.is_none()), "{status:?}");
    assert_eq!(status.awaits_queue.as_deref(), Some(first.name()));

    let note = |_| {
        seen.lock().unwrap().push(1);
        Ok(())
    };
    handle_with(first, 1, note).await;
    soon(member).await.unwrap();
    assert_eq!(*seen.lock().unwrap(), [1, 2]);
}

#[tokio::test]
async fn the_new_queue_waits_for_the_old_one() {
    let scene = queues().await;
    produce_keyed(&scene.old, 1).await;
    assert_order(&scene.old, &scene.new, scene.open()).await;
}

#[tokio::test]
async fn after_an_abort_the_old_queue_waits_for_the_new_one() {
    let scene = queues().await;
    scene.open().await;
    produce_keyed(&scene.old, 1).await;
    let abort = async { scene.cutover.abort().await.unwrap() };
    assert_order(&scene.new, &scene.old, abort).await;
}

#[tokio::test]
async fn a_retry_holds_the_new_queue_back_and_the_doctor_says_so() {
    let scene = queues().await;
    produce_keyed(&scene.old, 1).await;
    scene.old.produce(&2).await.unwrap();
    handle_with(&scene.old, 1, |id| if id == 1 { Err("later".into()) } else { Ok(()) }).await;
    eventually(async || on(&scene.old).status().await.unwrap().retrying == 1).await;
    scene.open().await;
    produce_keyed(&scene.old, 3).await;
    assert!(findings(&scene.db).await.contains(&FindingKind::QueueAwaited));
    fails(scene.cutover.abort(), Code::WindowRefused, "lose their order").await;

    on(&scene.new).configure(|config| config.ordering(Ordering::None)).await.unwrap();
    assert_eq!(rest(&scene.new).await, [3]);
}

#[tokio::test]
async fn jobs_without_a_key_and_dead_letters_hold_nothing_back() {
    let scene = queues().await;
    produce_keyed(&scene.old, 1).await;
    scene.old.produce(&2).await.unwrap();
    scene.open().await;
    produce_keyed(&scene.old, 3).await;
    assert_eq!(consume_in_sql(&scene).await, 0);

    let give_up = |id| if id == 1 { Err(Failure::give_up("no")) } else { Err("later".into()) };
    let member = on(&scene.old).consume(|job| std::future::ready(give_up(job.id().get())));
    let (stop, stopped) = oneshot::channel::<()>();
    let until_free = async {
        eventually(async || awaited(&scene.new).await.is_none()).await;
        drop(stop);
    };
    let (consumed, ()) = tokio::join!(soon(member.until(async { _ = stopped.await })), until_free);
    consumed.unwrap();
    assert_eq!(consume_in_sql(&scene).await, 1);
}

/// How many jobs a member in SQL gets from the new queue.
async fn consume_in_sql(scene: &Scene) -> i64 {
    scene.execute("CALL respool.lease_batch('orders-v2', 'indexer', 'psql')").await;
    let count = "SELECT coalesce(sum(cardinality(items)), 0) FROM respool.batches";
    scene.sql.query_one(count, &[]).await.unwrap().get(0)
}
