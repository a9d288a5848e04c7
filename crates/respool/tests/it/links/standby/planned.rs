//! A planned failover: the seal lets nothing slip, so nothing repeats and nothing is skipped.

use std::time::Duration;

use respool::{ApplyFailover, Code, GroupConfig, Restart, Step, StreamRole};
use tokio::sync::watch;
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;

use super::fixture::{
    Member, Pair, Running, apply, decide, landing, numbers, one_way, policy, refused, run_mirror,
    sorted, stored, try_apply, until_idle,
};
use super::traffic::Traffic;
use crate::support::{eventually, payloads, produce, soon};

/// Applies the failover, and runs `then` once it waits for somebody.
async fn when_it_waits(failover: ApplyFailover, then: impl Future<Output = ()>) {
    let (sender, mut waits) = watch::channel(false);
    let failover = failover.on_step(move |step| {
        sender.send_modify(|waits| *waits |= matches!(step, Step::WaitingFor(_)));
    });
    let script = async {
        waits.wait_for(|&waits| waits).await.expect("it did not wait");
        then.await;
    };
    soon(async { tokio::join!(failover.into_future(), script) }).await.0.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn a_failover_and_a_failback_under_traffic_repeat_nothing_and_skip_nothing() {
    let mut pair = Pair::new().await;
    pair.group("early", GroupConfig::default(), policy(Restart::Early)).await;
    pair.group("mailer", one_way(), None).await;
    pair.group("ticker", GroupConfig::default(), policy(Restart::Newest)).await;
    pair.mirror().await;
    let mirrors =
        [run_mirror(&pair.primary, &pair.standby), run_mirror(&pair.standby, &pair.primary)];
    let orders = pair.service().await.stream("orders");
    let names = ["early", "early", "mailer", "ticker"];
    let members = names.map(|name| Member::start(&orders.group(name)));
    let mut traffic = Traffic::default();
    traffic.add_rust(&orders);
    traffic.add_sql(&pair, "READ COMMITTED").await;
    traffic.add_sql(&pair, "REPEATABLE READ").await;

    for _ in 0..2 {
        traffic.flows(300).await;
        let report = apply(pair.planned()).await;
        assert_eq!(report.groups.len(), 3);
        for impact in report.groups.iter().map(|group| &group.plan.impact) {
            assert_eq!((impact.repeat, impact.skip, impact.uncertain.unwrap().max), (0, 0, 0));
        }
        pair = pair.reversed();
        eventually(async || pair.copy.status().await.unwrap().role == StreamRole::Standby).await;
    }
    traffic.flows(300).await;
    let (acknowledged, failures) = traffic.stop().await;
    println!("{} acknowledged, {failures} failed calls", acknowledged.len());
    assert_eq!(failures, 0);
    assert_eq!(sorted(stored(&pair.orders).await), acknowledged);

    let mut seen = Vec::new();
    for name in names {
        until_idle(&pair.orders.group(name)).await;
    }
    for member in members {
        seen.push(payloads(&member.stop().await));
    }
    for group in [seen[..2].concat(), seen[2].clone(), seen[3].clone()] {
        assert_eq!(sorted(group), acknowledged);
    }
    for mirror in mirrors {
        mirror.stop().await.unwrap();
    }
}

#[tokio::test]
async fn an_open_producing_transaction_is_waited_for_and_copied() {
    let pair = Pair::new().await;
    pair.mirror().await;
    let sql = pair.primary.sql().await;
    sql.batch_execute("BEGIN; SELECT respool.produce('orders', '1')").await.unwrap();

    when_it_waits(pair.planned().await.unwrap().apply(), async {
        let error = refused(pair.orders.produce(&2).await, Code::StreamMoved);
        assert!(error.cause().contains(&pair.standby.client.database()), "{error}");
        sql.batch_execute("COMMIT").await.unwrap();
    })
    .await;
    assert_eq!(stored(&pair.copy).await, [1]);
}

#[tokio::test]
async fn a_transaction_that_stays_open_is_named_and_the_primary_goes_on() {
    let pair = Pair::new().await;
    pair.mirror().await;
    let sql = pair.primary.sql().await;
    let script = "SET application_name = checkout; BEGIN; SELECT respool.produce('orders', '1')";
    sql.batch_execute(script).await.unwrap();

    let failover = pair.planned().await.unwrap().apply().wait(Duration::ZERO);
    let error = refused(soon(failover).await, Code::ProducersHoldOn);
    assert!(error.cause().contains("checkout"), "{error}");
    sql.batch_execute("COMMIT").await.unwrap();
    produce(&pair.orders, [2]).await;
    assert_eq!(stored(&pair.orders).await, [1, 2]);
    assert_eq!(pair.copy.status().await.unwrap().role, StreamRole::Standby);
}

#[tokio::test]
async fn a_transaction_from_before_the_seal_cannot_produce_after_it() {
    let pair = Pair::new().await;
    pair.mirror().await;
    let mut open = Vec::new();
    for isolation in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let sql = pair.primary.sql().await;
        let script = format!("BEGIN ISOLATION LEVEL {isolation}; TABLE respool.streams");
        sql.batch_execute(&script).await.unwrap();
        open.push(sql);
    }
    apply(pair.planned()).await;

    let old_snapshot = SqlState::T_R_SERIALIZATION_FAILURE;
    for (sql, code) in open.iter().zip(["RS000", old_snapshot.code(), old_snapshot.code()]) {
        let error = sql.batch_execute("SELECT respool.produce('orders', '1')").await.unwrap_err();
        assert_eq!(error.code().unwrap().code(), code);
    }
}

#[tokio::test]
async fn what_a_member_has_in_hand_at_the_seal_is_committed_and_carried() {
    let pair = Pair::new().await;
    let group = pair.indexer().await;
    produce(&pair.orders, [1]).await;
    pair.mirror().await;
    let (holds, may_finish) = (CancellationToken::new(), CancellationToken::new());
    let context = (holds.clone(), may_finish.clone(), pair.orders.clone());
    let member = group.consume(move |_| {
        let (holds, may_finish, orders) = context.clone();
        async move {
            holds.cancel();
            may_finish.cancelled().await;
            orders.produce(&2).await?;
            Ok(())
        }
    });
    let member = Running::start(|_| member.max_messages(1).into_future());
    soon(holds.cancelled()).await;

    when_it_waits(pair.planned().await.unwrap().apply(), async { may_finish.cancel() }).await;
    assert_eq!(member.end().await.unwrap().handled, 1);
    assert_eq!(pair.arrivals("indexer").await, [2]);
}

#[tokio::test]
async fn of_two_operators_at_once_one_finishes_the_failover() {
    for is_planned in [true, false] {
        let pair = Pair::new().await;
        decide(&pair.primary, None, policy(Restart::Early)).await;
        for name in ["a", "b", "c"] {
            pair.group(name, GroupConfig::default(), None).await;
        }
        produce(&pair.orders, 1..=10).await;
        pair.mirror().await;

        let run = || try_apply(if is_planned { pair.planned() } else { pair.unplanned() });
        let (first, second) = tokio::join!(run(), run());
        assert!(first.is_ok() || second.is_ok(), "{first:?} {second:?}");
        assert!(is_planned || (first.is_ok() && second.is_ok()), "{first:?} {second:?}");
        assert_eq!(pair.copy.status().await.unwrap().term, 1);
        for name in ["a", "b", "c"] {
            assert_eq!(pair.copy.group(name).history(10).await.unwrap().len(), 1);
            assert_eq!(pair.arrivals(name).await, numbers(1..=10));
        }
    }
}

#[tokio::test]
async fn a_group_made_since_the_last_copy_comes_along() {
    let pair = Pair::new().await;
    pair.mirror().await;
    pair.group("late", one_way(), None).await;
    produce(&pair.orders, 1..=3).await;

    assert!(landing(&apply(pair.planned()).await, "late").applied);
    assert_eq!(pair.arrivals("late").await, [1, 2, 3]);
    assert!(!apply(pair.planned()).await.applied);
}
