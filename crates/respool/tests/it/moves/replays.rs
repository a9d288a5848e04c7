//! Replays: chosen messages again, beside the new ones.

use std::sync::Mutex;
use std::time::Duration;

use respool::{Code, Delivery, Draft, GroupConfig, MoveKind, Position, StreamConfig};

use super::fixture::*;
use crate::links::standby::fixture::sorted;
use crate::support::tools::{consume_in_sql, number};
use crate::support::{consume_all, id, payloads, produce, soon};

async fn left(scene: &Scene) -> Option<u64> {
    scene.group.status().await.unwrap().replay.map(|replay| replay.left)
}

#[tokio::test]
async fn a_span_comes_again_as_repeats_and_no_position_moves() {
    let scene = Scene::caught_up(100).await;
    let positions = scene.positions().await;
    let record = apply(scene.group.replay(id(11)).until(id(61))).await;
    assert_eq!((record.kind, counts(&record.impact)), (MoveKind::Replay, (50, 0, 0)));
    assert_eq!(span(&record.impact), Some((11, 60)));
    assert_eq!((scene.positions().await, left(&scene).await), (positions.clone(), Some(50)));
    scene.group.verify(Duration::ZERO).await.unwrap_err();

    let again = consume_all(&scene.group).await;
    assert_eq!(sorted(those(&again, Delivery::is_repeat)), all(11..=60));
    assert_eq!((again.len(), scene.positions().await, left(&scene).await), (50, positions, None));
    scene.group.verify(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_key_comes_in_order_and_is_stored_nowhere() {
    let scene = Scene::caught_up(200).await;
    let record = apply(scene.group.replay(Position::Earliest).key("key-7")).await;
    assert_eq!(record.impact.repeat, 7);
    let mentions = "SELECT count(*) FROM respool.moves m, respool.groups g WHERE m::text || g::text LIKE '%key-7%'";
    assert_eq!(number(&scene.sql, mentions).await, 0);
    assert_eq!(scene.rest().await, all((7..=200).step_by(32)));
}

#[tokio::test]
async fn a_subject_is_selected_among_those_that_the_group_is_given() {
    let config = GroupConfig::default().subjects(["order.*"]);
    let scene = Scene::with(0, StreamConfig::default(), config).await;
    let subject = |n: u64| ["order.paid", "order.sent", "refund.paid"][n as usize % 3];
    scene
        .orders
        .produce_batch((1..=30).map(|n| Draft::owned(n).subject(subject(n))))
        .await
        .unwrap();
    scene.rest().await;
    let record = apply(scene.group.replay(Position::Earliest).subjects(["*.paid"])).await;
    assert_eq!(record.impact.repeat, 10);
    assert_eq!(sorted(scene.rest().await), all((3..=30).step_by(3)));
}

#[tokio::test]
async fn what_was_skipped_is_recovered_and_what_is_unread_or_dead_stays_so() {
    let scene = Scene::new(30).await;
    scene.handle_with(9, giving_up(&[4])).await;
    apply(scene.group.skip(id(21))).await;
    let dead = scene.dead().await;
    let plan = scene.group.replay(Position::Earliest).await.unwrap();
    assert!(plan.to_string().contains("10 of the span are unread"), "{plan}");
    let impact = plan.apply().await.unwrap().record().impact.clone();

    let again = consume_all(&scene.group).await;
    assert_eq!(those(&again, Delivery::is_repeat).len() as u64, impact.repeat);
    assert_eq!(sorted(payloads(&again)), all((1..=30).filter(|n| !dead.contains(n))));
    assert_eq!((impact.repeat, scene.dead().await), (9, dead.clone()));
    let now_handled = preview(scene.group.replay(Position::Earliest)).await;
    assert_eq!(counts(&now_handled), (30 - dead.len() as u64, 0, 0));
}

#[tokio::test]
#[ignore = "long"]
async fn a_long_one_takes_few_rows_and_lets_new_messages_pass() {
    let scene = Scene::new(30_000).await;
    soon(scene.group.consume_batches(500, async |_| Ok(())).until_idle()).await.unwrap();
    apply(scene.group.replay(Position::Earliest)).await;

    let (seen, most_rows) = (Mutex::new(Vec::new()), Mutex::new(0));
    let handler = |delivery: Delivery<u64>| {
        let (scene, most_rows, n) = (&scene, &most_rows, *delivery.payload());
        seen.lock().unwrap().push(n);
        async move {
            if n == 100 {
                produce(&scene.orders, [30_001]).await;
            }
            if n % 1000 == 0 {
                let rows = number(&scene.sql, "SELECT count(*) FROM respool.deliveries").await;
                let mut most = most_rows.lock().unwrap();
                *most = rows.max(*most);
            }
            Ok(())
        }
    };
    soon(scene.group.consume(handler).until_idle()).await.unwrap();
    let seen = seen.into_inner().unwrap();
    assert!(seen.iter().position(|&n| n == 30_001) < Some(10_000));
    assert_eq!(sorted(seen), all(1..=30_001));
    assert!((1..=5000).contains(&most_rows.into_inner().unwrap()));
}

#[tokio::test]
async fn an_undo_calls_off_the_rest_and_no_other_move_comes_between() {
    let scene = Scene::caught_up(100).await;
    apply(scene.group.replay(Position::Earliest)).await;
    scene.handle(20).await;
    assert_eq!(left(&scene).await, Some(80));
    for other in [scene.group.rewind(id(1)), scene.group.replay(id(1))] {
        let refused = async { other.await?.apply().await };
        assert_eq!(refused.await.unwrap_err().code(), Code::ReplayInProgress);
    }

    assert_eq!(apply(scene.group.undo(None)).await.impact.cancelled, 80);
    produce(&scene.orders, [101]).await;
    assert_eq!((scene.rest().await, left(&scene).await), (vec![101], None));
    assert_eq!(counts(&preview(scene.group.rewind(id(1))).await), (101, 0, 0));
}

#[tokio::test]
async fn a_message_that_fails_holds_up_only_its_key_and_may_die() {
    let config = GroupConfig::default().backoff(HOUR).max_backoff(HOUR);
    let scene = Scene::with(100, StreamConfig::default(), config).await;
    scene.rest().await;
    apply(scene.group.replay(Position::Earliest)).await;
    scene.handle_with(97, failing(&[5])).await;
    assert_eq!(left(&scene).await, Some(3));

    scene.make_retries_due().await;
    assert_eq!(payloads(&scene.handle_with(2, giving_up(&[5])).await), [5, 37, 69]);
    scene.rest().await;
    assert_eq!((left(&scene).await, scene.dead().await), (None, vec![5]));
}

#[tokio::test]
async fn a_member_in_sql_gets_it_too() {
    let scene = Scene::caught_up(200).await;
    apply(scene.group.replay(id(51))).await;
    let to_replay = "SELECT to_replay FROM respool.group_status('orders', 'indexer')";
    assert_eq!(number(&scene.sql, to_replay).await, 150);
    produce(&scene.orders, 201..=210).await;
    assert_eq!(sorted(consume_in_sql(&scene.db, "indexer", None).await), all(51..=210));
    assert_eq!(number(&scene.sql, to_replay).await, 0);
}

/// How many of 2,000 new messages pass a replay of 200, if batch `n` seems to take `seconds`.
async fn passing_a_replay(seconds: &str) -> u64 {
    let scene = Scene::caught_up(200).await;
    apply(scene.group.replay(Position::Earliest)).await;
    produce(&scene.orders, 201..=2200).await;
    let member = format!(
        "DO $$ DECLARE batch uuid; n integer := 0; began timestamptz; took interval; BEGIN
            WHILE (SELECT respool.is_replaying(g) FROM respool.groups g) LOOP
                began := clock_timestamp();
                CALL respool.lease_batch('orders', 'indexer', 'psql', 10, batch);
                EXIT WHEN batch IS NULL;
                PERFORM respool.commit_batch(batch);
                took := make_interval(secs => {seconds}) - (clock_timestamp() - began);
                UPDATE respool.groups
                SET replay.fed_at = (replay).fed_at - took, replay.rests_until = (replay).rests_until - took;
                n := n + 1;
                COMMIT;
            END LOOP;
        END $$"
    );
    scene.execute(&member).await;
    2000 - scene.group.status().await.unwrap().unread
}

#[tokio::test]
async fn it_keeps_its_turn_when_batches_are_slow_after_quick_ones() {
    let passed = passing_a_replay("CASE n WHEN 0 THEN 0 ELSE 20 END").await;
    assert!((100..800).contains(&passed), "{passed}");
    let passed = passing_a_replay("CASE n % 3 WHEN 0 THEN 0 ELSE 2 END").await;
    assert!((100..400).contains(&passed), "{passed}");
}

#[tokio::test]
async fn live_members_go_on_and_share_it() {
    let scene = Scene::caught_up(300).await;
    let members = ["a", "b"].map(|name| Live::start(&scene.group, name));
    apply(scene.group.replay(id(101))).await;
    produce(&scene.orders, 301..=320).await;
    becomes_idle(&scene.group).await;
    let mut seen = Vec::new();
    for member in members {
        seen.extend(payloads(&member.finish().await));
    }
    assert_eq!(sorted(seen), all(101..=320));
}

#[tokio::test]
async fn retention_keeps_what_is_still_to_come() {
    let scene = Scene::caught_up(50).await;
    apply(scene.group.replay(Position::Earliest)).await;
    assert_eq!(scene.expire().await, 1);
    assert_eq!(sorted(scene.rest().await), all(1..=50));
    assert_eq!(scene.expire().await, 51);
}

#[tokio::test]
async fn an_erased_key_does_not_come_again() {
    let scene = Scene::caught_up(64).await;
    apply(scene.group.replay(Position::Earliest)).await;
    scene.orders.erase("key-9").await.unwrap().apply().await.unwrap();
    assert_eq!(sorted(scene.rest().await), all((1..=64).filter(|n| n % 32 != 9)));
    assert_eq!(left(&scene).await, None);

    apply(scene.group.replay(Position::Earliest).key("key-8")).await;
    scene.orders.erase("key-8").await.unwrap().apply().await.unwrap();
    scene.group.verify(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn only_a_replay_is_narrowed() {
    let scene = Scene::caught_up(3).await;
    let error = scene.group.rewind(Position::Earliest).key("key-1").await.unwrap_err();
    assert_eq!(error.code(), Code::InvalidSetting);
    let reversed = scene.group.replay(id(3)).until(id(2)).await.unwrap_err();
    assert_eq!(reversed.code(), Code::InvalidPosition);
    let nothing = scene.group.replay(Position::Earliest).key("absent").await.unwrap();
    assert!(!nothing.preview().changes_anything);
}
