//! Making and dropping segments waits for no reader, and space really returns.

use respool::{Code, GroupConfig, Position, Raw, StreamConfig};

use crate::support::tools::{
    AT_ONCE, blobs, ids, noise, number, read_all, run, segment_tables, until_blocked, until_due,
};
use crate::support::{Db, eventually, produce, soon};

const DATABASE_BYTES: &str = "SELECT pg_database_size(current_database())";

#[tokio::test]
async fn an_open_reader_keeps_only_its_own_segments_and_stalls_no_append() {
    let db = Db::new().await;
    let (sql, reader) = (db.sql().await, db.sql().await);
    // Each message fills a segment, and only the newest is retained.
    let stream = blobs(&db, StreamConfig::default().retention_bytes(1)).await;
    let full = Raw::new(vec![0; 64 << 10]);
    for _ in 0..25 {
        stream.produce(&full).await.unwrap();
    }
    run(&reader, "BEGIN; SELECT count(*) FROM respool.read('blobs')").await;
    for _ in 0..3 {
        soon(stream.produce(&full)).await.unwrap();
    }

    let report = soon(db.client.upkeep()).await.unwrap();
    assert_eq!((report.expired, report.segments_dropped), (27, 2));
    assert_eq!(ids(&read_all(&stream).await), [28]);
    run(&reader, "COMMIT").await;
    assert_eq!(db.client.upkeep().await.unwrap().segments_dropped, 25);
    assert_eq!(segment_tables(&sql).await, 1);
}

#[tokio::test]
async fn a_call_whose_segment_is_dropped_under_it_still_answers() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let (sql, upkeep) = (db.sql().await, db.sql().await);
    produce(&orders, 1..=3).await;
    until_due(&db).await;
    let steps = "BEGIN; SELECT respool.expire('orders'); SELECT respool.retire_segments('orders');
                 SELECT respool.drop_segments()";
    run(&upkeep, steps).await;
    let finish = async {
        until_blocked(&sql, 1).await;
        run(&upkeep, "COMMIT").await;
    };
    assert_eq!(tokio::join!(soon(orders.status()), finish).0.unwrap().messages, 0);
}

#[tokio::test]
async fn a_reader_that_retention_overtakes_is_told_and_passes_nothing_in_silence() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default().retention(AT_ONCE)).await;
    // More than a reader takes ahead.
    stream.produce_batch(&vec![Raw::new(vec![0; 1 << 20]); 16]).await.unwrap();
    let mut reader = stream.read(Position::Earliest).await.unwrap();
    soon(reader.next()).await.unwrap();
    until_due(&db).await;
    assert_eq!(db.client.upkeep().await.unwrap().expired, 16);

    for expected in 2.. {
        match soon(reader.next()).await {
            Ok(message) => assert_eq!(message.unwrap().id().get(), expected),
            Err(error) => return assert_eq!(error.code(), Code::TargetExpired),
        }
    }
}

#[tokio::test]
async fn expired_messages_give_their_space_back_without_a_vacuum() {
    let db = Db::new().await;
    let sql = db.sql().await;
    let stream = blobs(&db, StreamConfig::default().retention(AT_ONCE)).await;
    let empty = number(&sql, DATABASE_BYTES).await;
    stream.produce_batch(&vec![noise(0, 1 << 20); 8]).await.unwrap();
    assert!(stream.status().await.unwrap().disk_bytes > 8 << 20);
    assert!(number(&sql, DATABASE_BYTES).await > empty + (8 << 20));

    until_due(&db).await;
    // Autovacuum may be at the segment for one pass.
    eventually(async || db.client.upkeep().await.unwrap().segments_dropped == 1).await;
    assert_eq!(stream.status().await.unwrap().disk_bytes, 0);
    assert!(number(&sql, DATABASE_BYTES).await < empty + (1 << 20));
}

#[tokio::test]
async fn under_steady_traffic_with_a_short_retention_the_database_levels_off() {
    const ROUND_BYTES: usize = 512 << 10;
    let db = Db::new().await;
    let sql = db.sql().await;
    let stream = blobs(&db, StreamConfig::default().retention(AT_ONCE)).await;
    let group = stream.group("indexer");
    group.register(GroupConfig::default()).await.unwrap();
    let batch = Vec::from_iter((0..64).map(|seed| noise(seed, ROUND_BYTES / 64)));
    // The group stays two rounds behind, so the stream is never empty.
    stream.produce_batch(batch.iter().chain(&batch)).await.unwrap();

    let mut sizes = Vec::new();
    for _ in 0..40 {
        stream.produce_batch(&batch).await.unwrap();
        soon(group.consume(|_| async { Ok(()) }).max_messages(64)).await.unwrap();
        db.client.upkeep().await.unwrap();
        sizes.push(number(&sql, DATABASE_BYTES).await as usize);
    }
    let [early, late] = [&sizes[..10], &sizes[30..]].map(|sizes| *sizes.iter().min().unwrap());
    // Thirty rounds lie between the two.
    assert!(late < early + 3 * ROUND_BYTES, "{sizes:?}");
}
