//! A member's memory is bounded, and reaching a bound loses and reorders nothing.

use respool::{Failure, Raw};

use super::*;

#[tokio::test]
async fn a_share_with_too_many_open_rows_stalls_alone_and_is_read_again() {
    let (_db, orders, group) = backlog(0, quick().max_attempts(1_000_000)).await;
    produce_keyed(&orders, "stuck", 1..=11_000).await;
    produce_keyed(&orders, "free", [11_001]).await;
    let (seen, mended) = (Seen::default(), Gate::default());
    let member = group.consume(async |n| {
        if **n == 1 && !mended.is_open() {
            return Err("not yet".into());
        }
        seen.note(**n);
        Ok(())
    });
    let script = async {
        let status = status_when(&group, |status| status.unread <= 1000).await;
        assert_eq!((status.retrying, status.waiting, status.unread), (1, 9999, 1000));
        mended.open();
        group.verify(HOUR).await.unwrap();
    };
    beside(member, script).await;
    assert_eq!(seen.all(), [vec![11_001], up_to(11_000)].concat());
}

#[tokio::test]
#[ignore = "long"]
async fn more_open_rows_than_fit_are_loaded_in_turns_and_in_order() {
    let (_db, orders, group) = backlog(0, quick()).await;
    produce_keyed(&orders, "one", 1..=10_500).await;
    soon(group.consume(async |_| Err(Failure::give_up("no"))).until_idle()).await.unwrap();
    produce_keyed(&orders, "one", 10_501..=10_600).await;
    let plan = group.dead_letters(DeadFilter::default()).redrive().await.unwrap();
    assert_eq!(plan.apply().await.unwrap(), 10_500);

    let seen = Seen::default();
    soon(seen.member(&group).concurrency(4).until_idle()).await.unwrap();
    assert_eq!(seen.all(), up_to(10_600));
}

#[tokio::test]
async fn open_rows_are_bounded_in_bytes_too() {
    let db = Db::new().await;
    // Each of 256 shares may keep 128 KiB.
    db.orders(StreamConfig::default().shares(256)).await;
    let blobs = db.client.stream::<Raw>("orders");
    let blob = Raw::new(vec![b'x'; 50 << 10]);
    blobs.produce_batch((0..12).map(|_| Draft::new(&blob).key("one"))).await.unwrap();
    let group = indexer(&blobs, quick().max_attempts(1_000_000)).await;

    let failing = group.consume(async |_| Err("not yet".into()));
    beside(failing, status_when(&group, |status| status.waiting > 0)).await;
    assert_eq!(group.status().await.unwrap().unread, 9);

    let seen = Seen::default();
    let sound = group.consume(async |blob| {
        seen.note(blob.id().get());
        Ok(())
    });
    soon(sound.until_idle()).await.unwrap();
    assert_eq!(seen.all(), up_to(12));
}

#[tokio::test]
async fn a_member_that_cannot_commit_stops_at_its_bound_in_flight() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(1)).await;
    produce(&orders, 1..=5000).await;
    let group = indexer(&orders, quick()).await;
    let (blocker, sql, seen) = (db.sql().await, db.sql().await, Seen::default());
    blocker.batch_execute("BEGIN; LOCK respool.progress IN EXCLUSIVE MODE").await.unwrap();
    let script = async {
        seen.reaches(2048).await;
        let waiting = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
                       WHERE datname = current_database()
                       AND relation = 'respool.progress'::regclass AND NOT granted";
        eventually(async || number(&sql, waiting).await > 0).await;
        assert_eq!(seen.all().len(), 2048);
        blocker.batch_execute("COMMIT").await.unwrap();
        seen.reaches(5000).await;
    };
    beside(seen.member(&group), script).await;
    assert_eq!(seen.all(), up_to(5000));
}
