//! A group on a stream whose payloads equal their ids.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use respool::{
    Consumed, DeadFilter, Delivery, Effects, Failure, Group, GroupConfig, Impact, MessageId, Move,
    Position, Propose, Step, Stream, StreamConfig,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Db, consume_all, eventually, indexer, payloads, produce, soon};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) struct Scene {
    pub(crate) db: Db,
    pub(crate) sql: tokio_postgres::Client,
    pub(crate) orders: Stream<u64>,
    pub(crate) group: Group<u64>,
}

impl Scene {
    /// Messages 1 to `count` on 8 shares, none of them read.
    pub(crate) async fn new(count: u64) -> Self {
        Self::with(count, StreamConfig::default(), GroupConfig::default()).await
    }

    /// The same, with all of them handled.
    pub(crate) async fn caught_up(count: u64) -> Self {
        let scene = Self::new(count).await;
        scene.rest().await;
        scene
    }

    pub(crate) async fn with(count: u64, stream: StreamConfig, group: GroupConfig) -> Self {
        let db = Db::new().await;
        let orders = db.orders(stream).await;
        produce(&orders, 1..=count).await;
        let group = indexer(&orders, group).await;
        Self { sql: db.sql().await, db, orders, group }
    }

    /// Handles all that is left, and returns it.
    pub(crate) async fn rest(&self) -> Vec<u64> {
        payloads(&consume_all(&self.group).await)
    }

    /// Runs a member until `count` messages have succeeded, and returns every delivery.
    pub(crate) async fn handle_with(
        &self,
        count: u64,
        outcome: impl Fn(u64) -> Result<(), Failure> + Send + Sync,
    ) -> Vec<Delivery<u64>> {
        let seen = Mutex::new(Vec::new());
        let handler = |delivery: Delivery<u64>| {
            let outcome = outcome(*delivery.payload());
            seen.lock().unwrap().push(delivery);
            async { outcome }
        };
        soon(self.group.consume(handler).max_messages(count)).await.unwrap();
        seen.into_inner().unwrap()
    }

    pub(crate) async fn handle(&self, count: u64) -> Vec<Delivery<u64>> {
        self.handle_with(count, |_| Ok(())).await
    }

    /// Ends the wait of every message that awaits a retry.
    pub(crate) async fn make_retries_due(&self) {
        self.execute("UPDATE respool.deliveries SET due_at = NULL").await;
    }

    pub(crate) async fn dead(&self) -> Vec<u64> {
        let letters = self.group.dead_letters(DeadFilter::default()).page(None).await.unwrap();
        letters.iter().map(|letter| letter.message.id().get()).collect()
    }

    pub(crate) async fn redrive(&self) -> u64 {
        let plan = self.group.dead_letters(DeadFilter::default()).redrive().await.unwrap();
        plan.apply().await.unwrap()
    }

    pub(crate) async fn positions(&self) -> Vec<u64> {
        let status = self.group.status().await.unwrap();
        status.shares.iter().map(|share| share.position.get()).collect()
    }

    pub(crate) async fn history(&self) -> Vec<Move> {
        self.group.history(u32::MAX).await.unwrap()
    }

    pub(crate) async fn now(&self) -> Timestamp {
        self.sql.query_one("SELECT clock_timestamp()", &[]).await.unwrap().get(0)
    }

    pub(crate) async fn execute(&self, sql: &str) {
        self.sql.batch_execute(sql).await.unwrap();
    }

    /// Lets retention remove all that nothing holds, and returns the oldest retained id.
    pub(crate) async fn expire(&self) -> u64 {
        let age = Duration::from_millis(1);
        let _ = self.orders.configure(|config| config.retention(age)).await.unwrap();
        let due = self.now().await + age;
        eventually(async || self.now().await > due).await;
        let report = self.db.client.upkeep().await.unwrap();
        assert!(report.problems.is_empty(), "{report:?}");
        self.orders.status().await.unwrap().earliest.get()
    }
}

pub(crate) fn one_way() -> GroupConfig {
    GroupConfig::default().effects(Effects::OneWay).start(Position::Earliest)
}

/// A failed message waits until the test says otherwise, and holds no other up.
pub(crate) fn slow_retries(config: GroupConfig) -> GroupConfig {
    config.backoff(HOUR).max_backoff(HOUR).ordering(respool::Ordering::None)
}

pub(crate) fn failing(ids: &[u64]) -> impl Fn(u64) -> Result<(), Failure> + Send + Sync {
    move |id| if ids.contains(&id) { Err("broken".into()) } else { Ok(()) }
}

pub(crate) fn giving_up(ids: &[u64]) -> impl Fn(u64) -> Result<(), Failure> + Send + Sync {
    move |id| if ids.contains(&id) { Err(Failure::give_up("hopeless")) } else { Ok(()) }
}

/// Plans and applies, and checks that the record says what the preview said.
pub(crate) async fn apply(propose: Propose) -> Move {
    let plan = propose.await.unwrap();
    let previewed = plan.preview().impact.clone();
    let record = soon(plan.apply()).await.unwrap().record().clone();
    assert_eq!(record.impact, previewed);
    record
}

pub(crate) async fn preview(propose: Propose) -> Impact {
    propose.await.unwrap().preview().impact.clone()
}

pub(crate) async fn notes(propose: Propose) -> String {
    propose.await.unwrap().preview().notes.join("\n")
}

/// Repeat, skip and recovered.
pub(crate) fn counts(impact: &Impact) -> (u64, u64, u64) {
    (impact.repeat, impact.skip, impact.recovered)
}

pub(crate) fn span(impact: &Impact) -> Option<(u64, u64)> {
    impact.first_id.map(MessageId::get).zip(impact.last_id.map(MessageId::get))
}

pub(crate) fn all(ids: impl IntoIterator<Item = u64>) -> Vec<u64> {
    ids.into_iter().collect()
}

/// The messages whose deliveries have a property.
pub(crate) fn those(deliveries: &[Delivery<u64>], has: fn(&Delivery<u64>) -> bool) -> Vec<u64> {
    deliveries.iter().filter(|delivery| has(delivery)).map(|d| *d.payload()).collect()
}

pub(crate) fn steps() -> (impl Fn(Step) + Send + Sync, mpsc::UnboundedReceiver<Step>) {
    let (sender, steps) = mpsc::unbounded_channel();
    (move |step| drop(sender.send(step)), steps)
}

/// A member that runs in the background.
pub(crate) struct Live {
    seen: Arc<Mutex<Vec<Delivery<u64>>>>,
    gate: CancellationToken,
    end: CancellationToken,
    task: AbortOnDropHandle<respool::Result<Consumed>>,
}

impl Live {
    pub(crate) fn start(group: &Group<u64>, name: &str) -> Self {
        Self::stuck_at(group, name, 0)
    }

    /// Its handler does not return from message `id` before [`release`](Self::release).
    pub(crate) fn stuck_at(group: &Group<u64>, name: &str, id: u64) -> Self {
        let (seen, gate, end): (Arc<Mutex<Vec<_>>>, CancellationToken, CancellationToken) =
            Default::default();
        let (log, wait) = (Arc::clone(&seen), gate.clone());
        let handler = move |delivery: Delivery<u64>| {
            let wait = (delivery.id().get() == id).then(|| wait.clone());
            log.lock().unwrap().push(delivery);
            async move {
                match wait {
                    Some(gate) => gate.cancelled().await,
                    None => tokio::task::yield_now().await,
                }
                Ok(())
            }
        };
        let member =
            group.consume(handler).name(name).version("v2").until(end.clone().cancelled_owned());
        Self { seen, gate, end, task: AbortOnDropHandle::new(tokio::spawn(member.into_future())) }
    }

    pub(crate) fn release(&self) {
        self.gate.cancel();
    }

    pub(crate) async fn has_seen(&self, count: usize) {
        eventually(async || self.seen.lock().unwrap().len() >= count).await;
    }

    pub(crate) async fn finish(self) -> Vec<Delivery<u64>> {
        self.gate.cancel();
        self.end.cancel();
        soon(self.task).await.unwrap().unwrap();
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

pub(crate) async fn becomes_idle(group: &Group<u64>) {
    eventually(async || group.status().await.unwrap().is_idle()).await;
}
