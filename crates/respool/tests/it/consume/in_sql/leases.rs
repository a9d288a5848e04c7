//! Fencing, sharing a group, and running with nothing else.

use std::sync::Mutex;

use respool::{Delivery, GroupConfig, Position, StreamConfig};
use tokio::sync::Notify;

use super::{Member, Scene, all, numbers};
use crate::db::roles::granted;
use crate::support::tools::{
    AT_ONCE, number, produce_in_sql, refusal, run, stored_messages, until_due,
};
use crate::support::{eventually, produce, soon};

#[tokio::test]
async fn a_batch_commits_with_its_transaction_and_only_once() {
    let scene = Scene::new(9, GroupConfig::default()).await;
    let (member, twin) = (scene.member("one").await, scene.member("one").await);
    let batch = member.begin(5).await;
    run(&member.sql, &format!("SELECT respool.commit_batch('{batch}'); ROLLBACK")).await;
    assert_eq!(scene.counts().await, [9, 0, 0, 0]);

    for (level, code) in [("READ COMMITTED", "lease_lost"), ("REPEATABLE READ", "40001")] {
        let batch = member.lease(3).await.unwrap();
        let work = format!("BEGIN ISOLATION LEVEL {level}; SELECT respool.commit_batch('{batch}')");
        run(&member.sql, &work).await;
        run(&twin.sql, &work).await;
        run(&member.sql, "COMMIT").await;
        twin.refused("COMMIT", code).await;
    }
    assert_eq!(numbers(&member.rest().await), [7, 8, 9]);
}

#[tokio::test]
async fn a_frozen_transaction_holds_up_no_producer_takeover_or_move_and_then_cannot_commit() {
    let scene = Scene::new(9, GroupConfig::default()).await;
    let (frozen, other) = (scene.member("frozen").await, scene.member("other").await);
    let freeze = async |member: &Member, level: &str| {
        let batch = member.lease(5).await.unwrap();
        run(&member.sql, &format!("BEGIN ISOLATION LEVEL {level}")).await;
        run(&member.sql, "SET CONSTRAINTS ALL IMMEDIATE").await;
        member.fail(&batch, member.messages(&batch).await[0].number, "'late'").await;
        run(&member.sql, &format!("SELECT respool.commit_batch('{batch}')")).await;
    };
    freeze(&frozen, "READ COMMITTED").await;
    soon(produce(&scene.orders, [10])).await;
    let early = numbers(&other.rest().await);
    assert!(early.iter().all(|&n| n > 5));
    scene.expire_leases().await;
    assert_eq!(numbers(&other.handle(3).await), [1, 2, 3]);
    frozen.refused("COMMIT", "lease_lost").await;

    freeze(&other, "SERIALIZABLE").await;
    let plan = scene.group.rewind(Position::Earliest).await.unwrap();
    let repeats = soon(plan.apply().wait(AT_ONCE).fence()).await.unwrap().record().impact.repeat;
    assert_eq!(repeats, early.len() as u64 + 3);
    other.refused("COMMIT", "40001").await;
    assert_eq!(numbers(&frozen.rest().await), all(1..=10));
}

#[tokio::test]
async fn a_batch_outlives_a_savepoint_and_a_serialization_failure() {
    let scene = Scene::new(9, GroupConfig::default()).await;
    let (member, rival) = (scene.member("one").await, scene.db.sql().await);
    run(&rival, "CREATE TABLE skew (n integer); GRANT ALL ON skew TO PUBLIC").await;
    let skew = "BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO skew SELECT count(*) FROM skew";
    let batch = member.lease(5).await.unwrap();
    run(&member.sql, &format!("{skew}; SELECT respool.commit_batch('{batch}')")).await;
    run(&rival, &format!("{skew}; COMMIT")).await;
    member.refused("COMMIT", "40001").await;

    run(&member.sql, "BEGIN; SAVEPOINT undone").await;
    member.fail(&batch, 1, "'undone'").await;
    run(&member.sql, &format!("SELECT respool.commit_batch('{batch}'); ROLLBACK TO undone")).await;
    assert_eq!(numbers(&member.messages(&batch).await), all(1..=5));
    member.commit(&batch).await;
    assert_eq!(scene.counts().await, [4, 0, 0, 0]);
}

#[tokio::test]
async fn a_pinned_horizon_does_not_make_it_walk_over_an_earlier_claims_batches() {
    let scene = Scene::new(22, GroupConfig::default()).await;
    let (member, pin, admin) =
        (scene.member("one").await, scene.db.sql().await, scene.db.sql().await);
    run(&pin, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    for _ in 0..20 {
        member.handle(1).await;
    }
    member.leave().await;
    member.handle(1).await;

    let read =
        "SELECT pg_stat_get_xact_tuples_returned('respool.batches_member_id_seq_key'::regclass)";
    run(&admin, "BEGIN; SET LOCAL enable_seqscan = off").await;
    let before = number(&admin, read).await;
    run(&admin, "SELECT respool.latest_batch(id) FROM respool.members").await;
    assert_eq!(number(&admin, read).await - before, 1);
}

#[tokio::test]
async fn it_shares_a_group_with_a_member_of_the_library() {
    let scene = Scene::new(10, GroupConfig::default()).await;
    let member = scene.member("sql").await;
    let mut seen = numbers(&member.rest().await);
    let (in_rust, done) = (Mutex::new(Vec::new()), Notify::new());
    let handler = async |delivery: Delivery<u64>| {
        in_rust.lock().unwrap().push(*delivery.payload());
        Ok(())
    };
    let in_sql = async {
        // The newcomer gets its shares while the other makes no call.
        let has_half = |member: &respool::MemberStatus| member.shares.len() == 4;
        eventually(async || scene.group.status().await.unwrap().members.iter().any(has_half)).await;
        produce(&scene.orders, 11..=100).await;
        seen.extend(numbers(&member.rest().await));
        eventually(async || scene.counts().await == [0; 4]).await;
        done.notify_one();
    };
    let (consumed, ()) =
        tokio::join!(soon(scene.group.consume(handler).until(done.notified())), in_sql);
    assert!((1..90).contains(&consumed.unwrap().handled));

    produce(&scene.orders, 101..=140).await;
    seen.extend(numbers(&member.rest().await));
    seen.extend(in_rust.into_inner().unwrap());
    seen.sort_unstable();
    assert_eq!(seen, all(1..=140));
}

#[tokio::test]
async fn it_obeys_a_pause_and_a_rate_limit() {
    let scene = Scene::new(500, GroupConfig::default().rate_limit(5)).await;
    let member = scene.member("one").await;
    scene.group.pause().await.unwrap();
    assert_eq!(member.lease(100).await, None);
    scene.group.resume().await.unwrap();
    let began = std::time::Instant::now();
    assert_eq!(member.handle(100).await.len(), 6);
    let later = member.handle(100).await.len() + member.handle(100).await.len();
    assert!(later as f64 <= began.elapsed().as_secs_f64() * 5.0, "{later}");
}

#[tokio::test]
async fn sql_alone_drains_consumes_and_expires() {
    let stream = StreamConfig::default().retention(AT_ONCE);
    let scene = Scene::with(stream, 0, GroupConfig::default()).await;
    let producer = granted(&scene.db, &["producer"]).await.sql().await;
    let (member, admin) = (scene.member("one").await, scene.db.sql().await);
    let floor = "SELECT floor FROM respool.streams";
    produce_in_sql(&producer, 1).await;
    assert_eq!(numbers(&member.rest().await), [1]);
    until_due(&scene.db).await;
    run(&producer, "CALL respool.upkeep()").await;
    assert_eq!((number(&admin, floor).await, stored_messages(&admin).await), (2, 0));

    // The consumer takes the next turn by itself.
    produce_in_sql(&producer, 2).await;
    assert_eq!(numbers(&member.rest().await), [2]);
    until_due(&scene.db).await;
    run(&admin, "UPDATE respool.upkeep_lease SET expires_at = '-infinity'").await;
    assert_eq!((member.lease(1).await, number(&admin, floor).await), (None, 3));

    let error = refusal(&producer, &member.call(1)).await;
    assert!(error.message().contains("the consumer grant"), "{error}");
}

#[tokio::test]
async fn a_batch_is_bounded_in_bytes_and_gives_payloads_as_they_are_stored() {
    let scene = Scene::new(0, GroupConfig::default()).await;
    let (member, admin) = (scene.member("one").await, scene.db.sql().await);
    let messages = r#"
        SELECT respool.produce_bytes('orders', '\x00ff', '', '{"a": "b"}', 'once');
        SELECT respool.produce_bytes('orders', repeat('x', 8 << 20)::bytea) FROM generate_series(1, 6)"#;
    run(&admin, messages).await;
    let batch = member.lease(100).await.unwrap();
    let same = format!(
        "SELECT count(*) FROM respool.batch_messages('{batch}') b JOIN respool.read('orders', 'earliest', 1) r
         USING (id, share, key, time, payload_bytes, idempotency_key) WHERE b.headers ->> 'a' = 'b'"
    );
    assert_eq!(number(&member.sql, &same).await, 1);
    member.commit(&batch).await;
    assert_eq!(scene.counts().await, [2, 0, 0, 0]);
}
