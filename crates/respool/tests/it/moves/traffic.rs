//! No member, however busy or late, overwrites a move or takes only part of it.

use std::collections::BTreeMap;
use std::time::Duration;

use respool::{Batch, Position, Verdict};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::fixture::*;
use crate::support::{Db, eventually, id, payloads, produce, soon};

/// Rewinds to 6 with a fence while a transaction that commits 11 to 20 is open. Returns the
/// repeats that the move recorded, and whether the transaction committed.
async fn rewind_under_a_commit(has_passed_fence: bool) -> (u64, bool) {
    let scene = Scene::new(20).await;
    scene.handle(10).await;
    let (is_open, may_commit, end) = (Notify::new(), Notify::new(), CancellationToken::new());
    let (report, mut outcomes) = mpsc::channel(1);
    let handler = async |batch: Batch<u64>| {
        let mut connection = scene.db.sql().await;
        let mut transaction = connection.transaction().await?;
        batch.commit_within(&mut transaction).await?;
        if has_passed_fence {
            transaction.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        is_open.notify_one();
        may_commit.notified().await;
        end.cancel();
        Ok(report.send(transaction.commit().await.is_ok()).await?)
    };
    let operator = async {
        is_open.notified().await;
        let plan = scene.group.rewind(id(6)).await.unwrap();
        let moving = plan.apply().wait(Duration::ZERO).fence().stay_paused();
        let mut moving = tokio::spawn(moving.into_future());
        let blocked = "SELECT FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event_type = 'Lock'";
        let is_blocked = async || !scene.sql.query(blocked, &[]).await.unwrap().is_empty();
        eventually(async || moving.is_finished() || is_blocked().await).await;
        may_commit.notify_one();
        (&mut moving).await.unwrap().unwrap().record().impact.repeat
    };
    let member = scene.group.consume_batches(10, handler).until(end.cancelled());
    let (repeat, consumed) = soon(async { tokio::join!(operator, member) }).await;
    consumed.unwrap();

    scene.group.resume().await.unwrap();
    let again = scene.handle(15).await;
    assert_eq!(payloads(&again), all(6..=20));
    assert_eq!(those(&again, |d| d.is_repeat()).len() as u64, repeat);
    (repeat, outcomes.recv().await.unwrap())
}

#[tokio::test]
async fn a_commit_that_comes_after_the_move_is_refused() {
    assert_eq!(rewind_under_a_commit(false).await, (5, false));
}

#[tokio::test]
async fn a_commit_that_has_passed_the_fence_is_waited_for_and_counted() {
    assert_eq!(rewind_under_a_commit(true).await, (15, true));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn three_busy_members_follow_each_of_100_rewinds_on_all_8_shares() {
    let scene = Scene::caught_up(200).await;
    let mut members = Vec::new();
    for name in ["a", "b", "c"] {
        let client = Db::at(scene.db.url.clone()).await.client;
        members.push(Live::start(&client.stream("orders").group("indexer"), name));
    }
    eventually(async || scene.group.status().await.unwrap().members.len() == 3).await;

    let mut random = fastrand::Rng::with_seed(1);
    let mut head = 201;
    for _ in 0..100 {
        let plan = scene.group.rewind(Position::Back(random.u64(1..150))).await.unwrap();
        let traffic = produce(&scene.orders, head..head + 40);
        let (applied, ()) = tokio::join!(soon(plan.apply()), traffic);
        assert_eq!(applied.unwrap().record().impact.skip, 0);
        head += 40;
        // Some moves come in the middle of a replay, and some before it has begun.
        if random.bool() {
            eventually(async || scene.group.history(1).await.unwrap()[0].repeated > 0).await;
        }
    }
    becomes_idle(&scene.group).await;
    assert_eq!(scene.group.observe().await.unwrap().verdict, Verdict::Resumed);

    let (mut arrivals, mut repeats) = (BTreeMap::<_, u64>::new(), 0);
    for member in members {
        for delivery in member.finish().await {
            *arrivals.entry((delivery.id(), delivery.share())).or_default() += 1;
            repeats += u64::from(delivery.is_repeat());
        }
    }
    // A message arrives once, and once more for each recorded span that holds it.
    let history = scene.history().await;
    assert_eq!(history.len(), 100);
    let mut log = scene.orders.read(Position::Earliest).await.unwrap();
    while let Some(message) = log.next().await.unwrap() {
        let (id, share) = (message.id(), message.share());
        let spans = history.iter().map(|record| &record.impact.shares[usize::from(share.get())]);
        let rewound = spans.filter(|span| (span.to..span.from).contains(&id)).count() as u64;
        let arrived = arrivals.get(&(id, share)).copied().unwrap_or_default();
        assert_eq!(arrived, rewound + u64::from(id.get() > 200), "message {id}");
    }
    assert_eq!(history.iter().map(|record| record.repeated).sum::<u64>(), repeats);
}
