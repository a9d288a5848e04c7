//! Large messages fail and are retried like any others, however many do so at once.

use respool::{Failure, Raw};
use tokio::sync::Barrier;

use super::*;

const LARGEST: usize = 8 << 20;

fn blob(filling: u8, bytes: usize) -> Raw {
    Raw::new(vec![filling; bytes])
}

#[tokio::test]
async fn a_dead_letter_keeps_its_whole_message_whatever_its_size() {
    let (db, _, _) = backlog(0, quick().max_attempts(2)).await;
    let blobs = db.client.stream::<Raw>("orders");
    let sent = [blob(1, 100), blob(2, 20_000), blob(3, 30_000), blob(4, 300_000)];
    let drafts = sent.iter().map(|blob| Draft::new(blob).key("one").header("from", "test"));
    blobs.produce_batch(drafts).await.unwrap();

    let group = blobs.group("indexer");
    soon(group.consume(async |_| Err("no".into())).until_idle()).await.unwrap();
    let letters = dead_letters(&group).await;
    assert!(letters.iter().map(|letter| letter.message.payload()).eq(&sent));
    assert!(letters.iter().all(|letter| letter.message.header("from").is_some()));
}

#[tokio::test]
async fn so_does_one_whose_message_expires_in_its_handler() {
    let db = Db::new().await;
    let config = StreamConfig::default().retention(MILLISECOND).allow_drop_past_committed(true);
    db.orders(config).await;
    let blobs = db.client.stream::<Raw>("orders");
    let group = indexer(&blobs, quick()).await;
    let sent = blob(1, 20_000);
    blobs.produce(&sent).await.unwrap();

    let (has_begun, has_expired) = (Gate::default(), Gate::default());
    let member = group.consume(async |_| {
        has_begun.open();
        has_expired.opened().await;
        Err(Failure::give_up("too late"))
    });
    let script = async {
        has_begun.opened().await;
        eventually(async || db.client.upkeep().await.unwrap().expired > 0).await;
        has_expired.open();
    };
    beside(member, script).await;
    assert!(*dead_letters(&group).await[0].message.payload() == sent);
}

/// Together they are more than one JSON value of PostgreSQL can hold.
#[tokio::test]
#[ignore = "moves hundreds of megabytes"]
async fn the_largest_fail_on_every_share_at_once_and_reach_the_next_member() {
    const SHARES: u8 = 18;
    let db = Db::new().await;
    db.orders(StreamConfig::default().shares(SHARES.into())).await;
    let blobs = db.client.stream::<Raw>("orders");
    let group = indexer(&blobs, quick().outage_after(0).lease(HOUR)).await;
    for n in 1..=SHARES {
        blobs.produce(&blob(n, LARGEST)).await.unwrap();
    }

    let all_have_begun = Barrier::new(SHARES.into());
    let failing = group.consume(async |_| {
        all_have_begun.wait().await;
        Err(Failure::delay(HOUR))
    });
    let all_failed = status_when(&group, |status| status.retrying == u64::from(SHARES));
    beside(failing.concurrency(SHARES.into()), all_failed).await;

    db.sql().await.batch_execute("UPDATE respool.deliveries SET due_at = now()").await.unwrap();
    let sound = group.consume(async |message| {
        assert!(*message.payload() == blob(message.id().get() as u8, LARGEST));
        Ok(())
    });
    let consumed = sound.until_idle().await.unwrap();
    assert_eq!((consumed.handled, consumed.failed), (SHARES.into(), 0));
}
