//! Stop, apply, read back, resume and watch, on a group with live members.

use std::time::Duration;

use respool::{Code, Position, Step, Verdict};

use super::fixture::*;
use crate::support::{eventually, id, payloads, produce, soon};

#[tokio::test]
async fn a_member_finishes_what_is_in_hand_and_goes_on_from_the_new_place() {
    let scene = Scene::new(20).await;
    let member = Live::stuck_at(&scene.group, "slow", 20);
    member.has_seen(20).await;
    let plan = scene.group.rewind(id(11)).await.unwrap();
    assert!(plan.to_string().contains("slow, since") && plan.to_string().contains("version v2"));

    let (report, mut steps) = steps();
    let moving = tokio::spawn(plan.apply().on_step(report).into_future());
    assert_eq!(steps.recv().await, Some(Step::Stopping));
    assert_eq!(steps.recv().await, Some(Step::WaitingFor(vec!["slow".into()])));
    member.release();
    let record = soon(moving).await.unwrap().unwrap().record().clone();
    for step in [Step::Stopped, Step::Applied(record.id), Step::ReadBack, Step::Resumed] {
        assert_eq!(steps.recv().await, Some(step));
    }
    assert_eq!(steps.recv().await, None);

    assert_eq!(record.impact.repeat, 10);
    becomes_idle(&scene.group).await;
    assert_eq!(payloads(&member.finish().await), all((1..=20).chain(11..=20)));
}

#[tokio::test]
async fn no_share_passes_to_a_survivor_while_the_group_stops() {
    let scene = Scene::new(0).await;
    let members = ["a", "b"].map(|name| Live::stuck_at(&scene.group, name, 1));
    let holdings = async || {
        let status = scene.group.status().await.unwrap();
        let mut holdings: Vec<_> = status.members.iter().map(|m| m.shares.len()).collect();
        holdings.sort_unstable();
        holdings
    };
    eventually(async || holdings().await == [4, 4]).await;
    produce(&scene.orders, [1]).await;
    tokio::select! { () = members[0].has_seen(1) => {}, () = members[1].has_seen(1) => {} }

    let moving = tokio::spawn(scene.group.skip(id(2)).await.unwrap().apply().into_future());
    eventually(async || holdings().await == [0, 0]).await;
    let _newcomer = Live::start(&scene.group, "c");
    eventually(async || holdings().await == [0, 0, 0]).await;
    assert!(!moving.is_finished());
    members.iter().for_each(Live::release);
    assert_eq!(soon(moving).await.unwrap().unwrap().record().impact.skip, 0);
    eventually(async || holdings().await == [2, 3, 3]).await;
}

#[tokio::test]
async fn a_member_that_holds_on_fails_the_move_by_name() {
    let scene = Scene::new(20).await;
    let member = Live::stuck_at(&scene.group, "stubborn", 15);
    member.has_seen(15).await;

    let plan = scene.group.rewind(id(1)).await.unwrap();
    let error = plan.apply().wait(Duration::from_millis(50)).stay_paused().await.unwrap_err();
    assert_eq!(error.code(), Code::MembersHoldOn);
    assert!(error.cause().starts_with("stubborn did not let go"), "{error}");
    let status = scene.group.status().await.unwrap();
    assert!(!status.stopped && !status.paused && scene.history().await.is_empty());

    member.release();
    becomes_idle(&scene.group).await;
    assert_eq!(payloads(&member.finish().await), all(1..=20));
}

#[tokio::test]
async fn a_fence_cuts_it_off_and_its_late_success_is_not_committed() {
    let scene = Scene::new(20).await;
    let member = Live::stuck_at(&scene.group, "stubborn", 15);
    eventually(async || scene.group.status().await.unwrap().unread == 6).await;
    member.has_seen(15).await;

    let (report, mut steps) = steps();
    let plan = scene.group.rewind(id(11)).await.unwrap();
    let applied = plan.apply().wait(Duration::ZERO).fence().stay_paused().on_step(report).await;
    assert_eq!(applied.unwrap().record().impact.repeat, 4);
    assert_eq!(steps.recv().await, Some(Step::Stopping));
    assert_eq!(steps.recv().await, Some(Step::Fenced(vec!["stubborn".into()])));

    member.finish().await;
    scene.group.resume().await.unwrap();
    let again = scene.handle(10).await;
    assert_eq!(payloads(&again), all(11..=20));
    assert_eq!(those(&again, |d| d.is_repeat()), all(11..=14));
}

#[tokio::test]
async fn if_stopped_refuses_a_live_group() {
    let scene = Scene::new(20).await;
    let member = Live::start(&scene.group, "running");
    member.has_seen(20).await;
    let rewind = async || scene.group.rewind(id(1)).await.unwrap().apply().if_stopped().await;

    let error = rewind().await.unwrap_err();
    assert_eq!(error.code(), Code::GroupIsLive);
    assert!(error.cause().contains("running"), "{error}");
    member.finish().await;
    assert_eq!(rewind().await.unwrap().record().impact.repeat, 20);
}

#[tokio::test]
async fn a_group_stays_paused_if_it_was_or_is_told_to() {
    for was_paused in [false, true] {
        let scene = Scene::caught_up(20).await;
        let member = Live::start(&scene.group, "patient");
        if was_paused {
            scene.group.pause().await.unwrap();
        }
        let plan = scene.group.rewind(id(11)).await.unwrap();
        assert_eq!(plan.to_string().contains("is paused"), was_paused);
        let (report, mut steps) = steps();
        let moving = plan.apply().on_step(report);
        soon(if was_paused { moving } else { moving.stay_paused() }).await.unwrap();

        assert_eq!(std::iter::from_fn(|| steps.try_recv().ok()).last(), Some(Step::StaysPaused));
        let status = scene.group.status().await.unwrap();
        assert_eq!((status.paused, status.stopped, status.unread), (true, false, 10));
        scene.group.resume().await.unwrap();
        becomes_idle(&scene.group).await;
        assert_eq!(payloads(&member.finish().await), all(11..=20));
    }
}

#[tokio::test]
async fn a_second_operator_is_refused_and_does_not_end_the_first_ones_stop() {
    let scene = Scene::new(20).await;
    let member = Live::stuck_at(&scene.group, "slow", 20);
    member.has_seen(20).await;
    let (first, second) = (scene.group.rewind(id(11)).await, scene.group.rewind(id(1)).await);

    let (report, mut steps) = steps();
    let moving = tokio::spawn(first.unwrap().apply().on_step(report).into_future());
    assert_eq!(steps.recv().await, Some(Step::Stopping));
    assert_eq!(second.unwrap().apply().await.unwrap_err().code(), Code::MoveInProgress);
    assert!(scene.group.status().await.unwrap().stopped);
    member.release();
    assert_eq!(soon(moving).await.unwrap().unwrap().record().impact.repeat, 10);
}

#[tokio::test]
async fn of_operators_that_race_exactly_one_moves_the_group() {
    let scene = Scene::caught_up(20).await;
    for round in 1..=5 {
        let mut racers = Vec::new();
        for target in 1..=4 {
            racers.push(scene.group.move_to(id(target)).await.unwrap().apply().into_future());
        }
        let outcomes = futures_util::future::join_all(racers).await;
        let mut winners = Vec::new();
        for (target, outcome) in (1..).zip(outcomes) {
            match outcome.map_err(|error| error.code()) {
                Ok(_) => winners.push(target),
                Err(code) => assert!(matches!(code, Code::MoveInProgress | Code::PlanStale)),
            }
        }
        assert_eq!(scene.positions().await, winners.repeat(8));
        assert_eq!(scene.history().await.len(), round);
    }
}

#[tokio::test]
async fn observing_says_whether_the_group_went_on_from_the_new_place() {
    let scene = Scene::caught_up(100).await;
    let observe = async || scene.group.observe().await.unwrap();
    assert_eq!(observe().await.verdict, Verdict::NeverMoved);

    let record = apply(scene.group.rewind(Position::Earliest)).await;
    let resumed = scene.handle(1).await[0].share();
    let seen = observe().await;
    assert_eq!((seen.verdict, seen.latest_move.unwrap().id), (Verdict::NotResumed, record.id));
    assert!(!seen.shares.is_empty() && !seen.shares.contains(&resumed));

    scene.handle_with(40, giving_up(&[7])).await;
    assert_eq!(observe().await.verdict, Verdict::Resumed);

    // Only somebody who writes the tables directly can do this.
    scene
        .execute(&format!("UPDATE respool.progress SET position = 101 WHERE share = {resumed}"))
        .await;
    let seen = observe().await;
    assert_eq!((seen.verdict, seen.shares), (Verdict::Overwritten, vec![resumed]));
}
