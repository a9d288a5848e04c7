//! A cut-over that only one side of a failover knows of, or knows all of.

use std::time::Duration;

use respool::{Code, Effects, GroupConfig, Placement, PolicyEntry, Stream, StreamKind};

use super::*;
use crate::links::standby::fixture::{apply, decide, refused, stored};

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

async fn close_and_retire(orders: &Stream<u64>) {
    soon(orders.cutover().close().force().quiet(Duration::ZERO)).await.unwrap();
    soon(orders.cutover().retire()).await.unwrap();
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

#[tokio::test]
async fn a_recovery_does_not_convert_what_was_produced_in_the_new_form() {
    let (pair, _) = mirrored_mailer(2).await;
    register_new(&pair.primary).await;
    for db in [&pair.primary, &pair.standby] {
        let function = "CREATE FUNCTION cents(n jsonb) RETURNS jsonb RETURN to_jsonb(n::int * 100)";
        run(&db.sql().await, function).await;
    }
    soon(pair.orders.cutover().open("orders-v2").convert("cents").backfill()).await.unwrap();
    pair.mirror().await;
    pair.mirror().await;
    carry_out(pair.orders.cutover().move_group("mailer", Placement::Exact)).await;
    produce(&pair.orders, [3]).await;
    produce(&new_in(&pair.primary), [400]).await;

    apply(pair.unplanned()).await;
    recover(&pair).await;
    assert_eq!(stored(&new_in(&pair.standby)).await, [100, 200, 300, 400]);
}

#[tokio::test]
async fn a_recovery_needs_no_stream_that_the_old_primary_has_retired() {
    let (pair, _) = mirrored_mailer(4).await;
    register_new(&pair.primary).await;
    open_and_cross(&pair.orders).await;
    pair.mirror().await;
    pair.mirror().await;
    close_and_retire(&pair.orders).await;
    produce(&new_in(&pair.primary), 5..=8).await;

    decide(&pair.standby, None, policy(Restart::Early)).await;
    apply(pair.unplanned()).await;
    assert_eq!(recover(&pair).await.appended, 4);
    assert_eq!(sorted(stored(&new_in(&pair.standby)).await), numbers(1..=8));
}

#[tokio::test]
async fn a_primary_that_returns_after_its_stream_was_retired_is_fenced() {
    let (pair, _) = mirrored_mailer(4).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    pair.standby.client.reconcile(None).await.unwrap().accept_loss().await.unwrap();
    register_new(&pair.standby).await;
    open_and_cross(&pair.copy).await;
    close_and_retire(&pair.copy).await;

    refused(pair.service().await.stream::<u64>("orders").produce(&5).await, Code::StreamReplaced);
    refused(pair.orders.produce(&5).await, Code::StreamMoved);
}

#[tokio::test]
async fn a_move_with_no_map_waits_for_the_recovery() {
    let (pair, _) = mirrored_mailer(0).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    register_new(&pair.standby).await;
    soon(pair.copy.cutover().open("orders-v2").unpaired()).await.unwrap();
    let cross = || pair.copy.cutover().move_group("mailer", Placement::Newest);
    refused(cross().await.unwrap().apply().await, Code::WindowRefused);
    recover(&pair).await;
    carry_out(cross()).await;
}

fn queue() -> StreamConfig {
    StreamConfig::default().kind(StreamKind::Queue)
}

async fn mirrored_queue() -> Pair {
    let pair = Pair::with(queue()).await;
    pair.group("mailer", one_way(), policy(Restart::Early)).await;
    decide(&pair.primary, None, policy(Restart::Early)).await;
    pair.mirror().await;
    pair
}

async fn open_to_a_new_queue(db: &Db) {
    new_in(db).register(queue()).await.unwrap();
    soon(db.client.stream::<u64>("orders").cutover().open("orders-v2")).await.unwrap();
}

/// A one-way mailer on a mirrored queue, and a window to a second queue that no mirror has seen.
async fn queue_in_a_window() -> Pair {
    let pair = mirrored_queue().await;
    open_to_a_new_queue(&pair.primary).await;
    pair
}

#[tokio::test]
async fn the_stranded_jobs_of_an_old_queue_stay_with_the_group_that_ran_them() {
    let (pair, outbox) = (mirrored_queue().await, Outbox::default());
    produce(&pair.orders, 1..=4).await;
    outbox.handle(&mailer_of(&pair.primary), 2).await;
    apply(pair.unplanned()).await;
    open_to_a_new_queue(&pair.standby).await;
    let successor = new_in(&pair.standby).group("mailer");
    successor.register(one_way()).await.unwrap();

    recover(&pair).await;
    outbox.work(&mailer_of(&pair.standby)).await;
    outbox.work(&successor).await;
    outbox.has_each_once(1..=4);
}

#[tokio::test]
async fn a_group_that_began_on_the_new_queue_after_the_last_copy_mails_nothing_twice() {
    let (pair, outbox) = (queue_in_a_window().await, Outbox::default());
    produce(&pair.orders, 1..=4).await;
    pair.mirror().await;
    produce(&pair.orders, 5..=8).await;
    let [lost, mailer] = [&pair.primary, &pair.standby].map(|db| new_in(db).group("mailer"));
    lost.register(GroupConfig::default()).await.unwrap();
    outbox.handle(&lost, 3).await;
    apply(pair.unplanned()).await;

    refused(soon(pair.reconcile().await.recover()).await, Code::UnknownGroup);
    mailer.register(GroupConfig::default()).await.unwrap();
    outbox.work(&mailer).await;
    assert_eq!(held(&mailer).await, numbers(1..=4));
    recover(&pair).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=8);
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
