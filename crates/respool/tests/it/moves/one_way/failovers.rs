//! A primary is lost, and its mirror's copy of the group's place is old.

use respool::{Code, Placement, Position, Restart, StreamConfig, StreamKind};

use super::*;
use crate::links::standby::fixture::{apply, refused, those};
use crate::support::consume_all;

#[tokio::test]
async fn a_burst_that_was_mirrored_and_half_handled_is_mailed_once() {
    for (kind, restart) in [
        (StreamKind::Log, Restart::SuppressEffects),
        (StreamKind::Log, Restart::Early),
        (StreamKind::Queue, Restart::Early),
    ] {
        let (pair, outbox) =
            (Pair::with(StreamConfig::default().kind(kind)).await, Outbox::default());
        let mailer = pair.group("mailer", one_way(), policy(restart)).await;
        produce(&pair.orders, 1..=10).await;
        outbox.work(&mailer).await;
        produce(&pair.orders, 11..=2000).await;
        pair.mirror().await;
        outbox.handle(&mailer, 1200).await;
        let sent = outbox.sent();

        apply(pair.unplanned()).await;
        let mailer = mailer_of(&pair.standby);
        outbox.work(&mailer).await;
        assert_eq!(outbox.sent(), sent, "{kind:?}, {restart:?}");
        assert_eq!(held(&mailer).await, numbers(11..=2000));
        refused(mailer.verify(Default::default()).await, Code::NotVerified);

        assert_eq!(recover(&pair).await.redelivered, 790);
        outbox.work(&mailer).await;
        outbox.has_each_once(1..=2000);
        mailer.verify(Default::default()).await.unwrap();
    }
}

#[tokio::test]
async fn a_skip_that_only_the_lost_primary_took_back_is_mailed_once() {
    let ((pair, mailer), outbox) = (mirrored_mailer(40).await, Outbox::default());
    carry_out(mailer.skip(Position::Head)).await;
    pair.mirror().await;
    carry_out(mailer.rewind(Position::Earliest)).await;
    outbox.handle(&mailer, 25).await;

    apply(pair.unplanned()).await;
    let mailer = mailer_of(&pair.standby);
    carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=25);

    assert_eq!(recover(&pair).await.redelivered, 15);
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=40);
}

#[tokio::test]
async fn a_recovery_that_comes_before_any_member_holds_nothing() {
    let ((pair, mailer), outbox) = (mirrored_mailer(100).await, Outbox::default());
    pair.mirror().await;
    produce(&pair.orders, 101..=120).await;
    outbox.handle(&mailer, 110).await;
    apply(pair.unplanned()).await;

    assert_eq!(recover(&pair).await.appended, 20);
    outbox.work(&mailer_of(&pair.standby)).await;
    outbox.has_each_once(1..=120);
    assert!(held(&mailer_of(&pair.standby)).await.is_empty());
    let history = mailer_of(&pair.standby).history(9).await.unwrap();
    assert_eq!((history[0].impact.repeat, history[0].repeated), (10, 10));
    assert!(history.iter().all(|record| record.repeated == record.impact.repeat), "{history:?}");
}

#[tokio::test]
async fn what_a_group_did_after_a_cut_over_that_was_not_mirrored_counts() {
    for handled in [10, 70] {
        let ((pair, mailer), outbox) = (mirrored_mailer(40).await, Outbox::default());
        let new = pair.primary.client.stream::<u64>("orders-v2");
        new.register(StreamConfig::default().shares(3)).await.unwrap();
        soon(pair.orders.cutover().open("orders-v2").backfill()).await.unwrap();
        outbox.work(&mailer).await;
        produce(&pair.orders, 41..=90).await;
        pair.mirror().await;
        pair.mirror().await;
        produce(&pair.orders, 91..=110).await;
        carry_out(pair.orders.cutover().move_group("mailer", Placement::Exact)).await;
        outbox.handle(&new.group("mailer"), handled).await;

        apply(pair.unplanned().accept_gap()).await;
        outbox.work(&mailer_of(&pair.standby)).await;
        recover(&pair).await;
        outbox.work(&mailer_of(&pair.standby)).await;
        outbox.has_each_once(1..=110);
    }
}

#[tokio::test]
async fn a_recovery_finds_a_group_that_has_been_cut_over_since_the_failover() {
    let ((pair, mailer), outbox) = (mirrored_mailer(60).await, Outbox::default());
    pair.mirror().await;
    produce(&pair.orders, 61..=80).await;
    outbox.handle(&mailer, 30).await;
    apply(pair.unplanned()).await;
    outbox.handle(&mailer_of(&pair.standby), 45).await;

    let new = pair.standby.client.stream::<u64>("orders-v2");
    new.register(StreamConfig::default().shares(3)).await.unwrap();
    soon(pair.copy.cutover().open("orders-v2").backfill()).await.unwrap();
    carry_out(pair.copy.cutover().move_group("mailer", Placement::Exact)).await;
    outbox.work(&new.group("mailer")).await;
    assert_eq!(held(&new.group("mailer")).await, numbers(1..=60));

    recover(&pair).await;
    outbox.work(&new.group("mailer")).await;
    outbox.has_each_once(1..=80);
}

#[tokio::test]
async fn what_only_the_old_primary_knows_is_not_reported_as_zero() {
    let ((pair, mailer), outbox) = (mirrored_mailer(60).await, Outbox::default());
    outbox.work(&mailer).await;
    pair.mirror().await;
    produce(&pair.orders, 61..=70).await;
    outbox.work(&mailer).await;
    apply(pair.unplanned()).await;

    let alone = pair.standby.client.reconcile(None).await.unwrap();
    let report = serde_json::json!(alone.report());
    assert!(report["stranded"].is_null() && report["groups"][0]["uncertain"]["max"].is_null());
}

#[tokio::test]
async fn a_loss_that_was_accepted_leaves_the_held_messages_to_a_person() {
    let ((pair, mailer), outbox) = (mirrored_mailer(60).await, Outbox::default());
    pair.mirror().await;
    outbox.work(&mailer).await;
    apply(pair.unplanned()).await;
    let (standby, mailer) = (&pair.standby.client, mailer_of(&pair.standby));
    outbox.work(&mailer).await;

    refused(standby.reconcile(None).await.unwrap().recover().await, Code::EffectsUndecided);
    assert!(finding(standby, FindingKind::FailoverUnreconciled).await.is_some());
    assert_eq!(standby.reconcile(None).await.unwrap().accept_loss().await.unwrap(), 1);
    assert_eq!(finding(standby, FindingKind::FailoverUnreconciled).await, None);
    assert_eq!(held(&mailer).await, numbers(1..=60));

    // The old primary comes back after all.
    recover(&pair).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=60);
    assert!(held(&mailer).await.is_empty());
}

#[tokio::test]
async fn a_group_that_commits_with_its_rows_gets_a_held_effect_only_by_a_decision() {
    let (pair, _) = mirrored_mailer(10).await;
    work_in_sql(&pair.primary).await;
    produce(&pair.orders, 11..=100).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    work_in_sql(&pair.standby).await;

    assert_eq!(recover(&pair).await.redelivered, 0);
    let mailer = mailer_of(&pair.standby);
    assert_eq!(held(&mailer).await, numbers(11..=100));
    assert!(mailer.held().count().await.unwrap().transactional);
    let allowed = pair.reconcile().await.recover().allow_effects();
    assert_eq!(soon(allowed).await.unwrap().redelivered, 90);
    work_in_sql(&pair.standby).await;
    assert_eq!(rows(&pair.standby, "sales").await, numbers(11..=100));
    assert_eq!(rows(&pair.standby, "mails").await, numbers(11..=100));
}

#[tokio::test]
async fn a_dead_letter_that_the_old_primary_redrove_is_not_mailed_again() {
    let ((pair, mailer), outbox) = (mirrored_mailer(1).await, Outbox::default());
    let redrive = async |group: &Group<u64>| {
        group.dead_letters(Default::default()).redrive().await.unwrap().apply().await.unwrap();
    };
    let refuse = |_| async { Err(respool::Failure::give_up("no address")) };
    soon(mailer.consume(refuse).until_idle()).await.unwrap();
    pair.mirror().await;
    redrive(&mailer).await;
    outbox.work(&mailer).await;

    apply(pair.unplanned()).await;
    redrive(&mailer_of(&pair.standby)).await;
    let seen = consume_all(&mailer_of(&pair.standby)).await;
    assert_eq!(those(&seen, |one| one.is_uncertain() && !one.effects_allowed()), [1]);
}
