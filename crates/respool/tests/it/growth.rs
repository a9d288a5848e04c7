//! What each call costs as a database grows, in rows read. Every test does the same work at two
//! sizes, with stale statistics and with fresh ones.

use std::collections::BTreeMap;

use respool::{
    Batch, DeadFilter, Delivery, Draft, Failure, Group, GroupConfig, Placement, Position, Restart,
    StreamConfig, StreamKind,
};
use tokio_util::sync::CancellationToken;

use crate::links::standby::fixture::{AT_ONCE, HOUR, Pair, apply, decide, exact};
use crate::support::tools::{number, run};
use crate::support::{Db, Shared, eventually, indexer, produce, soon};

/// Notes the rows that each call reads.
const METER: &str = "
    CREATE TABLE public.costs (function text, rows bigint);
    CREATE FUNCTION public.rows_so_far() RETURNS bigint RETURN (
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'respool'::regnamespace);
    ALTER FUNCTION respool.dispatch RENAME TO unmetered;
    CREATE FUNCTION respool.dispatch(_function text, _arguments jsonb, OUT _result text) LANGUAGE plpgsql AS $$
    DECLARE
        _before bigint := public.rows_so_far();
    BEGIN
        _result := respool.unmetered(_function, _arguments);
        INSERT INTO public.costs VALUES (concat_ws(' ', _function, _arguments ->> 'task'), public.rows_so_far() - _before);
    END $$;
    ALTER FUNCTION respool.next_batch RENAME TO unmetered_batch;
    CREATE FUNCTION respool.next_batch(text, text, text, integer, integer, uuid[], OUT _id uuid, OUT _has_more boolean)
    LANGUAGE plpgsql AS $$
    DECLARE
        _before bigint := public.rows_so_far();
    BEGIN
        SELECT * INTO _id, _has_more FROM respool.unmetered_batch($1, $2, $3, $4, $5, $6);
        INSERT INTO public.costs VALUES ('next_batch', public.rows_so_far() - _before);
    END $$";

/// Whatever the planner does with a small table is cheap.
const FEW_ROWS: i64 = 1500;

/// The calls of members and mirrors at their usual work, which go on all day.
const STEADY: [&str; 5] =
    ["claim", "commit_progress", "next_batch", "export_places", "import_places"];

/// The most rows that one call of each function has read.
type Costs = BTreeMap<String, i64>;

async fn take_costs(pair: &Pair) -> Costs {
    let mut costs = Costs::new();
    for db in [&pair.primary, &pair.standby] {
        let take = "WITH taken AS (DELETE FROM costs RETURNING *) SELECT function, max(rows) FROM taken GROUP BY 1";
        for row in db.sql().await.query(take, &[]).await.unwrap() {
            let most = costs.entry(row.get(0)).or_default();
            *most = row.get::<_, i64>(1).max(*most);
        }
    }
    costs
}

async fn analyze(pair: &Pair) {
    for db in [&pair.primary, &pair.standby] {
        run(&db.sql().await, "VACUUM ANALYZE").await;
    }
}

async fn handle(group: &Group<u64>, count: u64) {
    soon(group.consume_batches(100, async |_: Batch<u64>| Ok(())).max_messages(count))
        .await
        .unwrap();
}

async fn steady_work(pair: &Pair, group: &Group<u64>) {
    pair.orders.produce(&0).await.unwrap();
    handle(group, 1).await;
    let sql = pair.primary.sql().await;
    for _ in 0..2 {
        run(&sql, "CALL respool.lease_batch('orders', 'indexer', 'psql')").await;
    }
    run(&sql, "CALL respool.leave_group('orders', 'indexer', 'psql')").await;
    pair.mirror().await;
}

async fn an_operators_day(pair: &Pair, group: &Group<u64>) {
    let Pair { primary, standby, orders, .. } = pair;
    primary.client.upkeep().await.unwrap();
    primary.client.checkup().await.unwrap();
    orders.status().await.unwrap();
    group.status().await.unwrap();
    group.lag_curve(HOUR, 60).await.unwrap();
    group.history(10).await.unwrap();
    soon(group.rewind(Position::Earliest).await.unwrap().apply()).await.unwrap();
    soon(group.undo(None).await.unwrap().apply()).await.unwrap();

    let new = primary.client.stream::<u64>("orders-v2");
    new.register(StreamConfig::default()).await.unwrap();
    soon(orders.cutover().open("orders-v2").backfill()).await.unwrap();
    let plan = orders.cutover().move_group("indexer", Placement::Exact).await.unwrap();
    soon(plan.apply()).await.unwrap();
    let dead = new.group("indexer").dead_letters(DeadFilter::default());
    dead.page(None).await.unwrap();
    soon(dead.redrive().await.unwrap().apply()).await.unwrap();

    pair.mirror().await;
    apply(pair.unplanned().streams(["orders", "orders-v2"]).force()).await;
    pair.reconcile().await;
    standby.client.upkeep().await.unwrap();
}

/// Of steady work, and of all else.
async fn costs(
    server: &Shared,
    shares: u16,
    is_analyzed: bool,
    grow: impl AsyncFn(&Pair, &Group<u64>),
) -> [Costs; 2] {
    let new_db = async || Db::at(server.installed().await).await;
    let config = StreamConfig::default().shares(shares);
    let pair = Pair::between(new_db().await, new_db().await, config).await;
    decide(&pair.primary, None, exact(Restart::Early)).await;
    let config = GroupConfig::default().backoff(AT_ONCE).outage_after(0);
    let group = pair.group("indexer", config, None).await;
    steady_work(&pair, &group).await;
    analyze(&pair).await;
    grow(&pair, &group).await;
    for db in [&pair.primary, &pair.standby] {
        run(&db.sql().await, METER).await;
    }
    // This copies everything, and passes once over the index entries that have died.
    steady_work(&pair, &group).await;
    let mut at_first = take_costs(&pair).await;
    if is_analyzed {
        analyze(&pair).await;
    }
    // Plans vary among the three indexes of pending rows, and each has its own dead entries to
    // pass once. So one of three more rounds meets none. The others count as first ones.
    let mut steady = Costs::new();
    for _ in 0..3 {
        steady_work(&pair, &group).await;
        for (function, rows) in take_costs(&pair).await {
            let most = at_first.entry(function.clone()).or_default();
            *most = rows.max(*most);
            let least = steady.entry(function).or_insert(rows);
            *least = rows.min(*least);
        }
    }
    // A member in SQL does the upkeep when that is due.
    steady.retain(|function, _| !function.contains("upkeep"));
    an_operators_day(&pair, &group).await;
    let mut rest = take_costs(&pair).await;
    rest.extend(at_first.into_iter().map(|(function, rows)| (function + " at first", rows)));
    [steady, rest]
}

/// Ten times as much of something may cost a call ten times the rows, and steady work `steadily` times.
async fn check(steadily: i64, costs_at: impl AsyncFn(&Shared, u64, bool) -> [Costs; 2]) {
    // Another test's transaction, in any database, would keep dead index entries from being marked.
    let server = Shared::start();
    let mut too_dear = Vec::new();
    for is_analyzed in [false, true] {
        let small = costs_at(&server, 1, is_analyzed).await;
        let large = costs_at(&server, 10, is_analyzed).await;
        for function in STEADY {
            assert!(large[0].contains_key(function), "{function} is not among {:?}", large[0]);
        }
        for ((small, large), factor) in small.iter().zip(&large).zip([steadily, 10]) {
            for (function, &rows) in large {
                let before = small.get(function).copied().unwrap_or_default();
                if rows > before * factor * 3 / 2 + FEW_ROWS {
                    too_dear.push(format!(
                        "{function}, analyzed {is_analyzed}: {before} to {rows}, not {factor} times"
                    ));
                }
            }
        }
    }
    assert!(too_dear.is_empty(), "{too_dear:#?}");
}

/// Gives each of 300 messages, or ten times as many, the outcome that `handler` says.
async fn check_rows(delays: bool, handler: fn(&Delivery<u64>) -> Result<(), Failure>) {
    let grow = async |pair: &Pair, group: &Group<u64>, count: u64| {
        let numbers = Vec::from_iter(1..=count);
        let drafts = numbers.iter().map(|n| respool::Draft::new(n).key(n.to_string()));
        pair.orders.produce_batch(drafts).await.unwrap();
        let stop = CancellationToken::new();
        let member = group.consume(async |delivery| handler(&delivery)).concurrency(64);
        let all_tried = async {
            eventually(async || {
                let status = group.status().await.unwrap();
                status.unread == 0 && (delays || status.retrying == 0)
            })
            .await;
            stop.cancel();
        };
        tokio::join!(soon(member.until(stop.clone().cancelled_owned())), all_tried).0.unwrap();
    };
    check(1, async |server, times, is_analyzed| {
        costs(server, 8, is_analyzed, async |pair, group| grow(pair, group, 300 * times).await)
            .await
    })
    .await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_dead_letters() {
    check_rows(false, |n| if n.payload() % 2 == 0 { Err(Failure::give_up("no")) } else { Ok(()) })
        .await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_scattered_messages_that_wait() {
    check_rows(true, |n| if n.payload() % 2 == 0 { Err(Failure::delay(HOUR)) } else { Ok(()) })
        .await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_messages_that_succeeded_on_a_retry() {
    check_rows(false, |n| if n.attempt() == 1 { Err("again".into()) } else { Ok(()) }).await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_streams() {
    let grow = async |pair: &Pair, count: u64| {
        for n in 0..count {
            let stream = pair.primary.client.stream::<u64>(&format!("other-{n}"));
            stream.register(StreamConfig::default().retention(HOUR)).await.unwrap();
            produce(&stream, [n]).await;
        }
    };
    check(10, async |server, times, is_analyzed| {
        costs(server, 8, is_analyzed, async |pair, _| grow(pair, 10 * times).await).await
    })
    .await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_groups() {
    let grow = async |pair: &Pair, count: u64| {
        for n in 0..count {
            pair.group(&format!("other-{n}"), GroupConfig::default(), None).await;
        }
    };
    check(10, async |server, times, is_analyzed| {
        costs(server, 8, is_analyzed, async |pair, _| grow(pair, 6 * times).await).await
    })
    .await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_shares() {
    let fill = async |pair: &Pair, group: &Group<u64>| {
        produce(&pair.orders, 1..=100).await;
        handle(group, 100).await;
    };
    check(10, async |server, times, is_analyzed| {
        costs(server, 24 * times as u16, is_analyzed, fill).await
    })
    .await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_moves() {
    let grow = async |pair: &Pair, group: &Group<u64>, count: u64| {
        for n in 0..count {
            produce(&pair.orders, [n]).await;
            soon(group.skip(Position::Head).await.unwrap().apply()).await.unwrap();
        }
    };
    check(1, async |server, times, is_analyzed| {
        costs(server, 8, is_analyzed, async |pair, group| grow(pair, group, 10 * times).await).await
    })
    .await;
}

#[tokio::test]
#[ignore = "long"]
async fn with_delayed_messages() {
    let grow = async |pair: &Pair, count: u64| {
        let delayed = |n: u64| Draft::owned(n).key(n.to_string()).delay(HOUR);
        pair.orders.produce_batch((0..count).map(delayed)).await.unwrap();
    };
    check(1, async |server, times, is_analyzed| {
        costs(server, 8, is_analyzed, async |pair, _| grow(pair, 2000 * times).await).await
    })
    .await;
}

/// Messages of one key come first and stay in hand or wait, so every exchange has to get past them.
#[tokio::test]
#[ignore = "long"]
async fn with_jobs_that_wait_for_their_key() {
    let cost_with = async |waiting: u64, is_analyzed: bool| {
        let server = Shared::start();
        let db = Db::at(server.installed().await).await;
        let jobs = db.orders(StreamConfig::default().kind(StreamKind::Queue)).await;
        let (group, sql) =
            (indexer(&jobs, GroupConfig::default().lease(HOUR)).await, db.sql().await);
        run(&sql, "VACUUM ANALYZE").await;
        let numbers = Vec::from_iter(1..=waiting);
        jobs.produce_batch(numbers.iter().map(|n| respool::Draft::new(n).key("slow")))
            .await
            .unwrap();
        run(&sql, "CALL respool.lease_batch('orders', 'indexer', 'slow', 1)").await;
        let work = async || {
            produce(&jobs, 1..=20).await;
            soon(group.consume(async |_| Ok(())).max_messages(20)).await.unwrap();
        };
        work().await;
        if is_analyzed {
            run(&sql, "VACUUM ANALYZE").await;
        }
        run(&sql, METER).await;
        work().await;
        number(&sql, "SELECT max(rows) FROM costs WHERE function IN ('exchange_jobs', 'swap_job')")
            .await
    };
    for is_analyzed in [false, true] {
        let (few, many) = (cost_with(500, is_analyzed).await, cost_with(5000, is_analyzed).await);
        assert!(many < few + FEW_ROWS.unsigned_abs(), "analyzed {is_analyzed}: {few} to {many}");
    }
}

#[tokio::test]
#[ignore = "long"]
async fn the_doctor_and_upkeep_work_at_five_thousand_streams() {
    let db = Db::new().await;
    db.orders(StreamConfig::default().retention(HOUR)).await;
    let more = "SET enable_seqscan = off; SET jit = off;
        SELECT respool.register_stream('other-' || n, to_jsonb(s)) FROM respool.streams s, generate_series(2, 5000) n";
    run(&db.sql().await, more).await;
    soon(db.client.upkeep()).await.unwrap();
    let checkup = soon(db.client.checkup()).await.unwrap();
    assert_eq!(checkup.streams.len(), 5000);
}
