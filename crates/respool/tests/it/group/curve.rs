//! The lag curve, and rates.

use std::time::Duration;

use respool::{Code, GroupConfig, LagCurve, Position, StreamConfig};

use crate::moves::fixture::{HOUR, Scene, apply};
use crate::support::{id, produce};

/// The curve's values, without those that equal the one before.
fn levels(curve: &LagCurve) -> Vec<u64> {
    let mut levels: Vec<_> = curve.points.iter().map(|point| point.unread).collect();
    levels.dedup();
    levels
}

/// Makes all that has happened so far older.
async fn let_pass(scene: &Scene, minutes: u32) {
    let earlier = format!("- interval '{minutes} minutes'");
    let changes = format!(
        "UPDATE respool.chunks SET time = time {earlier}, times = nullif(ARRAY(SELECT unnest(times) {earlier}), '{{}}');
         UPDATE respool.chunks SET checksum = respool.checksum(first_id, share, format, offsets, time, times, body);
         UPDATE respool.progress SET at = at {earlier}; UPDATE respool.moves SET at = at {earlier};
         UPDATE respool.groups SET created_at = created_at {earlier}"
    );
    scene.execute(&changes).await;
}

#[tokio::test]
async fn the_curve_follows_producers_members_and_moves_also_once_history_is_merged() {
    let scene = Scene::new(100).await;
    let_pass(&scene, 12).await;
    scene.handle(40).await;
    let_pass(&scene, 12).await;
    produce(&scene.orders, 101..=130).await;
    let_pass(&scene, 12).await;
    scene.rest().await;
    let_pass(&scene, 12).await;
    let rewind = apply(scene.group.rewind(id(51))).await;
    scene.rest().await;
    let_pass(&scene, 12).await;

    for _ in 0..2 {
        let curve = scene.group.lag_curve(2 * HOUR, 12).await.unwrap();
        let levels = levels(&curve);
        assert_eq!(levels[..5], [100, 60, 90, 0, 80]);
        assert_eq!(levels.last(), Some(&0));
        assert!(curve.points.len() <= 12 + 1 + 2, "{curve:?}");
        let peak = curve.points.iter().find(|point| point.unread == 80).unwrap();
        assert_eq!(peak.time, rewind.time - Duration::from_secs(12 * 60));
        scene.db.client.upkeep().await.unwrap();
    }
    assert_eq!(levels(&scene.group.lag_curve(HOUR / 10, 12).await.unwrap()), [0]);
}

#[tokio::test]
async fn the_curve_is_exact_within_repacked_chunks() {
    let scene = Scene::with(10, StreamConfig::default().shares(2), GroupConfig::default()).await;
    for numbers in [11..=100, 101..=200] {
        let_pass(&scene, 15).await;
        produce(&scene.orders, numbers).await;
    }
    assert_eq!(scene.db.client.upkeep().await.unwrap().chunks_repacked, 6);
    assert_eq!(levels(&scene.group.lag_curve(HOUR, 100).await.unwrap()), [10, 100, 200]);
}

#[tokio::test]
async fn rates_cover_the_last_minute() {
    let scene = Scene::caught_up(600).await;
    let_pass(&scene, 2).await;
    produce(&scene.orders, 601..=720).await;
    scene.handle(30).await;
    assert_eq!(scene.orders.rate().await.unwrap(), Some(2.0));
    assert_eq!(scene.group.lag_curve(HOUR, 10).await.unwrap().rate, 0.5);
}

#[tokio::test]
async fn an_empty_stream_has_a_flat_curve_and_bad_sizes_are_refused() {
    let scene = Scene::new(0).await;
    apply(scene.group.skip(Position::Head)).await;
    assert_eq!(levels(&scene.group.lag_curve(HOUR, 1).await.unwrap()), [0]);
    assert_eq!(scene.orders.rate().await.unwrap(), Some(0.0));
    for (span, points) in [(HOUR, 0), (HOUR, 1001), (Duration::ZERO, 10), (Duration::MAX, 10)] {
        let refused = scene.group.lag_curve(span, points).await.unwrap_err();
        assert_eq!(refused.code(), Code::InvalidSetting);
    }
}
