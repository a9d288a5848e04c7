//! Settings and each group's whole place travel with the messages.

use respool::{
    DeadFilter, Delivery, Failure, Group, GroupConfig, MoveKind, Ordering, Position, Raw, Restart,
    StreamConfig,
};

use super::fixture::{
    HOUR, Pair, apply, decide, exact, handle, numbers, one_way, policy, sorted, those,
};
use crate::support::{consume_all, id, payloads, produce, soon};

async fn rows<T>(group: &Group<T>) -> (u64, u64, u64) {
    let status = group.status().await.unwrap();
    (status.unread, status.retrying, status.dead)
}

#[tokio::test]
async fn settings_and_policies_travel_and_so_do_their_changes() {
    let pair = Pair::with(StreamConfig::default().shares(3).retention(HOUR)).await;
    let group = pair.indexer().await;
    decide(&pair.primary, None, policy(Restart::Newest)).await;
    for round in 0..2 {
        pair.mirror().await;
        assert_eq!(pair.copy.config().await.unwrap(), pair.orders.config().await.unwrap());
        let copied = pair.copy.group("indexer").config().await.unwrap();
        assert_eq!(copied, group.config().await.unwrap());
        let policies = pair.standby.client.policies().await.unwrap();
        assert_eq!(policies, pair.primary.client.policies().await.unwrap());
        assert_eq!(policies.len(), 2 - round);

        pair.orders.configure(|config| config.retention(None).max_message_bytes(99)).await.unwrap();
        group.configure(|config| config.max_attempts(3)).await.unwrap();
        decide(&pair.primary, Some("indexer"), None).await;
    }
}

#[tokio::test]
async fn a_replay_with_effects_off_goes_on_after_a_pause_and_a_failover() {
    let pair = Pair::new().await;
    let group = pair.group("mailer", one_way(), exact(Restart::Early)).await;
    produce(&pair.orders, 1..=10).await;
    handle(&group, 8).await;
    pair.mirror().await;
    let plan = group.rewind(id(3)).suppress_effects().reason("a bad deploy").await.unwrap();
    plan.apply().await.unwrap();
    handle(&group, 2).await;
    group.pause().await.unwrap();
    pair.mirror().await;
    apply(pair.unplanned()).await;

    let group = pair.copy.group("mailer");
    let history = group.history(10).await.unwrap();
    assert_eq!((history[0].kind, history[1].kind), (MoveKind::Failover, MoveKind::Rewind));
    assert_eq!(history[1].reason.as_deref(), Some("a bad deploy"));
    assert!(group.status().await.unwrap().paused);
    group.resume().await.unwrap();
    let seen = consume_all(&group).await;
    assert_eq!(those(&seen, |one| one.is_repeat() && !one.effects_allowed()), numbers(5..=8));
    assert_eq!(those(&seen, Delivery::is_uncertain), [9, 10]);
    assert!(!seen.iter().any(Delivery::effects_allowed));
}

#[tokio::test]
async fn dead_letters_and_retries_travel_and_so_does_what_becomes_of_them() {
    let pair = Pair::new().await;
    let config = GroupConfig::default().backoff(HOUR).max_backoff(HOUR);
    let group = pair.group("indexer", config, exact(Restart::Early)).await;
    produce(&pair.orders, 1..=6).await;
    let member = group.consume(async |n| match **n {
        1 | 2 => Err(Failure::give_up("no such order")),
        3 => Err("not now".into()),
        _ => Ok(()),
    });
    soon(member.max_messages(3)).await.unwrap();
    pair.mirror().await;
    let copy = pair.copy.group("indexer");
    assert_eq!(rows(&copy).await, (0, 1, 2));
    let letters = async |group: &Group<u64>| {
        format!("{:?}", group.dead_letters(DeadFilter::default()).page(None).await.unwrap())
    };
    assert_eq!(letters(&copy).await, letters(&group).await);

    group.dead_letters(DeadFilter::default()).redrive().await.unwrap().apply().await.unwrap();
    pair.mirror().await;
    assert_eq!(rows(&copy).await, (0, 3, 0));
    handle(&group, 2).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    assert_eq!(rows(&copy).await, (0, 1, 0));
}

#[tokio::test]
async fn more_dead_letters_than_one_page_holds_all_travel_past_an_open_transaction() {
    let pair = Pair::new().await;
    let forgotten = pair.primary.sql().await;
    forgotten.batch_execute("BEGIN; SELECT pg_current_xact_id()").await.unwrap();
    let blobs = pair.primary.client.stream::<Raw>("orders");
    let group = blobs.group("indexer");
    group.register(GroupConfig::default().ordering(Ordering::None)).await.unwrap();
    let blob = Raw(vec![0; 1 << 20].into());
    blobs.produce_batch([&blob; 6]).await.unwrap();
    soon(group.consume(async |_| Err(Failure::give_up("too big"))).until_idle()).await.unwrap();

    pair.mirror().await;
    assert_eq!(rows(&pair.copy.group("indexer")).await, (0, 0, 6));
}

#[tokio::test]
async fn a_row_that_changes_in_a_savepoint_during_a_copy_travels_with_the_next() {
    let pair = Pair::new().await;
    let group = pair.indexer().await;
    produce(&pair.orders, [1]).await;
    soon(group.consume(async |_| Err(Failure::give_up("no"))).until_idle()).await.unwrap();
    let slow = pair.primary.sql().await;
    let redrive = "BEGIN; SAVEPOINT s; UPDATE respool.deliveries SET state = 'retrying'";
    slow.batch_execute(redrive).await.unwrap();
    produce(&pair.orders, [2]).await;
    pair.mirror().await;

    slow.batch_execute("UPDATE respool.groups SET generation = generation + 1; COMMIT")
        .await
        .unwrap();
    pair.mirror().await;
    assert_eq!(rows(&pair.copy.group("indexer")).await, (1, 1, 0));
}

/// Together they are more than one JSON value of PostgreSQL can hold.
#[tokio::test]
#[ignore = "moves hundreds of megabytes"]
async fn the_largest_dead_letters_of_many_groups_all_travel() {
    let pair = Pair::new().await;
    let blobs = pair.primary.client.stream::<Raw>("orders");
    blobs.produce(&Raw::new(vec![0; 8 << 20])).await.unwrap();
    let names: Vec<_> = (0..17).map(|n| format!("group-{n}")).collect();
    for group in names.iter().map(|name| blobs.group(name)) {
        group.register(GroupConfig::default()).await.unwrap();
        soon(group.consume(async |_| Err(Failure::give_up("too big"))).until_idle()).await.unwrap();
    }

    pair.primary.client.mirror(&pair.standby.client).once().await.unwrap();
    for name in &names {
        assert_eq!(rows(&pair.copy.group(name)).await, (0, 0, 1));
    }
}

#[tokio::test]
async fn a_group_that_is_deleted_and_made_again_brings_nothing_of_the_old_one() {
    let pair = Pair::new().await;
    let (group, gone) = (pair.indexer().await, pair.group("gone", one_way(), None).await);
    produce(&pair.orders, 1..=10).await;
    handle(&group, 8).await;
    pair.mirror().await;
    group.delete().await.unwrap();
    gone.delete().await.unwrap();
    handle(&pair.indexer().await, 2).await;
    pair.mirror().await;

    apply(pair.unplanned()).await;
    assert_eq!(pair.copy.group_names().await.unwrap(), ["indexer"]);
    let seen = consume_all(&pair.copy.group("indexer")).await;
    assert_eq!(those(&seen, |one| !one.is_repeat()), numbers(3..=10));
}

#[tokio::test]
async fn a_group_that_starts_at_the_head_and_has_read_nothing_gets_all_since_it_was_made() {
    let pair = Pair::new().await;
    produce(&pair.orders, 1..=10).await;
    let config = GroupConfig::default().start(Position::Head);
    pair.group("indexer", config, policy(Restart::Early)).await;
    produce(&pair.orders, 11..=20).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    assert_eq!(pair.arrivals("indexer").await, numbers(11..=20));
}

#[tokio::test]
#[ignore = "long"]
async fn a_group_far_behind_lands_exactly_at_its_place() {
    let pair = Pair::new().await;
    let group = pair.indexer().await;
    produce(&pair.orders, 1..=100_037).await;
    handle(&group, 37).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    let seen = consume_all(&pair.copy.group("indexer")).await;
    assert!(sorted(payloads(&seen)) == numbers(38..=100_037));
}
