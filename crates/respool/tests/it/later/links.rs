//! Delayed messages and schedules through failovers and cut-overs.

use std::time::Duration;

use respool::{CatchUp, Delivery, Draft, Restart, StreamConfig};

use super::{HOUR, waiting};
use crate::links::standby::fixture::{Pair, apply, one_way, policy, sorted, those};
use crate::support::tools::{let_pass, numbers, read_all, run, upkeep};
use crate::support::{Db, consume_all, eventually, soon};

#[tokio::test]
async fn a_standby_has_them_and_fires_them_only_once_it_is_the_primary() {
    let pair = Pair::new().await;
    pair.orders
        .produce_batch((1..=3).map(|n| Draft::owned(n).key(n.to_string()).delay(HOUR)))
        .await
        .unwrap();
    pair.orders.schedule("yearly", "@yearly", &9).await.unwrap();
    pair.mirror().await;
    pair.orders.delayed().key("2").cancel().await.unwrap();
    pair.mirror().await;
    assert_eq!(waiting(&pair.copy).await, [1, 3]);
    let_pass(&pair.standby, "1 year").await;
    upkeep(&pair.standby).await;
    assert!(numbers(&pair.copy).await.is_empty());

    apply(pair.planned()).await;
    let_pass(&pair.primary, "1 year").await;
    upkeep(&pair.primary).await;
    assert_eq!(
        (sorted(numbers(&pair.copy).await), numbers(&pair.orders).await),
        (vec![1, 3, 9], vec![])
    );
}

#[tokio::test]
async fn a_standby_that_has_missed_the_end_of_some_copies_all_anew() {
    let pair = Pair::new().await;
    pair.orders
        .produce_batch((1..=2).map(|n| Draft::owned(n).key(n.to_string()).delay(HOUR)))
        .await
        .unwrap();
    pair.mirror().await;
    pair.orders.delayed().key("1").cancel().await.unwrap();
    run(&pair.primary.sql().await, "UPDATE respool.delayed SET time = time - interval '1 day'")
        .await;
    upkeep(&pair.primary).await;
    pair.mirror().await;
    assert_eq!(waiting(&pair.copy).await, [2]);
}

#[tokio::test]
async fn what_both_sides_of_a_fork_have_fired_is_mailed_once_and_the_rest_is_recovered() {
    let pair = Pair::new().await;
    let mailer = pair.group("mailer", one_way(), policy(Restart::SuppressEffects)).await;
    let delay = |n: u64, hours: u32| Draft::owned(n).key(n.to_string()).delay(HOUR * hours);
    pair.orders.produce_batch([delay(1, 1), delay(2, 5), delay(3, 5)]).await.unwrap();
    pair.mirror().await;
    pair.orders.produce_batch([delay(4, 1), delay(5, 5)]).await.unwrap();
    pair.orders.delayed().key("3").cancel().await.unwrap();
    pair.orders.schedule("yearly", "@yearly", &9).await.unwrap();
    pair.primary.client.schedule("yearly").pause().await.unwrap();
    let_pass(&pair.primary, "2 hours").await;
    let_pass(&pair.standby, "2 hours").await;
    let mut mailed = those(&consume_all(&mailer).await, Delivery::effects_allowed);
    assert_eq!(mailed, [1, 4]);

    let plan = soon(pair.unplanned().force()).await.unwrap();
    assert!(plan.preview().streams[0].notes[0].starts_with("1 delayed"));
    soon(plan.apply()).await.unwrap();
    let mailer = pair.copy.group("mailer");
    mailed.extend(those(&consume_all(&mailer).await, Delivery::effects_allowed));
    let both = pair.reconcile().await;
    assert_eq!(both.report().streams[0].delayed, 1);
    let recovered = soon(both.recover()).await.unwrap();
    assert_eq!((recovered.appended, recovered.duplicates, recovered.delayed), (1, 1, 2));
    assert_eq!(waiting(&pair.copy).await, [2, 5]);
    assert!(pair.standby.client.schedule("yearly").status().await.unwrap().paused);

    let_pass(&pair.standby, "5 hours").await;
    mailed.extend(those(&consume_all(&mailer).await, Delivery::effects_allowed));
    assert_eq!(
        (sorted(mailed), sorted(numbers(&pair.copy).await)),
        (vec![1, 2, 4, 5], vec![1, 2, 4, 5])
    );
    let back = pair.reversed();
    back.mirror().await;
    assert_eq!(back.standby.client.schedules().await.unwrap().len(), 1);
}

#[tokio::test]
async fn each_occurrence_is_in_the_stream_once_after_a_lost_primary() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.orders.schedule("tick", "* * * * * *", &1).catch_up(CatchUp::All).await.unwrap();
    eventually(async || !numbers(&pair.orders).await.is_empty()).await;
    pair.mirror().await;
    let copied = numbers(&pair.copy).await.len();
    eventually(async || numbers(&pair.orders).await.len() > copied).await;
    apply(pair.unplanned().force()).await;
    soon(pair.reconcile().await.recover()).await.unwrap();

    let seconds = sorted(Vec::from_iter(read_all(&pair.copy).await.iter().map(|one| {
        let time: jiff::Timestamp = one.header("respool-occurrence").unwrap().parse().unwrap();
        time.as_second().unsigned_abs()
    })));
    assert!(
        seconds.len() > copied && seconds.windows(2).all(|two| two[1] == two[0] + 1),
        "{seconds:?}"
    );
}

#[tokio::test]
async fn they_fire_into_both_streams_of_a_window_and_then_go_to_the_new_one_converted() {
    let db = Db::new().await;
    let (orders, new) = (db.orders(StreamConfig::default()).await, db.client.stream::<u64>("new"));
    new.register(StreamConfig::default().shares(3)).await.unwrap();
    run(
        &db.sql().await,
        "CREATE FUNCTION up(jsonb) RETURNS jsonb RETURN to_jsonb($1::bigint * 10)",
    )
    .await;
    let delay = |n: u32| Draft::owned(u64::from(n)).key(n.to_string()).delay(HOUR * n);
    orders.produce_batch([1, 3, 5, 7].map(delay)).await.unwrap();
    orders.schedule("yearly", "@yearly", &9).await.unwrap();
    db.client.schedule("yearly").pause().await.unwrap();
    let cutover = orders.cutover();
    cutover.open("new").convert("up").await.unwrap();
    assert_eq!(new.delayed().key("7").cancel().await.unwrap(), 1);
    let_pass(&db, "2 hours").await;
    assert_eq!((numbers(&new).await, numbers(&orders).await), (vec![10], vec![1]));

    soon(cutover.close().force().quiet(Duration::ZERO)).await.unwrap();
    let_pass(&db, "2 hours").await;
    upkeep(&db).await;
    assert_eq!(numbers(&new).await, [10, 30]);
    soon(cutover.retire()).await.unwrap();
    assert_eq!(waiting(&new).await, [50]);
    assert_eq!(db.client.schedule("yearly").run().await.unwrap().stream, "new");
    assert_eq!(numbers(&new).await, [10, 30, 90]);
}

#[tokio::test]
async fn a_recovery_releases_what_the_old_primary_had_fired_and_not_run() {
    let pair = Pair::new().await;
    let mailer = pair.group("mailer", one_way(), policy(Restart::SuppressEffects)).await;
    pair.orders
        .produce_batch([1, 2].map(|n| Draft::owned(n).delay(HOUR * n as u32)))
        .await
        .unwrap();
    pair.mirror().await;
    let_pass(&pair.primary, "90 minutes").await;
    assert_eq!(those(&consume_all(&mailer).await, Delivery::effects_allowed), [1]);
    let_pass(&pair.primary, "90 minutes").await;
    upkeep(&pair.primary).await;
    let_pass(&pair.standby, "3 hours").await;

    apply(pair.unplanned().force()).await;
    let mailer = pair.copy.group("mailer");
    assert!(those(&consume_all(&mailer).await, Delivery::effects_allowed).is_empty());
    assert_eq!(soon(pair.reconcile().await.recover()).await.unwrap().redelivered, 1);
    assert_eq!(those(&consume_all(&mailer).await, Delivery::effects_allowed), [2]);
    assert_eq!(mailer.status().await.unwrap().held, 0);
}

#[tokio::test]
async fn a_recovery_does_not_bring_back_what_has_been_replaced_or_cancelled_since() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.mirror().await;
    let delay = |n: u64, key: u64| Draft::owned(n).key(key.to_string()).delay(HOUR);
    pair.orders.produce_batch((1..=3).map(|n| delay(n, n))).await.unwrap();
    apply(pair.unplanned().force()).await;
    pair.copy.produce_batch([delay(4, 1).replace()]).await.unwrap();
    pair.copy.delayed().key("2").cancel().await.unwrap();
    soon(pair.reconcile().await.recover()).await.unwrap();
    assert_eq!(waiting(&pair.copy).await, [3, 4]);
}

#[tokio::test]
async fn a_schedule_can_be_created_again_on_either_stream_of_a_window() {
    let db = Db::new().await;
    let (orders, new) = (db.orders(StreamConfig::default()).await, db.client.stream::<u64>("new"));
    new.register(StreamConfig::default()).await.unwrap();
    orders.schedule("yearly", "@yearly", &9).await.unwrap();
    soon(orders.cutover().open("new")).await.unwrap();
    for stream in [&new, &orders] {
        stream.schedule("yearly", "@yearly", &9).await.unwrap();
        assert!(stream.schedule("yearly", "@daily", &9).await.is_err());
    }
}
