//! Where a group begins, in which order it reads, and when a member ends.

use std::collections::HashSet;
use std::sync::Mutex;

use respool::{Code, Failure, Position};
use tokio::sync::Barrier;
use tokio::task::yield_now;

use super::*;
use crate::support::{consume_all, id, payloads};

#[tokio::test]
async fn a_new_group_reads_history_and_goes_on_live() {
    let (db, orders, group) = backlog(500, quick()).await;
    let seen = Seen::default();
    let member = Running::start(seen.member(&group));
    seen.reaches(500).await;
    produce(&orders, 501..=600).await;
    seen.reaches(600).await;
    db.sql().await.batch_execute("SELECT respool.produce('orders', '601', 'k')").await.unwrap();
    seen.reaches(601).await;

    assert_eq!(member.stop().await.handled, 601);
    assert_eq!(seen.all(), up_to(601));
    let status = group.status().await.unwrap();
    assert_eq!((status.unread, status.members.len()), (0, 0));
}

#[tokio::test]
async fn a_member_that_cannot_listen_still_goes_on_live() {
    let (db, orders, _) = backlog(1, quick()).await;
    let client = respool::Client::builder().listen(false).connect(&db.url).await.unwrap();
    let seen = Seen::default();
    let member = Running::start(seen.member(&client.stream("orders").group("indexer")));
    seen.reaches(1).await;
    produce(&orders, [2]).await;
    seen.reaches(2).await;
    assert_eq!(member.stop().await.handled, 2);
}

#[tokio::test]
async fn a_group_starts_at_any_position() {
    let (_db, orders, first) = backlog(10, quick()).await;
    produce(&orders, 11..=20).await;
    let second_batch = consume_all(&first).await[10].time();

    let starts = [
        (Position::Earliest, 1),
        (id(7), 7),
        (Position::AtTime(second_batch), 11),
        (Position::Head, 21),
    ];
    for (start, first) in starts {
        orders.group(&format!("from-{first}")).register(quick().start(start)).await.unwrap();
    }
    produce(&orders, 21..=25).await;
    for (_, first) in starts {
        let seen = consume_all(&orders.group(&format!("from-{first}"))).await;
        assert_eq!(payloads(&seen), Vec::from_iter(first..=25));
    }
}

#[tokio::test]
async fn an_existing_name_resumes_whatever_start_it_is_given() {
    let (_db, orders, group) = backlog(10, quick()).await;
    consume_all(&group).await;
    produce(&orders, 11..=15).await;

    for start in [Position::Earliest, Position::Head] {
        let registered = group.register(quick().start(start).max_attempts(3)).await.unwrap();
        assert!(!registered.created);
        assert_eq!(registered.differing, ["max_attempts"]);
    }
    assert_eq!(payloads(&consume_all(&group).await), [11, 12, 13, 14, 15]);
}

#[tokio::test]
async fn one_handler_sees_id_order_across_shares_and_pages() {
    let (_db, orders, group) = backlog(40_000, quick()).await;
    for n in 40_001..=40_020 {
        orders.produce(&n).await.unwrap();
    }
    assert_eq!(payloads(&consume_all(&group).await), up_to(40_020));
}

#[tokio::test]
async fn concurrent_handlers_overlap_across_keys_and_never_within_one() {
    let (_db, _, group) = backlog(3000, quick()).await;
    let (seen, busy, together) = (Seen::default(), Mutex::new(HashSet::new()), Barrier::new(16));
    let member = group.consume(async |n| {
        assert!(busy.lock().unwrap().insert(**n % 32));
        assert!(busy.lock().unwrap().len() <= 16);
        if **n <= 16 {
            together.wait().await;
        }
        for _ in 0..**n % 7 {
            yield_now().await;
        }
        seen.note(**n);
        busy.lock().unwrap().remove(&(**n % 32));
        Ok(())
    });
    let consumed = soon(member.concurrency(16).until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed), (3000, 0));
    assert_key_order(&seen.all(), 32);
}

#[tokio::test]
async fn max_messages_handles_and_commits_exactly_that_many() {
    let (_db, _, group) = backlog(1000, quick()).await;
    let seen = Seen::default();
    let uneven = async |n: respool::Delivery<u64>| {
        for _ in 0..**n % 32 {
            yield_now().await;
        }
        seen.note(**n);
        Ok(())
    };
    let in_batches = async |batch: respool::Batch<u64>| {
        batch.iter().for_each(|n| seen.note(***n));
        Ok(())
    };
    let members = [
        (group.consume(uneven), 0),
        (group.consume(uneven), 7),
        (group.consume(uneven).concurrency(20), 133),
        (group.consume_batches(50, in_batches).concurrency(4), 120),
    ];
    let mut total = 0;
    for (member, max) in members {
        assert_eq!(soon(member.max_messages(max)).await.unwrap().handled, max);
        total += max;
        let status = group.status().await.unwrap();
        assert_eq!(
            (seen.all().len() as u64, status.unread + status.waiting),
            (total, 1000 - total)
        );
    }
    soon(seen.member(&group).until_idle()).await.unwrap();
    assert_key_order(&seen.all(), 32);
    assert_eq!(sorted(seen.all()), up_to(1000));
}

#[tokio::test]
async fn a_handler_that_stops_its_member_leaves_the_message_unhandled() {
    let (_db, _, group) = backlog(10, quick()).await;
    let member = group.consume(async |n| if **n == 4 { Err(Failure::stop()) } else { Ok(()) });
    let consumed = soon(member).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed), (3, 0));

    let rest = consume_all(&group).await;
    assert_eq!((payloads(&rest), rest[0].attempt()), (Vec::from_iter(4..=10), 1));
}

#[tokio::test]
async fn a_member_with_a_wrong_name_or_option_is_refused() {
    let (_db, orders, group) = backlog(1, quick()).await;
    let seen = Seen::default();
    let error = soon(seen.member(&orders.group("indexr"))).await.unwrap_err();
    assert_eq!(error.code(), Code::UnknownGroup);
    assert!(error.next_step().contains("indexer"), "{error}");

    for member in [
        seen.member(&group).concurrency(0),
        seen.member(&group).timeout(Duration::ZERO),
        group.consume_batches(0, async |_| Ok(())),
    ] {
        assert_eq!(soon(member).await.unwrap_err().code(), Code::InvalidSetting);
    }
    assert_eq!(group.status().await.unwrap().unread, 1);
}
