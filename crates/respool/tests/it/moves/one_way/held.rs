//! Held messages wait for a decision, wherever their group goes.

use respool::{Code, MessageId, MoveKind, Placement, Position};

use super::*;
use crate::links::standby::fixture::{AT_ONCE, apply, decide, expire_to, refused, those};
use crate::support::files::{dump, restore};
use crate::support::{OTHER_SERVER, consume_all};

/// A mailer on the new primary that holds 1 to 20, none of which was sent.
async fn holding() -> (Pair, Group<u64>) {
    let (pair, _) = mirrored_mailer(20).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    let mailer = mailer_of(&pair.standby);
    consume_all(&mailer).await;
    assert_eq!(held(&mailer).await, numbers(1..=20));
    (pair, mailer)
}

#[tokio::test]
async fn each_is_released_or_dismissed_once_and_on_record() {
    let (pair, mailer) = holding().await;
    let plan = mailer.held().ids([3, 4, 99].map(MessageId::new)).dismiss().await.unwrap();
    assert_eq!(plan.preview().count, 2);
    assert_eq!(plan.apply().reason("the provider has them").await.unwrap(), 2);
    let late = mailer.held().release().await.unwrap();
    assert_eq!(release_all(&mailer).await, 18);

    let seen = consume_all(&mailer).await;
    let owed =
        |one: &Delivery<u64>| one.effects_allowed() && one.is_effect_only() && one.is_repeat();
    assert_eq!(those(&seen, owed), [numbers(1..=2), numbers(5..=20)].concat());
    assert_eq!(late.apply().await.unwrap(), 0);
    let [release, dismissal] = &mailer.history(2).await.unwrap()[..] else { panic!() };
    assert_eq!((release.kind, release.impact.effects_on), (MoveKind::Release, 18));
    assert_eq!((dismissal.kind, dismissal.impact.dismissed), (MoveKind::Dismiss, 2));
    assert_eq!(dismissal.reason.as_deref(), Some("the provider has them"));

    assert!(mailer.history(9).await.unwrap().iter().all(|one| one.repeated == one.impact.repeat));

    // Neither the old primary's word nor a replay takes a decision back.
    assert_eq!(recover(&pair).await.redelivered, 0);
    carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
    assert!(!consume_all(&mailer).await.iter().any(Delivery::effects_allowed));
    mailer.verify(Default::default()).await.unwrap();
    assert_eq!(finding(&pair.standby.client, FindingKind::HeldMessages).await, None);
}

#[tokio::test]
async fn they_stay_held_through_a_replay_and_a_skip() {
    let ((_pair, mailer), outbox) = (holding().await, Outbox::default());
    carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
    outbox.handle(&mailer, 10).await;
    carry_out(mailer.skip(Position::Head)).await;
    assert_eq!(held(&mailer).await, numbers(1..=20));

    carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
    release_all(&mailer).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=20);
}

#[tokio::test]
async fn they_outlive_retention() {
    let ((pair, mailer), outbox) = (holding().await, Outbox::default());
    pair.copy.configure(|config| config.retention(AT_ONCE)).await.unwrap();
    // A failover can be undone for a while, which keeps the messages.
    run(&pair.standby.sql().await, "UPDATE respool.moves SET hold_until = NULL").await;
    expire_to(&pair.standby, 21).await;

    assert_eq!(release_all(&mailer).await, 20);
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=20);
}

#[tokio::test]
async fn they_travel_through_a_mirror_and_a_planned_failover() {
    let ((pair, _), outbox) = (holding().await, Outbox::default());
    let back = pair.reversed();
    back.mirror().await;
    apply(back.planned()).await;

    let mailer = mailer_of(&back.standby);
    assert_eq!(held(&mailer).await, numbers(1..=20));
    release_all(&mailer).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=20);
}

#[tokio::test]
async fn a_release_that_the_standby_never_heard_of_is_not_mailed_again() {
    let ((pair, mailer), outbox) = (holding().await, Outbox::default());
    let back = pair.reversed();
    back.mirror().await;
    release_all(&mailer).await;
    outbox.handle(&mailer, 12).await;
    apply(back.unplanned()).await;

    recover(&back).await;
    outbox.work(&mailer_of(&back.standby)).await;
    outbox.has_each_once(1..=20);
}

#[tokio::test]
async fn they_cross_a_cut_over_that_keeps_ids_and_stop_one_that_does_not() {
    for is_paired in [true, false] {
        let ((pair, _), outbox) = (holding().await, Outbox::default());
        let (new, cutover) = (pair.standby.client.stream::<u64>("new"), pair.copy.cutover());
        new.register(StreamConfig::default().shares(3)).await.unwrap();
        let open = cutover.open("new");
        soon(if is_paired { open } else { open.unpaired() }).await.unwrap();
        if !is_paired {
            pair.standby.client.reconcile(None).await.unwrap().accept_loss().await.unwrap();
            let crossing =
                async { cutover.move_group("mailer", Placement::Newest).await?.apply().await };
            assert!(refused(crossing.await, Code::WindowRefused).cause().contains("held"));
            continue;
        }
        carry_out(cutover.move_group("mailer", Placement::Exact)).await;
        assert_eq!(release_all(&new.group("mailer")).await, 20);
        outbox.work(&new.group("mailer")).await;
        outbox.has_each_once(1..=20);
    }
}

#[tokio::test]
async fn a_skip_over_released_ones_counts_them_as_skipped() {
    let (_pair, mailer) = holding().await;
    release_all(&mailer).await;
    let impact = carry_out(mailer.skip(Position::Head)).await;
    assert_eq!((impact.skip, impact.cancelled), (20, 0));
}

/// A mailer that has 1 to 20 before it once more, all released and none mailed.
async fn owing() -> (Pair, Group<u64>) {
    let (pair, mailer) = holding().await;
    release_all(&mailer).await;
    carry_out(mailer.skip(Position::Head)).await;
    carry_out(mailer.rewind(Position::Earliest)).await;
    run(&pair.standby.sql().await, "UPDATE respool.moves SET hold_until = NULL").await;
    (pair, mailer)
}

#[tokio::test]
async fn retention_that_passes_released_ones_counts_them_as_lost() {
    let (pair, mailer) = owing().await;
    let config = |config: StreamConfig| config.retention(AT_ONCE).allow_drop_past_committed(true);
    pair.copy.configure(config).await.unwrap();
    expire_to(&pair.standby, 21).await;
    assert_eq!(mailer.status().await.unwrap().lost, 20);
}

#[tokio::test]
async fn a_standbys_retention_that_passes_released_ones_counts_them_as_lost() {
    let back = owing().await.0.reversed();
    back.mirror().await;
    back.copy.configure(|config| config.retention(AT_ONCE)).await.unwrap();
    expire_to(&back.standby, 21).await;
    apply(back.unplanned().accept_gap()).await;
    assert_eq!(mailer_of(&back.standby).status().await.unwrap().lost, 20);
}

#[tokio::test]
async fn a_policy_that_passes_released_ones_counts_them_as_skipped() {
    let (pair, _) = owing().await;
    decide(&pair.standby, Some("mailer"), policy(Restart::Newest)).await;
    let restored = Db::at(restore(&OTHER_SERVER, &dump(&OTHER_SERVER, &pair.standby.url))).await;
    let mailer = mailer_of(&restored);
    consume_all(&mailer).await;
    let impact = mailer.history(1).await.unwrap().remove(0).impact;
    assert_eq!((impact.skip, impact.cancelled), (20, 0));
}

#[tokio::test]
async fn their_group_is_not_deleted_unless_the_loss_is_accepted() {
    let (pair, mailer) = holding().await;
    assert!(refused(mailer.delete().await, Code::LossNotAccepted).cause().contains("20"));
    mailer.delete_accepting_loss().await.unwrap();
    assert!(pair.copy.group_names().await.unwrap().is_empty());
}
