//! Retention on either side never makes a silent gap.

use std::time::Duration;

use respool::{Code, GroupConfig, MoveKind, Restart, StreamConfig, StreamKind};

use super::fixture::{
    AT_ONCE, Pair, apply, expire_to, handle, landing, numbers, policy, reaches, refused, stored,
    try_apply,
};
use crate::support::tools::until_due;
use crate::support::{consume_all, eventually, id, produce};

fn fleeting() -> StreamConfig {
    StreamConfig::default().retention(AT_ONCE)
}

#[tokio::test]
async fn a_mirror_that_starts_after_messages_expired_brings_exactly_the_rest() {
    // All of an append has expired, or a part of it.
    for read in [100, 60] {
        let pair = Pair::with(fleeting()).await;
        let group = pair.group("indexer", GroupConfig::default(), policy(Restart::Early)).await;
        produce(&pair.orders, 1..=100).await;
        handle(&group, read).await;
        expire_to(&pair.primary, read + 1).await;
        assert_eq!(pair.mirror().await, 100 - read);
        produce(&pair.orders, 101..=105).await;
        assert_eq!(pair.mirror().await, 5);

        apply(pair.unplanned()).await;
        assert_eq!(pair.copy.group("indexer").status().await.unwrap().unread, 105 - read);
        assert_eq!(pair.arrivals("indexer").await, numbers(read + 1..=105));
    }
}

#[tokio::test]
async fn a_mirror_holds_retention_back_until_it_is_forgotten() {
    let pair = Pair::with(fleeting()).await;
    produce(&pair.orders, 1..=10).await;
    pair.mirror().await;
    produce(&pair.orders, 11..=20).await;
    expire_to(&pair.primary, 11).await;
    let hold = pair.orders.status().await.unwrap().held_back_by.unwrap();
    assert_eq!(hold.mirror, Some(pair.standby.client.database()));

    refused(pair.orders.forget_mirror("elsewhere").await, Code::UnknownMirror);
    pair.orders.forget_mirror(&hold.mirror.unwrap()).await.unwrap();
    expire_to(&pair.primary, 21).await;
    refused(pair.try_mirror().await, Code::MirrorOvertaken);
    assert!(pair.orders.status().await.unwrap().mirrors.is_empty(), "it holds back in vain");
}

#[tokio::test]
async fn messages_that_expire_uncopied_stop_the_mirror_until_it_starts_afresh() {
    let pair = Pair::with(fleeting().allow_drop_past_committed(true)).await;
    produce(&pair.orders, 1..=10).await;
    pair.mirror().await;
    produce(&pair.orders, 11..=20).await;
    expire_to(&pair.primary, 21).await;
    produce(&pair.orders, 21..=22).await;

    let error = refused(pair.try_mirror().await, Code::MirrorOvertaken);
    assert!(error.cause().contains("11 to 20"), "{error}");
    pair.copy.delete().await.unwrap();
    pair.mirror().await;
    assert_eq!(stored(&pair.copy).await, [21, 22]);
}

#[tokio::test]
async fn a_mirror_that_was_frozen_goes_on_past_what_another_has_copied_and_let_expire() {
    let pair = Pair::with(fleeting()).await;
    produce(&pair.orders, 1..=10).await;
    let mut frozen = pair.primary.client.mirror(&pair.standby.client).into_future();
    let mut run_until = async |count| {
        tokio::select! {
            ended = &mut frozen => panic!("{ended:?}"),
            () = reaches(&pair.copy, count) => {}
        }
    };
    run_until(10).await;
    produce(&pair.orders, 11..=20).await;
    pair.mirror().await;
    expire_to(&pair.primary, 21).await;

    produce(&pair.orders, [21]).await;
    run_until(21).await;
    assert_eq!(stored(&pair.copy).await, numbers(1..=21));
}

#[tokio::test]
async fn a_standby_that_is_made_afresh_holds_retention_from_its_new_start() {
    let pair = Pair::with(fleeting()).await;
    produce(&pair.orders, 1..=10).await;
    pair.mirror().await;
    pair.copy.delete().await.unwrap();
    let sql = pair.standby.sql().await;
    sql.batch_execute("BEGIN; LOCK respool.standbys").await.unwrap();

    let script = async {
        let lag = async || pair.orders.status().await.unwrap().mirrors.pop().map(|to| to.lag);
        eventually(async || lag().await == Some(10)).await;
        assert_eq!(pair.primary.client.upkeep().await.unwrap().expired, 0);
        sql.batch_execute("COMMIT").await.unwrap();
    };
    assert_eq!(tokio::join!(pair.mirror(), script).0, 10);
}

#[tokio::test]
async fn a_standby_keeps_what_the_primary_can_still_be_rewound_to() {
    let pair = Pair::with(fleeting().undo_window(Duration::ZERO)).await;
    let group = pair.indexer().await;
    produce(&pair.orders, 1..=10).await;
    handle(&group, 10).await;
    pair.mirror().await;
    until_due(&pair.standby).await;
    assert_eq!(pair.standby.client.upkeep().await.unwrap().expired, 0);

    group.rewind(id(6)).await.unwrap().apply().await.unwrap();
    expire_to(&pair.primary, 6).await;
    pair.mirror().await;
    expire_to(&pair.standby, 6).await;
    apply(pair.planned()).await;
    assert_eq!(pair.arrivals("indexer").await, numbers(6..=10));
}

#[tokio::test]
async fn a_late_failback_brings_back_what_the_old_primary_has_let_expire() {
    // The new primary retains all of the append, or a part of it.
    for read in [0, 60] {
        let pair = Pair::with(fleeting().undo_window(Duration::ZERO)).await;
        let group = pair.group("indexer", GroupConfig::default(), policy(Restart::Early)).await;
        produce(&pair.orders, 1..=100).await;
        handle(&group, read).await;
        pair.mirror().await;
        apply(pair.planned()).await;
        let pair = pair.reversed();
        expire_to(&pair.standby, 101).await;
        expire_to(&pair.primary, read + 1).await;
        produce(&pair.orders, 101..=105).await;

        assert_eq!(pair.mirror().await, 105 - read);
        assert_eq!(stored(&pair.copy).await, numbers(read + 1..=105));
        apply(pair.unplanned()).await;
        assert_eq!(pair.copy.group("indexer").status().await.unwrap().unread, 105 - read);
        assert_eq!(pair.arrivals("indexer").await, numbers(read + 1..=105));
    }
}

/// The standby has dropped 1 to 50 and holds 51 to 60. The group has handled `handled` of them.
async fn with_short_retention(handled: u64) -> Pair {
    let pair = Pair::new().await;
    let group = pair.group("indexer", GroupConfig::default(), policy(Restart::Early)).await;
    produce(&pair.orders, 1..=50).await;
    pair.mirror().await;
    pair.copy.configure(|config| config.retention(AT_ONCE)).await.unwrap();
    expire_to(&pair.standby, 51).await;
    produce(&pair.orders, 51..=60).await;
    handle(&group, handled).await;
    pair.orders.configure(|config| config.max_message_bytes(99)).await.unwrap();
    pair.mirror().await;
    assert_eq!(pair.copy.config().await.unwrap().retention, Some(AT_ONCE));
    pair
}

#[tokio::test]
async fn a_margin_that_the_standby_no_longer_holds_is_only_a_note() {
    let pair = with_short_retention(55).await;
    let report = apply(pair.unplanned()).await;
    let plan = &landing(&report, "indexer").plan;
    assert!(plan.notes.concat().contains("margin"), "{plan}");
    assert_eq!((plan.impact.repeat, plan.impact.skip), (5, 0));
    assert_eq!(pair.arrivals("indexer").await, numbers(51..=60));
}

#[tokio::test]
async fn a_real_gap_has_to_be_accepted_and_is_counted_exactly() {
    let pair = with_short_retention(20).await;
    handle(&pair.orders.group("indexer"), 7).await;
    let error = refused(try_apply(pair.unplanned()).await, Code::GapNotAccepted);
    assert!(error.cause().contains("miss 30 messages"), "{error}");

    let report = apply(pair.unplanned().accept_gap()).await;
    let landing = landing(&report, "indexer");
    assert_eq!((landing.gap, landing.plan.impact.skip), (30, 30));
    let history = pair.copy.group("indexer").history(10).await.unwrap();
    assert_eq!((history[1].kind, history[1].impact.skip), (MoveKind::Gap, 30));
    assert_eq!(pair.arrivals("indexer").await, numbers(51..=60));
    assert_eq!(pair.reconcile().await.report().groups[0].missed, 23);
}

#[tokio::test]
async fn a_gap_that_only_the_last_copy_shows_calls_a_planned_failover_off() {
    let pair = with_short_retention(55).await;
    pair.orders.group("indexer").rewind(id(41)).await.unwrap().apply().await.unwrap();
    let error = refused(try_apply(pair.planned()).await, Code::GapNotAccepted);
    assert!(error.cause().contains("miss 10 messages"), "{error}");
    produce(&pair.orders, [61]).await;

    let report = apply(pair.planned().accept_gap()).await;
    let impact = &report.groups[0].plan.impact;
    assert_eq!((impact.skip, impact.cancelled), (0, 10));
    assert_eq!(pair.arrivals("indexer").await, numbers(51..=61));
}

#[tokio::test]
async fn a_gap_that_opens_after_the_drill_is_refused_too() {
    let pair = Pair::new().await;
    pair.indexer().await;
    produce(&pair.orders, 1..=10).await;
    pair.mirror().await;
    let plan = pair.unplanned().await.unwrap();
    assert!(plan.refusal().is_none());
    pair.copy.configure(|config| config.retention(AT_ONCE)).await.unwrap();
    expire_to(&pair.standby, 11).await;
    refused(plan.apply().await, Code::GapNotAccepted);
}

/// A queue fails over with 10 settled jobs, and settles 5 more. Says how many upkeep then removes.
async fn settled_after_a_failover(config: StreamConfig) -> (Pair, u64) {
    let pair = Pair::with(config.kind(StreamKind::Queue)).await;
    let worker = pair.group("worker", GroupConfig::default(), policy(Restart::Early)).await;
    produce(&pair.orders, 1..=10).await;
    consume_all(&worker).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;

    let back = pair.reversed();
    produce(&back.orders, 11..=15).await;
    consume_all(&back.orders.group("worker")).await;
    let expired = back.primary.client.upkeep().await.unwrap().expired;
    (back, expired)
}

#[tokio::test]
async fn a_queue_keeps_what_a_failback_must_copy() {
    let (back, expired) = settled_after_a_failover(StreamConfig::default()).await;
    assert_eq!(expired, 10);
    assert_eq!(back.mirror().await, 5);
    assert_eq!(back.primary.client.upkeep().await.unwrap().expired, 5);
}

#[tokio::test]
async fn a_queue_waits_for_a_failback_only_within_its_undo_window() {
    let config = StreamConfig::default().undo_window(Duration::ZERO);
    assert_eq!(settled_after_a_failover(config).await.1, 15);
}
