//! A mirror copies each message once, as it is, and stops where it cannot.

use std::time::Duration;

use futures_util::FutureExt;
use respool::{
    Code, GroupConfig, Message, Mirrored, Position, Raw, Stream, StreamConfig, StreamRole,
};
use tokio::time::timeout;

use super::fixture::{
    Member, Pair, Running, apply, handle, numbers, reaches, read_all, refused, run_mirror, stored,
};
use super::traffic::Traffic;
use crate::support::tools::{self, blobs, noise, number, run};
use crate::support::{eventually, payloads, produce};

async fn in_full(stream: &Stream<u64>) -> Vec<String> {
    let describe = |m: &Message<u64>| {
        let keys = (m.key(), m.idempotency_key());
        format!("{:?}", (m.id(), m.share(), m.time(), keys, m.headers(), m.payload()))
    };
    read_all(stream).await.iter().map(describe).collect()
}

#[tokio::test]
async fn a_copy_keeps_its_id_keys_headers_and_time_and_a_repeat_is_dropped_after_a_failover() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.orders.produce(&1).key("k").header("trace", "é").idempotency_key("one").await.unwrap();
    produce(&pair.orders, 2..=40).await;
    let script = r#"SELECT respool.produce('orders', '41', 'k', '{"a": "b"}', 'sql');
                    SELECT respool.produce('orders', '42', 'k')"#;
    pair.primary.sql().await.batch_execute(script).await.unwrap();

    assert_eq!(pair.mirror().await, 42);
    assert_eq!(in_full(&pair.copy).await, in_full(&pair.orders).await);
    apply(pair.unplanned()).await;
    for key in ["one", "sql"] {
        assert_eq!(pair.copy.produce(&0).idempotency_key(key).await.unwrap().duplicates, 1);
    }
    assert_eq!(pair.copy.produce(&43).await.unwrap().first_id.unwrap().get(), 43);
}

#[tokio::test]
async fn two_mirrors_that_keep_dying_copy_each_message_once() {
    let pair = Pair::new().await;
    let member = Member::start(&pair.indexer().await);
    let mut traffic = Traffic::default();
    traffic.add_rust(&pair.orders);
    pair.mirror().await;
    traffic.add_sql(&pair, "READ COMMITTED").await;
    let keep_dying = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..40 {
            let mirror = pair.primary.client.mirror(&pair.standby.client);
            let life = Duration::from_millis(random.u64(1..80));
            let ended = timeout(life, mirror.every(Duration::from_millis(10))).await;
            assert!(ended.is_err(), "{ended:?}");
        }
    };
    tokio::join!(keep_dying(1), keep_dying(2), traffic.flows(100));
    let (acknowledged, _) = traffic.stop().await;
    member.sees(acknowledged.len()).await;
    member.stop().await;

    tokio::join!(pair.mirror(), pair.mirror());
    assert_eq!(in_full(&pair.copy).await, in_full(&pair.orders).await);
    assert!(pair.copy.group("indexer").status().await.unwrap().is_idle());
}

/// Three messages of a shipment each, and a session that holds up the first import of message `held`
/// until it unlocks 1. By its id, since two shipments under way can arrive in either order.
async fn three_shipments(pair: &Pair, held: u32) -> (Vec<Raw>, tokio_postgres::Client) {
    let source = blobs(&pair.primary, StreamConfig::default()).await;
    pair.mirror().await;
    let sent: Vec<_> = (0..3).map(|seed| noise(seed, 5 << 20)).collect();
    for payload in &sent {
        source.produce(payload).await.unwrap();
    }
    let gate = pair.standby.sql().await;
    let hold = format!(
        "CREATE SEQUENCE imports;
         CREATE SEQUENCE tries;
         DO $do$ BEGIN
             EXECUTE replace(pg_get_functiondef('respool.import_chunks'::regproc), '_is_stored := false;', $$
                 _is_stored := false;
                 PERFORM nextval('public.imports');
                 PERFORM pg_advisory_xact_lock(1)
                 WHERE CASE WHEN _first_ids[1] = {held} THEN nextval('public.tries') = 1 END; $$);
         END $do$;
         SELECT pg_advisory_lock(1)"
    );
    run(&gate, &hold).await;
    (sent, gate)
}

async fn until_held(gate: &tokio_postgres::Client) {
    let held = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    eventually(async || number(gate, held).await == 1).await;
}

fn copied_blobs(streams: &[Mirrored]) -> u64 {
    streams.iter().find(|done| done.stream == "blobs").unwrap().copied
}

#[tokio::test]
async fn a_shipment_that_overtakes_the_one_before_is_sent_again() {
    let pair = Pair::new().await;
    let (sent, gate) = three_shipments(&pair, 1).await;
    let open_after_the_second = async {
        until_held(&gate).await;
        let answered = "SELECT count(*) FROM pg_stat_activity, imports WHERE datname = current_database() \
                        AND last_value = 2 AND state = 'idle' AND query LIKE 'CALL respool.import_chunks%'";
        eventually(async || number(&gate, answered).await == 1).await;
        run(&gate, "SELECT pg_advisory_unlock(1)").await;
    };
    let mirror = pair.primary.client.mirror(&pair.standby.client).once();
    let (mirrored, ()) = tokio::join!(mirror, open_after_the_second);
    assert_eq!(copied_blobs(&mirrored.unwrap()), 3);
    let copies = tools::read_all(&pair.standby.client.stream::<Raw>("blobs")).await;
    assert!(copies.iter().map(Message::payload).eq(&sent));
}

#[tokio::test]
async fn a_mirror_counts_what_it_has_stored_and_not_what_another_has() {
    let pair = Pair::new().await;
    let (_, gate) = three_shipments(&pair, 3).await;
    let rival = async {
        until_held(&gate).await;
        let copied = pair.mirror().await;
        run(&gate, "SELECT pg_advisory_unlock(1)").await;
        copied
    };
    let mirror = pair.primary.client.mirror(&pair.standby.client).once();
    let (mirrored, by_rival) = tokio::join!(mirror, rival);
    assert_eq!(copied_blobs(&mirrored.unwrap()) + by_rival, 3);
}

#[tokio::test]
async fn a_mirror_that_is_ended_while_it_catches_up_says_how_far_it_got() {
    let pair = Pair::new().await;
    let (_, gate) = three_shipments(&pair, 3).await;
    let mirror = pair.primary.client.mirror(&pair.standby.client).streams(["blobs"]);
    let (end, ended) = tokio::sync::oneshot::channel();
    let (mirrored, _) = tokio::join!(mirror.until(ended), until_held(&gate).map(|()| end.send(())));
    let mirrored = mirrored.unwrap();
    // The third is sent only once the first has been answered.
    let Mirrored { copied, head, .. } = mirrored[0];
    assert!(copied > 0 && head.is_some_and(|head| head.get() == copied + 1), "{mirrored:?}");
}

#[tokio::test]
async fn a_slow_mirror_catches_up_beside_one_that_is_always_faster() {
    let pair = Pair::new().await;
    pair.mirror().await;
    let mut slow = pair.primary.client.mirror(&pair.standby.client).once().into_future();
    eventually(async || {
        pair.mirror().await;
        (&mut slow).now_or_never().transpose().unwrap().is_some()
    })
    .await;
}

#[tokio::test]
async fn a_mirror_follows_future_streams_and_passes_over_deleted_ones() {
    let pair = Pair::new().await;
    let mirror = run_mirror(&pair.primary, &pair.standby);
    reaches(&pair.copy, 0).await;
    let later = pair.primary.client.stream("later");
    later.register(StreamConfig::default().shares(3)).await.unwrap();
    produce(&later, 1..=5).await;
    reaches(&pair.standby.client.stream("later"), 5).await;

    later.delete().await.unwrap();
    produce(&pair.orders, 1..=2).await;
    reaches(&pair.copy, 2).await;
    mirror.stop().await.unwrap();
    assert_eq!(stored(&pair.standby.client.stream("later")).await, numbers(1..=5));
}

#[tokio::test]
async fn a_source_that_is_deleted_and_made_again_stops_the_mirror() {
    let pair = Pair::new().await;
    produce(&pair.orders, 1..=3).await;
    let mirror = run_mirror(&pair.primary, &pair.standby);
    reaches(&pair.copy, 3).await;
    pair.orders.delete().await.unwrap();
    produce(&pair.primary.orders(StreamConfig::default()).await, 11..=20).await;

    let error = refused(mirror.end().await, Code::CopiesConflict);
    assert!(error.cause().contains("deleted and made again"), "{error}");
    assert_eq!(stored(&pair.copy).await, [1, 2, 3]);
}

#[tokio::test]
async fn mirrors_in_both_directions_do_not_loop() {
    let pair = Pair::new().await;
    let refunds = pair.standby.client.stream("refunds");
    refunds.register(StreamConfig::default()).await.unwrap();
    produce(&pair.orders, 1..=5).await;
    produce(&refunds, 1..=7).await;

    let (mut pair, mut copied) = (pair, Vec::new());
    for _ in 0..4 {
        copied.push(pair.mirror().await);
        pair = pair.reversed();
    }
    assert_eq!(copied, [5, 7, 0, 0]);
    let own = &pair.primary.client;
    refused(own.mirror(own).once().await, Code::CopiesConflict);
}

#[tokio::test]
async fn lag_shows_on_both_sides() {
    let pair = Pair::new().await;
    produce(&pair.orders, 1..=5).await;
    pair.mirror().await;
    produce(&pair.orders, 6..=8).await;

    let to = pair.orders.status().await.unwrap().mirrors.pop().unwrap();
    assert_eq!((to.database, to.lag), (pair.standby.client.database(), 3));
    let from = pair.copy.status().await.unwrap().mirrored_from.unwrap();
    assert_eq!(from.database, pair.primary.client.database());
    pair.mirror().await;
    assert_eq!(pair.orders.status().await.unwrap().mirrors[0].lag, 0);
    let later = pair.copy.status().await.unwrap().mirrored_from.unwrap();
    assert!(later.last_seen.unwrap() > from.last_seen.unwrap());
}

#[tokio::test]
async fn a_standby_can_only_be_read_and_its_members_wait_for_the_promotion() {
    let pair = Pair::new().await;
    produce(&pair.orders, 1..=5).await;
    pair.mirror().await;
    let group = pair.copy.group("indexer");
    let member = Member::start(&group);
    handle(&pair.indexer().await, 2).await;
    pair.mirror().await;

    assert_eq!(stored(&pair.copy).await, numbers(1..=5));
    let code = Code::StreamIsStandby;
    refused(pair.copy.produce(&6).await, code);
    refused(pair.copy.group("new").register(GroupConfig::default()).await, code);
    refused(async { group.skip(Position::Head).await?.apply().await }.await, code);
    refused(group.pause().await, code);
    refused(group.configure(|config| config.max_attempts(1)).await, code);
    refused(pair.copy.configure(|config| config.max_message_bytes(9)).await, code);
    let sql = pair.standby.sql().await;
    let error = sql.batch_execute("SELECT respool.produce('orders', '6')").await.unwrap_err();
    assert!(format!("{error:?}").contains("is a standby"), "{error:?}");

    eventually(async || !group.status().await.unwrap().members.is_empty()).await;
    assert!(group.status().await.unwrap().members[0].shares.is_empty());
    apply(pair.unplanned()).await;
    member.sees(3).await;
    assert_eq!(payloads(&member.stop().await), [3, 4, 5]);
}

#[tokio::test]
async fn a_second_failover_or_the_old_mirror_changes_nothing_once_groups_have_gone_on() {
    let pair = Pair::new().await;
    pair.indexer().await;
    produce(&pair.orders, 1..=5).await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    produce(&pair.orders, 100..=110).await;
    produce(&pair.copy, 6..=8).await;
    handle(&pair.copy.group("indexer"), 7).await;

    assert!(!apply(pair.unplanned()).await.applied);
    refused(pair.try_mirror().await, Code::StreamMoved);
    assert_eq!(stored(&pair.copy).await, numbers(1..=8));
    assert_eq!(pair.arrivals("indexer").await, [8]);
}

#[tokio::test]
async fn a_promotion_cuts_a_running_mirror_off_at_the_fork() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.mirror().await;
    let mirror = run_mirror(&pair.primary, &pair.standby);
    let orders = pair.orders.clone();
    let producer = Running::start(|_| async move {
        loop {
            if let Err(error) = orders.produce_batch(&[1, 2, 3, 4, 5]).await {
                break error;
            }
        }
    });
    reaches(&pair.copy, 100).await;

    let fork_id = apply(pair.unplanned().force()).await.streams[0].fork.fork_id;
    refused(mirror.end().await, Code::StreamMoved);
    assert_eq!(producer.end().await.code(), Code::StreamMoved);
    let status = pair.copy.status().await.unwrap();
    assert_eq!((status.role, status.head), (StreamRole::Primary, fork_id));
    assert!(in_full(&pair.orders).await.starts_with(&in_full(&pair.copy).await));
}
