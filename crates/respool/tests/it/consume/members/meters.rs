//! What the library reports through the `metrics` crate.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use respool::{Failure, Position};

use super::fencing::expire_members;
use super::*;
use crate::support::consume_all;

/// Each counter's value and each histogram's number of samples, by name and labels.
#[derive(Default)]
struct Recorder(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Recorder {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        let name = key.name().to_owned() + &labels.collect::<String>();
        Arc::clone(self.0.lock().unwrap().entry(name).or_default())
    }

    fn of_stream(&self, name: &str) -> u64 {
        self.0.lock().unwrap()[&format!("respool_{name} stream=orders")].load(Relaxed)
    }

    fn of_group(&self, name: &str) -> u64 {
        self.0.lock().unwrap()[&format!("respool_{name} stream=orders group=indexer")].load(Relaxed)
    }
}

struct Samples(Arc<AtomicU64>);

impl HistogramFn for Samples {
    fn record(&self, _: f64) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Samples(self.cell(key))))
    }
}

#[tokio::test]
async fn the_counts_are_exact_and_are_those_of_the_manual() {
    let recorder = Recorder::default();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (_db, orders, group) = backlog(9, quick().max_attempts(3)).await;
    for _ in 0..3 {
        orders.produce(&10).idempotency_key("once").await.unwrap();
    }
    let member = group.consume(async |n| if **n == 4 { Err(Failure::from("no")) } else { Ok(()) });
    soon(member.until_idle()).await.unwrap();
    assert_eq!(recorder.of_group("handler_duration_seconds"), 12);
    group.rewind(Position::Earliest).await.unwrap().apply().await.unwrap();
    consume_all(&group).await;
    orders.delete().await.unwrap();
    orders.produce(&11).await.unwrap_err();

    let of_stream = [
        "produced_messages_total",
        "duplicate_messages_total",
        "append_failures_total",
        "append_duration_seconds",
    ];
    assert_eq!(of_stream.map(|name| recorder.of_stream(name)), [10, 2, 1, 5]);
    let of_group = [
        "handled_messages_total",
        "repeated_messages_total",
        "handler_failures_total",
        "dead_messages_total",
        "leases_lost_total",
    ];
    assert_eq!(of_group.map(|name| recorder.of_group(name)), [19, 9, 3, 1, 0]);
    assert!(recorder.of_group("claims_total") >= 2);
    assert!(recorder.of_group("commit_duration_seconds") >= 2);

    let page = include_str!("../../../../../../docs/monitoring.md");
    for key in recorder.0.lock().unwrap().keys() {
        assert!(page.contains(&format!("`{}`", key.split(' ').next().unwrap())), "{key}");
    }
}

#[tokio::test]
async fn a_batch_counts_once_if_it_commits_in_its_own_transaction() {
    let recorder = Recorder::default();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (db, _, group) = backlog(40, quick()).await;
    let member = group.consume_batches(1, async |batch| {
        let mut connection = db.sql().await;
        let mut tx = connection.transaction().await?;
        batch.commit_within(&mut tx).await?;
        Ok(tx.commit().await?)
    });
    soon(member.until_idle()).await.unwrap();
    assert_eq!(recorder.of_group("handled_messages_total"), 40);
    assert_eq!(recorder.of_group("handler_duration_seconds"), 40);
}

#[tokio::test]
async fn a_lost_lease_is_counted_and_the_work_that_it_voids_is_not() {
    let recorder = Recorder::default();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (db, _, group) = backlog(20, quick().lease(HOUR)).await;
    let (started, gate) = (Seen::default(), Gate::default());
    let stale = group.consume(async |n| {
        started.note(**n);
        gate.opened().await;
        Ok(())
    });
    let script = async {
        started.reaches(1).await;
        expire_members(&db.sql().await).await;
        consume_all(&group).await;
        gate.open();
    };
    beside(stale, script).await;
    assert_eq!(recorder.of_group("leases_lost_total"), 1);
    assert_eq!(recorder.of_group("handled_messages_total"), 20);
}
