//! Members: every message reaches a handler in its key's order, whatever fails.

mod batches;
mod bounds;
mod dead_letters;
mod fencing;
mod handlers;
mod jobs;
mod large;
mod meters;
mod orderings;
mod outages;
mod outcomes;
mod random;
mod reading;
mod rebalancing;
mod settings;
mod slow_calls;
mod streaks;
mod traces;
mod transactions;
mod until;

use std::collections::HashMap;
use std::time::Duration;

use respool::{
    Consume, Consumed, DeadFilter, DeadLetter, Draft, Group, GroupConfig, GroupStatus, Stream,
    StreamConfig,
};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::support::{Db, eventually, indexer, produce, soon};

const MILLISECOND: Duration = Duration::from_millis(1);
/// Outlasts every test.
const HOUR: Duration = Duration::from_secs(3600);

/// Retries come at once.
fn quick() -> GroupConfig {
    GroupConfig::default().backoff(MILLISECOND).max_backoff(5 * MILLISECOND)
}

/// A new group on a stream of the numbers 1 to `count`, each of which is also its message's id.
async fn backlog(count: u64, config: GroupConfig) -> (Db, Stream<u64>, Group<u64>) {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    if count > 0 {
        produce(&orders, 1..=count).await;
    }
    let group = indexer(&orders, config).await;
    (db, orders, group)
}

async fn produce_keyed(stream: &Stream<u64>, key: &str, numbers: impl IntoIterator<Item = u64>) {
    let numbers: Vec<_> = numbers.into_iter().collect();
    stream.produce_batch(numbers.iter().map(|n| Draft::new(n).key(key))).await.unwrap();
}

fn up_to(last: u64) -> Vec<u64> {
    (1..=last).collect()
}

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

/// For numbers whose key is their remainder by `keys`.
fn assert_key_order(numbers: &[u64], keys: u64) {
    let mut latest = HashMap::new();
    for &n in numbers {
        let before = latest.insert(n % keys, n);
        assert!(before < Some(n), "{n} came after {before:?}");
    }
}

/// The first status for which `holds` is true.
async fn status_when<T>(group: &Group<T>, holds: impl Fn(&GroupStatus) -> bool) -> GroupStatus {
    let mut found = None;
    eventually(async || {
        found = Some(group.status().await.unwrap()).filter(&holds);
        found.is_some()
    })
    .await;
    found.unwrap()
}

/// Waits until the members, oldest first, hold so many shares each.
async fn divided(group: &Group<u64>, expected: &[usize]) {
    status_when(group, |status| {
        status.members.iter().map(|member| member.shares.len()).eq(expected.iter().copied())
    })
    .await;
}

async fn dead_letters<T>(group: &Group<T>) -> Vec<DeadLetter> {
    group.dead_letters(DeadFilter::default()).page(None).await.unwrap()
}

async fn dead_ids<T>(group: &Group<T>) -> Vec<u64> {
    dead_letters(group).await.iter().map(|letter| letter.message.id().get()).collect()
}

/// The answer to a query for one `bigint`.
async fn number(sql: &tokio_postgres::Client, query: &str) -> i64 {
    sql.query_one(query, &[]).await.unwrap().get(0)
}

/// Numbers, in the order in which handlers noted them.
#[derive(Clone, Default)]
struct Seen(watch::Sender<Vec<u64>>);

impl Seen {
    fn note(&self, n: u64) {
        self.0.send_modify(|seen| seen.push(n));
    }

    fn all(&self) -> Vec<u64> {
        self.0.borrow().clone()
    }

    fn times(&self, n: u64) -> usize {
        self.0.borrow().iter().filter(|&&seen| seen == n).count()
    }

    async fn reaches(&self, count: usize) {
        soon(self.0.subscribe().wait_for(|seen| seen.len() >= count)).await.unwrap();
    }

    /// A member that notes every message and succeeds.
    fn member(&self, group: &Group<u64>) -> Consume<'static> {
        let seen = self.clone();
        group.consume(move |n| {
            seen.note(**n);
            async { Ok(()) }
        })
    }
}

/// Shut at first, and open for good once opened.
#[derive(Clone, Default)]
struct Gate(CancellationToken);

impl Gate {
    fn open(&self) {
        self.0.cancel();
    }

    fn is_open(&self) -> bool {
        self.0.is_cancelled()
    }

    async fn opened(&self) {
        soon(self.0.cancelled()).await;
    }
}

/// A member in a task of its own.
struct Running {
    stop: CancellationToken,
    task: JoinHandle<respool::Result<Consumed>>,
}

impl Running {
    fn start(member: Consume<'static>) -> Self {
        let stop = CancellationToken::new();
        let task = tokio::spawn(member.until(stop.clone().cancelled_owned()).into_future());
        Self { stop, task }
    }

    async fn stop(self) -> Consumed {
        self.stop.cancel();
        soon(self.task).await.unwrap().unwrap()
    }
}

/// Runs `member` for as long as `script` takes, in this task, so that both can borrow.
async fn beside<R>(member: Consume<'_>, script: impl Future<Output = R>) -> (Consumed, R) {
    let (stop, script) = (CancellationToken::new(), Box::pin(script));
    let member = async {
        let consumed = member.until(stop.clone().cancelled_owned()).await.unwrap();
        assert!(stop.is_cancelled(), "the member ended by itself");
        consumed
    };
    let script = async {
        let _stop = stop.drop_guard_ref();
        script.await
    };
    soon(async { tokio::join!(member, script) }).await
}
