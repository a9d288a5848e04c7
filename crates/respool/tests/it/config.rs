//! Settings as one value: export, compare and apply.

use std::time::Duration;

use respool::{
    ChangeKind, Code, Config, Draft, Effects, GroupConfig, Policy, Position, Restart,
    ScheduleConfig, StreamConfig,
};

use crate::moves::fixture::one_way;
use crate::support::tools::run;
use crate::support::{Db, consume_all, payloads, produce};

const DAY: Duration = Duration::from_secs(86_400);

fn shop() -> Config {
    let mut config = Config::default();
    config.add_stream("orders", StreamConfig::default().shares(4).retention(DAY)).unwrap();
    config.add_stream("ticks", StreamConfig::default()).unwrap();
    config.add_group("orders", "indexer", GroupConfig::default().max_attempts(3)).unwrap();
    config.add_group("orders", "mailer", one_way()).unwrap();
    config.add_policy("orders", None, Policy::new(Restart::Early, "ops")).unwrap();
    let policy = Policy::new(Restart::SuppressEffects, "mail team");
    config.add_policy("orders", Some("mailer"), policy).unwrap();
    let tick = Draft::new(&7_u64).key("clock").header("from", "config");
    config
        .add_schedule("nightly", ScheduleConfig::new("ticks", "0 3 * * *", tick).unwrap())
        .unwrap();
    config
}

async fn apply(db: &Db, config: &Config) -> respool::Result<()> {
    db.client.plan_config(config.clone()).await?.apply().await
}

async fn differences(db: &Db, config: &Config) -> Vec<(ChangeKind, String)> {
    let plan = db.client.plan_config(config.clone()).await.unwrap();
    plan.changes().iter().map(|change| (change.kind, change.item.to_string())).collect()
}

#[tokio::test]
async fn it_sets_an_empty_database_up_and_then_finds_no_difference() {
    let db = Db::empty().await;
    assert_eq!(differences(&db, &shop()).await.len(), 7);
    apply(&db, &shop()).await.unwrap();
    assert_eq!(differences(&db, &shop()).await, []);
    assert_eq!(differences(&db, &db.client.export_config().await.unwrap()).await, []);
}

#[tokio::test]
async fn drift_is_mended_and_what_is_not_declared_goes_only_if_pruned() {
    let db = Db::new().await;
    apply(&db, &shop()).await.unwrap();
    let orders = db.client.stream::<u64>("orders");
    let _ = orders.configure(|config| config.retention(None)).await.unwrap();
    orders.group("stray").register(GroupConfig::default()).await.unwrap();
    let stray = (ChangeKind::Keep, "group orders/stray".to_owned());
    let drift = [(ChangeKind::Change, "stream orders".to_owned()), stray.clone()];
    assert_eq!(differences(&db, &shop()).await, drift);

    apply(&db, &shop()).await.unwrap();
    assert_eq!(orders.config().await.unwrap().retention, Some(DAY));
    assert_eq!(differences(&db, &shop()).await, [stray]);
    db.client.plan_config(shop()).prune().await.unwrap().apply().await.unwrap();
    assert_eq!(orders.group_names().await.unwrap(), ["indexer", "mailer"]);
    db.client.plan_config(Config::default()).prune().await.unwrap_err();

    let mut only_orders = Config::default();
    only_orders.add_stream("orders", orders.config().await.unwrap()).unwrap();
    db.client.plan_config(only_orders.clone()).prune().await.unwrap().apply().await.unwrap();
    assert_eq!(db.client.export_config().await.unwrap(), only_orders);
}

#[tokio::test]
async fn one_refusal_or_failure_leaves_everything_as_it_was() {
    let db = Db::new().await;
    apply(&db, &shop()).await.unwrap();
    let before = db.client.export_config().await.unwrap();
    let with = |change: fn(&mut Config) -> respool::Result<()>| {
        let mut config = shop();
        config.add_stream("new", StreamConfig::default()).unwrap();
        change(&mut config).unwrap();
        config
    };
    let unstarted = |config: &mut Config| {
        config.add_group("orders", "texts", GroupConfig::default().effects(Effects::OneWay))
    };
    for (config, code) in [
        (
            with(|config| config.add_stream("orders", StreamConfig::default().shares(5))),
            Code::NeedsCutover,
        ),
        (
            with(|config| config.add_group("orders", "mailer", GroupConfig::default())),
            Code::EffectsUnchecked,
        ),
        (with(unstarted), Code::StartRequired),
    ] {
        assert_eq!(apply(&db, &config).await.unwrap_err().code(), code);
    }
    run(&db.sql().await, "ALTER TABLE respool.groups ADD CHECK (name <> 'last')").await;
    apply(&db, &with(|config| config.add_group("new", "last", GroupConfig::default())))
        .await
        .unwrap_err();
    assert_eq!(db.client.export_config().await.unwrap(), before);
}

#[tokio::test]
async fn a_plan_is_stale_once_a_setting_has_changed() {
    let db = Db::new().await;
    let plan = db.client.plan_config(shop()).await.unwrap();
    db.orders(StreamConfig::default()).await;
    assert_eq!(plan.apply().await.unwrap_err().code(), Code::PlanStale);
}

#[tokio::test]
async fn a_new_group_takes_its_start_and_a_change_of_subjects_is_counted() {
    let db = Db::new().await;
    let mut config = shop();
    apply(&db, &config).await.unwrap();
    let orders = db.client.stream::<u64>("orders");
    produce(&orders, 1..=3).await;
    orders.produce_batch([Draft::owned(4).subject("paid")]).await.unwrap();

    config.add_group("orders", "late", one_way().start(Position::Head)).unwrap();
    config.add_group("orders", "indexer", GroupConfig::default().subjects(["paid"])).unwrap();
    let plan = db.client.plan_config(config.clone()).await.unwrap();
    assert_eq!(plan.changes()[0].impact.as_ref().map(|impact| impact.skip), Some(3));
    plan.apply().await.unwrap();
    assert_eq!(payloads(&consume_all(&orders.group("indexer")).await), [4]);
    assert_eq!(orders.group("late").status().await.unwrap().unread, 0);
    assert_eq!(differences(&db, &config).await, []);
}

#[tokio::test]
async fn a_one_way_group_is_not_renamed_into_mailing_everything_again() {
    let db = Db::new().await;
    apply(&db, &shop()).await.unwrap();
    let mut renamed = Config::default();
    renamed.add_stream("orders", StreamConfig::default().shares(4)).unwrap();
    renamed.add_group("orders", "postman", one_way()).unwrap();
    assert_eq!(apply(&db, &renamed).await.unwrap_err().code(), Code::EffectsUndecided);
    renamed.add_group("orders", "postman", one_way().start(Position::Head)).unwrap();
    apply(&db, &renamed).await.unwrap();
}

#[tokio::test]
async fn the_preview_knows_what_only_the_database_can_refuse() {
    let (db, mut config) = (Db::new().await, shop());
    let mut schedule = ScheduleConfig::new("ticks", "0 3 * * *", &1_u64).unwrap();
    schedule.zone = "Europe/Berln".into();
    config.add_schedule("misspelt", schedule).unwrap();
    let plan = db.client.plan_config(config).await.unwrap();
    assert!(plan.refusal().unwrap().to_string().contains("Europe/Berln"));

    assert!(db.client.plan_config(shop()).await.unwrap().refusal().is_none());
    assert_eq!(db.client.export_config().await.unwrap(), Config::default());
}
