//! What the log's tests share.

use std::time::Duration;

use respool::{Decode, Message, Position, Raw, Reader, Stream, StreamConfig};
use tokio_postgres::Client as Sql;

use crate::support::{Db, eventually, soon};

/// A retention by which everything is due at once.
pub(crate) const AT_ONCE: Duration = Duration::from_millis(1);

/// The stream `blobs`, whose payloads are bytes.
pub(crate) async fn blobs(db: &Db, config: StreamConfig) -> Stream<Raw> {
    let stream = db.client.stream("blobs");
    stream.register(config).await.unwrap();
    stream
}

/// Bytes that do not compress.
pub(crate) fn noise(seed: u64, length: usize) -> Raw {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    Raw::new(bytes)
}

pub(crate) async fn rest<T: Decode>(mut reader: Reader<T>) -> Vec<Message<T>> {
    let mut messages = Vec::new();
    while let Some(message) = soon(reader.next()).await.unwrap() {
        messages.push(message);
    }
    messages
}

pub(crate) async fn read_all<T: Decode + 'static>(stream: &Stream<T>) -> Vec<Message<T>> {
    rest(soon(stream.read(Position::Earliest)).await.unwrap()).await
}

pub(crate) async fn numbers(stream: &Stream<u64>) -> Vec<u64> {
    read_all(stream).await.into_iter().map(Message::into_payload).collect()
}

pub(crate) async fn next_number(reader: &mut Reader<u64>) -> u64 {
    soon(reader.next()).await.unwrap().unwrap().into_payload()
}

pub(crate) fn ids<T>(messages: &[Message<T>]) -> Vec<u64> {
    messages.iter().map(|message| message.id().get()).collect()
}

pub(crate) async fn run(sql: &Sql, statements: &str) {
    soon(sql.batch_execute(statements)).await.unwrap();
}

/// The one `bigint` that `query` returns.
pub(crate) async fn number(sql: &Sql, query: &str) -> u64 {
    soon(sql.query_one(query, &[])).await.unwrap().get::<_, i64>(0).try_into().unwrap()
}

/// The error that `statements` end in.
pub(crate) async fn refusal(sql: &Sql, statements: &str) -> tokio_postgres::error::DbError {
    soon(sql.batch_execute(statements)).await.unwrap_err().as_db_error().unwrap().clone()
}

/// Produces to `orders` from SQL, always with the same key.
pub(crate) async fn produce_in_sql(sql: &Sql, payload: u64) {
    run(sql, &format!("SELECT respool.produce('orders', '{payload}', 'key')")).await;
}

/// Returns once `count` sessions of this database wait for a lock.
pub(crate) async fn until_blocked(sql: &Sql, count: u64) {
    let query = "SELECT count(*) FROM pg_stat_activity \
                 WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually(async || number(sql, query).await == count).await;
}

/// Ends the sessions of this database that wait for the advisory lock 1.
pub(crate) async fn kill_at_the_gate(sql: &Sql) {
    let query = "SELECT count(pg_terminate_backend(pid, 60000)) FROM pg_locks \
                 WHERE locktype = 'advisory' AND (classid, objid) = (0, 1) AND NOT granted \
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    assert_eq!(number(sql, query).await, 1);
}

/// Returns once a retention of [`AT_ONCE`] wants every message so far.
pub(crate) async fn until_due(db: &Db) {
    let sql = db.sql().await;
    let query = "SELECT count(*) FROM respool.heads WHERE last_time > now() - interval '2 ms'";
    eventually(async || number(&sql, query).await == 0).await;
}

/// How many messages have their bytes in the table of chunks.
pub(crate) async fn stored_messages(sql: &Sql) -> u64 {
    number(sql, "SELECT coalesce(sum(cardinality(offsets)), 0) FROM respool.chunks").await
}
