//! A cut-over that only one side of a failover knows of.

use respool::{Effects, GroupConfig, Placement, PolicyEntry, Stream, StreamKind};

use super::*;
use crate::standby::fixture::{apply, decide, stored};

fn new_in(db: &Db) -> Stream<u64> {
    db.client.stream("orders-v2")
}

async fn register_new(db: &Db) {
    new_in(db).register(StreamConfig::default().shares(13)).await.unwrap();
    let entry = PolicyEntry::new("orders-v2", None, policy(Restart::Early));
    db.client.set_policies([entry]).await.unwrap();
}

async fn open_and_cross(orders: &Stream<u64>) {
    soon(orders.cutover().open("orders-v2").backfill()).await.unwrap();
    carry_out(orders.cutover().move_group("mailer", Placement::Exact)).await;
}

#[tokio::test]
async fn one_that_opens_after_a_failover_travels_with_the_failback() {
    let ((pair, mailer), outbox) = (mirrored_mailer(6).await, Outbox::default());
    register_new(&pair.primary).await;
    decide(&pair.primary, None, policy(Restart::Early)).await;
    outbox.work(&mailer).await;
    pair.mirror().await;
    apply(pair.planned()).await;

    let back = pair.reversed();
    open_and_cross(&back.orders).await;
    back.mirror().await;
    back.mirror().await;
    apply(back.unplanned()).await;
    produce(&back.copy, 7..=9).await;
    outbox.work(&new_in(&back.standby).group("mailer")).await;
    outbox.has_each_once(1..=9);
}

#[tokio::test]
async fn what_only_the_new_stream_took_is_recovered_into_the_old_one() {
    for is_new_mirrored in [false, true] {
        let ((pair, mailer), outbox) = (mirrored_mailer(10).await, Outbox::default());
        outbox.work(&mailer).await;
        pair.mirror().await;
        register_new(&pair.primary).await;
        if is_new_mirrored {
            pair.mirror().await;
        }
        open_and_cross(&pair.orders).await;
        soon(pair.orders.cutover().close().force()).await.unwrap();
        let new = new_in(&pair.primary);
        produce(&new, 11..=30).await;
        outbox.handle(&new.group("mailer"), 7).await;

        apply(pair.unplanned()).await;
        assert_eq!(pair.reconcile().await.report().stranded, Some(20));
        assert_eq!(recover(&pair).await.appended, 20);
        outbox.work(&mailer_of(&pair.standby)).await;
        outbox.has_each_once(1..=30);
        assert_eq!(sorted(stored(&pair.copy).await), numbers(1..=30));
        assert_eq!(finding(&pair.primary.client, FindingKind::StrandedMessages).await, None);
    }
}

/// A one-way mailer on a mirrored queue, and a window to a second queue that no mirror has seen.
async fn queue_in_a_window() -> Pair {
    let queue = StreamConfig::default().kind(StreamKind::Queue);
    let pair = Pair::with(queue.clone()).await;
    pair.group("mailer", one_way(), policy(Restart::Early)).await;
    decide(&pair.primary, None, policy(Restart::Early)).await;
    pair.mirror().await;
    new_in(&pair.primary).register(queue).await.unwrap();
    soon(pair.orders.cutover().open("orders-v2")).await.unwrap();
    pair
}

#[tokio::test]
async fn the_group_of_a_new_queue_is_one_way_if_that_of_the_old_one_is() {
    let pair = queue_in_a_window().await;
    let mailer = new_in(&pair.primary).group("mailer");
    mailer.register(GroupConfig::default()).await.unwrap();
    assert_eq!(mailer.status().await.unwrap().config.effects, Effects::OneWay);
}

#[tokio::test]
async fn a_new_queue_that_the_standby_lacks_is_not_fenced_with_its_jobs() {
    let (pair, outbox) = (queue_in_a_window().await, Outbox::default());
    let mailer = new_in(&pair.primary).group("mailer");
    mailer.register(one_way()).await.unwrap();
    produce(&pair.orders, 1..=5).await;
    apply(pair.unplanned()).await;
    recover(&pair).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=5);
}
