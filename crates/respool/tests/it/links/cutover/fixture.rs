//! Two streams of numbers, `orders` and its replacement `orders-v2`.

use std::sync::Mutex;
use std::time::Duration;

use respool::{
    Code, Cutover, DeadFilter, Delivery, Failure, Group, GroupConfig, Impact, Message, Placement,
    Position, Propose, Stream, StreamConfig, WindowStatus,
};

use crate::support::{Db, consume_all, eventually, indexer, payloads, produce, soon};

pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// What the SQL function `up` adds to a payload, and `down` takes away.
pub(super) const UP: u64 = 1_000_000_000;

const CONVERSIONS: &str = "
    CREATE FUNCTION up(jsonb) RETURNS jsonb RETURN to_jsonb($1::bigint + 1000000000);
    CREATE FUNCTION down(text) RETURNS text RETURN $1::bigint - 1000000000;
    CREATE FUNCTION picky(n jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN
        IF n = '3' THEN RAISE 'no threes'; END IF;
        RETURN up(nullif(n, '7'));
    END $$";

pub(super) struct Scene {
    pub(super) db: Db,
    pub(super) sql: tokio_postgres::Client,
    pub(super) old: Stream<u64>,
    pub(super) new: Stream<u64>,
    pub(super) cutover: Cutover,
}

impl Scene {
    /// 3 shares to 5, with messages 1 to `count`, the group `indexer`, and no window yet.
    pub(super) async fn new(count: u64) -> Self {
        let scene = Self::with(shares(3), shares(5)).await;
        indexer(&scene.old, GroupConfig::default()).await;
        produce(&scene.old, 1..=count).await;
        scene
    }

    /// The same, in a window that holds all the messages.
    pub(super) async fn opened(count: u64) -> Self {
        let scene = Self::new(0).await;
        scene.open().await;
        produce(&scene.old, 1..=count).await;
        scene
    }

    /// The same, with the group on the new stream.
    pub(super) async fn moved(count: u64) -> Self {
        let scene = Self::opened(count).await;
        scene.forward().await;
        scene
    }

    pub(super) async fn with(old: StreamConfig, new: StreamConfig) -> Self {
        let db = Db::new().await;
        let (old, replacement) = (db.orders(old).await, db.client.stream("orders-v2"));
        replacement.register(new).await.unwrap();
        let scene = Self { sql: db.sql().await, cutover: old.cutover(), db, old, new: replacement };
        scene.execute(CONVERSIONS).await;
        scene
    }

    pub(super) async fn open(&self) {
        self.cutover.open("orders-v2").await.unwrap();
    }

    pub(super) async fn backfill(&self) {
        soon(self.cutover.open("orders-v2").backfill()).await.unwrap();
    }

    pub(super) async fn forward(&self) -> Impact {
        apply(self.cutover.move_group("indexer", Placement::Exact)).await
    }

    pub(super) async fn back(&self) -> Impact {
        apply(self.cutover.move_back("indexer", Placement::Exact)).await
    }

    /// Closes at once, with no quiet period.
    pub(super) async fn close(&self) {
        soon(self.cutover.close().recent(Duration::ZERO).quiet(Duration::ZERO)).await.unwrap();
    }

    pub(super) async fn status(&self) -> WindowStatus {
        self.cutover.status().await.unwrap()
    }

    pub(super) async fn execute(&self, statements: &str) {
        soon(self.sql.batch_execute(statements)).await.unwrap();
    }

    /// A connection in a transaction that has run `statement`.
    pub(super) async fn in_transaction(&self, statement: &str) -> tokio_postgres::Client {
        let sql = self.db.sql().await;
        sql.batch_execute(&format!("BEGIN; {statement}")).await.unwrap();
        sql
    }

    /// Lets retention remove all that nothing holds, and returns the oldest retained id.
    pub(super) async fn expire(&self, stream: &Stream<u64>) -> u64 {
        let age = Duration::from_millis(1);
        let _ = stream.configure(|config| config.retention(age)).await.unwrap();
        let young = "SELECT FROM respool.heads WHERE last_time > now() - interval '2 ms'";
        eventually(async || self.sql.query(young, &[]).await.unwrap().is_empty()).await;
        let report = self.db.client.upkeep().await.unwrap();
        assert!(report.problems.is_empty(), "{report:?}");
        let _ = stream.configure(|config| config.retention(HOUR)).await.unwrap();
        stream.status().await.unwrap().earliest.get()
    }
}

pub(super) fn shares(count: u16) -> StreamConfig {
    StreamConfig::default().shares(count).undo_window(Duration::ZERO)
}

pub(super) fn on(stream: &Stream<u64>) -> Group<u64> {
    stream.group("indexer")
}

/// Plans and applies, and returns the final counts.
pub(super) async fn apply(propose: Propose) -> Impact {
    soon(propose.await.unwrap().apply()).await.unwrap().record().impact.clone()
}

/// Handles all that `indexer` has left on this stream.
pub(super) async fn rest(stream: &Stream<u64>) -> Vec<u64> {
    payloads(&consume_all(&on(stream)).await)
}

/// Runs a member of `indexer` until `count` messages have succeeded, and returns every delivery.
pub(super) async fn handle_with(
    stream: &Stream<u64>,
    count: u64,
    outcome: impl Fn(u64) -> Result<(), Failure> + Send + Sync,
) -> Vec<Delivery<u64>> {
    let seen = Mutex::new(Vec::new());
    let handler = |delivery: Delivery<u64>| {
        let outcome = outcome(delivery.id().get());
        seen.lock().unwrap().push(delivery);
        async { outcome }
    };
    soon(on(stream).consume(handler).max_messages(count)).await.unwrap();
    seen.into_inner().unwrap()
}

pub(super) async fn handle(stream: &Stream<u64>, count: u64) -> Vec<u64> {
    payloads(&handle_with(stream, count, |_| Ok(())).await)
}

pub(super) async fn dead(stream: &Stream<u64>) -> Vec<u64> {
    let letters = on(stream).dead_letters(DeadFilter::default()).page(None).await.unwrap();
    letters.iter().map(|letter| letter.message.id().get()).collect()
}

pub(super) async fn messages(stream: &Stream<u64>) -> Vec<Message<u64>> {
    let (mut reader, mut messages) = (stream.read(Position::Earliest).await.unwrap(), Vec::new());
    while let Some(message) = soon(reader.next()).await.unwrap() {
        messages.push(message);
    }
    messages
}

pub(super) async fn numbers(stream: &Stream<u64>) -> Vec<u64> {
    messages(stream).await.into_iter().map(Message::into_payload).collect()
}

pub(super) fn all(numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    numbers.into_iter().collect()
}

/// Checks that `step` fails with `code` and says `words`.
pub(super) async fn fails<T>(
    step: impl IntoFuture<Output = respool::Result<T>>,
    code: Code,
    words: &str,
) {
    let Err(error) = soon(step).await else { panic!("it did not fail with {code}: {words}") };
    let text = format!("{} {}", error.cause(), error.next_step());
    assert!(error.code() == code && text.contains(words), "{}: {text}", error.code());
}
