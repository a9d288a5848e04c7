//! Status, close, reopen, retire and abort.

use std::time::Duration;

use respool::{Code, GroupConfig, Step, StreamConfig, WindowState};
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;

use super::fixture::{HOUR, Scene, UP, all, fails, numbers, on, rest};
use crate::support::{produce, soon};

#[tokio::test]
async fn status_names_who_is_left_and_the_next_step() {
    let scene = Scene::opened(10).await;
    scene.new.group("indexer-v2").register(GroupConfig::default()).await.unwrap();
    let status = scene.status().await;
    let groups: Vec<_> =
        status.groups.iter().map(|g| (&*g.reads, g.unread, g.only_on_new)).collect();
    assert_eq!(groups, [("orders", 10, false), ("orders-v2", 10, true)]);
    assert!(status.next_step.ends_with("cutover move orders indexer"), "{}", status.next_step);
    assert_eq!((status.writers.len(), status.readers.len()), (1, 0));
    assert!(status.bytes_twice > 100);

    scene.forward().await;
    numbers(&scene.old).await;
    scene.execute("SET application_name = 'nightly'; SELECT respool.produce('orders', '11')").await;
    scene.execute("SELECT count(*) FROM respool.read('orders')").await;
    let status = scene.status().await;
    for users in [&status.writers, &status.readers] {
        assert!(users.len() == 2 && users[0].who.contains("nightly"), "{users:?}");
    }
    assert_eq!(status.next_step, "Move the writers of orders to orders-v2.");
    scene.execute("BEGIN READ ONLY; SELECT count(*) FROM respool.read('orders'); COMMIT").await;
}

#[tokio::test]
async fn a_close_is_refused_while_groups_or_writers_remain_unless_it_is_forced() {
    let scene = Scene::opened(10).await;
    fails(scene.cutover.close().check(), Code::WindowRefused, "indexer").await;
    fails(scene.cutover.close().recent(Duration::ZERO), Code::WindowRefused, "indexer").await;
    fails(scene.cutover.close().recent(HOUR), Code::WindowRefused, "writers").await;
    scene.cutover.close().force().quiet(Duration::ZERO).await.unwrap();
    fails(scene.old.produce(&0), Code::StreamReplaced, "orders-v2").await;
    fails(scene.old.group("late").register(Default::default()), Code::StreamReplaced, "orders-v2")
        .await;
    produce(&scene.new, [11]).await;
    assert_eq!(rest(&scene.old).await, all(1..=10));

    // The group that was left behind can still follow.
    fails(scene.cutover.retire().accept_loss(), Code::WindowRefused, "indexer").await;
    scene.forward().await;
    assert_eq!(rest(&scene.new).await, [11]);
}

#[tokio::test]
async fn a_close_waits_for_a_producing_transaction_or_fails_naming_it() {
    let scene = Scene::moved(0).await;
    let begin = "SET application_name = 'slowpoke'; SELECT respool.produce('orders', '2')";
    let open = scene.in_transaction(begin).await;
    fails(scene.cutover.close().wait(Duration::ZERO), Code::ProducersHoldOn, "slowpoke").await;
    produce(&scene.old, [1]).await;

    let waits = CancellationToken::new();
    let signal = waits.clone();
    let close = scene.cutover.close().force().on_step(move |step| {
        if matches!(step, Step::WaitingFor(_)) {
            signal.cancel();
        }
    });
    let commit = async {
        waits.cancelled().await;
        fails(scene.old.produce(&0), Code::StreamReplaced, "orders-v2").await;
        open.batch_execute("COMMIT").await.unwrap();
    };
    soon(async { tokio::join!(close.into_future(), commit) }).await.0.unwrap();
    assert_eq!((numbers(&scene.old).await, rest(&scene.new).await), (vec![1, 2], vec![1, 2]));
}

#[tokio::test]
async fn an_old_snapshot_cannot_slip_past_a_close() {
    let scene = Scene::moved(0).await;
    let stale =
        scene.in_transaction("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    scene.close().await;
    let error = stale.batch_execute("SELECT respool.produce('orders', '1')").await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE));
}

#[tokio::test]
async fn a_read_begins_the_quiet_period_anew() {
    let scene = Scene::moved(3).await;
    fails(scene.cutover.retire().accept_loss(), Code::WindowRefused, "not been closed").await;
    scene.cutover.close().force().quiet(HOUR).await.unwrap();
    fails(scene.cutover.retire().accept_loss(), Code::WindowRefused, "quiet period").await;
    scene.execute("UPDATE respool.windows SET closed_at = closed_at - interval '2 hours'").await;
    scene.cutover.retire().check().await.unwrap();
    assert_eq!(numbers(&scene.old).await, [1, 2, 3]);
    fails(scene.cutover.retire().accept_loss(), Code::WindowRefused, "quiet period").await;
}

#[tokio::test]
async fn reopening_gives_the_old_stream_what_it_has_missed() {
    let scene = Scene::new(0).await;
    scene.cutover.open("orders-v2").convert("up").convert_back("down").await.unwrap();
    scene.forward().await;
    scene.cutover.close().await.unwrap();
    for first in (1..20_000).step_by(5000) {
        produce(&scene.new, UP + first..UP + first + 5000).await;
    }
    rest(&scene.new).await;
    assert_eq!(scene.expire(&scene.new).await, 1);
    scene.cutover.reopen().await.unwrap();
    assert_eq!(scene.status().await.state, WindowState::Open);
    produce(&scene.old, [20_001]).await;
    assert!(numbers(&scene.old).await == all(1..=20_001));
    scene.back().await;
    assert_eq!(rest(&scene.old).await, [20_001]);
}

#[tokio::test]
async fn retiring_needs_consent_for_history_and_leaves_a_marker() {
    let scene = Scene::new(5).await;
    scene.open().await;
    rest(&scene.old).await;
    scene.forward().await;
    scene.close().await;
    fails(scene.cutover.retire(), Code::WindowRefused, "5 messages").await;
    scene.cutover.retire().accept_loss().await.unwrap();
    scene.cutover.retire().accept_loss().await.unwrap();

    assert_eq!(scene.db.client.stream_names().await.unwrap(), ["orders-v2"]);
    fails(scene.old.register(StreamConfig::default()), Code::StreamReplaced, "orders-v2").await;
    fails(scene.old.produce(&6), Code::StreamReplaced, "orders-v2").await;
    fails(on(&scene.old).register(Default::default()), Code::StreamReplaced, "orders-v2").await;
    produce(&scene.new, [6]).await;
    assert_eq!(rest(&scene.new).await, [6]);
}

#[tokio::test]
async fn an_abort_needs_the_groups_back_and_loses_nothing() {
    let scene = Scene::moved(2).await;
    fails(scene.cutover.abort().force(), Code::WindowRefused, "indexer").await;
    scene.back().await;
    scene.execute("SELECT respool.produce('orders-v2', '3')").await;
    fails(scene.cutover.abort().recent(HOUR), Code::WindowRefused, "writers").await;
    scene.cutover.abort().force().await.unwrap();
    fails(scene.new.produce(&0), Code::StreamReplaced, "\"orders\"").await;
    scene.new.delete().await.unwrap();
    produce(&scene.old, [4]).await;
    assert_eq!(rest(&scene.old).await, all(1..=4));

    scene.new.register(StreamConfig::default()).await.unwrap();
    scene.backfill().await;
    scene.forward().await;
    produce(&scene.old, [5]).await;
    assert_eq!(rest(&scene.new).await, [5]);
}
