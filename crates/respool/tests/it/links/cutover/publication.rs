//! Whatever is produced to either name lands once in both.

use respool::{Code, Draft, GroupConfig, Placement, Position, StreamConfig, StreamKind};

use super::fixture::{Scene, UP, all, dead, fails, messages, numbers, on, rest, shares};
use crate::support::{eventually, indexer, produce, soon};

#[tokio::test]
async fn both_copies_have_one_id_time_key_and_set_of_headers() {
    let scene = Scene::new(2).await;
    scene.open().await;
    scene.old.produce(&3).key("a").header("trace", "é").idempotency_key("x").await.unwrap();
    scene.execute(r#"SELECT respool.produce('orders-v2', '4', NULL, '{"h": "v"}')"#).await;
    scene.new.produce(&5).await.unwrap();
    let facts = async |stream| -> Vec<_> {
        let text = |m: &respool::Message<u64>| {
            format!(
                "{:?}",
                (m.id(), m.time(), m.key(), m.idempotency_key(), m.headers(), m.payload())
            )
        };
        messages(stream).await.iter().map(text).collect()
    };
    assert_eq!(facts(&scene.old).await[2..], facts(&scene.new).await);
    assert_eq!(numbers(&scene.new).await, [3, 4, 5]);
}

#[tokio::test]
async fn a_transaction_that_was_open_at_the_opening_lands_in_both() {
    let scene = Scene::new(1).await;
    let open = scene.in_transaction("SELECT respool.produce('orders', '3')").await;
    let stale =
        scene.in_transaction("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    scene.open().await;
    produce(&scene.new, [2]).await;
    open.batch_execute("COMMIT").await.unwrap();
    stale.batch_execute("SELECT respool.produce('orders', '4'); COMMIT").await.unwrap();
    assert_eq!(numbers(&scene.new).await, [2, 3, 4]);
    assert_eq!(numbers(&scene.old).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn drains_that_wait_for_the_opening_do_not_deadlock() {
    let scene = Scene::new(0).await;
    scene.execute("SELECT respool.produce('orders', '1'), respool.produce('orders-v2', '2')").await;
    let open =
        "SELECT respool.open_window('orders', 'orders-v2', false, true, NULL, NULL, NULL, NULL)";
    let opening = scene.in_transaction(open).await;
    let holder = scene.db.sql().await;
    let drain = async |name| {
        scene.db.sql().await.batch_execute(&format!("CALL respool.drain('{name}')")).await
    };
    let waiting = async |count| {
        let query = format!(
            "SELECT FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Lock'
             HAVING count(*) = {count} OR NOT EXISTS (SELECT FROM respool.inbox)"
        );
        eventually(async || !scene.sql.query(&query, &[]).await.unwrap().is_empty()).await;
    };
    // It has the first lock while the drain has, or has had, the second.
    let rival = async {
        let lock = "BEGIN; SELECT FROM respool.streams WHERE name = 'orders' FOR NO KEY UPDATE";
        holder.batch_execute(lock).await.unwrap();
        waiting(1).await;
        holder.batch_execute("SELECT respool.lock_stream('orders'); COMMIT").await
    };
    let commit = async {
        waiting(2).await;
        opening.batch_execute("COMMIT").await
    };
    soon(async { tokio::try_join!(drain("orders-v2"), rival, commit) }).await.unwrap();
    assert_eq!((numbers(&scene.old).await, numbers(&scene.new).await), (vec![1], vec![2]));
}

#[tokio::test]
async fn an_idempotency_key_counts_under_both_names_and_outlives_the_old_one() {
    let scene = Scene::with(shares(3), shares(5)).await;
    scene.old.produce(&1).idempotency_key("before").await.unwrap();
    scene.backfill().await;
    scene.new.produce(&2).idempotency_key("during").await.unwrap();
    let again = || ["before", "during"].map(|key| Draft::new(&9).idempotency_key(key));
    for stream in [&scene.old, &scene.new] {
        assert_eq!(stream.produce_batch(again()).await.unwrap().duplicates, 2);
    }
    let twice = "SELECT respool.produce(name, '3', idempotency_key => 'sql') FROM respool.streams";
    scene.execute(twice).await;
    scene.close().await;
    scene.cutover.retire().await.unwrap();
    assert_eq!(scene.new.produce_batch(again()).await.unwrap().duplicates, 2);
    assert_eq!(numbers(&scene.new).await, [1, 2, 3]);
}

#[tokio::test]
async fn a_rejected_message_is_reported_and_kept_and_blocks_nothing() {
    let scene = Scene::new(4).await;
    scene.cutover.open("orders-v2").backfill().convert("picky").await.unwrap();
    produce(&scene.old, 5..=8).await;
    let status = scene.status().await;
    let rejects: Vec<_> = status.rejects.iter().map(|r| (r.id.get(), r.error.as_str())).collect();
    assert_eq!(rejects, [(3, "no threes"), (7, "the function returned NULL")]);
    assert_eq!(numbers(&scene.old).await, all(1..=8));

    scene.forward().await;
    assert_eq!(rest(&scene.new).await, [1, 2, 4, 5, 6, 8].map(|n| n + UP));
    assert_eq!(dead(&scene.new).await, [3, 7]);
    let mut reader = scene.new.read(crate::support::id(3)).await.unwrap();
    fails(reader.next(), Code::Undecodable, "no threes").await;
    assert_eq!(*reader.next().await.unwrap().unwrap().payload(), 4 + UP);

    // On the old stream they are what they always were.
    scene.back().await;
    let letters = on(&scene.old).dead_letters(Default::default());
    letters.redrive().await.unwrap().apply().await.unwrap();
    assert_eq!(rest(&scene.old).await, [3, 7]);
}

#[tokio::test]
async fn with_no_way_back_writers_move_only_after_the_groups() {
    let scene = Scene::new(0).await;
    scene.cutover.open("orders-v2").convert("up").await.unwrap();
    fails(scene.new.produce(&UP), Code::NoWayBack, "Produce to \"orders\"").await;
    let error = scene.sql.batch_execute("SELECT respool.produce('orders-v2', '1')").await;
    assert!(format!("{error:?}").contains("groups still read"), "{error:?}");
    scene.forward().await;
    scene.new.produce(&UP).await.unwrap();
    fails(scene.cutover.move_back("indexer", Placement::Exact), Code::WindowRefused, "converts")
        .await;
    assert_eq!(rest(&scene.new).await, [UP]);
}

#[tokio::test]
async fn a_window_that_makes_no_sense_is_refused() {
    let scene = Scene::new(1).await;
    let (cutover, other) = (&scene.cutover, scene.db.client.stream::<u64>("other"));
    other.register(shares(1)).await.unwrap();
    produce(&other, [1]).await;
    fails(cutover.status(), Code::NoWindow, "Open a window").await;
    fails(cutover.open("orders"), Code::InvalidSetting, "another stream").await;
    fails(cutover.open("orders-v3"), Code::UnknownStream, "orders-v2").await;
    fails(cutover.open("other"), Code::WindowRefused, "unpaired").await;
    for function in ["missing", "a b'; --", "", "a.b.c.d"] {
        fails(cutover.open("orders-v2").convert(function), Code::InvalidSetting, "function").await;
    }
    fails(cutover.open("orders-v2").unpaired().backfill(), Code::InvalidSetting, "together").await;
    scene.open().await;
    fails(cutover.open("orders-v2").convert("up"), Code::WindowRefused, "already").await;
    fails(scene.new.cutover().status(), Code::NoWindow, "\"orders\"").await;
    fails(scene.new.delete(), Code::WindowRefused, "in a cut-over").await;
}

#[tokio::test]
async fn a_role_that_may_only_produce_needs_no_more_in_a_window() {
    let scene = Scene::moved(0).await;
    let role = format!("role_{}", fastrand::u64(..));
    scene.execute(&format!("CREATE ROLE {role}; SELECT respool.grant('producer', '{role}')")).await;
    scene.execute(&format!("SET SESSION AUTHORIZATION {role}")).await;
    let (sql, to_old) = (&scene.sql, "SELECT respool.produce('orders', '1');");
    sql.batch_execute(&format!("{to_old} SELECT respool.produce('orders-v2', '2')")).await.unwrap();
    assert!(scene.status().await.writers[0].who.contains(&role));
    assert_eq!(rest(&scene.new).await, [1, 2]);

    let is_sent_on =
        async || format!("{:?}", sql.batch_execute(to_old).await).contains("orders-v2");
    scene.close().await;
    assert!(is_sent_on().await);
    scene.cutover.retire().await.unwrap();
    assert!(is_sent_on().await);
}

#[tokio::test]
async fn a_queue_passes_new_messages_on_and_is_drained() {
    let queue = |count| StreamConfig::default().kind(StreamKind::Queue).shares(count);
    let scene = Scene::with(queue(2), queue(3)).await;
    for stream in [&scene.old, &scene.new] {
        indexer(stream, GroupConfig::default().start(Position::Earliest)).await;
    }
    produce(&scene.old, 1..=3).await;
    scene.open().await;
    let receipt = scene.old.produce(&4).await.unwrap();
    assert_eq!((receipt.produced, receipt.first_id), (1, None));
    scene.execute("SELECT respool.produce('orders', '5')").await;
    produce(&scene.new, [6]).await;
    fails(scene.cutover.move_group("indexer", Placement::Exact), Code::WindowRefused, "drained")
        .await;

    scene.close().await;
    assert_eq!(scene.status().await.only_in_old, 3);
    fails(scene.cutover.retire(), Code::WindowRefused, "loss accepted").await;
    assert_eq!(rest(&scene.old).await, [1, 2, 3]);
    assert_eq!(rest(&scene.new).await, [4, 5, 6]);
    scene.cutover.retire().await.unwrap();
}

#[tokio::test]
async fn keyless_messages_from_sql_take_all_shares_in_turn() {
    let scene = Scene::with(shares(4), shares(4)).await;
    scene.open().await;
    for _ in 0..4 {
        scene.execute("SELECT respool.produce('orders', '0')").await;
        scene.execute("CALL respool.drain()").await;
    }
    let mut used: Vec<_> = messages(&scene.new).await.iter().map(|m| m.share().get()).collect();
    used.sort_unstable();
    assert_eq!(used, [0, 1, 2, 3]);
}
