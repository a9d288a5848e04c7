//! Producers that keep going, and remember what was acknowledged.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use respool::{Draft, ErrorKind, Stream};
use tokio::sync::watch;
use tokio::time::sleep;

use super::fixture::{Pair, Running, sorted};
use crate::support::soon;

const PACE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Traffic {
    next: Arc<AtomicU64>,
    acknowledged: watch::Sender<Vec<u64>>,
    /// Each ends with its number of failed calls.
    producers: Vec<Running<u64>>,
}

impl Traffic {
    /// After a failure it goes on with new numbers, so no number is sent twice.
    pub(super) fn add_rust(&mut self, stream: &Stream<u64>) {
        let (stream, next) = (stream.clone(), Arc::clone(&self.next));
        let acknowledged = self.acknowledged.clone();
        self.producers.push(Running::start(|stop| async move {
            let mut failures = 0;
            while !stop.is_cancelled() {
                let first = next.fetch_add(5, Ordering::Relaxed);
                let batch = Vec::from_iter(first..first + 5);
                let drafts = batch.iter().map(|n| Draft::new(n).key(format!("key-{}", n % 32)));
                match stream.produce_batch(drafts).await {
                    Ok(_) => acknowledged.send_modify(|all| all.extend(batch)),
                    Err(error) => {
                        let kinds = [ErrorKind::TryAgain, ErrorKind::OutcomeUnknown];
                        assert!(kinds.contains(&error.kind()), "{error}");
                        failures += 1;
                    }
                }
                sleep(PACE).await;
            }
            failures
        }));
    }

    /// Keeps each transaction open for a while, and turns to the other database when refused.
    pub(super) async fn add_sql(&mut self, pair: &Pair, isolation: &'static str) {
        let mut connections = [pair.primary.sql().await, pair.standby.sql().await];
        let (next, acknowledged) = (Arc::clone(&self.next), self.acknowledged.clone());
        self.producers.push(Running::start(|stop| async move {
            while !stop.is_cancelled() {
                let n = next.fetch_add(1, Ordering::Relaxed);
                let script = format!(
                    "BEGIN ISOLATION LEVEL {isolation}; SELECT pg_sleep(0.01);
                     SELECT respool.produce('orders', '{n}'); SELECT pg_sleep(0.02); COMMIT"
                );
                if let Err(error) = connections[0].batch_execute(&script).await {
                    let code = error.code().map(tokio_postgres::error::SqlState::code);
                    assert!(matches!(code, Some("RS000" | "40001")), "{error:?}");
                    connections[0].batch_execute("ROLLBACK").await.unwrap();
                    connections.reverse();
                } else {
                    acknowledged.send_modify(|all| all.push(n));
                }
            }
            0
        }));
    }

    /// Waits until `count` more messages are acknowledged.
    pub(super) async fn flows(&self, count: usize) {
        let goal = self.acknowledged.borrow().len() + count;
        soon(self.acknowledged.subscribe().wait_for(|all| all.len() >= goal)).await.unwrap();
    }

    /// The acknowledged numbers in order, and how many calls failed.
    pub(super) async fn stop(self) -> (Vec<u64>, u64) {
        let mut failures = 0;
        for producer in self.producers {
            failures += producer.stop().await;
        }
        (sorted(self.acknowledged.send_replace(Vec::new())), failures)
    }
}
