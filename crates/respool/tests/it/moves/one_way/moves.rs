//! Rewinds and skips of a one-way group.

use respool::{Code, DeadFilter, Effects, Failure, GroupConfig, Position};

use super::*;
use crate::links::standby::fixture::refused;
use crate::support::id;

#[tokio::test]
async fn a_rewind_over_a_discarded_letter_does_not_pay_it() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 1).await;
    let refuse = |_| async { Err(Failure::give_up("fraud")) };
    soon(mailer.consume(refuse).until_idle()).await.unwrap();
    mailer.dead_letters(DeadFilter::default()).discard().await.unwrap().apply().await.unwrap();

    let undecided = mailer.rewind(Position::Earliest).await.unwrap();
    refused(undecided.apply().await, Code::EffectsUndecided);
    assert_eq!(
        carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await.effects_off,
        1
    );
    outbox.work(&mailer).await;
    assert!(outbox.sent().is_empty() && held(&mailer).await.is_empty());
}

#[tokio::test]
async fn a_rewind_to_before_the_start_mails_only_what_a_skip_passed() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let orders = db.orders(StreamConfig::default()).await;
    produce(&orders, 1..=1000).await;
    let mailer = orders.group("mailer");
    mailer.register(one_way().start(Position::Head)).await.unwrap();
    produce(&orders, 1001..=1030).await;
    carry_out(mailer.skip(id(1011))).await;
    outbox.work(&mailer).await;

    let impact = carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
    assert_eq!((impact.effects_on, impact.effects_off), (10, 1020));
    outbox.work(&mailer).await;
    outbox.has_each_once(1001..=1030);
}

#[tokio::test]
async fn a_plan_is_stale_once_it_would_repeat_more_effects_than_it_showed() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 100).await;
    outbox.handle(&mailer, 10).await;
    let plan = mailer.rewind(Position::Earliest).allow_effects().await.unwrap();
    assert_eq!(plan.preview().impact.effects_repeated, 10);
    let saved = plan.save();
    outbox.work(&mailer).await;

    refused(plan.apply().await, Code::PlanStale);
    let loaded = async { db.client.load_plan(&saved).await?.apply().await };
    refused(loaded.await, Code::PlanStale);
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=100);
}

#[tokio::test]
async fn a_rebuild_fills_emptied_tables_and_mails_nothing_again() {
    let db = Db::new().await;
    let mailer = mailer_in(&db, 100).await;
    work_in_sql(&db).await;
    produce(&db.client.stream("orders"), 101..=110).await;
    run(&db.sql().await, "TRUNCATE sales").await;

    let impact = carry_out(mailer.rewind(Position::Earliest).rebuild()).await;
    assert_eq!(impact.effects_off, 100);
    work_in_sql(&db).await;
    assert_eq!(rows(&db, "sales").await, numbers(1..=110));
    assert_eq!(rows(&db, "mails").await, numbers(1..=110));
    assert_eq!(mailer.history(1).await.unwrap()[0].repeated, 100);
}

#[tokio::test]
async fn a_skip_in_mid_replay_counts_the_repeats_that_it_cancels() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 50).await;
    outbox.work(&mailer).await;
    produce(&db.client.stream("orders"), 51..=57).await;
    carry_out(mailer.rewind(id(11)).suppress_effects()).await;

    let impact = carry_out(mailer.skip(Position::Head)).await;
    assert_eq!((impact.cancelled, impact.skip), (40, 7));
}

#[tokio::test]
async fn a_group_that_is_declared_one_way_in_mid_replay_mails_no_more_of_it() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let orders = db.orders(StreamConfig::default()).await;
    let mailer = orders.group("mailer");
    mailer.register(GroupConfig::default()).await.unwrap();
    produce(&orders, 1..=50).await;
    outbox.handle(&mailer, 30).await;
    carry_out(mailer.rewind(Position::Earliest)).await;

    assert_eq!(mailer.register(one_way()).await.unwrap().config.effects, Effects::OneWay);
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=50);
}
