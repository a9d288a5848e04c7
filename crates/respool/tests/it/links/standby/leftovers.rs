//! What a deleted group, a backfill or an earlier format has left in a stream travels with it.

use respool::{
    Delivery, Failure, GroupConfig, PolicyEntry, Position, Raw, Restart, StreamConfig, StreamKind,
};

use super::fixture::{Pair, apply, decide, exact, one_way};
use crate::support::tools::{noise, numbers, run};
use crate::support::{consume_all, indexer, produce, soon};

#[tokio::test]
#[ignore = "long"]
async fn the_jobs_of_a_deleted_group_reach_the_standby_and_leave_it_with_the_next_group() {
    for has_next_group in [false, true] {
        let pair = Pair::with(StreamConfig::default().kind(StreamKind::Queue)).await;
        let jobs = pair.primary.client.stream::<Raw>("orders");
        let group = indexer(&jobs, GroupConfig::default()).await;
        pair.mirror().await;
        // More than one call of a mirror carries.
        let large = (1..=4).map(|seed| noise(seed, 2 << 20));
        jobs.produce_batch(&Vec::from_iter(large)).await.unwrap();
        produce(&pair.orders, [5, 6]).await;
        let handler = async |job: Delivery<Raw>| match job.id().get() {
            ..=4 => Err(Failure::give_up("hopeless")),
            _ => Ok(()),
        };
        soon(group.consume(handler).max_messages(1)).await.unwrap();
        group.delete().await.unwrap();
        pair.mirror().await;
        if has_next_group {
            let next = indexer(&jobs, GroupConfig::default()).await;
            let first = respool::DeadFilter::default().ids([respool::MessageId::new(1)]);
            next.dead_letters(first).discard().await.unwrap().apply().await.unwrap();
        }

        apply(pair.planned()).await;
        let left = serde_json::json!(pair.copy.status().await.unwrap())["left_jobs"].take();
        assert_eq!(left, if has_next_group { 0 } else { 4 });
        let status = indexer(&pair.copy, GroupConfig::default()).await.status().await.unwrap();
        assert_eq!((status.unread, status.dead), (1, if has_next_group { 3 } else { 4 }));
    }
}

#[tokio::test]
async fn messages_with_a_blank_idempotency_key_are_read_mirrored_and_recovered() {
    let pair = Pair::new().await;
    decide(&pair.primary, None, exact(Restart::Early)).await;
    let sql = pair.primary.sql().await;
    let produce_as_format_1 = async |payload: u64| {
        let insert = format!(
            "INSERT INTO respool.inbox (stream_id, idempotency_key, payload)
             SELECT id, '', '{payload}' FROM respool.streams"
        );
        run(&sql, &insert).await;
    };
    produce_as_format_1(1).await;
    pair.mirror().await;
    produce_as_format_1(2).await;
    assert_eq!(numbers(&pair.orders).await, [1, 2]);

    apply(pair.unplanned()).await;
    soon(pair.reconcile().await.recover()).await.unwrap();
    assert_eq!(numbers(&pair.copy).await, [1, 2]);
    let first = pair.copy.read(Position::Earliest).await.unwrap().next().await.unwrap().unwrap();
    assert_eq!(first.idempotency_key(), Some(""));
}

#[tokio::test]
async fn the_next_group_of_a_queue_repeats_no_effect_that_a_failover_has_left_uncertain() {
    let pair = Pair::with(StreamConfig::default().kind(StreamKind::Queue)).await;
    pair.group("mailer", one_way(), exact(Restart::SuppressEffects)).await;
    produce(&pair.orders, 1..=5).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    let mailer = pair.copy.group("mailer");
    soon(mailer.consume(|_| async { Ok(()) }).max_messages(2)).await.unwrap();
    mailer.delete().await.unwrap();

    let next = indexer(&pair.copy, one_way()).await;
    assert_eq!(next.status().await.unwrap().held, 2);
    let arrived = consume_all(&next).await;
    assert_eq!(Vec::from_iter(arrived.iter().map(Delivery::effects_allowed)), [false; 3]);
    assert_eq!(next.status().await.unwrap().held, 5);
}

#[tokio::test]
async fn history_that_a_lost_primary_may_have_delivered_arrives_with_effects_off() {
    let pair = Pair::new().await;
    produce(&pair.orders, 1..=5).await;
    let new = pair.primary.client.stream::<u64>("new");
    new.register(StreamConfig::default()).await.unwrap();
    indexer(&new, one_way()).await;
    let policies = [("orders", None), ("new", None), ("new", Some("indexer"))]
        .map(|(stream, group)| PolicyEntry::new(stream, group, exact(Restart::SuppressEffects)));
    pair.primary.client.set_policies(policies).await.unwrap();
    let open = "SELECT respool.open_window('orders', 'new', true, false, NULL, NULL, NULL, NULL)";
    run(&pair.primary.sql().await, open).await;
    pair.mirror().await;

    apply(pair.unplanned()).await;
    soon(pair.copy.cutover().open("new").backfill()).await.unwrap();
    let group = pair.standby.client.stream::<u64>("new").group("indexer");
    let arrived = consume_all(&group).await;
    assert_eq!(Vec::from_iter(arrived.iter().map(Delivery::effects_allowed)), [false; 5]);
    assert_eq!(group.status().await.unwrap().held, 5);
}
