//! Reconcile counts what each side did, recovers it once, and failback needs no full copy.

use std::time::Duration;

use respool::{
    Code, Delivery, GroupConfig, Raw, ReconcileList, ReconcileReport, Recovered, Restart,
    StreamRole,
};

use super::fixture::{
    Pair, apply, exact, handle, listed, numbers, one_way, policy, refused, stored, those,
};
use crate::support::{consume_all, payloads, produce};

/// Each group's repeated, missed and suppressed messages.
fn figures(report: &ReconcileReport) -> Vec<(u64, u64, u64)> {
    report.groups.iter().map(|group| (group.repeated, group.missed, group.suppressed)).collect()
}

fn counts(recovered: Recovered) -> (u64, u64, u64) {
    (recovered.appended, recovered.duplicates, recovered.redelivered)
}

/// The standby took over with 1 to 30 and every group at 11. By then the primary had 40 messages,
/// of which `indexer` had handled 35, `mailer` 20 and `ticker` 15.
async fn forked() -> Pair {
    let pair = Pair::new().await;
    let groups = [
        (pair.indexer().await, 25),
        (pair.group("mailer", one_way(), exact(Restart::SuppressEffects)).await, 10),
        (pair.group("ticker", GroupConfig::default(), policy(Restart::Newest)).await, 5),
    ];
    produce(&pair.orders, 1..=30).await;
    for (group, _) in &groups {
        handle(group, 10).await;
    }
    pair.mirror().await;
    produce(&pair.orders, 31..=40).await;
    for (group, more) in &groups {
        handle(group, *more).await;
    }
    apply(pair.unplanned()).await;
    pair
}

const FORKED: [(u64, u64, u64); 3] = [(20, 5, 0), (10, 10, 10), (0, 25, 0)];
const RECOVERED: [(u64, u64, u64); 3] = [(25, 0, 0), (10, 0, 0), (0, 15, 0)];

#[tokio::test]
async fn the_figures_and_lists_are_exact_before_and_after_the_groups_go_on() {
    let pair = forked().await;
    assert_eq!(figures(pair.reconcile().await.report()), FORKED);
    refused(pair.orders.produce(&41).await, Code::StreamMoved);
    for name in ["indexer", "mailer", "ticker"] {
        pair.arrivals(name).await;
    }

    let both = pair.reconcile().await;
    assert_eq!((figures(both.report()), both.report().stranded), (FORKED.into(), Some(10)));
    assert!(both.report().groups.iter().all(|group| group.uncertain.max == 0));
    for (list, group, expected) in [
        (ReconcileList::Stranded, None, 31..=40),
        (ReconcileList::Repeated, Some("indexer"), 11..=30),
        (ReconcileList::Missed, Some("indexer"), 36..=40),
        (ReconcileList::Suppressed, Some("mailer"), 21..=30),
        (ReconcileList::Missed, Some("ticker"), 16..=40),
    ] {
        assert_eq!(listed(&both, list, group).await, numbers(expected), "{list:?} {group:?}");
    }
}

#[tokio::test]
async fn recovering_brings_each_message_and_effect_once_however_often_it_runs() {
    let pair = forked().await;
    pair.arrivals("indexer").await;
    // The mailer has passed some of the suppressed messages, and not yet reached the others.
    handle(&pair.copy.group("mailer"), 15).await;

    let (first, second) = (pair.reconcile().await, pair.reconcile().await);
    assert_eq!(counts(first.recover().await.unwrap()), (10, 0, 10));
    assert_eq!(counts(second.recover().await.unwrap()), (0, 0, 0));
    let seen = consume_all(&pair.copy.group("indexer")).await;
    assert_eq!(those(&seen, |one| one.is_repeat() && !one.effects_allowed()), numbers(31..=35));
    assert_eq!(those(&seen, |one| !one.is_repeat() && one.effects_allowed()), numbers(36..=40));
    let seen = consume_all(&pair.copy.group("mailer")).await;
    assert_eq!(those(&seen, Delivery::effects_allowed), numbers(21..=40));

    let after = pair.reconcile().await;
    assert_eq!(figures(after.report()), RECOVERED);
    assert_eq!(counts(after.recover().await.unwrap()), (0, 0, 0));
    assert_eq!(stored(&pair.copy).await, numbers(1..=40));
}

#[tokio::test]
async fn a_group_ahead_of_the_mirror_passes_nothing_and_the_uncopied_span_is_reported() {
    let pair = Pair::new().await;
    let group = pair.indexer().await;
    produce(&pair.orders, 1..=100).await;
    handle(&group, 100).await;
    pair.mirror().await;
    produce(&pair.orders, 101..=300).await;
    handle(&group, 200).await;
    apply(pair.unplanned()).await;

    produce(&pair.copy, 1001..=1300).await;
    assert_eq!(pair.arrivals("indexer").await, numbers(1001..=1300));
    assert_eq!(pair.standby.client.reconcile(None).await.unwrap().report().stranded, None);
    let both = pair.reconcile().await;
    assert_eq!((both.report().stranded, figures(both.report())), (Some(200), vec![(0, 0, 0)]));
}

#[tokio::test]
async fn without_the_old_primary_it_gives_bounds_and_repeats_effects_only_if_allowed() {
    let pair = forked().await;
    pair.arrivals("mailer").await;
    refused(pair.primary.client.reconcile(None).await, Code::NoFailover);

    let alone = pair.standby.client.reconcile(None).await.unwrap();
    assert_eq!(figures(alone.report()), [(0, 0, 0), (0, 0, 20), (0, 20, 0)]);
    assert!(alone.report().groups.iter().all(|group| group.uncertain.max == 20));
    assert_eq!(listed(&alone, ReconcileList::Suppressed, Some("mailer")).await, numbers(11..=30));
    refused(alone.recover().await, Code::EffectsUndecided);
    assert!(pair.arrivals("mailer").await.is_empty());

    let alone = pair.standby.client.reconcile(None).await.unwrap();
    assert_eq!(counts(alone.recover().allow_effects().await.unwrap()), (0, 0, 20));
    let seen = consume_all(&pair.copy.group("mailer")).await;
    assert_eq!(those(&seen, Delivery::effects_allowed), numbers(11..=30));
}

#[tokio::test]
async fn overtaken_keys_are_listed_and_what_a_producer_sent_again_is_not_appended() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.mirror().await;
    pair.orders.produce(&1).key("overtaken").await.unwrap();
    pair.orders.produce(&2).idempotency_key("again").await.unwrap();
    let sql = pair.primary.sql().await;
    sql.batch_execute("SELECT respool.produce('orders', '3', 'quiet')").await.unwrap();
    apply(pair.unplanned()).await;
    pair.copy.produce(&4).key("overtaken").await.unwrap();
    pair.copy.produce(&2).idempotency_key("again").await.unwrap();

    let both = pair.reconcile().await;
    assert_eq!(both.overtaken_keys().await.unwrap()["orders"], ["overtaken"]);
    assert_eq!(counts(both.recover().await.unwrap()), (2, 1, 0));
    assert_eq!(pair.arrivals("indexer").await, [4, 2, 1, 3]);
}

#[tokio::test]
async fn a_stranded_tail_of_many_pages_is_recovered_in_order() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.mirror().await;
    let padded: Vec<_> = (1..=90).map(|n| Raw(format!("{n:<60000}").into())).collect();
    let blobs = pair.primary.client.stream::<Raw>("orders");
    let drafts = padded.iter().zip(0..).map(|(raw, n)| respool::Draft::new(raw).key(n.to_string()));
    blobs.produce_batch(drafts).await.unwrap();
    apply(pair.unplanned()).await;

    assert_eq!(counts(pair.reconcile().await.recover().await.unwrap()), (90, 0, 0));
    assert_eq!(stored(&pair.copy).await, numbers(1..=90));
}

#[tokio::test]
async fn a_failback_copies_only_what_is_new_and_keeps_the_stranded_tail() {
    let pair = forked().await;
    produce(&pair.copy, 101..=103).await;
    handle(&pair.copy.group("indexer"), 21).await;
    let back = pair.reversed();
    assert_eq!(back.mirror().await, 3);
    assert_eq!(back.copy.status().await.unwrap().role, StreamRole::Standby);
    assert_eq!(stored(&back.copy).await, stored(&back.orders).await);

    let pair = back.reversed();
    assert_eq!(pair.mirror().await, 0);
    assert_eq!(figures(pair.reconcile().await.report()), FORKED);
    let back = pair.reversed();
    apply(back.planned()).await;
    assert_eq!(back.arrivals("indexer").await, [102, 103]);

    // The database that holds the stranded messages is now the primary again.
    let both = back.reconcile().await;
    assert_eq!(figures(both.report()), FORKED);
    assert_eq!(counts(both.recover().await.unwrap()), (10, 0, 10));
    assert_eq!(payloads(&consume_all(&back.copy.group("indexer")).await), numbers(31..=40));
}

#[tokio::test]
async fn what_was_recovered_before_a_failback_is_not_recovered_again_after_it() {
    let pair = forked().await;
    pair.reconcile().await.recover().await.unwrap();
    let back = pair.reversed();
    assert_eq!(back.mirror().await, 10);
    apply(back.planned()).await;

    let both = back.reconcile().await;
    assert_eq!(figures(both.report()), RECOVERED);
    assert_eq!(counts(both.recover().await.unwrap()), (0, 0, 0));
    assert_eq!(stored(&back.copy).await, numbers(1..=40));
}

#[tokio::test]
async fn an_empty_list_of_streams_is_refused_and_does_not_mean_all() {
    let (pair, none) = (Pair::new().await, [""; 0]);
    let (primary, standby) = (&pair.primary.client, &pair.standby.client);
    refused(primary.mirror(standby).streams(none).once().await, Code::InvalidSetting);
    pair.mirror().await;
    refused(pair.planned().streams(none).await, Code::InvalidSetting);
    refused(pair.planned().streams(none).abort().await, Code::InvalidSetting);
    refused(standby.reconcile(Some(primary)).streams(none).await, Code::InvalidSetting);
}

#[tokio::test]
async fn a_recovery_cuts_off_a_stuck_member_only_when_told_to() {
    let pair = Pair::new().await;
    pair.indexer().await;
    produce(&pair.orders, 1..=5).await;
    pair.mirror().await;
    produce(&pair.orders, 6..=10).await;
    apply(pair.unplanned()).await;

    let (group, is_stuck) = (pair.copy.group("indexer"), tokio::sync::Notify::new());
    let member = group.consume(async |_| {
        is_stuck.notify_one();
        std::future::pending().await
    });
    let operator = async {
        is_stuck.notified().await;
        let recover = async || pair.reconcile().await.recover().wait(Duration::ZERO);
        refused(recover().await.await, Code::MembersHoldOn);
        recover().await.fence().await.unwrap().appended
    };
    tokio::select! {
        ended = member.into_future() => panic!("the member ended: {ended:?}"),
        appended = operator => assert_eq!(appended, 5),
    }
}
