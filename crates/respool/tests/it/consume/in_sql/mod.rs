//! Consuming from SQL: the same promises as for a member of the library.

mod failures;
mod jobs;
mod leases;
mod outages;
mod parts;
mod places;
mod random;
mod read_ahead;
mod same_rules;

use std::time::Duration;

use respool::{Group, GroupConfig, Stream, StreamConfig};
use tokio_postgres::Client as Sql;
use tokio_postgres::error::DbError;

use crate::db::roles::granted;
use crate::support::tools::{refusal, run};
use crate::support::{Db, indexer, produce, soon};

const HOUR: Duration = Duration::from_secs(3600);

/// The stream `orders` with the numbers from 1, and its group `indexer`, whose leases last.
struct Scene {
    db: Db,
    orders: Stream<u64>,
    group: Group<u64>,
}

impl Scene {
    async fn new(count: u64, config: GroupConfig) -> Self {
        Self::with(StreamConfig::default(), count, config).await
    }

    async fn with(stream: StreamConfig, count: u64, config: GroupConfig) -> Self {
        let db = Db::new().await;
        let orders = db.orders(stream).await;
        let group = indexer(&orders, config.lease(HOUR)).await;
        produce(&orders, 1..=count).await;
        Self { db, orders, group }
    }

    async fn member(&self, name: &str) -> Member {
        Member::of(&self.db, "orders", name).await
    }

    /// Unread, retrying, waiting and dead.
    async fn counts(&self) -> [u64; 4] {
        let status = self.group.status().await.unwrap();
        [status.unread, status.retrying, status.waiting, status.dead]
    }

    /// As if the time of every retry had come.
    async fn wake(&self) {
        run(
            &self.db.sql().await,
            "UPDATE respool.deliveries SET due_at = NULL, blocked_until = NULL",
        )
        .await;
    }

    /// As if every member had been silent for a whole lease.
    async fn expire_leases(&self) {
        run(&self.db.sql().await, "UPDATE respool.members SET expires_at = '-infinity'").await;
    }
}

/// Retries that come only when a test wakes them.
fn patient() -> GroupConfig {
    GroupConfig::default().backoff(HOUR).max_backoff(HOUR)
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Got {
    number: u64,
    attempt: i32,
    repeat: bool,
    effects: bool,
}

fn numbers(messages: &[Got]) -> Vec<u64> {
    messages.iter().map(|message| message.number).collect()
}

fn all(numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    Vec::from_iter(numbers)
}

/// A member of `indexer` on a connection of its own, with nothing but the consumer's grant.
struct Member {
    sql: Sql,
    names: String,
}

impl Member {
    async fn of(db: &Db, stream: &str, name: &str) -> Self {
        let sql = granted(db, &["consumer"]).await.sql().await;
        Self { sql, names: format!("'{stream}', 'indexer', '{name}'") }
    }

    fn call(&self, size: usize) -> String {
        format!("CALL respool.lease_batch({}, {size})", self.names)
    }

    async fn lease(&self, size: usize) -> Option<String> {
        self.lease_by(&self.call(size)).await
    }

    async fn lease_by(&self, call: &str) -> Option<String> {
        soon(self.sql.simple_query(call)).await.unwrap().iter().find_map(|message| {
            let tokio_postgres::SimpleQueryMessage::Row(row) = message else { return None };
            row.get("batch").map(str::to_owned)
        })
    }

    /// Leases a batch that must be there, and begins the transaction for it.
    async fn begin(&self, size: usize) -> String {
        let batch = self.lease(size).await.expect("there is no batch");
        run(&self.sql, "BEGIN").await;
        batch
    }

    async fn messages(&self, batch: &str) -> Vec<Got> {
        let query = format!(
            "SELECT payload::text::bigint, attempt, repeat, effects FROM respool.batch_messages('{batch}')"
        );
        let got = |row: tokio_postgres::Row| Got {
            number: row.get::<_, i64>(0).unsigned_abs(),
            attempt: row.get(1),
            repeat: row.get(2),
            effects: row.get(3),
        };
        soon(self.sql.query(&query, &[])).await.unwrap().into_iter().map(got).collect()
    }

    /// Returns the ids that it holds back.
    async fn fail(&self, batch: &str, id: u64, arguments: &str) -> Vec<u64> {
        let query = format!("SELECT respool.fail_message('{batch}', {id}, {arguments})");
        let ids: Vec<i64> = soon(self.sql.query_one(&query, &[])).await.unwrap().get(0);
        ids.into_iter().map(i64::unsigned_abs).collect()
    }

    async fn commit(&self, batch: &str) {
        run(&self.sql, &format!("SELECT respool.commit_batch('{batch}'); COMMIT")).await;
    }

    async fn leave(&self) {
        run(&self.sql, &format!("CALL respool.leave_group({})", self.names)).await;
    }

    async fn refused(&self, statements: &str, code: &str) -> DbError {
        let error = refusal(&self.sql, statements).await;
        let found = match error.code().code() {
            "RS000" => error.detail().unwrap(),
            state => state,
        };
        assert_eq!(found, code, "{statements}: {error}");
        run(&self.sql, "ROLLBACK").await;
        error
    }

    /// Handles one batch, if there is any.
    async fn handle(&self, size: usize) -> Vec<Got> {
        let Some(batch) = self.lease(size).await else { return Vec::new() };
        run(&self.sql, "BEGIN").await;
        let messages = self.messages(&batch).await;
        self.commit(&batch).await;
        assert!((1..=size).contains(&messages.len()), "{messages:?}");
        messages
    }

    /// Handles all that can run now.
    async fn rest(&self) -> Vec<Got> {
        let mut seen = Vec::new();
        while let batch @ [_, ..] = &self.handle(30).await[..] {
            seen.extend(batch);
        }
        seen
    }
}
