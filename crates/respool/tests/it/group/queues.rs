//! A queue has one group, whose members compete, and what it has settled is gone.

use std::sync::Mutex;
use std::time::Duration;

use respool::{
    Code, DeadFilter, Delivery, Failure, GroupConfig, Position, StreamConfig, StreamKind,
};
use tokio_util::sync::CancellationToken;

use crate::support::tools::{AT_ONCE, number, numbers, rest, run, stored_messages, until_due};
use crate::support::{Db, consume_all, eventually, id, indexer, payloads, produce, soon};

fn queue() -> StreamConfig {
    StreamConfig::default().kind(StreamKind::Queue)
}

#[tokio::test]
async fn a_second_group_is_refused_with_the_name_of_the_first() {
    let db = Db::new().await;
    let jobs = db.orders(queue()).await;
    indexer(&jobs, GroupConfig::default()).await;
    let error = jobs.group("rival").register(GroupConfig::default()).await.unwrap_err();
    assert_eq!(error.code(), Code::QueueHasGroup);
    assert!(error.cause().contains("\"indexer\""), "{error}");
}

#[tokio::test]
async fn members_that_hold_shares_divide_even_one_batch_between_them() {
    let db = Db::new().await;
    let jobs = db.orders(queue()).await;
    let group = indexer(&jobs, GroupConfig::default().ordering(respool::Ordering::Strict)).await;
    let stop = CancellationToken::new();
    let member = async || {
        let done = Mutex::new(Vec::new());
        let handler = |job: Delivery<u64>| {
            done.lock().unwrap().push(*job.payload());
            async { Ok(()) }
        };
        group.consume(handler).until(stop.cancelled()).await.unwrap();
        done.into_inner().unwrap()
    };
    let work = async {
        eventually(async || {
            let members = group.status().await.unwrap().members;
            members.iter().map(|member| member.shares.len()).eq([4, 4])
        })
        .await;
        jobs.produce_batch(&Vec::from_iter(1..=40)).await.unwrap();
        let in_sql = "SELECT respool.produce('orders', to_jsonb(n)) FROM generate_series(41, 80) n";
        run(&db.sql().await, in_sql).await;
        eventually(async || group.status().await.unwrap().is_idle()).await;
        stop.cancel();
    };
    let (first, second, ()) = soon(async { tokio::join!(member(), member(), work) }).await;

    assert_eq!((first.len(), second.len()), (40, 40));
    let mut all = [first, second].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(1..=80));
}

#[tokio::test]
async fn a_settled_message_cannot_be_read_again_even_by_a_new_group() {
    let db = Db::new().await;
    let jobs = db.orders(queue()).await;
    let group = indexer(&jobs, GroupConfig::default()).await;
    let sql = db.sql().await;
    produce(&jobs, 1..=20).await;
    soon(group.consume(|_| async { Ok(()) }).max_messages(12)).await.unwrap();

    assert_eq!(numbers(&jobs).await, Vec::from_iter(13..=20));
    assert_eq!(rest(jobs.read(id(1)).await.unwrap()).await.len(), 8);
    assert_eq!(number(&sql, "SELECT min(id) FROM respool.read('orders', 'id:1')").await, 13);
    assert_eq!(jobs.status().await.unwrap().messages, 8);

    group.delete().await.unwrap();
    let successor = indexer(&jobs, GroupConfig::default().start(id(1))).await;
    assert_eq!(payloads(&consume_all(&successor).await), Vec::from_iter(13..=20));
    assert_eq!(db.client.upkeep().await.unwrap().expired, 20);
    assert_eq!(stored_messages(&sql).await, 0);
}

#[tokio::test]
async fn the_next_group_gets_the_jobs_that_were_retrying_waiting_delayed_or_dead() {
    const HOUR: Duration = Duration::from_secs(3600);
    let db = Db::new().await;
    let jobs = db.orders(queue()).await;
    let group = indexer(&jobs, GroupConfig::default().backoff(HOUR).max_backoff(HOUR)).await;
    // Job 33 has the key of job 1, and so waits behind it.
    produce(&jobs, [1, 2, 3, 33, 4, 5]).await;
    let handler = async |job: Delivery<u64>| match job.payload() {
        1 => Err("broken".into()),
        2 => Err(Failure::delay(HOUR)),
        3 => Err(Failure::give_up("hopeless")),
        _ => Ok(()),
    };
    soon(group.consume(handler).max_messages(1)).await.unwrap();

    // The second group is deleted before it has run, and hands them on.
    for name in ["indexer", "second"] {
        jobs.group(name).register(GroupConfig::default()).await.unwrap();
        jobs.group(name).delete().await.unwrap();
        db.client.upkeep().await.unwrap();
    }
    let next = indexer(&jobs, GroupConfig::default()).await;
    let status = next.status().await.unwrap();
    assert_eq!((status.unread, status.retrying, status.waiting, status.dead), (1, 2, 1, 1));
    let sql = db.sql().await;
    let later = "SELECT count(*) FROM respool.deliveries WHERE due_at > now()";
    assert_eq!(number(&sql, later).await, 2);

    run(&sql, "UPDATE respool.deliveries SET due_at = NULL").await;
    let arrived = consume_all(&next).await;
    assert_eq!((payloads(&arrived), arrived[0].attempt()), (vec![1, 2, 33, 5], 2));
    let letters = next.dead_letters(DeadFilter::default()).page(None).await.unwrap();
    assert_eq!(letters[0].attempts[0].error, "hopeless");
}

#[tokio::test]
async fn the_next_group_does_not_get_a_job_that_had_succeeded_behind_a_slower_one() {
    let db = Db::new().await;
    let jobs = db.orders(queue().shares(1)).await;
    let group = indexer(&jobs, GroupConfig::default()).await;
    produce(&jobs, 1..=3).await;
    let handler = async |job: Delivery<u64>| match job.payload() {
        1 => std::future::pending().await,
        _ => Ok(()),
    };
    tokio::select! {
        ended = group.consume(handler).concurrency(3).into_future() => panic!("{ended:?}"),
        () = eventually(async || group.status().await.unwrap().unread == 1) => {}
    }
    run(&db.sql().await, "UPDATE respool.members SET expires_at = now()").await;
    eventually(async || group.delete().await.is_ok()).await;
    assert_eq!(payloads(&consume_all(&indexer(&jobs, GroupConfig::default()).await).await), [1]);
}

#[tokio::test]
async fn unsettled_messages_outlast_retention_while_there_is_no_group() {
    let db = Db::new().await;
    let jobs = db.orders(queue().retention(AT_ONCE)).await;
    produce(&jobs, 1..=3).await;
    until_due(&db).await;
    assert_eq!(db.client.upkeep().await.unwrap().expired, 0);
    let group = indexer(&jobs, GroupConfig::default()).await;
    assert_eq!(payloads(&consume_all(&group).await), [1, 2, 3]);
}

#[tokio::test]
async fn a_rewind_is_refused_with_the_real_choice() {
    let db = Db::new().await;
    let jobs = db.orders(queue()).await;
    let group = indexer(&jobs, GroupConfig::default()).await;
    produce(&jobs, 1..=3).await;
    consume_all(&group).await;
    for propose in [group.rewind(Position::Earliest), group.rewind(id(2)), group.move_to(id(1))] {
        let error = async { propose.await?.apply().await }.await.unwrap_err();
        assert_eq!(error.code(), Code::QueueCannotRewind);
        assert!(error.next_step().contains("again from its source"), "{error}");
    }
    assert!(consume_all(&group).await.is_empty());
}
