//! Where a group lands, and what it takes along.

use std::time::Duration;

use respool::{Code, Delivery, Effects, Failure, GroupConfig, Placement, Position, Raw, Verdict};

use super::fixture::{HOUR, Scene, all, apply, dead, fails, handle, handle_with, on, rest, shares};
use crate::support::{consume_all, eventually, id, indexer, payloads, produce, soon};

#[tokio::test]
async fn a_group_short_of_the_window_is_refused_until_it_gets_there_or_history_is_backfilled() {
    for backfills in [false, true] {
        let scene = Scene::new(99).await;
        scene.open().await;
        produce(&scene.old, 100..=200).await;
        let mut handled = handle(&scene.old, 59).await;
        assert_eq!(scene.status().await.groups[0].short_by, 40);
        let plan = scene.cutover.move_group("indexer", Placement::Exact).await.unwrap();
        fails(plan.apply(), Code::GroupNotInWindow, "40 messages").await;

        if backfills {
            scene.backfill().await;
        } else {
            handled.extend(handle(&scene.old, 90).await);
        }
        scene.forward().await;
        handled.extend(handle(&scene.new, 20).await);
        scene.back().await;
        handled.extend(rest(&scene.old).await);
        assert_eq!(handled, all(1..=200));
    }
}

#[tokio::test]
async fn a_replay_goes_on_in_the_replacement() {
    let scene = Scene::opened(100).await;
    let _ = on(&scene.old).configure(|config| config.effects(Effects::OneWay)).await.unwrap();
    handle(&scene.old, 80).await;
    apply(on(&scene.old).rewind(id(21)).suppress_effects()).await;
    handle(&scene.old, 10).await;
    scene.forward().await;
    let seen = consume_all(&on(&scene.new)).await;
    let seen = seen.iter().map(|d| (*d.payload(), d.is_repeat(), d.effects_allowed()));
    assert!(seen.eq((31..=100).map(|n| (n, n <= 80, n > 80))));
    assert_eq!(on(&scene.new).observe().await.unwrap().verdict, Verdict::Resumed);
}

#[tokio::test]
async fn settings_a_pause_dead_letters_and_a_key_s_queue_come_along() {
    let scene = Scene::new(40).await;
    let config = on(&scene.old).configure(|c| c.backoff(HOUR).max_backoff(HOUR)).await.unwrap();
    let outcome = |id| match id {
        1 => Err("broken".into()),
        2 => Err(Failure::give_up("hopeless")),
        _ => Ok(()),
    };
    // Message 33 waits behind message 1, and neither is in the new stream.
    handle_with(&scene.old, 37, outcome).await;
    scene.open().await;
    produce(&scene.old, [65]).await;
    on(&scene.old).pause().await.unwrap();
    scene.forward().await;

    let status = on(&scene.new).status().await.unwrap();
    assert_eq!((status.config, status.paused), (config, true));
    assert_eq!(dead(&scene.new).await, [2]);
    scene.execute("UPDATE respool.deliveries SET due_at = NULL").await;
    on(&scene.new).resume().await.unwrap();
    let seen = consume_all(&on(&scene.new)).await;
    assert_eq!((payloads(&seen), seen[0].attempt()), (vec![1, 33, 65], 2));
}

#[tokio::test]
async fn as_of_reaches_back_past_the_move_and_an_undo_does_not() {
    let scene = Scene::opened(60).await;
    handle(&scene.old, 20).await;
    let deploy = on(&scene.old).status().await.unwrap().time;
    handle(&scene.old, 20).await;
    scene.forward().await;
    fails(on(&scene.new).undo(None), Code::WindowRefused, "back to the old stream").await;
    rest(&scene.new).await;
    apply(on(&scene.new).rewind(Position::AsOf(deploy))).await;
    assert!(rest(&scene.new).await.ends_with(&all(21..=60)));
}

#[tokio::test]
async fn earliest_and_newest_count_the_overlap_or_the_gap_and_export_it() {
    for (place, handled, repeat, gap, first) in [
        (Placement::Earliest, 30, 10, vec![], 21),
        (Placement::Earliest, 15, 0, all(16..=20), 21),
        (Placement::Newest, 30, 0, all(31..=40), 41),
    ] {
        let scene = Scene::new(20).await;
        scene.open().await;
        produce(&scene.old, 21..=40).await;
        handle(&scene.old, handled).await;
        let plan = scene.cutover.move_group("indexer", place).await.unwrap();
        let mut exported = Vec::new();
        let keep = |message: respool::Message<Raw>| {
            exported.push(message.id().get());
            Ok::<_, respool::Error>(())
        };
        plan.export_skipped(keep).await.unwrap();
        produce(&scene.old, [41]).await;
        let impact = plan.apply().await.unwrap().record().impact.clone();
        assert_eq!((impact.repeat, impact.skip), (repeat, gap.len() as u64));
        assert_eq!(exported, gap);
        assert_eq!(rest(&scene.new).await, all(first..=41));
    }
}

#[tokio::test]
async fn an_unpaired_move_is_never_exact_and_gives_bounds() {
    for (place, truth, expected) in
        [(Placement::Earliest, 5, all(11..=20)), (Placement::Newest, 5, vec![])]
    {
        let scene = Scene::new(10).await;
        scene.cutover.open("orders-v2").unpaired().await.unwrap();
        produce(&scene.old, 11..=20).await;
        produce(&scene.new, 11..=20).await;
        handle(&scene.old, 15).await;
        fails(scene.cutover.move_group("indexer", Placement::Exact), Code::WindowRefused, "no map")
            .await;
        let bounds = apply(scene.cutover.move_group("indexer", place)).await.uncertain.unwrap();
        assert!((bounds.min..=bounds.max).contains(&truth) && bounds.max <= 10, "{bounds:?}");
        assert_eq!(rest(&scene.new).await, expected);
    }
}

#[tokio::test]
async fn members_that_are_early_wait_and_end_when_the_cut_over_is_called_off() {
    let scene = Scene::opened(10).await;
    let early = indexer(&scene.new, GroupConfig::default()).await;
    let member = early.consume(async |_: Delivery<u64>| Err(Failure::give_up("double work")));
    let operator = async {
        eventually(async || scene.status().await.groups[0].waiting_count == 1).await;
        assert_eq!(rest(&scene.old).await, all(1..=10));
        scene.cutover.abort().await.unwrap();
    };
    soon(async { tokio::join!(fails(member, Code::GroupMoved, "\"orders\""), operator) }).await;
    assert!(dead(&scene.new).await.is_empty());
}

#[tokio::test]
async fn retention_waits_for_a_group_on_the_other_stream_and_records_no_false_gap() {
    let scene = Scene::opened(30).await;
    indexer(&scene.new, GroupConfig::default()).await;
    handle(&scene.old, 10).await;
    assert_eq!(scene.expire(&scene.new).await, 11);
    assert_eq!(on(&scene.new).status().await.unwrap().lost, 0);
    scene.forward().await;
    handle(&scene.new, 10).await;
    assert_eq!(scene.expire(&scene.old).await, 21);
    assert_eq!(on(&scene.old).status().await.unwrap().lost, 0);
    scene.back().await;
    assert_eq!(rest(&scene.old).await, all(21..=30));
}

#[tokio::test]
async fn a_plan_is_stale_once_the_stream_that_it_leads_to_is_sealed() {
    let scene = Scene::with(shares(3), shares(3)).await;
    indexer(&scene.old, GroupConfig::default()).await;
    scene.open().await;
    scene.forward().await;
    let plan = scene.cutover.move_back("indexer", Placement::Exact).await.unwrap();
    scene.cutover.close().recent(Duration::ZERO).await.unwrap();
    fails(plan.apply(), Code::PlanStale, "window").await;
    produce(&scene.new, [1]).await;
    assert_eq!(rest(&scene.new).await, [1]);
}
