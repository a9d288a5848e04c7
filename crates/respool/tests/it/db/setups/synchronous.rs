//! Nothing is acknowledged that an absent synchronous standby lacks. PostgreSQL only warns when a
//! commit's wait for it is cancelled.

use std::pin::pin;

use respool::{Code, Draft, GroupConfig, Position, Step, Stream, StreamConfig};
use respool_embedded::Server;
use tokio_postgres::Client as Sql;
use tokio_util::sync::CancellationToken;

use super::{reconfigure, with_defaults};
use crate::db::roles::granted;
use crate::links::standby::fixture::refused;
use crate::log::crowds::wait_for_the_lock;
use crate::support::tools::{number, numbers, produce_in_sql, refusal, run, until_blocked};
use crate::support::{Db, consume_all, eventually, indexer, produce, soon};

const NAMES: &str = "synchronous_standby_names";
const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

struct Ground {
    server: Server,
    db: Db,
    sql: Sql,
    orders: Stream<u64>,
}

impl Ground {
    /// The server's defaults hide warnings, and ask for more than the usual durability.
    async fn new() -> Self {
        let builder = Server::builder().setting("client_min_messages", "error");
        let server = builder.setting("synchronous_commit", "remote_apply").start().unwrap();
        let db = Db::at(server.create_database().unwrap()).await;
        let (sql, orders) = (db.sql().await, db.orders(StreamConfig::default()).await);
        Self { server, db, sql, orders }
    }

    /// Makes the server wait for a standby that does not exist.
    fn lose_standby(&self) {
        let mut psql = self.server.command("psql");
        psql.args(["-X", "-c", &format!("ALTER SYSTEM SET {NAMES} = 'absent'")]);
        // It takes effect once the checkpointer has read it, which that does between checkpoints.
        psql.args(["-c", "SELECT pg_reload_conf()", "-c", "CHECKPOINT", "-c", "CHECKPOINT"]);
        assert!(psql.arg(&self.db.url).output().unwrap().status.success());
    }

    async fn until_a_commit_waits(&self) {
        let waiting = format!("SELECT count(*) {WAITING}");
        eventually(async || number(&self.sql, &waiting).await > 0).await;
    }

    async fn cancel_a_wait(&self) {
        let which = format!("SELECT pid, query_start::text {WAITING}");
        self.until_a_commit_waits().await;
        let Some(row) = self.sql.query(&which, &[]).await.unwrap().pop() else { return };
        let (pid, began): (i32, String) = (row.get(0), row.get(1));
        run(&self.sql, &format!("SELECT pg_cancel_backend({pid})")).await;
        let same = format!("SELECT count(*) {WAITING} AND query_start = '{began}'");
        eventually(async || number(&self.sql, &same).await == 0).await;
    }

    /// Cancels three waits, which must not end `work`, and then lets commits through.
    async fn outlasts_cancels<F: IntoFuture>(&self, work: F) -> F::Output {
        let mut work = pin!(work.into_future());
        let cancels = async {
            for _ in 0..3 {
                self.cancel_a_wait().await;
            }
            self.until_a_commit_waits().await;
        };
        tokio::select! {
            _ = &mut work => panic!("it ended while the standby was absent"),
            () = cancels => {}
        }
        reconfigure(&self.sql, NAMES, "").await;
        soon(work).await
    }
}

#[tokio::test]
async fn an_append_or_a_duplicate_is_acknowledged_only_once_it_is_replicated() {
    let ground = Ground::new().await;
    let orders = &ground.orders;
    ground.lose_standby();
    let receipt = ground.outlasts_cancels(orders.produce_batch(&[1, 2])).await.unwrap();
    assert_eq!((receipt.produced, receipt.first_id.unwrap().get()), (2, 1));

    // Its first producer gives up, and another sends it again.
    ground.lose_standby();
    let first = Db::at(ground.db.url.clone()).await.client.stream::<u64>("orders");
    tokio::select! {
        _ = first.produce_batch([Draft::new(&3).idempotency_key("three")]).into_future() => {
            panic!("it was acknowledged")
        }
        () = ground.until_a_commit_waits() => {}
    }
    ground.cancel_a_wait().await;
    let again = ground.outlasts_cancels(orders.produce(&3).idempotency_key("three")).await;
    assert_eq!(again.unwrap().duplicates, 1);
    assert_eq!(numbers(orders).await, [1, 2, 3]);
}

#[tokio::test]
async fn so_is_a_message_that_goes_through_the_inbox() {
    let ground = Ground::new().await;
    for _ in 0..100 {
        wait_for_the_lock(&ground.db, &ground.orders).await;
        wait_for_the_lock(&ground.db, &ground.orders).await;
        ground.lose_standby();
        // A producer returns to the lock after a while, and a test may be held up.
        if ground.outlasts_cancels(ground.orders.produce(&1)).await.unwrap().first_id.is_none() {
            return;
        }
    }
    panic!("the producer never used the inbox");
}

#[tokio::test]
async fn so_is_a_members_commit() {
    let ground = Ground::new().await;
    let group = indexer(&ground.orders, GroupConfig::default()).await;
    produce(&ground.orders, [1]).await;
    let member = group.consume(|_| async {
        ground.lose_standby();
        Ok(())
    });
    assert_eq!(ground.outlasts_cancels(member.until_idle()).await.unwrap().handled, 1);
}

#[tokio::test]
async fn so_is_a_move() {
    let ground = Ground::new().await;
    let group = indexer(&ground.orders, GroupConfig::default()).await;
    produce(&ground.orders, [1]).await;
    consume_all(&group).await;
    let gate = ground.db.sql().await;
    run(&gate, "BEGIN; LOCK respool.moves IN SHARE MODE").await;
    let applied = CancellationToken::new();
    let reported = applied.clone();
    let rewind = group.rewind(Position::Earliest).await.unwrap().apply().on_step(move |step| {
        if matches!(step, Step::Applied(_)) {
            reported.cancel();
        }
    });
    let mut rewind = rewind.into_future();
    tokio::select! {
        ended = &mut rewind => panic!("{ended:?}"),
        () = until_blocked(&ground.sql, 1) => ground.lose_standby(),
    }
    run(&gate, "ROLLBACK").await;
    let ended = ground.outlasts_cancels(applied.run_until_cancelled(&mut rewind)).await;
    match ended {
        Some(result) => result.unwrap(),
        None => soon(rewind).await.unwrap(),
    };
    assert_eq!(consume_all(&group).await.len(), 1);
}

#[tokio::test]
async fn statement_timeout_is_no_way_to_an_acknowledgement() {
    let ground = Ground::new().await;
    indexer(&ground.orders, GroupConfig::default()).await;
    let producer = granted(&ground.db, &["producer", "consumer"]).await;
    let hasty = with_defaults(ground.db.url.clone(), &["statement_timeout = '1s'"]).await;
    let sql = producer.sql().await;
    ground.lose_standby();

    let registered = hasty.client.stream::<u64>("other").register(StreamConfig::default()).await;
    assert!(refused(registered, Code::Unavailable).cause().contains("synchronous standby"));
    for statement in [
        "/* a job */ DO $$ BEGIN PERFORM respool.produce('orders', '1'); COMMIT; END $$",
        "CALL respool.lease_batch('orders', 'indexer', 'worker')",
    ] {
        assert_eq!(refusal(&sql, statement).await.detail(), Some("unavailable"));
    }

    // An ordinary commit is exempt from the timeout, and goes on waiting.
    let outlasted = async {
        let long = format!("SELECT count(*) {WAITING} AND now() - query_start > '1.2s'");
        eventually(async || number(&ground.sql, &long).await > 0).await;
        reconfigure(&ground.sql, NAMES, "").await;
    };
    tokio::join!(produce_in_sql(&sql, 2), outlasted);
    assert_eq!(numbers(&ground.orders).await, [2]);
}

/// The notification's transaction writes WAL whenever its read prunes a page or sets a hint.
#[tokio::test]
async fn a_notification_does_not_wait_for_the_standby() {
    let ground = Ground::new().await;
    ground.lose_standby();
    let announce = "SELECT pg_logical_emit_message(true, 'some', 'WAL'), respool.announce(id) FROM respool.streams";
    let sql = ground.db.sql().await;
    tokio::select! {
        () = run(&sql, announce) => {}
        () = ground.until_a_commit_waits() => panic!("it waits, with the lock of all notifications"),
    }
}
