//! Handlers that take many messages at a time.

use std::sync::Mutex;

use respool::{Batch, Failure, Raw};
use tokio::sync::Barrier;

use super::*;

fn numbers(batch: &Batch<u64>) -> Vec<u64> {
    batch.iter().map(|n| ***n).collect()
}

#[tokio::test]
async fn batches_are_full_and_in_id_order() {
    let (_db, _, group) = backlog(250, quick()).await;
    let calls = Mutex::new(Vec::new());
    let member = group.consume_batches(100, async |batch| {
        calls.lock().unwrap().push(numbers(&batch));
        Ok(())
    });
    soon(member.until_idle()).await.unwrap();
    assert_eq!(*calls.lock().unwrap(), Vec::from_iter(up_to(250).chunks(100)));
}

#[tokio::test]
async fn batches_that_run_at_once_are_from_different_shares() {
    let (_db, _, group) = backlog(320, quick()).await;
    let (together, shares) = (Barrier::new(2), Seen::default());
    let member = group.consume_batches(320, async |batch| {
        let mut own = Vec::from_iter(batch.iter().map(|n| u64::from(n.share().get())));
        own.sort_unstable();
        own.dedup();
        own.into_iter().for_each(|share| shares.note(share));
        together.wait().await;
        Ok(())
    });
    assert_eq!(soon(member.concurrency(2).until_idle()).await.unwrap().handled, 320);
    assert!(shares.all().iter().all(|&share| shares.times(share) == 1));
}

#[tokio::test]
async fn a_failing_batch_is_halved_until_the_culprit_runs_alone() {
    let (_db, _, group) = backlog(128, quick().max_attempts(2)).await;
    let (seen, failed_sizes) = (Seen::default(), Seen::default());
    let member = group.consume_batches(64, async |batch| {
        if numbers(&batch).contains(&37) {
            failed_sizes.note(batch.len() as u64);
            return Err("37".into());
        }
        assert!(batch.iter().all(|n| n.attempt() == 1));
        batch.iter().for_each(|n| seen.note(***n));
        Ok(())
    });
    let consumed = soon(member.until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed), (127, 2));
    assert_eq!(failed_sizes.all(), [64, 32, 16, 8, 4, 2, 1, 1]);
    assert_eq!(dead_ids(&group).await, [37]);
    assert_key_order(&seen.all(), 32);
}

#[tokio::test]
async fn a_payload_that_does_not_decode_spoils_no_batch() {
    let (db, orders, group) = backlog(10, quick()).await;
    db.client.stream("orders").produce(&Raw::new("eleven")).await.unwrap();
    produce(&orders, 12..=20).await;
    let consumed = soon(group.consume_batches(100, async |_| Ok(())).until_idle()).await.unwrap();
    assert_eq!((consumed.handled, dead_ids(&group).await), (19, vec![11]));
}

#[tokio::test]
async fn a_delayed_batch_comes_back_in_key_order_with_no_failure() {
    let (_db, _, group) = backlog(200, quick().max_attempts(1)).await;
    let (seen, has_delayed) = (Seen::default(), Gate::default());
    let member = group.consume_batches(100, async |batch| {
        if !has_delayed.is_open() {
            has_delayed.open();
            return Err(Failure::delay(20 * MILLISECOND));
        }
        batch.iter().for_each(|n| seen.note(***n));
        Ok(())
    });
    let consumed = soon(member.until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed), (200, 0));
    assert_key_order(&seen.all(), 32);
}
