//! What holds for a group until and while it crosses.

use jiff::Timestamp;
use respool::{Effects, GroupConfig, Placement, Position, Step};
use tokio::sync::{Semaphore, mpsc};

use super::fixture::{Scene, on};
use crate::support::{eventually, indexer, soon};

#[tokio::test]
async fn the_stop_is_kept_alive_for_as_long_as_planning_takes() {
    let scene = Scene::opened(1).await;
    let (group, gate) = (on(&scene.old), Semaphore::new(0));
    let (report, mut steps) = mpsc::unbounded_channel();
    let (tell, mut in_hand) = mpsc::unbounded_channel();
    let member = group.consume(async |_| {
        tell.send(()).unwrap();
        Ok(gate.acquire().await.map(drop)?)
    });
    let lapses_at = async || -> Timestamp {
        let query = "SELECT max(stop_expires_at) FROM respool.groups";
        scene.sql.query_one(query, &[]).await.unwrap().get(0)
    };
    let operator = async {
        in_hand.recv().await;
        let plan = scene.cutover.move_group("indexer", Placement::Exact).await.unwrap();
        let moving = plan.apply().on_step(move |step| drop(report.send(step)));
        let moving = tokio::spawn(moving.into_future());
        assert_eq!(steps.recv().await, Some(Step::Stopping));
        // Planning reads this table, and stopping does not.
        let obstacle = scene.in_transaction("LOCK respool.uses").await;
        gate.add_permits(1);
        while steps.recv().await.unwrap() != Step::Stopped {}

        let first = lapses_at().await;
        eventually(async || lapses_at().await > first).await;
        drop(obstacle);
        moving.await.unwrap().unwrap();
    };
    let (_ended, ()) = soon(async { tokio::join!(member.into_future(), operator) }).await;
    assert_eq!(on(&scene.new).status().await.unwrap().lives_in, None);
}

#[tokio::test]
async fn a_group_that_is_declared_one_way_on_the_new_stream_arrives_there_so() {
    let scene = Scene::opened(1).await;
    let one_way = GroupConfig::default().effects(Effects::OneWay).start(Position::Earliest);
    indexer(&scene.new, one_way).await;
    scene.forward().await;
    assert_eq!(on(&scene.new).config().await.unwrap().effects, Effects::OneWay);
}
