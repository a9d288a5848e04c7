//! Nothing that a member writes lands once its share has passed on, and no transaction of its
//! handler keeps a share from passing on.

use std::sync::Mutex;

use respool::Failure;
use serde_json::json;

use super::*;

const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
const COMMITTED: &str = "SELECT sum(count)::bigint FROM respool.progress";

/// With a lease of an hour, no renewal undoes this.
pub(super) async fn expire_members(sql: &tokio_postgres::Client) {
    sql.batch_execute("UPDATE respool.members SET expires_at = now() - interval '1 s'")
        .await
        .unwrap();
}

const LOCK_WAITS: &str = "SELECT count(*) FROM pg_stat_activity
                          WHERE datname = current_database() AND wait_event_type = 'Lock'";

async fn somebody_waits_for_a_lock(sql: &tokio_postgres::Client) -> bool {
    number(sql, LOCK_WAITS).await > 0
}

/// A handler that commits its batch in a transaction, and waits just before the COMMIT.
#[derive(Default)]
struct Hesitant {
    has_written: Gate,
    may_commit: Gate,
    commits: Mutex<Vec<Result<(), String>>>,
}

impl Hesitant {
    fn member<'a>(
        &'a self,
        db: &'a Db,
        group: &Group<u64>,
        level: &'a str,
        then: &'a str,
    ) -> Consume<'a> {
        group.consume_batches(100, move |batch| async move {
            let mut connection = db.sql().await;
            let mut tx = connection.transaction().await?;
            tx.batch_execute(&format!("SET TRANSACTION ISOLATION LEVEL {level}")).await?;
            batch.commit_within(&mut tx).await?;
            tx.batch_execute(then).await?;
            self.has_written.open();
            self.may_commit.opened().await;
            let state = |error: tokio_postgres::Error| error.code().unwrap().code().to_owned();
            let result = tx.commit().await.map_err(state);
            self.commits.lock().unwrap().push(result);
            Ok(())
        })
    }
}

#[tokio::test]
async fn a_late_success_and_a_late_failure_are_refused() {
    for gives_up in [false, true] {
        let (db, _, group) = backlog(20, quick().lease(HOUR)).await;
        let (sql, started, gate) = (db.sql().await, Seen::default(), Gate::default());
        let stale = group.consume(async |n| {
            started.note(**n);
            gate.opened().await;
            if gives_up { Err(Failure::give_up("late")) } else { Ok(()) }
        });
        let script = async {
            started.reaches(1).await;
            expire_members(&sql).await;
            let successor = Seen::default().member(&group).until_idle();
            assert_eq!(successor.await.unwrap().handled, 20);
            gate.open();
            status_when(&group, |status| status.members.len() == 1).await;
        };
        beside(stale, script).await;
        assert_eq!(number(&sql, COMMITTED).await, 20);
        assert_eq!(number(&sql, "SELECT count(*) FROM respool.deliveries").await, 0);
    }
}

#[tokio::test]
async fn an_open_transaction_blocks_no_takeover_and_then_cannot_commit() {
    for (level, state) in LEVELS.into_iter().zip(["RS000", "40001", "40001"]) {
        let (db, _, group) = backlog(20, quick().lease(HOUR)).await;
        let (sql, stale) = (db.sql().await, Hesitant::default());
        let script = async {
            stale.has_written.opened().await;
            expire_members(&sql).await;
            let successor = Seen::default().member(&group).until_idle();
            assert_eq!(successor.await.unwrap().handled, 20);
            stale.may_commit.open();
        };
        let (consumed, ()) = beside(stale.member(&db, &group, level, ""), script).await;
        assert_eq!(*stale.commits.lock().unwrap(), [Err(state.to_owned())], "{level}");
        assert_eq!((consumed.handled, number(&sql, COMMITTED).await), (0, 20));
    }
}

/// Making the constraint immediate holds a COMMIT still at the moment after the fence.
const PASS_THE_FENCE: &str = "SET CONSTRAINTS ALL IMMEDIATE";

#[tokio::test]
async fn a_takeover_repeats_nothing_of_a_commit_that_has_passed_the_fence() {
    let (db, _, group) = backlog(20, quick().lease(HOUR)).await;
    let (sql, first, seen) = (db.sql().await, Hesitant::default(), Seen::default());
    let script = async {
        first.has_written.opened().await;
        expire_members(&sql).await;
        let successor = Running::start(seen.member(&group));
        status_when(&group, |status| status.members.len() == 2).await;
        first.may_commit.open();
        status_when(&group, |status| status.is_idle() && status.members.len() == 2).await;
        successor.stop().await
    };
    let (old, new) = beside(first.member(&db, &group, LEVELS[0], PASS_THE_FENCE), script).await;
    assert_eq!((old.handled, new.handled), (20, 0));
}

#[tokio::test]
async fn renewals_pass_an_open_transaction_and_do_not_spoil_it() {
    let expiry = "SELECT (extract(epoch FROM expires_at) * 1000)::bigint FROM respool.members";
    let run = async |level, then| {
        let (db, _, group) = backlog(20, quick().lease(3000 * MILLISECOND)).await;
        let (sql, handler) = (db.sql().await, Hesitant::default());
        let script = async {
            handler.has_written.opened().await;
            let before = number(&sql, expiry).await;
            eventually(async || number(&sql, expiry).await > before).await;
            handler.may_commit.open();
        };
        let (consumed, ()) = beside(handler.member(&db, &group, level, then), script).await;
        assert_eq!(*handler.commits.lock().unwrap(), [Ok(())], "{level}");
        assert_eq!(consumed.handled, 20);
    };
    tokio::join!(run(LEVELS[0], PASS_THE_FENCE), run(LEVELS[1], ""), run(LEVELS[2], ""));
}

#[tokio::test]
async fn a_claim_that_waits_longer_than_the_lease_keeps_its_member() {
    let (db, orders, group) = backlog(0, quick().lease(300 * MILLISECOND)).await;
    let (sql, blocker, seen) = (db.sql().await, db.sql().await, Seen::default());
    blocker.batch_execute("BEGIN; LOCK respool.leases IN EXCLUSIVE MODE").await.unwrap();
    let script = async {
        let overdue = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
                       WHERE datname = current_database() AND waitstart < now() - interval '400 ms'
                       AND relation = 'respool.leases'::regclass";
        eventually(async || number(&sql, overdue).await > 0).await;
        blocker.batch_execute("COMMIT").await.unwrap();
        produce(&orders, [1]).await;
        seen.reaches(1).await;
    };
    assert_eq!(beside(seen.member(&group), script).await.0.handled, 1);
}

/// Or it would run on from the position of its claim, without the rows that a move has closed.
#[tokio::test]
async fn a_member_that_is_fenced_after_its_claim_gets_no_open_rows() {
    let (db, _, group) = backlog(1, quick()).await;
    let sql = db.sql().await;
    let load = "SELECT format('SELECT respool.pending_rows(%s, 0, %s, %s, NULL, 9, 999)',
                              group_id, epoch, token) FROM respool.leases WHERE share = 0";
    let load: String = sql.query_one(load, &[]).await.unwrap().get(0);
    sql.batch_execute(&load).await.unwrap();

    group.skip(respool::Position::Head).await.unwrap().apply().await.unwrap();
    let error = sql.batch_execute(&load).await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().detail(), Some("lease_lost"));
}

/// A member whose connection breaks sends its commit again, while the first may still be running.
#[tokio::test]
async fn a_commit_that_overtakes_its_own_first_sending_lands_once() {
    let (db, _, _) = backlog(20, quick()).await;
    let (sql, first, second) = (db.sql().await, db.sql().await, db.sql().await);
    let lease = "SELECT group_id, epoch, token FROM respool.leases WHERE share = 0";
    let lease = sql.query_one(lease, &[]).await.unwrap();
    let shares = json!([{
        "share": 0, "epoch": lease.get::<_, i64>(1), "token": lease.get::<_, i64>(2), "seq": 1,
        "latest_move": 0, "position": 21, "handled": "{}", "without_effects": "{}",
        "count": 3, "repeats": 0,
    }]);
    let group_id: i32 = lease.get(0);
    let commit = format!(
        "SELECT respool.commit_progress({group_id}, 'm', '{shares}', '[]', '{{}}', '[]', NULL)"
    );

    first.batch_execute(&format!("BEGIN; {commit}")).await.unwrap();
    let finish_first = async {
        eventually(async || somebody_waits_for_a_lock(&sql).await).await;
        first.batch_execute("COMMIT").await
    };
    tokio::try_join!(second.batch_execute(&commit), finish_first).unwrap();
    assert_eq!(number(&sql, COMMITTED).await, 3);
}

#[tokio::test]
async fn a_commit_and_an_eviction_that_both_want_a_receipt_do_not_deadlock() {
    let (db, _, group) = backlog(20, quick().lease(HOUR)).await;
    let (sql, blocker, evictor) = (db.sql().await, db.sql().await, db.sql().await);
    let (has_committed, may_return) = (Gate::default(), Gate::default());
    let member = group.consume_batches(100, async |batch| {
        let mut connection = db.sql().await;
        let mut tx = connection.transaction().await?;
        batch.commit_within(&mut tx).await?;
        tx.commit().await?;
        has_committed.open();
        may_return.opened().await;
        Ok(())
    });
    let script = async {
        has_committed.opened().await;
        blocker.batch_execute("BEGIN; SELECT FROM respool.receipts FOR UPDATE").await.unwrap();
        let evict = "SELECT respool.evict(g, ARRAY(SELECT id FROM respool.members), false)
                     FROM respool.groups g";
        let let_both_wait = async {
            eventually(async || number(&sql, LOCK_WAITS).await == 1).await;
            may_return.open();
            eventually(async || number(&sql, LOCK_WAITS).await >= 2).await;
            // The eviction will need these, so the commit must not wait with them in hand.
            let take_leases = "SELECT FROM respool.leases FOR UPDATE NOWAIT; ROLLBACK";
            blocker.batch_execute(take_leases).await.unwrap();
        };
        tokio::join!(evictor.batch_execute(evict), let_both_wait).0.unwrap();
    };
    beside(member, script).await;
    assert_eq!(number(&sql, COMMITTED).await, 20);
}
