//! Bringing history over, and living with it afterwards.

use std::sync::{Arc, Mutex};

use respool::{Code, GroupConfig, Position, Step};

use super::fixture::{Scene, all, apply, fails, handle, messages, numbers, on, rest, shares};
use crate::support::{id, indexer, produce};

#[tokio::test]
async fn history_from_several_segments_arrives_from_an_expired_floor_on() {
    for new_shares in [3, 5] {
        // A size limit makes the segments small.
        let scene = Scene::with(shares(3).retention_bytes(512 << 10), shares(new_shares)).await;
        indexer(&scene.old, GroupConfig::default()).await;
        for first in (1..12_000).step_by(1000) {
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
        produce(&scene.new, 12_001..=12_010).await;

        let log = messages(&scene.new).await;
        assert!(
            log.iter().map(|m| (m.id().get(), *m.payload())).eq((4501..=12_010).map(|n| (n, n)))
        );
        assert_eq!(scene.new.status().await.unwrap().messages, 7510);
        fails(scene.new.read(id(4500)), Code::TargetExpired, "4501").await;
        scene.forward().await;
        assert_eq!(on(&scene.new).status().await.unwrap().unread, 7510);
        assert_eq!(rest(&scene.new).await, all(4501..=12_010));

        let rewind = on(&scene.new).rewind(Position::AtTime(log[1500].time()));
        assert_eq!(apply(rewind).await.repeat, 6010);
        handle(&scene.new, 100).await;
        assert_eq!(scene.expire(&scene.new).await, 6101);
        assert_eq!(rest(&scene.new).await, all(6101..=12_010));
        assert_eq!(scene.expire(&scene.new).await, 12_011);
        produce(&scene.old, [12_011]).await;
        assert_eq!(numbers(&scene.new).await, [12_011]);
    }
}

#[tokio::test]
async fn an_unfinished_backfill_holds_retention_new_groups_and_the_close() {
    let scene = Scene::with(shares(3), shares(5)).await;
    produce(&scene.old, 1..=10).await;
    scene
        .execute("SELECT respool.open_window('orders', 'orders-v2', true, false, NULL, NULL)")
        .await;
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
