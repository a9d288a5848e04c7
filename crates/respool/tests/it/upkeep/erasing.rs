//! Expired messages leave the tables, every copy of them, and their space is used again.

use std::time::Duration;

use respool::{
    Client, Code, Consume, DeadFilter, Delivery, Failure, Group, GroupConfig, Position, Raw,
    Restart, StreamConfig,
};

use crate::links::standby::fixture::{Pair, apply, decide, policy};
use crate::support::tools::{AT_ONCE, blobs, noise, number, run, stored_messages, until_due};
use crate::support::{
    Db, SERVER, consume_all, eventually, files, indexer, payloads, produce, soon,
};

const CHUNK_BYTES: &str = "SELECT pg_total_relation_size('respool.chunks')";
const SECRET: u64 = 4_242_424_242_424_242;

/// Whether a dump of the database has that payload or quotes it, after a pass of upkeep.
async fn keeps_secret(db: &Db) -> bool {
    until_due(db).await;
    let report = db.client.upkeep().await.unwrap();
    assert!(report.problems.is_empty(), "{report:?}");
    let dump = String::from_utf8(files::dump(&SERVER, &db.url)).unwrap();
    dump.contains(&SECRET.to_string()) || dump.contains(&hex::encode(SECRET.to_string()))
}

async fn until_all_is_read(group: &Group<u64>, member: Consume<'static>) {
    let group = group.clone();
    let is_read = async move {
        while group.status().await.unwrap().unread > 0 {
            tokio::task::yield_now().await;
        }
    };
    soon(member.until(is_read)).await.unwrap();
}

#[tokio::test]
async fn a_message_goes_while_later_ones_of_its_chunk_stay() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(1).retention(AT_ONCE)).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, [SECRET, 2, 3]).await;
    assert!(keeps_secret(&db).await);
    soon(group.consume(|_| async { Ok(()) }).max_messages(1)).await.unwrap();
    assert!(!keeps_secret(&db).await);
    assert_eq!(payloads(&consume_all(&group).await), [2, 3]);
}

#[tokio::test]
async fn a_dead_letter_goes_once_it_is_discarded_and_a_skipped_retry_after_its_undo_window() {
    for is_dead in [true, false] {
        let db = Db::new().await;
        let orders =
            db.orders(StreamConfig::default().retention(AT_ONCE).undo_window(Duration::ZERO)).await;
        let group = indexer(&orders, GroupConfig::default()).await;
        produce(&orders, [SECRET]).await;
        let failure = move || {
            if is_dead {
                Failure::give_up(SECRET.to_string())
            } else {
                Failure::delay(Duration::MAX)
            }
        };
        let member = group.consume(move |_: Delivery<u64>| async move { Err(failure()) });
        until_all_is_read(&group, member).await;
        assert!(keeps_secret(&db).await);

        if is_dead {
            group
                .dead_letters(DeadFilter::default())
                .discard()
                .await
                .unwrap()
                .apply()
                .await
                .unwrap();
        } else {
            soon(group.skip(Position::Head).await.unwrap().apply()).await.unwrap();
        }
        assert!(!keeps_secret(&db).await, "{is_dead}");
    }
}

#[tokio::test]
async fn an_undo_after_its_window_takes_a_skipped_retry_from_the_log() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().undo_window(Duration::ZERO)).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, [7]).await;
    let member = group.consume(|_: Delivery<u64>| async { Err(Failure::delay(Duration::MAX)) });
    until_all_is_read(&group, member).await;
    soon(group.skip(Position::Head).await.unwrap().apply()).await.unwrap();
    db.client.upkeep().await.unwrap();

    soon(group.undo(None).await.unwrap().apply()).await.unwrap();
    run(&db.sql().await, "UPDATE respool.deliveries SET due_at = NULL").await;
    assert_eq!(payloads(&consume_all(&group).await), [7]);
}

#[tokio::test]
async fn a_stranded_message_stays_until_it_is_recovered_and_then_goes_from_both_databases() {
    let pair =
        Pair::with(StreamConfig::default().retention(AT_ONCE).undo_window(Duration::ZERO)).await;
    pair.group("indexer", GroupConfig::default(), policy(Restart::Early)).await;
    pair.mirror().await;
    produce(&pair.orders, [SECRET]).await;
    apply(pair.unplanned()).await;
    let reconciliation = pair.reconcile().await;
    assert!(keeps_secret(&pair.primary).await);

    assert_eq!(soon(reconciliation.recover()).await.unwrap().appended, 1);
    assert_eq!(pair.arrivals("indexer").await, [SECRET]);
    assert!(!keeps_secret(&pair.standby).await);
    assert!(!keeps_secret(&pair.primary).await);
}

#[tokio::test]
async fn stranded_messages_that_are_given_up_go_on_a_quiet_stream_too() {
    let pair = Pair::with(StreamConfig::default().retention(AT_ONCE)).await;
    decide(&pair.primary, None, policy(Restart::Early)).await;
    pair.mirror().await;
    produce(&pair.orders, [SECRET]).await;
    apply(pair.unplanned()).await;
    let blind = pair.standby.client.reconcile(None).await.unwrap();
    assert_eq!(blind.accept_loss().await.unwrap(), 1);
    let pair = pair.reversed();
    pair.mirror().await;
    assert!(!keeps_secret(&pair.standby).await);

    let late = pair.reversed().reconcile().await;
    assert_eq!((late.report().unrecovered, late.report().streams[0].expired), (Some(0), 1));
}

#[tokio::test]
async fn the_old_primary_of_a_planned_failover_expires_and_can_still_take_a_failback() {
    let pair =
        Pair::with(StreamConfig::default().retention(AT_ONCE).undo_window(Duration::ZERO)).await;
    pair.indexer().await;
    produce(&pair.orders, [SECRET]).await;
    pair.mirror().await;
    apply(pair.planned()).await;
    assert_eq!(pair.arrivals("indexer").await, [SECRET]);
    assert!(!keeps_secret(&pair.primary).await);

    let pair = pair.reversed();
    produce(&pair.orders, [2]).await;
    pair.mirror().await;
    apply(pair.planned()).await;
    assert_eq!(pair.arrivals("indexer").await, [2]);
}

#[tokio::test]
async fn an_error_that_quotes_a_payload_goes_with_it() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let group = indexer(&orders, GroupConfig::default().backoff(AT_ONCE)).await;
    db.client.stream::<u64>("new").register(StreamConfig::default()).await.unwrap();
    run(&db.sql().await, "CREATE FUNCTION narrow(text) RETURNS text RETURN $1::integer").await;
    orders.cutover().open("new").convert("narrow").await.unwrap();
    produce(&orders, [SECRET]).await;
    let member = group.consume(async |n: Delivery<u64>| match n.attempt() {
        1 => Err(n.payload().to_string().into()),
        _ => Ok(()),
    });
    soon(member.until_idle()).await.unwrap();
    assert!(
        orders.cutover().status().await.unwrap().rejects[0].error.contains(&SECRET.to_string())
    );
    // A reject's error goes in the pass after its message.
    keeps_secret(&db).await;
    assert!(!keeps_secret(&db).await);
    assert_eq!(orders.cutover().status().await.unwrap().rejected, 1);
}

#[tokio::test]
async fn the_quiet_period_of_a_cut_over_is_named_as_a_hold() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let new = db.client.stream::<u64>("new");
    new.register(StreamConfig::default()).await.unwrap();
    orders.cutover().open("new").await.unwrap();
    soon(orders.cutover().close()).await.unwrap();
    produce(&new, [SECRET]).await;
    assert!(keeps_secret(&db).await);
    let hold = serde_json::json!(new.status().await.unwrap().held_back_by);
    assert!(hold["reason"].as_str().unwrap().contains("quiet period"), "{hold}");
}

/// A restore loads the tables one by one, and `streams` after the chunks.
#[tokio::test]
async fn chunks_whose_stream_has_not_been_restored_yet_are_not_taken_for_deleted() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    produce(&orders, 1..=3).await;
    run(&sql, "SET session_replication_role = replica; DELETE FROM respool.streams").await;
    soon(db.client.upkeep()).await.unwrap();
    assert_eq!(stored_messages(&sql).await, 3);
}

#[tokio::test]
async fn the_standby_of_a_deleted_stream_expires() {
    let pair = Pair::with(StreamConfig::default().retention(AT_ONCE)).await;
    let group = pair.group("indexer", GroupConfig::default(), None).await;
    produce(&pair.orders, [SECRET]).await;
    until_all_is_read(&group, group.consume(async |_| Err(Failure::give_up("no")))).await;
    produce(&pair.orders, [SECRET]).await;
    pair.mirror().await;
    pair.orders.delete().await.unwrap();
    assert_eq!(stored_messages(&pair.primary.sql().await).await, 0);
    assert!(keeps_secret(&pair.standby).await);
    pair.mirror().await;
    assert!(!keeps_secret(&pair.standby).await);
}

#[tokio::test]
async fn a_short_retention_does_not_wait_for_the_next_pass() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let sql = db.sql().await;
    // The first pass is let through, and all later ones fail before they have done anything.
    let only_one_pass = "CREATE TABLE passes (n integer PRIMARY KEY);
        CREATE OR REPLACE FUNCTION respool.upkeep_steps(_is_thorough boolean) RETURNS respool.upkeep_step[]
        LANGUAGE sql AS $$ INSERT INTO passes VALUES (1) RETURNING '{}'::respool.upkeep_step[] $$";
    run(&sql, only_one_pass).await;
    let builder = Client::builder().upkeep_every(Duration::from_millis(500));
    let _client = builder.connect(&db.url).await.unwrap();
    produce(&orders, 1..=3).await;
    eventually(async || stored_messages(&sql).await == 0).await;
}

#[tokio::test]
async fn upkeep_and_leases_go_on_when_the_clock_has_been_put_back_a_day() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=3).await;
    let sql = db.sql().await;
    run(&sql, "CALL respool.lease_batch('orders', 'indexer', 'gone')").await;
    let written_tomorrow = "
        UPDATE respool.members SET expires_at = expires_at + interval '1 day';
        UPDATE respool.groups SET stop_token = 1, stop_expires_at = now() + interval '1 day';
        UPDATE respool.upkeep_lease SET
            taken_at = taken_at + interval '1 day', expires_at = expires_at + interval '1 day'";
    run(&sql, written_tomorrow).await;

    assert_eq!(payloads(&consume_all(&group).await), [1, 2, 3]);
    let builder = Client::builder().upkeep_every(Duration::from_millis(20));
    let _client = builder.connect(&db.url).await.unwrap();
    eventually(async || stored_messages(&sql).await == 0).await;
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
async fn a_size_limit_and_the_status_are_near_what_the_disk_holds() {
    const LIMIT: u64 = 2 << 20;
    let (_server, db) = Db::alone().await;
    let sql = db.sql().await;
    let stream = blobs(&db, StreamConfig::default().retention_bytes(LIMIT)).await;
    for round in 0..60 {
        // Each compresses to about a third.
        let batch = (0..256).map(|n| Raw::new(noise(round * 256 + n, 300).0.repeat(3)));
        stream.produce_batch(&Vec::from_iter(batch)).await.unwrap();
    }
    assert!(db.client.upkeep().await.unwrap().erased > 0);
    run(&sql, "VACUUM FULL respool.chunks").await;
    for bytes in [number(&sql, CHUNK_BYTES).await, stream.status().await.unwrap().disk_bytes] {
        assert!((LIMIT..LIMIT * 5 / 4).contains(&bytes), "{bytes}");
    }
}

#[tokio::test]
async fn under_steady_traffic_with_a_short_retention_the_table_levels_off() {
    const ROUND_BYTES: usize = 512 << 10;
    let (_server, db) = Db::alone().await;
    let sql = db.sql().await;
    let stream = blobs(&db, StreamConfig::default().retention(AT_ONCE)).await;
    let group = stream.group("indexer");
    group.register(GroupConfig::default()).await.unwrap();
    let batch = Vec::from_iter((0..64).map(|seed| noise(seed, ROUND_BYTES / 64)));
    // The group stays two rounds behind, so the stream is never empty.
    stream.produce_batch(batch.iter().chain(&batch)).await.unwrap();

    let mut sizes = Vec::new();
    for _ in 0..20 {
        stream.produce_batch(&batch).await.unwrap();
        soon(group.consume(|_| async { Ok(()) }).max_messages(64)).await.unwrap();
        db.client.upkeep().await.unwrap();
        run(&sql, "VACUUM respool.chunks").await;
        sizes.push(number(&sql, CHUNK_BYTES).await as usize);
    }
    assert!(sizes[19] < sizes[4] + 2 * ROUND_BYTES, "{sizes:?}");
}
