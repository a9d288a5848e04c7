//! Whatever breaks during a move, the group is untouched or wholly moved, and goes on.

use futures_util::future::join_all;
use respool::{Applied, Code, Position};
use respool_proxy::Caught;
use tokio::task::JoinHandle;

use super::fixture::*;
use crate::support::proxy::Proxy;
use crate::support::{Db, eventually, id, payloads, produce, soon};

type Moving = JoinHandle<respool::Result<Applied>>;

/// Begins a rewind to 11, and holds it up at the first call of `function`.
async fn rewind_until(scene: &Scene, function: &'static str) -> (Proxy, Moving, Caught) {
    let proxy = Proxy::before(&scene.db).await;
    let group = Db::at(proxy.url.clone()).await.client.stream::<u64>("orders").group("indexer");
    let caught = proxy.catch(function);
    let moving = tokio::spawn(group.rewind(id(11)).await.unwrap().apply().into_future());
    (proxy, moving, soon(caught).await.unwrap())
}

#[tokio::test]
#[ignore = "long"]
async fn an_operator_that_dies_at_any_step_leaves_nothing_half_done_or_stopped() {
    let die_at = async |(function, is_moved)| {
        let scene = Scene::new(20).await;
        let member = Live::start(&scene.group, "survivor");
        becomes_idle(&scene.group).await;
        let (_proxy, moving, mut caught) = rewind_until(&scene, function).await;
        moving.abort();
        if function == "stop_group" {
            soon(caught.deliver()).await.unwrap();
        }
        drop(caught);

        // Nobody but the member looks at the group, so it has to notice the lapse itself.
        produce(&scene.orders, 21..=30).await;
        let mut expected = all((1..=30).chain(if is_moved { 11..21 } else { 0..0 }));
        member.has_seen(expected.len()).await;
        eventually(async || !scene.group.status().await.unwrap().stopped).await;
        becomes_idle(&scene.group).await;
        let mut seen = payloads(&member.finish().await);
        seen.sort_unstable();
        expected.sort_unstable();
        assert_eq!(seen, expected, "{function}");
        assert_eq!(scene.history().await.len(), usize::from(is_moved), "{function}");
    };
    let before = ["stop_group", "extend_stop", "apply_move"].map(|function| (function, false));
    let after = ["observe", "lift_stop"].map(|function| (function, true));
    join_all(before.into_iter().chain(after).map(die_at)).await;
}

#[tokio::test]
async fn a_move_whose_answer_is_lost_is_reported_as_applied() {
    let scene = Scene::caught_up(20).await;
    let (_proxy, moving, mut caught) = rewind_until(&scene, "apply_move").await;
    soon(caught.deliver()).await.unwrap();
    drop(caught);

    assert_eq!(soon(moving).await.unwrap().unwrap().record().impact.repeat, 10);
    assert!(!scene.group.status().await.unwrap().stopped);
    assert_eq!((scene.history().await.len(), scene.rest().await), (1, all(11..=20)));
}

#[tokio::test]
async fn a_move_that_was_reported_as_failed_cannot_land_late() {
    let scene = Scene::caught_up(20).await;
    let (_proxy, moving, mut caught) = rewind_until(&scene, "apply_move").await;
    caught.cut_client().await.unwrap();
    assert_eq!(soon(moving).await.unwrap().unwrap_err().code(), Code::Unavailable);

    soon(caught.deliver()).await.unwrap();
    assert_eq!((scene.history().await.len(), scene.rest().await), (0, all([])));
}

#[tokio::test]
async fn a_stop_whose_answer_is_lost_is_lifted() {
    let scene = Scene::caught_up(20).await;
    let (_proxy, moving, mut caught) = rewind_until(&scene, "stop_group").await;
    soon(caught.deliver()).await.unwrap();
    drop(caught);

    assert_eq!(soon(moving).await.unwrap().unwrap_err().code(), Code::Unavailable);
    assert!(!scene.group.status().await.unwrap().stopped);
}

#[tokio::test]
async fn an_operator_that_wakes_after_its_stop_has_lapsed_moves_nothing() {
    let scene = Scene::new(20).await;
    scene.handle(15).await;
    let (_proxy, moving, mut caught) = rewind_until(&scene, "apply_move").await;
    scene.execute("UPDATE respool.groups SET stop_expires_at = now()").await;
    assert_eq!(scene.rest().await, all(16..=20));

    assert!(soon(caught.deliver()).await.unwrap().contains("stop_lapsed"));
    drop(caught);
    soon(moving).await.unwrap().unwrap_err();
    assert_eq!((scene.history().await.len(), scene.rest().await), (0, all([])));
}

#[tokio::test]
async fn a_late_read_back_does_not_take_a_later_move_for_a_fault() {
    let scene = Scene::caught_up(20).await;
    let (_proxy, moving, caught) = rewind_until(&scene, "observe").await;
    scene.execute("UPDATE respool.groups SET stop_expires_at = now()").await;
    apply(scene.group.skip(Position::Head)).await;

    drop(caught);
    assert_eq!(soon(moving).await.unwrap().unwrap().record().impact.repeat, 10);
    assert!(!scene.group.status().await.unwrap().paused);
}

#[tokio::test]
async fn a_target_that_expires_at_the_last_moment_moves_no_share() {
    let scene = Scene::new(20).await;
    scene.handle(15).await;
    let before = scene.positions().await;
    let (_proxy, moving, mut caught) = rewind_until(&scene, "apply_move").await;
    assert_eq!(scene.expire().await, 16);

    assert!(soon(caught.deliver()).await.unwrap().contains("target_expired"));
    drop(caught);
    soon(moving).await.unwrap().unwrap_err();
    assert_eq!((scene.history().await.len(), scene.positions().await), (0, before));
}
