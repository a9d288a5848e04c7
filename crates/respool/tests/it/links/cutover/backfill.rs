//! Bringing history over, and living with it afterwards.

use std::sync::{Arc, Mutex};

use respool::{Code, Delivery, Effects, Failure, GroupConfig, Position, Step};
use tokio::sync::Notify;

use super::fixture::{
    Scene, all, apply, dead, fails, handle, handle_with, messages, numbers, on, rest, shares,
};
use crate::support::{consume_all, eventually, id, indexer, payloads, produce, soon};

const OPEN: &str =
    "SELECT respool.open_window('orders', 'orders-v2', true, false, NULL, NULL, NULL, NULL)";

#[tokio::test]
#[ignore = "long"]
async fn history_of_many_pages_arrives_from_an_expired_floor_on() {
    for new_shares in [3, 5] {
        let kept = shares(new_shares).retention_bytes(1 << 30);
        let scene = Scene::with(shares(3).retention_bytes(1), kept).await;
        indexer(&scene.old, GroupConfig::default()).await;
        for first in (1..22_000).step_by(1000) {
            produce(&scene.old, first..first + 1000).await;
        }
        handle(&scene.old, 4500).await;
        assert_eq!(scene.expire(&scene.old).await, 4501);

        let pages = Arc::new(Mutex::new(0));
        let count = Arc::clone(&pages);
        let count =
            move |step| *count.lock().unwrap() += u8::from(matches!(step, Step::Backfilling(_)));
        let status = scene.cutover.open("orders-v2").backfill().on_step(count).await.unwrap();
        assert!(*pages.lock().unwrap() > 0);
        assert_eq!((status.backfill_left, status.only_in_old), (None, 0));
        produce(&scene.new, 22_001..=22_010).await;

        let log = messages(&scene.new).await;
        assert!(
            log.iter().map(|m| (m.id().get(), *m.payload())).eq((4501..=22_010).map(|n| (n, n)))
        );
        assert_eq!(scene.new.status().await.unwrap().messages, 17_510);
        fails(scene.new.read(id(4500)), Code::TargetExpired, "4501").await;
        scene.forward().await;
        assert_eq!(on(&scene.new).status().await.unwrap().unread, 17_510);
        assert_eq!(rest(&scene.new).await, all(4501..=22_010));

        let rewind = on(&scene.new).rewind(Position::AtTime(log[1500].time()));
        assert_eq!(apply(rewind).await.repeat, 16_010);
        handle(&scene.new, 100).await;
        assert_eq!(scene.expire(&scene.new).await, 6101);
        assert_eq!(rest(&scene.new).await, all(6101..=22_010));
        assert_eq!(scene.expire(&scene.new).await, 22_011);
        produce(&scene.old, [22_011]).await;
        assert_eq!(numbers(&scene.new).await, [22_011]);
    }
}

#[tokio::test]
async fn an_unfinished_backfill_holds_retention_new_groups_and_the_close() {
    let scene = Scene::with(shares(3), shares(5)).await;
    produce(&scene.old, 1..=10).await;
    scene.execute(OPEN).await;
    assert_eq!(scene.status().await.backfill_left, Some(10));
    assert_eq!(scene.expire(&scene.old).await, 1);
    fails(on(&scene.new).register(GroupConfig::default()), Code::WindowRefused, "backfill").await;
    fails(scene.cutover.close(), Code::WindowRefused, "backfill").await;
    scene.backfill().await;
    assert_eq!(numbers(&scene.new).await, all(1..=10));
}

#[tokio::test]
async fn a_backfill_that_retention_has_made_impossible_is_refused() {
    let scene = Scene::with(shares(3), shares(5)).await;
    produce(&scene.old, 1..=10).await;
    scene.open().await;
    produce(&scene.old, 11..=20).await;
    assert_eq!(scene.expire(&scene.new).await, 21);
    fails(scene.cutover.open("orders-v2").backfill(), Code::WindowRefused, "retention").await;
    assert_eq!(scene.status().await.backfill_left, None);
}

#[tokio::test]
async fn history_goes_to_a_group_that_started_at_earliest_and_is_on_record_for_another() {
    let scene = Scene::with(shares(3), shares(5)).await;
    produce(&scene.old, 1..=100).await;
    indexer(&scene.new, GroupConfig::default()).await;
    let late = scene.new.group("late");
    late.register(GroupConfig::default().start(Position::Head).effects(Effects::OneWay))
        .await
        .unwrap();
    for _twice in 0..2 {
        scene.backfill().await;
    }
    produce(&scene.old, 101..=110).await;

    assert_eq!(scene.expire(&scene.new).await, 1);
    assert_eq!(rest(&scene.new).await, all(1..=110));
    assert_eq!(on(&scene.new).history(9).await.unwrap()[0].impact.recovered, 100);
    assert_eq!(payloads(&consume_all(&late).await), all(101..=110));
    let skipped = late.history(9).await.unwrap().into_iter().map(|entry| entry.impact.skip);
    assert_eq!(all(skipped), [100]);
    assert_eq!(apply(late.rewind(Position::Earliest).suppress_effects()).await.effects_off, 110);
}

#[tokio::test]
async fn a_live_member_waits_for_the_history_so_that_keys_keep_their_order() {
    let scene = Scene::with(shares(3), shares(5)).await;
    produce(&scene.old, 1..=100).await;
    let group = indexer(&scene.new, GroupConfig::default()).await;
    let shares_held = async || group.status().await.unwrap().members.pop().map(|m| m.shares.len());
    let operator = async {
        eventually(async || shares_held().await == Some(5)).await;
        scene.execute(OPEN).await;
        produce(&scene.old, 101..=110).await;
        eventually(async || shares_held().await == Some(0)).await;
        scene.backfill().await;
    };
    assert_eq!(tokio::join!(handle(&scene.new, 110), operator).0, all(1..=110));
}

#[tokio::test]
async fn a_later_backfill_repeats_nothing_that_the_group_had_handled_or_had_in_hand() {
    let scene = Scene::with(shares(3), shares(5)).await;
    produce(&scene.old, 1..=100).await;
    scene.open().await;
    let group = indexer(&scene.new, GroupConfig::default()).await;
    produce(&scene.old, 101..=110).await;
    let hopeless = |id| if id == 102 { Err(Failure::give_up("hopeless")) } else { Ok(()) };
    handle_with(&scene.new, 3, hopeless).await;

    let (seen, in_hand, go_on) = (Mutex::new(Vec::new()), Notify::new(), Notify::new());
    let handler = async |order: Delivery<u64>| {
        assert!(!order.is_repeat());
        seen.lock().unwrap().push(*order.payload());
        if *order.payload() == 105 {
            in_hand.notify_one();
            go_on.notified().await;
        }
        Ok(())
    };
    let operator = async {
        in_hand.notified().await;
        scene.backfill().await;
        // The group cannot be taken back while its member works, and yet holds retention.
        assert_eq!(scene.expire(&scene.new).await, 1);
        go_on.notify_one();
    };
    tokio::join!(soon(group.consume(handler).max_messages(106)), operator).0.unwrap();
    let mut seen = seen.into_inner().unwrap();
    seen.sort_unstable();
    assert_eq!(seen, all((1..=100).chain(105..=110)));
    assert_eq!((rest(&scene.new).await, dead(&scene.new).await), (vec![], vec![102]));
}
