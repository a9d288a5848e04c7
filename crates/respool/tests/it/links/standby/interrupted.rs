//! A failover that dies at any step is finished by running it again, or called off.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use futures_util::future::join_all;
use respool::{Code, Failover, GroupConfig, PolicyEntry, Restart, StreamConfig, StreamRole};

use super::fixture::{Pair, apply, exact, handle, numbers, refused, stored, try_apply};
use crate::support::{consume_all, eventually, payloads, produce, soon};

const PLANNED_STEPS: usize = 12;
const UNPLANNED_STEPS: usize = 8;
/// The steps of a planned failover before `Promoted`, the last of which is `Drained`.
const STEPS_TO_DRAIN: usize = 5;

/// Drops the failover at its `steps`th step, by unwinding from there.
async fn interrupt(failover: Failover, steps: usize) {
    let count = AtomicUsize::new(1);
    let run = failover.await.unwrap().apply().on_step(move |_| {
        if count.fetch_add(1, Ordering::Relaxed) == steps {
            resume_unwind(Box::new(()));
        }
    });
    let ended = soon(AssertUnwindSafe(run.into_future()).catch_unwind()).await;
    assert!(ended.as_ref().is_err_and(|cause| cause.is::<()>()), "no step {steps}: {ended:?}");
}

/// A stream for each step, with 10 messages of which its group has handled 4. They run side by
/// side, since a stop that was left behind takes a while to lapse.
async fn streams(count: usize) -> (Pair, Vec<(usize, String)>) {
    let pair = Pair::new().await;
    let cases: Vec<_> = (1..=count).map(|step| (step, format!("step-{step}"))).collect();
    for (_, name) in &cases {
        let stream = pair.primary.client.stream(name);
        stream.register(StreamConfig::default().shares(2)).await.unwrap();
        stream.group("indexer").register(GroupConfig::default()).await.unwrap();
        let entry = PolicyEntry::new(name, None, exact(Restart::Early));
        pair.primary.client.set_policies([entry]).await.unwrap();
        produce(&stream, 1..=10).await;
        handle(&stream.group("indexer"), 4).await;
    }
    pair.mirror().await;
    (pair, cases)
}

async fn finishes(count: usize, failover: fn(&Pair) -> Failover, old_role: StreamRole) {
    let (pair, cases) = streams(count).await;
    join_all(cases.iter().map(async |(step, name)| {
        interrupt(failover(&pair).streams([name]), *step).await;
        apply(failover(&pair).streams([name])).await;

        let stream = pair.standby.client.stream(name);
        produce(&stream, [11]).await;
        let group = stream.group("indexer");
        assert_eq!(payloads(&consume_all(&group).await), numbers(5..=11), "{name}");
        assert_eq!(group.history(10).await.unwrap().len(), 1, "{name}");
        assert_eq!(pair.primary.client.stream::<u64>(name).status().await.unwrap().role, old_role);
    }))
    .await;
}

#[tokio::test]
#[ignore = "long"]
async fn a_planned_failover_is_finished_from_every_step() {
    finishes(PLANNED_STEPS, Pair::planned, StreamRole::Former).await;
}

#[tokio::test]
#[ignore = "long"]
async fn an_unplanned_failover_is_finished_from_every_step() {
    finishes(UNPLANNED_STEPS, Pair::unplanned, StreamRole::Primary).await;
}

#[tokio::test]
#[ignore = "long"]
async fn a_planned_failover_is_called_off_from_every_step_before_the_promotion() {
    let (pair, cases) = streams(STEPS_TO_DRAIN).await;
    join_all(cases.iter().map(async |(step, name)| {
        interrupt(pair.planned().streams([name]), *step).await;
        pair.planned().streams([name]).abort().await.unwrap();

        let stream = pair.primary.client.stream(name);
        produce(&stream, [11]).await;
        assert_eq!(payloads(&consume_all(&stream.group("indexer")).await), numbers(5..=11));
    }))
    .await;
    assert_eq!(pair.mirror().await, cases.len() as u64);
}

#[tokio::test]
async fn a_failover_cannot_be_called_off_once_the_standby_is_promoted() {
    let (pair, cases) = streams(1).await;
    let name = &cases[0].1;
    interrupt(pair.planned().streams([name]), STEPS_TO_DRAIN).await;
    apply(pair.unplanned().streams([name])).await;

    refused(pair.planned().abort().await, Code::StreamMoved);
    refused(pair.primary.client.stream(name).produce(&11).await, Code::StreamMoved);
    pair.reconcile().await;
    refused(pair.planned().streams([name]).abort().await, Code::StreamMoved);
}

#[tokio::test]
async fn a_slow_call_off_does_not_open_a_stream_that_a_later_failover_has_taken() {
    let pair = Pair::new().await;
    produce(&pair.orders, [1]).await;
    pair.mirror().await;
    interrupt(pair.planned(), STEPS_TO_DRAIN).await;
    assert_eq!(pair.orders.status().await.unwrap().role, StreamRole::Sealed);

    // The call-off is held between its word to the standby and its word to the primary, whose one
    // connection another call has taken.
    let slow = respool::Client::builder().max_connections(1).upkeep_every(None);
    let slow = slow.connect(&pair.primary.url).await.unwrap();
    let (here, there) = (pair.primary.sql().await, pair.standby.sql().await);
    let is_blocked = async |sql: &tokio_postgres::Client| {
        let waiting = "SELECT FROM pg_locks WHERE NOT granted
                       AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        eventually(async || !sql.query(waiting, &[]).await.unwrap().is_empty()).await;
    };
    there.batch_execute("BEGIN; SELECT respool.lock_stream('orders')").await.unwrap();
    here.batch_execute("BEGIN; LOCK respool.policies").await.unwrap();
    let call_off = pair.standby.client.planned_failover(&slow).abort();
    let script = async {
        is_blocked(&there).await;
        let rival = async {
            is_blocked(&here).await;
            there.batch_execute("COMMIT").await.unwrap();
            let cleared = "SELECT FROM respool.standbys WHERE handover IS NULL";
            eventually(async || !there.query(cleared, &[]).await.unwrap().is_empty()).await;
            // A later failover seals anew, as this does, before it drains and promotes.
            here.batch_execute(
                "SELECT respool.step_aside(name, uid, term + 1, 'sealed', moved_to, '[]')
                 FROM respool.copies; COMMIT",
            )
            .await
            .unwrap();
        };
        tokio::join!(slow.policies(), rival).0.unwrap();
    };
    refused(soon(async { tokio::join!(call_off, script) }).await.0, Code::PlanStale);

    refused(pair.orders.produce(&2).await, Code::StreamMoved);
    try_apply(pair.planned()).await.unwrap();
    assert_eq!(stored(&pair.copy).await, [1]);
}
