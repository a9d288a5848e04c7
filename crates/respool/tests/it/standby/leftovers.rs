//! What a deleted group or an earlier format has left in a stream travels with it.

use respool::{Delivery, Failure, GroupConfig, Position, Raw, Restart, StreamConfig, StreamKind};

use super::fixture::{Pair, apply, decide, exact};
use crate::log::tools::{noise, numbers, run};
use crate::support::{indexer, produce, soon};

#[tokio::test]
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
