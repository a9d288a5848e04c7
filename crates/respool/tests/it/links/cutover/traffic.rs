//! A whole cut-over under traffic, with live members on both streams.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use respool::{Code, Consumed, Delivery, Draft, GroupConfig, Placement, Stream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::fixture::{Scene, UP, numbers, shares};
use crate::support::{eventually, produce, soon};

const GROUPS: [&str; 3] = ["billing", "mailer", "search"];
const HISTORY: u64 = 4000;
/// Writer N's payloads begin at N times this.
const PER_WRITER: u64 = 1_000_000;

type Log = Arc<Mutex<Vec<(String, u64)>>>;
type Task<T> = AbortOnDropHandle<T>;

#[derive(Default)]
struct Orders {
    use_old: AtomicBool,
    use_new: AtomicBool,
    stop: AtomicBool,
}

/// Produces until told to stop, changing names at random, and returns what it has committed.
async fn write(scene: Arc<Scene>, writer: u64, lift: u64, orders: Arc<Orders>) -> Vec<u64> {
    let (sql, mut random) = (scene.db.sql().await, fastrand::Rng::with_seed(writer));
    let (mut committed, mut next) = (Vec::new(), writer * PER_WRITER);
    let key = |n: u64| format!("{writer}-{}", n % 11);
    while !orders.stop.load(SeqCst) {
        let is_new = orders.use_new.load(SeqCst) && (!orders.use_old.load(SeqCst) || random.bool());
        let (stream, lift) = if is_new { (&scene.new, lift) } else { (&scene.old, 0) };
        let batch: Vec<_> = (next..next + random.u64(1..8)).collect();
        next += batch.len() as u64;
        let is_committed = if writer.is_multiple_of(2) {
            let lifted: Vec<_> = batch.iter().map(|n| n + lift).collect();
            let drafts = lifted.iter().map(|n| Draft::new(n).key(key(n - lift)));
            let outcome = stream.produce_batch(drafts).await;
            outcome.map_err(|error| assert_eq!(error.code(), Code::StreamReplaced)).is_ok()
        } else {
            let name = stream.name();
            let call =
                |n| format!("SELECT respool.produce('{name}', '{}', '{}');", n + lift, key(n));
            let calls: String = batch.iter().copied().map(call).collect();
            let outcome = sql.batch_execute(&format!("BEGIN; {calls}")).await;
            let is_named = |error| assert!(format!("{error:?}").contains("replaced"), "{error:?}");
            let commits = outcome.map_err(is_named).is_ok() && random.u8(..8) > 0;
            sql.batch_execute(if commits { "COMMIT" } else { "ROLLBACK" }).await.unwrap();
            commits
        };
        committed.extend(batch.into_iter().filter(|_| is_committed));
        // Paces the load; nothing waits on it.
        tokio::time::sleep(Duration::from_millis(60)).await;
    }
    committed
}

async fn member(
    stream: &Stream<u64>,
    (group, log): (&str, &Log),
    lift: u64,
    end: &CancellationToken,
) -> Task<respool::Result<Consumed>> {
    let (group, log) = (stream.group(group), Arc::clone(log));
    group.register(GroupConfig::default()).await.unwrap();
    let handler = move |order: Delivery<u64>| {
        log.lock().unwrap().push((order.key().unwrap().to_owned(), order.payload() - lift));
        async { Ok(()) }
    };
    let member = group.consume(handler).concurrency(4).until(end.clone().cancelled_owned());
    Task::new(tokio::spawn(member.into_future()))
}

struct Operator<'a> {
    scene: &'a Scene,
    is_killed: bool,
    kills: u64,
}

impl Operator<'_> {
    /// Runs a step. If it is to be killed, each run gets a little further than the last.
    /// `done` is the error by which a later run says that an earlier one got through.
    async fn run<T>(&mut self, done: Option<Code>, step: impl AsyncFn() -> respool::Result<T>) {
        for polls in (if self.is_killed { 1 } else { u64::MAX / 2 }..).step_by(5) {
            let (mut left, mut run) = (polls, Box::pin(step()));
            let outcome = soon(std::future::poll_fn(|context| {
                left -= 1;
                match run.as_mut().poll(context) {
                    Poll::Pending if left > 0 => Poll::Pending,
                    Poll::Pending => Poll::Ready(None),
                    Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
                }
            }))
            .await;
            drop(run);
            // Stands in for the ten seconds after which a dead operator's stop lapses.
            let lapse =
                "UPDATE respool.groups SET stop_expires_at = now() WHERE stop_token IS NOT NULL";
            self.scene.execute(lapse).await;
            match outcome {
                None => self.kills += 1,
                Some(Ok(_)) => return,
                Some(Err(error)) if self.is_killed && Some(error.code()) == done => return,
                // A killed run's last statement can still be on its way.
                Some(Err(error)) => assert!(
                    self.is_killed
                        && matches!(error.code(), Code::MoveInProgress | Code::PlanStale),
                    "{error:?}"
                ),
            }
        }
    }

    async fn shift(&mut self, group: &str, is_back: bool) {
        let cutover = &self.scene.cutover;
        let verb = if is_back { respool::Cutover::move_back } else { respool::Cutover::move_group };
        self.run(Some(Code::GroupMoved), async || {
            let applied = verb(cutover, group, Placement::Exact).await?.apply().await?;
            assert_eq!((applied.record().impact.repeat, applied.record().impact.skip), (0, 0));
            Ok(())
        })
        .await;
    }
}

async fn goes_on(log: &Log) {
    let before = log.lock().unwrap().len();
    eventually(async || log.lock().unwrap().len() > before + 20).await;
}

async fn replace(lift: u64, is_killed: bool) {
    let scene = Arc::new(Scene::with(shares(4), shares(16)).await);
    let (orders, end) = (Arc::new(Orders::default()), CancellationToken::new());
    let (logs, cutover): ([Log; 3], _) = (Default::default(), &scene.cutover);
    let mut operator = Operator { scene: &scene, is_killed, kills: 0 };
    for first in (0..HISTORY).step_by(2000) {
        produce(&scene.old, first..first + 2000).await;
    }
    let (mut on_old, mut on_new) = (Vec::new(), Vec::new());
    for group in GROUPS.into_iter().zip(&logs).cycle().take(6) {
        on_old.push(member(&scene.old, group, 0, &end).await);
    }
    orders.use_old.store(true, SeqCst);
    let spawn = |n| Task::new(tokio::spawn(write(scene.clone(), n, lift, orders.clone())));
    let writers = [1, 2, 3, 4].map(spawn);

    let open = || cutover.open("orders-v2").backfill();
    let open = || if lift > 0 { open().convert("up").convert_back("down") } else { open() };
    operator.run(None, async || open().await).await;
    orders.use_new.store(true, SeqCst);
    for group in GROUPS.into_iter().zip(&logs).cycle().take(6) {
        on_new.push(member(&scene.new, group, lift, &end).await);
    }
    for (group, log) in GROUPS.into_iter().zip(&logs) {
        operator.shift(group, false).await;
        goes_on(log).await;
    }
    for left in on_old {
        let error = soon(left).await.unwrap().unwrap_err();
        assert!(error.code() == Code::GroupMoved && error.cause().contains("orders-v2"), "{error}");
    }

    operator.shift(GROUPS[0], true).await;
    let returned = member(&scene.old, (GROUPS[0], &logs[0]), 0, &end).await;
    goes_on(&logs[0]).await;
    operator.shift(GROUPS[0], false).await;
    assert_eq!(soon(returned).await.unwrap().unwrap_err().code(), Code::GroupMoved);

    // Writers still try the old name, and each of their messages is either refused or kept.
    let close = async || cutover.close().force().quiet(Duration::ZERO).await;
    operator.run(None, close).await;
    goes_on(&logs[0]).await;
    operator.run(None, async || cutover.reopen().await).await;
    goes_on(&logs[0]).await;
    operator.run(None, close).await;
    orders.use_old.store(false, SeqCst);
    let in_old = numbers(&scene.old).await;
    operator.run(None, async || cutover.retire().await).await;
    goes_on(&logs[0]).await;

    orders.stop.store(true, SeqCst);
    let mut committed: Vec<_> = (0..HISTORY).collect();
    for writer in writers {
        committed.extend(soon(writer).await.unwrap());
    }
    for group in GROUPS {
        eventually(async || scene.new.group(group).status().await.unwrap().is_idle()).await;
    }
    end.cancel();
    for member in on_new {
        soon(member).await.unwrap().unwrap();
    }
    let in_new: Vec<_> = numbers(&scene.new).await.iter().map(|n| n - lift).collect();
    assert!(in_new.starts_with(&in_old), "the streams differ");
    for log in logs {
        let (log, mut latest) = (log.lock().unwrap(), HashMap::new());
        for (key, n) in log.iter() {
            assert!(latest.insert(key, n) < Some(n), "{n} is out of order, or a repeat");
        }
        let mut handled: Vec<_> = log.iter().map(|&(_, n)| n).collect();
        handled.sort_unstable();
        assert!(handled == committed, "{} of {} handled", handled.len(), committed.len());
    }
    assert_eq!(operator.kills > 0, is_killed);
    println!("{} messages for each group, {} kills", committed.len(), operator.kills);
}

#[tokio::test]
#[ignore = "long"]
async fn each_group_handles_each_message_once_and_in_key_order() {
    replace(0, false).await;
}

#[tokio::test]
#[ignore = "long"]
async fn that_holds_with_a_conversion() {
    replace(UP, false).await;
}

#[tokio::test]
#[ignore = "long"]
async fn that_holds_with_the_operator_killed_all_through_each_step() {
    replace(UP, true).await;
}

#[tokio::test]
async fn an_abort_that_is_killed_can_be_run_again() {
    let scene = Scene::opened(10).await;
    let mut operator = Operator { scene: &scene, is_killed: true, kills: 0 };
    operator.run(Some(Code::NoWindow), async || scene.cutover.abort().await).await;
    assert!(operator.kills > 1);
    produce(&scene.old, [11]).await;
    assert_eq!((numbers(&scene.old).await.len(), numbers(&scene.new).await.len()), (11, 10));
}
