//! A batch that commits in its handler's transaction takes effect exactly once.

use respool::{Batch, Code, Failure, Ordering};
use sqlx::Connection;
use tokio_postgres::Transaction;

use super::*;
use crate::support::{consume_all, payloads};

async fn with_table(count: u64, config: GroupConfig) -> (Db, Group<u64>) {
    let (db, _, group) = backlog(count, config).await;
    db.sql().await.batch_execute("CREATE TABLE effects (at serial, n bigint)").await.unwrap();
    (db, group)
}

const INSERT: &str = "INSERT INTO effects (n) SELECT unnest($1::bigint[])";

fn numbers(batch: &Batch<u64>) -> Vec<i64> {
    batch.iter().map(|n| ***n as i64).collect()
}

async fn write(batch: &Batch<u64>, tx: &mut Transaction<'_>) -> Result<(), Failure> {
    tx.execute(INSERT, &[&numbers(batch)]).await?;
    Ok(batch.commit_within(tx).await?)
}

async fn effects(db: &Db) -> Vec<u64> {
    let rows = db.sql().await.query("SELECT n FROM effects ORDER BY at", &[]).await.unwrap();
    rows.iter().map(|row| row.get::<_, i64>(0) as u64).collect()
}

/// How a handler ends its first call.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Slip {
    RollsBack,
    OkWithoutCommit,
    ErrAfterCommit,
}

/// Every call writes its numbers to the table and produces them to `invoices`.
async fn each_slip_takes_effect_once(
    handle: impl for<'a> Fn(
        &'a Db,
        Batch<u64>,
        Option<Slip>,
    ) -> futures_util::future::BoxFuture<'a, Result<(), Failure>>
    + Sync,
) {
    for slip in [Slip::RollsBack, Slip::OkWithoutCommit, Slip::ErrAfterCommit] {
        let (db, group) = with_table(25, quick()).await;
        let invoices = db.client.stream::<u64>("invoices");
        invoices.register(StreamConfig::default()).await.unwrap();
        let sizes = Seen::default();
        let member = group.consume_batches(10, |batch| {
            sizes.note(batch.len() as u64);
            handle(&db, batch, Some(slip).filter(|_| sizes.all().len() == 1))
        });
        assert_eq!(soon(member.until_idle()).await.unwrap().handled, 25);

        let expected =
            if slip == Slip::ErrAfterCommit { &[10, 10, 5][..] } else { &[10, 5, 5, 10, 5] };
        assert_eq!(sizes.all(), expected, "{slip:?}");
        assert_eq!(effects(&db).await, up_to(25), "{slip:?}");
        assert_eq!(payloads(&consume_all(&indexer(&invoices, quick()).await).await), up_to(25));
    }
}

#[tokio::test]
async fn with_tokio_postgres_a_batch_is_handled_if_and_only_if_its_transaction_commits() {
    each_slip_takes_effect_once(|db, batch, slip| {
        Box::pin(async move {
            let mut connection = db.sql().await;
            let mut tx = connection.transaction().await?;
            let invoices = db.client.stream::<u64>("invoices");
            invoices.produce_batch(batch.iter().map(|n| n.payload())).within(&mut tx).await?;
            write(&batch, &mut tx).await?;
            match slip {
                Some(Slip::RollsBack) => tx.rollback().await?,
                Some(Slip::OkWithoutCommit) => return Ok(()),
                _ => tx.commit().await?,
            }
            slip.map_or(Ok(()), |_| Err("slipped".into()))
        })
    })
    .await;
}

#[tokio::test]
async fn with_sqlx_a_batch_is_handled_if_and_only_if_its_transaction_commits() {
    each_slip_takes_effect_once(|db, batch, slip| {
        Box::pin(async move {
            let mut connection = sqlx::PgConnection::connect(&db.url).await?;
            let mut tx = connection.begin().await?;
            let invoices = db.client.stream::<u64>("invoices");
            invoices.produce_batch(batch.iter().map(|n| n.payload())).within(&mut tx).await?;
            sqlx::query(INSERT).bind(numbers(&batch)).execute(&mut *tx).await?;
            batch.commit_within(&mut tx).await?;
            match slip {
                Some(Slip::RollsBack) => tx.rollback().await?,
                Some(Slip::OkWithoutCommit) => return Ok(()),
                _ => tx.commit().await?,
            }
            slip.map_or(Ok(()), |_| Err("slipped".into()))
        })
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_outlives_its_handler_cannot_commit() {
    let (db, group) = with_table(4, quick()).await;
    let (leaked, has_leaked) = (tokio::sync::Mutex::new(db.sql().await), Gate::default());
    let member = group.consume_batches(10, async |batch| {
        if !has_leaked.is_open() {
            has_leaked.open();
            let mut connection = leaked.lock().await;
            let mut tx = connection.transaction().await?;
            write(&batch, &mut tx).await?;
            std::mem::forget(tx);
            return Ok(());
        }
        let mut connection = db.sql().await;
        let mut tx = connection.transaction().await?;
        write(&batch, &mut tx).await?;
        Ok(tx.commit().await?)
    });
    let script = async {
        group.verify(HOUR).await.unwrap();
        leaked.lock().await.batch_execute("COMMIT").await.unwrap_err()
    };
    let (_, error) = beside(member, script).await;
    assert_eq!(error.as_db_error().unwrap().detail(), Some("lease_lost"));
    assert_eq!(effects(&db).await, up_to(4));
}

#[tokio::test]
async fn a_batch_commits_only_once_and_only_while_its_handler_runs() {
    let (db, group) = with_table(4, quick()).await;
    let kept = std::sync::Mutex::new(None);
    let member = group.consume_batches(10, async |batch| {
        let mut connection = db.sql().await;
        for is_first in [true, false] {
            let mut tx = connection.transaction().await?;
            write(&batch, &mut tx).await?;
            assert_eq!(tx.commit().await.is_ok(), is_first);
        }
        *kept.lock().unwrap() = Some(batch);
        Ok(())
    });
    soon(member.until_idle()).await.unwrap();
    assert_eq!(effects(&db).await, up_to(4));

    let (batch, mut connection) = (kept.into_inner().unwrap().unwrap(), db.sql().await);
    let error =
        batch.commit_within(&mut connection.transaction().await.unwrap()).await.unwrap_err();
    assert_eq!(error.code(), Code::LeaseLost);
}

#[tokio::test]
async fn failing_messages_in_between_take_effect_once_or_end_dead() {
    for ordering in [Ordering::Key, Ordering::None] {
        let (db, group) = with_table(150, quick().max_attempts(3).ordering(ordering)).await;
        let connection = tokio::sync::Mutex::new(db.sql().await);
        let member = group.consume_batches(16, async |batch| {
            let mut connection = connection.lock().await;
            let mut tx = connection.transaction().await?;
            write(&batch, &mut tx).await?;
            if batch.iter().any(|n| ***n % 50 == 0 || (***n % 13 == 0 && n.attempt() < 3)) {
                return Err("refused".into());
            }
            Ok(tx.commit().await?)
        });
        soon(member.concurrency(2).until_idle()).await.unwrap();

        let effects = effects(&db).await;
        if ordering == Ordering::Key {
            assert_key_order(&effects, 32);
        }
        assert_eq!(sorted(effects), Vec::from_iter((1..=150).filter(|n| n % 50 != 0)));
        assert_eq!(dead_ids(&group).await, [50, 100, 150]);
    }
}

/// As after a restore that nothing else gives away.
#[tokio::test]
async fn a_member_does_not_pass_a_commit_that_the_database_has_lost() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(1)).await;
    produce(&orders, 1..=4).await;
    let (group, calls) = (indexer(&orders, quick()).await, Seen::default());
    db.sql().await.batch_execute("CREATE TABLE effects (at serial, n bigint)").await.unwrap();

    // The member's own commits wait for this, until the transaction of message 2 is lost.
    let blocker = db.sql().await;
    let member = group.consume_batches(1, async |batch| {
        let mut sql = db.sql().await;
        calls.note(**batch[0]);
        if calls.all() == [1] {
            blocker.batch_execute("BEGIN; SELECT FROM respool.leases FOR UPDATE").await?;
        } else if calls.all() == [1, 2, 3] {
            let lose = "DELETE FROM effects WHERE n = 2;
                DELETE FROM respool.receipts WHERE shares -> 0 -> 'lowest' = '2'; COMMIT";
            blocker.batch_execute(lose).await?;
        }
        let mut tx = sql.transaction().await?;
        write(&batch, &mut tx).await?;
        Ok(tx.commit().await?)
    });
    soon(member.until_idle()).await.unwrap();
    assert_eq!(sorted(effects(&db).await), [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_transaction_that_commits_messages_survives_a_crash() {
    let (db, group) = with_table(1, quick().max_attempts(1)).await;
    let member = group.consume_batches(1, async |batch| {
        let mut sql = db.sql().await;
        sql.batch_execute("SET synchronous_commit = off").await?;
        let mut tx = sql.transaction().await?;
        write(&batch, &mut tx).await?;
        assert_eq!(tx.query_one("SHOW synchronous_commit", &[]).await?.get::<_, &str>(0), "local");
        Ok(tx.commit().await?)
    });
    assert_eq!(soon(member.until_idle()).await.unwrap().handled, 1);
}
