//! Where each policy puts a group, and what stops a failover.

use std::time::Duration;

use jiff::Timestamp;
use respool::{
    Code, Delivery, FindBy, GroupConfig, PolicyEntry, Position, Restart, StreamConfig, StreamKind,
    StreamRole,
};

use super::fixture::{
    Pair, apply, decide, exact, handle, landing, numbers, one_way, policy, read_all, refused,
    those, try_apply,
};
use crate::support::{consume_all, id, produce, soon};

#[tokio::test]
async fn a_margin_by_the_map_goes_back_to_where_the_group_stood_then() {
    let pair = Pair::new().await;
    let group = pair.indexer().await;
    produce(&pair.orders, 1..=30).await;
    handle(&group, 10).await;
    let then = group.status().await.unwrap().time;
    handle(&group, 10).await;
    pair.mirror().await;

    let drill = pair.unplanned().await.unwrap();
    let copied_at: Timestamp = drill.preview().streams[0].fork.copied_at.unwrap();
    let margin = copied_at.duration_since(then).unsigned_abs();
    decide(&pair.standby, Some("indexer"), policy(Restart::Early).margin(margin)).await;
    let report = apply(pair.unplanned()).await;
    let impact = &landing(&report, "indexer").plan.impact;
    assert_eq!((impact.repeat, impact.skip, impact.uncertain.unwrap().max), (10, 0, 10));
    let seen = consume_all(&pair.copy.group("indexer")).await;
    assert_eq!(those(&seen, Delivery::is_repeat), numbers(11..=20));
    assert_eq!(seen.len(), 20);
}

#[tokio::test]
async fn a_margin_by_time_goes_back_from_the_time_of_the_next_message() {
    let pair = Pair::new().await;
    let group = pair.indexer().await;
    for first in [1, 11, 21] {
        produce(&pair.orders, first..first + 10).await;
        handle(&group, 8).await;
    }
    let all = read_all(&pair.orders).await;
    let margin = all[24].time().duration_since(all[10].time()).unsigned_abs();
    // Margins are kept in whole milliseconds.
    let margin = margin + Duration::from_millis(1);
    decide(&pair.primary, Some("indexer"), policy(Restart::Early).by(FindBy::Time).margin(margin))
        .await;
    pair.mirror().await;

    assert_eq!(landing(&apply(pair.unplanned()).await, "indexer").plan.impact.repeat, 14);
    assert_eq!(pair.arrivals("indexer").await, numbers(11..=30));
}

#[tokio::test]
async fn newest_skips_to_the_fork_and_the_drill_says_so_without_changing_anything() {
    let pair = Pair::new().await;
    decide(&pair.primary, None, policy(Restart::Newest)).await;
    let group = pair.group("ticker", GroupConfig::default(), None).await;
    produce(&pair.orders, 1..=30).await;
    handle(&group, 10).await;
    pair.mirror().await;

    let drill = pair.unplanned().await.unwrap();
    let previewed = landing(drill.preview(), "ticker").clone();
    assert_eq!((previewed.plan.impact.skip, previewed.policy.unwrap().owner), (20, "ops".into()));
    assert_eq!(pair.copy.status().await.unwrap().role, StreamRole::Standby);
    let report = soon(drill.apply()).await.unwrap();
    assert_eq!(landing(&report, "ticker").plan.impact, previewed.plan.impact);
    produce(&pair.copy, [31]).await;
    assert_eq!(pair.arrivals("ticker").await, [31]);
}

#[tokio::test]
async fn effects_are_off_up_to_the_fork_and_on_past_it() {
    let pair = Pair::new().await;
    let group = pair.group("mailer", one_way(), policy(Restart::SuppressEffects)).await;
    produce(&pair.orders, 1..=30).await;
    handle(&group, 10).await;
    pair.mirror().await;

    assert_eq!(landing(&apply(pair.unplanned()).await, "mailer").plan.impact.effects_off, 30);
    produce(&pair.copy, 31..=35).await;
    let seen = consume_all(&pair.copy.group("mailer")).await;
    assert_eq!(those(&seen, |one| !one.effects_allowed()), numbers(1..=30));
    assert_eq!(those(&seen, Delivery::effects_allowed), numbers(31..=35));
}

#[tokio::test]
async fn a_lagging_group_has_effects_off_only_as_far_as_its_allowance_reaches() {
    let pair = Pair::new().await;
    let allowed = exact(Restart::SuppressEffects).allowance(Duration::from_secs(2));
    let group = pair.group("mailer", one_way().rate_limit(50), allowed.clone()).await;
    pair.group("unused", one_way(), allowed).await;
    produce(&pair.orders, 1..=5000).await;
    let mut handled = 0;
    while group.status().await.unwrap().rate.is_none() {
        handle(&group, 5).await;
        handled += 5;
    }
    let reach = (group.status().await.unwrap().rate.unwrap() * 2.0).ceil() as u64;
    group.configure(|config| config.rate_limit(None)).await.unwrap();
    pair.mirror().await;

    let report = apply(pair.unplanned()).await;
    assert_eq!(landing(&report, "unused").plan.impact.effects_off, 0);
    let seen = consume_all(&pair.copy.group("mailer")).await;
    assert_eq!(those(&seen, |one| !one.effects_allowed()), numbers(handled + 1..=handled + reach));
    assert_eq!(seen.len() as u64, 5000 - handled);
}

#[tokio::test]
async fn a_margin_never_brings_a_one_way_group_messages_that_it_was_told_to_pass_over() {
    let pair = Pair::new().await;
    let suppress = policy(Restart::SuppressEffects);
    let skipper = pair.group("skipper", one_way(), suppress.clone()).await;
    produce(&pair.orders, 1..=20).await;
    let late = pair.group("late", one_way().start(Position::Head), suppress.by(FindBy::Time)).await;
    handle(&skipper, 5).await;
    skipper.skip(id(21)).await.unwrap().apply().await.unwrap();
    produce(&pair.orders, 21..=30).await;
    handle(&skipper, 10).await;
    handle(&late, 10).await;
    pair.mirror().await;

    apply(pair.unplanned()).await;
    for name in ["skipper", "late"] {
        let seen = consume_all(&pair.copy.group(name)).await;
        assert_eq!(those(&seen, Delivery::effects_allowed), [0; 0], "{name}");
        assert!(those(&seen, Delivery::is_repeat).ends_with(&numbers(21..=30)), "{name}");
    }
}

#[tokio::test]
async fn a_missing_policy_is_named_and_a_one_way_group_inherits_none() {
    let pair = Pair::new().await;
    pair.group("indexer", GroupConfig::default(), None).await;
    pair.group("mailer", one_way(), None).await;
    pair.mirror().await;
    let error = refused(try_apply(pair.unplanned()).await, Code::PolicyMissing);
    assert!(error.cause().contains("indexer") && error.cause().contains("mailer"), "{error}");

    decide(&pair.standby, None, policy(Restart::Early)).await;
    let error = refused(try_apply(pair.unplanned()).await, Code::PolicyMissing);
    assert!(!error.cause().contains("indexer") && error.cause().contains("mailer"), "{error}");
    assert_eq!(pair.copy.status().await.unwrap().role, StreamRole::Standby);

    let unchecked = PolicyEntry::new("orders", Some("indexer"), policy(Restart::SuppressEffects));
    refused(pair.standby.client.set_policies([unchecked]).await, Code::EffectsUnchecked);
    decide(&pair.standby, Some("mailer"), policy(Restart::SuppressEffects)).await;
    pair.mirror().await;
    assert_eq!(apply(pair.unplanned()).await.groups.len(), 2);
}

#[tokio::test]
async fn a_stream_can_be_left_out_and_unmirrored_ones_are_listed() {
    let pair = Pair::new().await;
    pair.indexer().await;
    for name in ["undecided", "local"] {
        pair.primary.client.stream::<u64>(name).register(StreamConfig::default()).await.unwrap();
    }
    let mirror = pair.primary.client.mirror(&pair.standby.client);
    mirror.streams(["orders", "undecided"]).once().await.unwrap();

    let error = refused(try_apply(pair.unplanned()).await, Code::PolicyMissing);
    assert!(error.cause().contains("undecided"), "{error}");
    refused(try_apply(pair.unplanned().except(["undecidde"])).await, Code::UnknownStream);
    refused(try_apply(pair.primary.client.failover()).await, Code::NotAStandby);
    let report = apply(pair.unplanned().except(["undecided"])).await;
    assert_eq!((report.streams.len(), report.unmirrored), (1, vec!["local".to_owned()]));
    refused(pair.standby.client.stream("undecided").produce(&1).await, Code::StreamIsStandby);
}

#[tokio::test]
async fn a_group_that_commits_in_its_own_transactions_is_flagged() {
    let pair = Pair::new().await;
    let plain = pair.indexer().await;
    let ledger = pair.group("ledger", GroupConfig::default(), exact(Restart::Early)).await;
    produce(&pair.orders, 1..=3).await;
    handle(&plain, 3).await;
    let member = ledger.consume_batches(10, async |batch| {
        let mut sql = pair.primary.sql().await;
        let mut transaction = sql.transaction().await?;
        batch.commit_within(&mut transaction).await?;
        Ok(transaction.commit().await?)
    });
    soon(member.until_idle()).await.unwrap();
    pair.mirror().await;

    let drill = pair.unplanned().await.unwrap();
    let flags = ["indexer", "ledger"].map(|name| landing(drill.preview(), name).transactional);
    assert_eq!(flags, [false, true]);
}

#[tokio::test]
async fn a_queue_needs_no_policy_and_says_what_it_carried() {
    let pair = Pair::with(StreamConfig::default().kind(StreamKind::Queue)).await;
    let group = pair.group("workers", GroupConfig::default(), None).await;
    produce(&pair.orders, 1..=10).await;
    handle(&group, 4).await;
    pair.mirror().await;
    pair.standby.client.upkeep().await.unwrap();

    let note = apply(pair.unplanned()).await.streams[0].notes.concat();
    assert!(note.contains("6 messages were carried") && note.contains("may be absent"), "{note}");
    assert_eq!(pair.arrivals("workers").await, numbers(5..=10));
}
