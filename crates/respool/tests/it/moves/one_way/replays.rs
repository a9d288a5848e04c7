//! A replay sends no mail twice.

use respool::{Code, DeadFilter, Failure, MessageId, Position};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::links::standby::fixture::apply;
use crate::moves::fixture::becomes_idle;
use crate::support::{eventually, id};

#[tokio::test]
async fn it_needs_a_choice_and_mails_only_what_was_never_mailed() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 100).await;
    carry_out(mailer.skip_messages([40, 41].map(MessageId::new))).await;
    outbox.work(&mailer).await;
    let undecided = mailer.replay(Position::Earliest).await.unwrap().apply().await;
    assert_eq!(undecided.unwrap_err().code(), Code::EffectsUndecided);

    let impact = carry_out(mailer.replay(Position::Earliest).suppress_effects()).await;
    assert_eq!((impact.effects_off, impact.effects_on), (98, 2));
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=100);

    carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=100);
}

#[tokio::test]
async fn a_member_that_holds_its_shares_sees_effects_off_on_every_page() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 3000).await;
    outbox.work(&mailer).await;
    carry_out(mailer.replay(Position::Earliest).suppress_effects()).await;
    let end = CancellationToken::new();
    let member = outbox.member(&mailer).concurrency(4).until(end.clone().cancelled_owned());
    let traffic = async {
        for n in 3001..=3020 {
            produce(&db.client.stream("orders"), [n]).await;
        }
        becomes_idle(&mailer).await;
        end.cancel();
    };
    tokio::join!(soon(member), traffic).0.unwrap();
    outbox.has_each_once(1..=3020);
}

#[tokio::test]
async fn allowed_effects_run_again_for_the_selection_alone() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 40).await;
    outbox.work(&mailer).await;
    let impact = carry_out(mailer.replay(Position::Earliest).key("key-3").allow_effects()).await;
    assert_eq!(impact.effects_repeated, 2);
    outbox.work(&mailer).await;
    assert_eq!(outbox.sent(), sorted((1..=40).chain([3, 35]).collect()));
}

#[tokio::test]
async fn a_member_in_sql_mails_none() {
    let db = Db::new().await;
    let mailer = mailer_in(&db, 300).await;
    work_in_sql(&db).await;
    carry_out(mailer.replay(id(101)).suppress_effects()).await;
    work_in_sql(&db).await;
    assert!(mailer.status().await.unwrap().is_idle());
    assert_eq!(rows(&db, "mails").await, numbers(1..=300));
    assert_eq!(rows(&db, "sales").await, numbers(1..=300));
}

#[tokio::test]
async fn a_member_that_dies_in_it_leaves_no_second_mail() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 200).await;
    outbox.work(&mailer).await;
    carry_out(mailer.replay(Position::Earliest).suppress_effects()).await;
    let member = crate::moves::fixture::Live::stuck_at(&mailer, "doomed", 30);
    member.has_seen(30).await;
    drop(member);
    expire_leases(&db).await;
    eventually(async || mailer.status().await.unwrap().members.is_empty()).await;

    outbox.work(&mailer).await;
    outbox.has_each_once(1..=200);
    assert_eq!(held(&mailer).await, [0; 0]);
}

#[tokio::test]
async fn it_goes_on_after_a_planned_failover() {
    let ((pair, mailer), outbox) = (mirrored_mailer(100).await, Outbox::default());
    outbox.work(&mailer).await;
    carry_out(mailer.replay(Position::Earliest).allow_effects()).await;
    outbox.handle(&mailer, 30).await;
    pair.mirror().await;
    apply(pair.planned()).await;
    outbox.work(&mailer_of(&pair.standby)).await;
    assert_eq!(outbox.sent(), sorted((1..=100).chain(1..=100).collect()));
}

#[tokio::test]
async fn after_a_lost_primary_an_allowed_effect_does_not_run_a_third_time() {
    let ((pair, mailer), outbox) = (mirrored_mailer(100).await, Outbox::default());
    outbox.work(&mailer).await;
    carry_out(mailer.replay(Position::Earliest).allow_effects()).await;
    outbox.handle(&mailer, 5).await;
    pair.mirror().await;
    outbox.work(&mailer).await;
    apply(pair.unplanned()).await;
    outbox.work(&mailer_of(&pair.standby)).await;
    assert_eq!(outbox.sent(), sorted((1..=100).chain(1..=100).collect()));
}

#[tokio::test]
async fn what_a_failover_brings_again_is_not_replayed_as_well() {
    let ((pair, mailer), outbox) = (mirrored_mailer(60).await, Outbox::default());
    outbox.work(&mailer).await;
    carry_out(mailer.replay(Position::Earliest).suppress_effects()).await;
    outbox.handle(&mailer, 5).await;
    pair.mirror().await;
    let report = apply(pair.unplanned()).await;
    assert_eq!(report.groups[0].plan.impact.repeat, 60);
    assert_eq!(sorted(pair.arrivals("mailer").await), numbers(1..=60));
}

#[tokio::test]
async fn suppressing_covers_what_an_earlier_move_has_allowed() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 9).await;
    outbox.work(&mailer).await;
    for selective in [mailer.replay(Position::Earliest), mailer.skip_messages([MessageId::new(6)])]
    {
        carry_out(mailer.rewind(id(5)).allow_effects()).await;
        assert_eq!(carry_out(selective.suppress_effects()).await.effects_repeated, 0);
        outbox.work(&mailer).await;
        outbox.has_each_once(1..=9);
    }
}

#[tokio::test]
async fn calling_it_off_takes_back_what_it_allowed_a_dead_letter() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 50).await;
    outbox.work(&mailer).await;
    carry_out(mailer.replay(Position::Earliest).allow_effects()).await;
    let first_dies = async |delivery: Delivery<u64>| match delivery.payload() {
        1 => Err(Failure::give_up("hopeless")),
        _ => Ok(()),
    };
    soon(mailer.consume(first_dies).max_messages(1)).await.unwrap();
    carry_out(mailer.undo(None)).await;

    let redrive = mailer.dead_letters(DeadFilter::default()).redrive().await.unwrap();
    assert_eq!(redrive.apply().await.unwrap(), 1);
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=50);
}
