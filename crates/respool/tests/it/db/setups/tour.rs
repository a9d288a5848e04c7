//! One pass through every feature, for each kind of ground to repeat.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use respool::{
    Batch, Client, DeadFilter, Delivery, Failure, Group, GroupConfig, Placement, Position, Propose,
    Restart, StreamConfig,
};
use tokio_postgres::types::Type;

use crate::links::standby::fixture::{
    AT_ONCE, Member, Pair, apply, exact, expire_to, numbers, reaches, read_all, run_mirror, sorted,
    stored, until_idle,
};
use crate::support::tools::run;
use crate::support::{Db, consume_all, payloads, produce, soon};

/// Text that a wrong escape or a wrong encoding would change.
const AWKWARD: &str = r"café ☕ \x41 \\ 'it''s' NULL";

/// Both databases are empty.
pub(super) async fn tour(primary: Db, standby: Db) {
    for _ in 0..2 {
        soon(Client::builder().migrate(&primary.url)).await.unwrap();
    }
    let config = StreamConfig::default().shares(3).undo_window(Duration::ZERO);
    let pair = Pair::between(primary, standby, config).await;
    let config = GroupConfig::default().max_attempts(2).backoff(AT_ONCE).outage_after(0);
    let group = pair.group("indexer", config, exact(Restart::Early)).await;

    produce_in_every_way(&pair).await;
    retry_and_give_up(&group).await;
    move_by_time(&pair, &group).await;
    fail_over(&pair).await;
    cut_over(&pair.standby).await;
    expire(&pair.standby).await;
}

async fn now(db: &Db) -> Timestamp {
    let rows = db.sql().await.query_typed("SELECT clock_timestamp()", &[]).await.unwrap();
    rows[0].get(0)
}

/// Applies a move, and says how many messages it repeats.
async fn repeats(propose: Propose) -> u64 {
    soon(propose.await.unwrap().apply()).await.unwrap().record().impact.repeat
}

async fn rest(group: &Group<u64>) -> Vec<u64> {
    sorted(payloads(&consume_all(group).await))
}

/// Messages 1 to 10.
async fn produce_in_every_way(Pair { primary, orders, .. }: &Pair) {
    let awkward = |n| orders.produce(n).key(AWKWARD).header(AWKWARD, AWKWARD);
    for duplicates in [0, 1] {
        assert_eq!(awkward(&1).idempotency_key(AWKWARD).await.unwrap().duplicates, duplicates);
    }
    let (before, mut sql) = (now(primary).await, primary.sql().await);
    let mut transaction = sql.transaction().await.unwrap();
    awkward(&2).within(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();
    let mut transaction = sql.transaction().await.unwrap();
    awkward(&99).within(&mut transaction).await.unwrap();
    transaction.rollback().await.unwrap();
    run(&sql, "SELECT respool.produce('orders', '3')").await;
    produce(orders, 4..=10).await;

    assert_eq!(stored(orders).await, numbers(1..=10));
    let messages = read_all(orders).await;
    for message in &messages[..2] {
        assert_eq!((message.key(), &*message.headers()[AWKWARD]), (Some(AWKWARD), AWKWARD));
    }
    assert!((before..=now(primary).await).contains(&messages[1].time()));

    let time = before.to_string();
    for (start, count) in [("id:4", 7), ("back:2", 2), ("1h 10m ago", 10), (&time, 9)] {
        let query = "SELECT count(*) FROM respool.read('orders', $1)";
        let rows = sql.query_typed(query, &[(&start, Type::TEXT)]).await.unwrap();
        assert_eq!(rows[0].get::<_, i64>(0), count, "{start}");
    }
}

/// Message 2 succeeds at its second attempt, and message 1 ends dead.
async fn retry_and_give_up(group: &Group<u64>) {
    let member = group.consume(async |n: Delivery<u64>| match (**n, n.attempt()) {
        (1, _) | (2, 1) => Err(AWKWARD.into()),
        _ => Ok(()),
    });
    let consumed = soon(member.until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.dead), (9, 1));
    assert_one_dead(group).await;
}

async fn assert_one_dead(group: &Group<u64>) {
    let letters =
        group.dead_letters(DeadFilter::default().error(AWKWARD)).page(None).await.unwrap();
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    assert_eq!((letter.message.key(), &*letter.attempts[1].error), (Some(AWKWARD), AWKWARD));
}

/// Messages 11 to 20, handled in the handler's own transaction and then twice more.
async fn move_by_time(Pair { primary, orders, .. }: &Pair, group: &Group<u64>) {
    let deploy = now(primary).await;
    produce(orders, 11..=20).await;
    let seen = Mutex::new(Vec::new());
    let member = group.consume_batches(100, async |batch: Batch<u64>| {
        let mut sql = primary.sql().await;
        let mut transaction = sql.transaction().await?;
        batch.commit_within(&mut transaction).await?;
        transaction.commit().await?;
        seen.lock().unwrap().extend(batch.iter().map(|n| *n.payload()));
        Ok::<_, Failure>(())
    });
    soon(member.until_idle()).await.unwrap();
    assert_eq!(sorted(seen.into_inner().unwrap()), numbers(11..=20));

    for position in [Position::AsOf(deploy), Position::AtTime(deploy)] {
        let saved = group.rewind(position).await.unwrap().save();
        let plan = primary.client.load_plan(&saved).await.unwrap();
        assert_eq!(soon(plan.apply()).await.unwrap().record().impact.repeat, 10);
        assert_eq!(rest(group).await, numbers(11..=20));
    }
    assert_eq!(repeats(group.rewind(Position::Earliest)).await, 19);
    assert_eq!(repeats(group.undo(None)).await, 0);
    assert_one_dead(group).await;
}

/// Messages 21 to 30 are mirrored as they come, and 31 to 35 are stranded and recovered.
async fn fail_over(pair: &Pair) {
    let (group, copy) = (pair.orders.group("indexer"), pair.copy.group("indexer"));
    let (mirror, member) = (run_mirror(&pair.primary, &pair.standby), Member::start(&group));
    produce(&pair.orders, 21..=25).await;
    until_idle(&group).await;
    member.stop().await;
    produce(&pair.orders, 26..=30).await;
    reaches(&pair.copy, 30).await;
    mirror.stop().await.unwrap();
    pair.mirror().await;
    let times = async |stream| read_all(stream).await.iter().map(|m| m.time()).collect::<Vec<_>>();
    assert_eq!(times(&pair.copy).await, times(&pair.orders).await);

    produce(&pair.orders, 31..=35).await;
    assert!(apply(pair.unplanned().force()).await.applied);
    assert_one_dead(&copy).await;
    assert_eq!(rest(&copy).await, numbers(26..=30));
    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 5);
    assert_eq!(rest(&copy).await, numbers(31..=35));
}

/// Messages 36 to 40 and the dead letter reach the group in a replacement, converted.
async fn cut_over(db: &Db) {
    let (old, new) = (db.client.stream::<u64>("orders"), db.client.stream::<u64>("orders-v2"));
    new.register(StreamConfig::default().shares(5)).await.unwrap();
    let up = "CREATE FUNCTION public.up(jsonb) RETURNS jsonb RETURN to_jsonb($1::bigint + 100)";
    run(&db.sql().await, up).await;
    let cutover = old.cutover();
    soon(cutover.open("orders-v2").convert("public.up").backfill()).await.unwrap();
    produce(&old, 36..=40).await;
    assert_eq!(repeats(cutover.move_group("indexer", Placement::Exact)).await, 0);

    let group = new.group("indexer");
    assert_eq!(rest(&group).await, numbers(136..=140));
    group.dead_letters(DeadFilter::default()).redrive().await.unwrap().apply().await.unwrap();
    assert_eq!(rest(&group).await, [101]);
    soon(cutover.close().recent(Duration::ZERO).quiet(Duration::ZERO)).await.unwrap();
    assert_eq!(stored(&new).await, numbers(101..=140));
}

async fn expire(db: &Db) {
    let orders = db.client.stream::<u64>("orders");
    orders.configure(|config| config.retention(AT_ONCE)).await.unwrap();
    expire_to(db, 41).await;
}
