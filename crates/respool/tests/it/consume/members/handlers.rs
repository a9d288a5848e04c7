//! What a handler can see and say besides its outcome.

use respool::testing::TestMember;
use respool::{Batch, Code, Delivery, Failure, FailureKind, MessageId};

use super::*;

#[tokio::test]
async fn a_handler_sees_its_stream_its_group_and_its_last_error() {
    let (_db, _, group) = backlog(1, quick()).await;
    let errors = std::sync::Mutex::new(Vec::new());
    let member = || {
        group.consume(async |n| {
            let context = Delivery::context(&n);
            assert_eq!((context.stream(), context.group()), ("orders", "indexer"));
            let mut errors = errors.lock().unwrap();
            errors.push(Delivery::last_error(&n).map(str::to_owned));
            match errors.len() {
                1 => Err("first".into()),
                2 => Err(Failure::stop()),
                _ => Ok(()),
            }
        })
    };
    // From its memory, and then from the database.
    soon(member()).await.unwrap();
    assert_eq!(soon(member().until_idle()).await.unwrap().failed, 0);
    assert_eq!(*errors.lock().unwrap(), [None, Some("first".into()), Some("first".into())]);
}

#[tokio::test]
async fn a_pause_and_the_members_end_tell_a_handler_to_wind_down() {
    let (_db, _, group) = backlog(1, quick()).await;
    let started = Seen::default();
    let member = group.consume(async |n| {
        let context = Delivery::context(&n);
        assert!(!context.is_winding_down());
        started.note(**n);
        context.winding_down().await;
        Err(Failure::delay(Duration::ZERO))
    });
    let script = async {
        started.reaches(1).await;
        group.pause().await.unwrap();
        group.wait_for_pause(HOUR).await.unwrap();
        group.resume().await.unwrap();
        started.reaches(2).await;
    };
    assert_eq!(beside(member, script).await.0.failed, 0);
}

#[tokio::test]
async fn a_batch_fails_one_message_and_commits_the_others_but_for_its_key() {
    let (db, orders, group) = backlog(0, quick()).await;
    for (key, numbers) in [("a", &[1][..]), ("b", &[2, 3]), ("a", &[4])] {
        produce_keyed(&orders, key, numbers.iter().copied()).await;
    }
    let handled = Seen::default();
    let member = group.consume_batches(10, async |batch: Batch<u64>| {
        for n in &batch {
            if ***n == 2 && n.attempt() == 1 {
                batch.fail(n, "not this time");
            } else if !batch.is_held_back(n) {
                handled.note(***n);
            }
        }
        let mut sql = db.sql().await;
        let mut transaction = sql.transaction().await?;
        let alone = batch[0].commit_within(&mut transaction).await;
        assert_eq!(alone.unwrap_err().code(), Code::InvalidSetting);
        batch.commit_within(&mut transaction).await?;
        Ok(transaction.commit().await?)
    });
    let consumed = soon(member.until_idle()).await.unwrap();
    assert_eq!((handled.all(), consumed.handled, consumed.failed), (vec![1, 4, 2, 3], 4, 1));
}

#[tokio::test]
async fn calls_at_once_each_commit_in_a_transaction_of_their_own() {
    let (db, _, group) = backlog(60, quick().max_attempts(100).outage_after(0)).await;
    let sql = db.sql().await;
    sql.batch_execute("CREATE TABLE effects (n bigint)").await.unwrap();
    let member = group.consume(async |n| {
        let mut sql = db.sql().await;
        let mut transaction = sql.transaction().await?;
        transaction.execute("INSERT INTO effects VALUES ($1)", &[&n.cast_signed()]).await?;
        n.commit_within(&mut transaction).await?;
        // The transaction decides, whatever the handler returns.
        match (**n % 3, n.attempt()) {
            (0, 1) => Ok(transaction.rollback().await?),
            (1, _) => transaction.commit().await.map_or(Ok(()), |()| Err("too late".into())),
            _ => Ok(transaction.commit().await?),
        }
    });
    let consumed = soon(member.concurrency(6).until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed), (60, 20));
    assert_eq!(number(&sql, "SELECT count(DISTINCT n) FROM effects").await, 60);
    assert_eq!(number(&sql, "SELECT count(*) FROM effects").await, 60);
}

#[tokio::test]
async fn one_member_serves_several_streams_in_turn_within_one_concurrency() {
    let (db, _, busy) = backlog(100_000, quick()).await;
    let other = db.client.stream::<String>("other");
    other.register(StreamConfig::default()).await.unwrap();
    let quiet = indexer(&other, quick()).await;
    let (only_one, served) = (tokio::sync::Mutex::new(()), Gate::default());
    let work = async || {
        let _held = only_one.try_lock()?;
        tokio::time::sleep(MILLISECOND).await;
        Ok(())
    };
    let member = busy.consume(async |_| work().await).and(quiet.consume(async |_| {
        served.open();
        work().await
    }));
    let script = async {
        status_when(&busy, |status| status.unread < 100_000).await;
        other.produce(&"mine".to_owned()).await.unwrap();
        served.opened().await;
    };
    let (consumed, ()) = beside(member, script).await;
    let unread = busy.status().await.unwrap().unread;
    assert_eq!((consumed.handled + unread, consumed.failed), (100_001, 0));
    assert!(unread > 0);
}

#[test]
fn a_test_member_makes_deliveries_with_any_flags_and_notes_what_a_batch_fails() {
    let member = TestMember::new("orders", "mailer");
    let message = member.message(7).key("k").header("a", "b").attempt(3).last_error("no");
    let n = message.repeat(true).effects_allowed(false).uncertain(true).effect_only(true).deliver();
    assert_eq!((**n, n.key(), n.header("a").as_deref(), n.attempt()), (7, Some("k"), Some("b"), 3));
    assert!(n.is_repeat() && !n.effects_allowed() && n.is_uncertain() && n.is_effect_only());
    assert_eq!(Delivery::last_error(&n), Some("no"));
    member.wind_down();
    assert!(Delivery::context(&n).is_winding_down());

    let batch = member.batch(["a", "b", "a"].map(|key| member.message(0).key(key)));
    batch.fail(&batch[0], Failure::give_up("bad"));
    assert_eq!(Vec::from_iter(batch.iter().map(|n| batch.is_held_back(n))), [false, false, true]);
    let failure = &member.failures()[&MessageId::new(2)];
    assert_eq!((failure.kind(), failure.error()), (FailureKind::GiveUp, Some("bad")));
}
