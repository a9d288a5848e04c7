//! Acknowledged messages that only an old primary has.

use std::time::Duration;

use respool::Code;

use super::*;
use crate::links::standby::fixture::{apply, decide, refused, stored};
use crate::support::files::{dump, restore};
use crate::support::{OTHER_SERVER, eventually};

/// The primary has 1 to 100 and has mailed 70 of them. Its standby took over with the first 50.
async fn stranding() -> (Pair, Outbox) {
    let ((pair, mailer), outbox) = (mirrored_mailer(50).await, Outbox::default());
    outbox.work(&mailer).await;
    pair.mirror().await;
    produce(&pair.orders, 51..=100).await;
    outbox.handle(&mailer, 20).await;
    apply(pair.unplanned()).await;
    (pair, outbox)
}

#[tokio::test]
async fn they_are_recovered_after_a_second_failover() {
    let (pair, outbox) = stranding().await;
    let back = pair.reversed();
    produce(&back.orders, 101..=110).await;
    back.mirror().await;
    produce(&back.orders, 111..=120).await;
    outbox.handle(&mailer_of(&back.primary), 15).await;
    apply(back.unplanned()).await;

    let (client, mailer) = (&back.standby.client, mailer_of(&back.standby));
    let findings = client.checkup().await.unwrap().findings;
    assert!(findings.iter().any(|found| found.cause.contains("stranded 50")), "{findings:?}");
    assert_eq!(back.reconcile().await.report().unrecovered, Some(60));
    assert_eq!(recover(&back).await.appended, 60);
    assert_eq!(recover(&back).await.appended, 0);
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=120);
    assert_eq!(sorted(stored(&back.copy).await), numbers(1..=120));
    for kind in [FindingKind::StrandedMessages, FindingKind::FailoverUnreconciled] {
        assert_eq!(finding(client, kind).await, None);
    }
}

#[tokio::test]
async fn a_recovery_that_is_lost_with_its_primary_is_not_mailed_twice() {
    let (pair, outbox) = stranding().await;
    let back = pair.reversed();
    back.mirror().await;
    let pair = back.reversed();
    recover(&pair).await;
    outbox.handle(&mailer_of(&pair.standby), 10).await;
    let back = pair.reversed();
    apply(back.unplanned()).await;

    recover(&back).await;
    outbox.work(&mailer_of(&back.standby)).await;
    outbox.has_each_once(1..=100);
    assert_eq!(sorted(stored(&back.copy).await), numbers(1..=100));
}

#[tokio::test]
async fn what_two_primaries_have_each_recovered_is_kept_once() {
    let (pair, outbox) = stranding().await;
    let back = pair.reversed();
    back.mirror().await;
    let pair = back.reversed();
    produce(&pair.copy, 101..=105).await;
    recover(&pair).await;
    produce(&pair.copy, 106..=110).await;
    let back = pair.reversed();
    apply(back.unplanned()).await;

    let mailer = mailer_of(&back.standby);
    soon(back.standby.client.reconcile(None).await.unwrap().recover()).await.unwrap();
    outbox.work(&mailer).await;
    assert_eq!(release_all(&mailer).await, 30);
    outbox.work(&mailer).await;

    let recovered = recover(&back).await;
    assert_eq!((recovered.appended, recovered.duplicates), (10, 50));
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=110);
    assert_eq!(sorted(stored(&back.copy).await), numbers(1..=110));
}

#[tokio::test]
async fn a_recovery_of_which_the_mirror_copied_only_a_part_is_kept_once() {
    // The mirror breaks off before the recovered messages, or between them and the record of them.
    for (table, allowed) in [("heads", "next_id <= 51"), ("standbys", "primary_head <= 51")] {
        let (pair, _) = stranding().await;
        let back = pair.reversed();
        back.mirror().await;
        let pair = back.reversed();
        recover(&pair).await;
        let back = pair.reversed();
        let (sql, alter) = (back.standby.sql().await, format!("ALTER TABLE respool.{table}"));
        run(&sql, &format!("{alter} ADD CONSTRAINT breaks CHECK ({allowed}) NOT VALID")).await;
        back.try_mirror().await.unwrap_err();
        run(&sql, &format!("{alter} DROP CONSTRAINT breaks")).await;
        apply(back.unplanned()).await;

        soon(back.standby.client.reconcile(None).await.unwrap().recover()).await.unwrap();
        assert_eq!(sorted(stored(&back.copy).await), numbers(1..=100), "{table}");
        recover(&back).await;
        assert_eq!(sorted(stored(&back.copy).await), numbers(1..=100), "{table}");
    }
}

#[tokio::test]
async fn a_second_standby_doubts_what_the_first_may_have_run_if_only_a_client_has_fenced() {
    let ((pair, _), outbox) = (mirrored_mailer(6).await, Outbox::default());
    let second = Db::at(OTHER_SERVER.installed().await).await;
    soon(pair.primary.client.mirror(&second.client).once()).await.unwrap();
    pair.mirror().await;
    apply(pair.unplanned()).await;
    pair.service().await;
    outbox.work(&mailer_of(&pair.standby)).await;
    release_all(&mailer_of(&pair.standby)).await;
    outbox.work(&mailer_of(&pair.standby)).await;

    let pair = Pair { copy: second.client.stream("orders"), standby: second, ..pair };
    apply(pair.unplanned()).await;
    recover(&pair).await;
    outbox.work(&mailer_of(&pair.standby)).await;
    outbox.has_each_once(1..=6);
}

#[tokio::test]
async fn a_refusal_counts_each_suppressed_message_once_however_many_forks_doubt_it() {
    let (pair, _) = mirrored_mailer(6).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    let third = Db::at(OTHER_SERVER.installed().await).await;
    soon(pair.standby.client.mirror(&third.client).once()).await.unwrap();
    apply(third.client.failover()).await;
    let refusal = third.client.reconcile(None).await.unwrap().refusal().unwrap();
    assert!(refusal.cause().contains(" 6 effects"), "{refusal}");
}

#[tokio::test]
async fn a_recovery_that_a_restore_has_undone_is_not_mailed_twice() {
    let (pair, outbox) = stranding().await;
    let backup = dump(&OTHER_SERVER, &pair.standby.url);
    recover(&pair).await;
    outbox.work(&mailer_of(&pair.standby)).await;

    let standby = Db::at(restore(&OTHER_SERVER, &backup)).await;
    let pair = Pair { copy: standby.client.stream("orders"), standby, ..pair };
    let mailer = mailer_of(&pair.standby);
    refused(soon(pair.reconcile().await.recover()).await, Code::Forked);
    outbox.work(&mailer).await;
    refused(soon(pair.reconcile().await.recover()).await, Code::Forked);

    // The group's own policy has placed it, and the stream needs none.
    apply(pair.standby.client.replica_failover()).await;
    assert_eq!(recover(&pair).await.appended, 50);
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=100);
    assert_eq!(held(&mailer).await, numbers(71..=100));
}

#[tokio::test]
async fn their_only_copy_is_not_deleted_unless_the_loss_is_accepted() {
    for is_recovered in [false, true] {
        let (pair, _) = stranding().await;
        pair.reconcile().await;
        assert!(refused(pair.orders.delete().await, Code::LossNotAccepted).cause().contains("50"));
        assert!(finding(&pair.primary.client, FindingKind::StrandedMessages).await.is_some());
        if is_recovered {
            recover(&pair).await;
            assert_eq!(finding(&pair.primary.client, FindingKind::StrandedMessages).await, None);
            pair.orders.delete().await.unwrap();
        } else {
            pair.orders.delete_accepting_loss().await.unwrap();
        }
    }
}

#[tokio::test]
async fn one_that_was_produced_again_is_not_doubled_however_late_the_recovery_is() {
    let window = Duration::from_millis(1);
    let pair = Pair::with(StreamConfig::default().idempotency_window(window)).await;
    decide(&pair.primary, None, policy(Restart::Early)).await;
    pair.mirror().await;
    for n in [1, 2] {
        pair.orders.produce(&n).idempotency_key(format!("order-{n}")).await.unwrap();
    }
    apply(pair.unplanned()).await;
    pair.copy.produce(&1).idempotency_key("order-1").await.unwrap();
    let (sql, fresh) = (
        pair.standby.sql().await,
        "SELECT count(*) FROM respool.idempotency_keys WHERE expires_at >= now()",
    );
    eventually(async || crate::support::tools::number(&sql, fresh).await == 0).await;
    pair.standby.client.upkeep().await.unwrap();

    let recovered = recover(&pair).await;
    assert_eq!((recovered.appended, recovered.duplicates), (1, 1));
    assert_eq!(stored(&pair.copy).await, [1, 2]);
}

#[tokio::test]
async fn a_second_standby_gets_all_that_it_lacks_and_doubts_what_the_first_may_have_run() {
    for is_planned in [false, true] {
        let ((pair, mailer), outbox) = (mirrored_mailer(6).await, Outbox::default());
        let second = Db::at(OTHER_SERVER.installed().await).await;
        outbox.handle(&mailer, 2).await;
        soon(pair.primary.client.mirror(&second.client).once()).await.unwrap();
        produce(&pair.orders, 7..=8).await;
        pair.mirror().await;
        produce(&pair.orders, 9..=10).await;
        apply(if is_planned { pair.planned() } else { pair.unplanned() }).await;
        recover(&pair).await;
        outbox.work(&mailer_of(&pair.standby)).await;

        let pair = Pair { copy: second.client.stream("orders"), standby: second, ..pair };
        apply(pair.unplanned()).await;
        assert_eq!(recover(&pair).await.appended, 4);
        let mailer = mailer_of(&pair.standby);
        outbox.work(&mailer).await;
        outbox.has_each_once(1..=10);
        assert_eq!(held(&mailer).await.len(), 8);
    }
}

#[tokio::test]
async fn those_that_expired_before_the_fence_are_counted() {
    let config = StreamConfig::default().allow_drop_past_committed(true);
    let pair = Pair::with(config).await;
    decide(&pair.primary, None, policy(Restart::Early)).await;
    produce(&pair.orders, 1..=6).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    produce(&pair.orders, 7..=10).await;
    pair.orders.configure(|config| config.retention(Duration::from_millis(1))).await.unwrap();
    eventually(async || {
        pair.primary.client.upkeep().await.unwrap();
        pair.orders.status().await.unwrap().messages == 0
    })
    .await;
    let report = pair.reconcile().await.report().clone();
    assert_eq!((report.stranded, report.streams[0].expired), (Some(0), 4));
}
