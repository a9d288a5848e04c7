//! What the log's tests share.

use std::time::Duration;

use respool::{
    Decode, FindingKind, Message, Position, Raw, Reader, Stream, StreamConfig, UpkeepReport,
};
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

/// Makes a pass of upkeep that must go well.
pub(crate) async fn upkeep(db: &Db) -> UpkeepReport {
    let report = soon(db.client.upkeep()).await.unwrap();
    assert!(report.problems.is_empty(), "{report:?}");
    report
}

/// The kinds of finding, if nothing may stand still at all.
pub(crate) async fn findings(db: &Db) -> Vec<FindingKind> {
    let checkup = db.client.checkup().stalled_after(Duration::ZERO).await.unwrap();
    checkup.findings.iter().map(|finding| finding.kind).collect()
}

/// As if `interval` had passed for every delayed message and schedule.
pub(crate) async fn let_pass(db: &Db, interval: &str) {
    let earlier = format!(
        "UPDATE respool.delayed SET due_at = due_at - interval '{interval}';
         UPDATE respool.heads SET next_due = next_due - interval '{interval}'"
    );
    run(&db.sql().await, &earlier).await;
}

/// The `bigint`s that `query` returns.
pub(crate) async fn column(sql: &Sql, query: &str) -> Vec<u64> {
    let rows = soon(sql.query(query, &[])).await.unwrap();
    rows.iter().map(|row| row.get::<_, i64>(0).unsigned_abs()).collect()
}

/// The payloads that a member in SQL of `group` on `orders` gets, until it gets none.
pub(crate) async fn consume_in_sql(db: &Db, group: &str, max_version: Option<u32>) -> Vec<u64> {
    let version = max_version.map_or("NULL".to_owned(), |version| version.to_string());
    let member = format!(
        "DO $$ DECLARE batch uuid; BEGIN
            LOOP
                CALL respool.lease_batch('orders', '{group}', 'psql', 30, batch, {version});
                EXIT WHEN batch IS NULL;
                INSERT INTO got (n) SELECT payload::text::bigint FROM respool.batch_messages(batch);
                PERFORM respool.commit_batch(batch);
                COMMIT;
            END LOOP;
            CALL respool.leave_group('orders', '{group}', 'psql');
        END $$"
    );
    let sql = db.sql().await;
    run(&sql, "CREATE TEMPORARY TABLE got (seq serial, n bigint)").await;
    run(&sql, &member).await;
    column(&sql, "SELECT n FROM got ORDER BY seq").await
}
