//! Two databases on separate servers, and members and mirrors that run beside a test.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use respool::{
    Client, Code, Consumed, Delivery, Effects, Error, Failover, FailoverReport, Group, GroupConfig,
    GroupLanding, Message, Mirrored, Policy, PolicyEntry, Position, ReconcileList, Reconciliation,
    Restart, Stream, StreamConfig,
};
use respool_embedded::Server;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::support::{Db, OTHER_SERVER, consume_all, eventually, payloads, soon};

pub(crate) const AT_ONCE: Duration = Duration::from_millis(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// The stream `orders` on a primary, and a database that is to be its standby.
pub(crate) struct Pair {
    pub(crate) primary: Db,
    pub(crate) standby: Db,
    pub(crate) orders: Stream<u64>,
    pub(crate) copy: Stream<u64>,
}

impl Pair {
    pub(crate) async fn new() -> Self {
        Self::with(StreamConfig::default()).await
    }

    pub(crate) async fn with(config: StreamConfig) -> Self {
        Self::between(Db::new().await, Db::at(OTHER_SERVER.installed().await).await, config).await
    }

    pub(crate) async fn on(server: &Server, config: StreamConfig) -> Self {
        let primary = Db::at(server.create_database().unwrap()).await;
        Self::between(primary, Db::at(OTHER_SERVER.create_database().unwrap()).await, config).await
    }

    pub(crate) async fn between(primary: Db, standby: Db, config: StreamConfig) -> Self {
        let (orders, copy) = (primary.orders(config).await, standby.client.stream("orders"));
        Self { primary, standby, orders, copy }
    }

    /// The same two, with the standby as the primary.
    pub(crate) fn reversed(self) -> Self {
        let Self { primary, standby, orders, copy } = self;
        Self { primary: standby, standby: primary, orders: copy, copy: orders }
    }

    /// A client that is given both URLs.
    pub(crate) async fn service(&self) -> Client {
        let builder = Client::builder().upkeep_every(None).standby(&self.standby.url);
        builder.connect(&self.primary.url).await.unwrap()
    }

    /// A new group on the primary, with a policy of its own if one is given.
    pub(crate) async fn group(
        &self,
        name: &str,
        config: GroupConfig,
        policy: impl Into<Option<Policy>>,
    ) -> Group<u64> {
        let group = self.orders.group(name);
        group.register(config).await.unwrap();
        if let Some(policy) = policy.into() {
            decide(&self.primary, Some(name), policy).await;
        }
        group
    }

    /// The group `indexer`, which restarts at its last copied place.
    pub(crate) async fn indexer(&self) -> Group<u64> {
        self.group("indexer", GroupConfig::default(), exact(Restart::Early)).await
    }

    pub(crate) async fn try_mirror(&self) -> respool::Result<Vec<Mirrored>> {
        soon(self.primary.client.mirror(&self.standby.client).once()).await
    }

    /// Mirrors once, and says how many messages that copied.
    pub(crate) async fn mirror(&self) -> u64 {
        self.try_mirror().await.unwrap().iter().map(|stream| stream.copied).sum()
    }

    pub(crate) fn unplanned(&self) -> Failover {
        self.standby.client.failover()
    }

    pub(crate) fn planned(&self) -> Failover {
        self.standby.client.planned_failover(&self.primary.client)
    }

    pub(crate) async fn reconcile(&self) -> Reconciliation {
        soon(self.standby.client.reconcile(Some(&self.primary.client))).await.unwrap()
    }

    /// All that a group has left on the standby, in order of arrival.
    pub(crate) async fn arrivals(&self, group: &str) -> Vec<u64> {
        payloads(&consume_all(&self.copy.group(group)).await)
    }
}

pub(crate) fn one_way() -> GroupConfig {
    GroupConfig::default().effects(Effects::OneWay).start(Position::Earliest)
}

/// With the default margin, which reaches back before any test began.
pub(crate) fn policy(restart: Restart) -> Policy {
    Policy::new(restart, "ops")
}

/// With no margin.
pub(crate) fn exact(restart: Restart) -> Policy {
    policy(restart).margin(Duration::ZERO)
}

pub(crate) async fn decide(db: &Db, group: Option<&str>, policy: impl Into<Option<Policy>>) {
    db.client.set_policies([PolicyEntry::new("orders", group, policy)]).await.unwrap();
}

pub(crate) async fn try_apply(failover: Failover) -> respool::Result<FailoverReport> {
    soon(failover.await?.apply()).await
}

pub(crate) async fn apply(failover: Failover) -> FailoverReport {
    try_apply(failover).await.unwrap()
}

pub(crate) fn landing<'a>(report: &'a FailoverReport, group: &str) -> &'a GroupLanding {
    report.groups.iter().find(|landing| landing.plan.group == group).unwrap()
}

#[track_caller]
pub(crate) fn refused<T: Debug>(result: respool::Result<T>, code: Code) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
    error
}

pub(crate) fn numbers(range: RangeInclusive<u64>) -> Vec<u64> {
    range.collect()
}

pub(crate) fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

/// The payloads of the deliveries for which `holds` is true, sorted.
pub(crate) fn those(seen: &[Delivery<u64>], holds: impl Fn(&Delivery<u64>) -> bool) -> Vec<u64> {
    sorted(seen.iter().filter(|&one| holds(one)).map(|one| *one.payload()).collect())
}

pub(crate) async fn handle(group: &Group<u64>, count: u64) {
    soon(group.consume(|_| async { Ok(()) }).max_messages(count)).await.unwrap();
}

pub(crate) async fn read_all(stream: &Stream<u64>) -> Vec<Message<u64>> {
    let (mut reader, mut all) = (stream.read(Position::Earliest).await.unwrap(), Vec::new());
    while let Some(message) = soon(reader.next()).await.unwrap() {
        all.push(message);
    }
    all
}

pub(crate) async fn stored(stream: &Stream<u64>) -> Vec<u64> {
    read_all(stream).await.into_iter().map(Message::into_payload).collect()
}

/// Waits until the stream exists and has had `count` messages.
pub(crate) async fn reaches(stream: &Stream<u64>, count: u64) {
    eventually(async || stream.status().await.is_ok_and(|status| status.head.get() > count)).await;
}

/// Runs upkeep until the oldest retained id is `earliest`.
pub(crate) async fn expire_to(db: &Db, earliest: u64) {
    eventually(async || {
        let problems = db.client.upkeep().await.unwrap().problems;
        assert!(problems.is_empty(), "{problems:?}");
        db.client.stream::<u64>("orders").status().await.unwrap().earliest.get() == earliest
    })
    .await;
}

/// The payloads on one list, for one group or for the stream, sorted.
pub(crate) async fn listed(
    both: &Reconciliation,
    list: ReconcileList,
    group: Option<&str>,
) -> Vec<u64> {
    let mut found = Vec::new();
    let export = both.export(list, |entry| {
        if entry.group == group {
            found.push(serde_json::from_slice(&entry.message.0).unwrap());
        }
        Ok::<_, Error>(())
    });
    soon(export).await.unwrap();
    sorted(found)
}

/// Something that runs in a task of its own until it is told to end.
pub(crate) struct Running<T> {
    stop: CancellationToken,
    task: JoinHandle<T>,
}

impl<T: Send + 'static> Running<T> {
    pub(crate) fn start<F>(run: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        let stop = CancellationToken::new();
        Self { task: tokio::spawn(run(stop.clone())), stop }
    }

    pub(crate) async fn stop(self) -> T {
        self.stop.cancel();
        self.end().await
    }

    /// Waits for it to end by itself.
    pub(crate) async fn end(self) -> T {
        soon(self.task).await.unwrap()
    }
}

pub(crate) fn run_mirror(from: &Db, to: &Db) -> Running<respool::Result<Vec<Mirrored>>> {
    let mirror = from.client.mirror(&to.client).every(Duration::from_millis(100));
    Running::start(|stop| mirror.until(stop.cancelled_owned()).into_future())
}

/// A running member, and all that its handler has been given.
pub(crate) struct Member {
    seen: watch::Sender<Vec<Delivery<u64>>>,
    running: Running<respool::Result<Consumed>>,
}

impl Member {
    pub(crate) fn start(group: &Group<u64>) -> Self {
        let seen = watch::Sender::<Vec<_>>::default();
        let notes = seen.clone();
        let member = group.consume(move |delivery| {
            notes.send_modify(|seen| seen.push(delivery));
            async { Ok(()) }
        });
        let running = Running::start(|stop| member.until(stop.cancelled_owned()).into_future());
        Self { seen, running }
    }

    pub(crate) fn seen(&self) -> Vec<Delivery<u64>> {
        self.seen.borrow().clone()
    }

    pub(crate) async fn sees(&self, count: usize) {
        soon(self.seen.subscribe().wait_for(|seen| seen.len() >= count)).await.unwrap();
    }

    /// Fails if the member has ended with an error.
    pub(crate) async fn stop(self) -> Vec<Delivery<u64>> {
        self.running.stop().await.unwrap();
        self.seen.send_replace(Vec::new())
    }
}

/// How often each number occurs.
pub(crate) fn tally(numbers: Vec<u64>) -> BTreeMap<u64, u64> {
    numbers.into_iter().fold(BTreeMap::new(), |mut counts, n| {
        *counts.entry(n).or_default() += 1;
        counts
    })
}

pub(crate) async fn until_idle(group: &Group<u64>) {
    eventually(async || group.status().await.is_ok_and(|status| status.is_idle())).await;
}
