//! What a member has in hand when it dies or is cut off.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use respool::{DeadFilter, Draft, Failure, Ordering, Position};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::links::standby::fixture::{apply, those};
use crate::support::{consume_all, eventually};

/// A member whose handler sends message 1 and never returns, while it finishes 2 to 60 behind it.
async fn stuck_member(
    mailer: &Group<u64>,
    outbox: &Outbox,
) -> AbortOnDropHandle<impl Sized + use<>> {
    let notes = outbox.clone();
    let member = mailer.consume(move |delivery: Delivery<u64>| {
        notes.send(&delivery);
        async move {
            if *delivery.payload() == 1 {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    let member = AbortOnDropHandle::new(tokio::spawn(member.concurrency(4).into_future()));
    eventually(async || mailer.status().await.unwrap().unread == 1).await;
    outbox.has_each_once(1..=60);
    member
}

async fn one_share_of_60() -> (Pair, Group<u64>) {
    let pair = Pair::with(StreamConfig::default().shares(1)).await;
    let numbers = numbers(1..=60);
    let drafts = numbers.iter().map(|n| Draft::new(n).key(n.to_string()));
    pair.orders.produce_batch(drafts).await.unwrap();
    let config = one_way().ordering(Ordering::None);
    let mailer = pair.group("mailer", config, policy(Restart::SuppressEffects)).await;
    (pair, mailer)
}

#[tokio::test]
async fn after_a_crash_only_the_message_that_hung_comes_again_and_says_so() {
    let (pair, mailer) = one_share_of_60().await;
    drop(stuck_member(&mailer, &Outbox::default()).await);
    expire_leases(&pair.primary).await;

    let seen = consume_all(&mailer).await;
    assert_eq!(those(&seen, |one| one.is_uncertain() && one.effects_allowed()), [1]);
    assert_eq!(seen.len(), 1);
    assert!(held(&mailer).await.is_empty());
}

#[tokio::test]
async fn a_fence_counts_what_was_finished_and_holds_what_hung() {
    let ((_pair, mailer), outbox) = (one_share_of_60().await, Outbox::default());
    let member = stuck_member(&mailer, &outbox).await;
    let plan = mailer.rewind(Position::Earliest).suppress_effects().await.unwrap();
    let applied = soon(plan.apply().wait(Duration::ZERO).fence()).await.unwrap();
    let impact = &applied.record().impact;
    assert_eq!((impact.repeat, impact.effects_off, impact.held), (59, 60, 1));
    drop(member);

    outbox.work(&mailer).await;
    outbox.has_each_once(1..=60);
    assert_eq!(held(&mailer).await, [1]);
}

#[tokio::test]
async fn what_hung_on_a_lost_primary_stays_held_after_a_recovery() {
    let ((pair, mailer), outbox) = (one_share_of_60().await, Outbox::default());
    pair.mirror().await;
    drop(stuck_member(&mailer, &outbox).await);
    apply(pair.unplanned()).await;
    recover(&pair).await;

    outbox.work(&mailer_of(&pair.standby)).await;
    outbox.has_each_once(1..=60);
    assert_eq!(held(&mailer_of(&pair.standby)).await, [1]);
}

#[tokio::test]
async fn a_batch_that_a_member_in_sql_never_committed_is_uncertain() {
    let db = Db::new().await;
    mailer_in(&db, 30).await;
    let sql = db.sql().await;
    let lease = "CALL respool.lease_batch('orders', 'mailer', 'psql', 10)";
    let uncertain = "SELECT count(*) FROM respool.batches b, respool.batch_messages(b.id) WHERE uncertain AND effects";
    run(&sql, lease).await;
    assert_eq!(crate::support::tools::number(&sql, uncertain).await, 0);
    expire_leases(&db).await;

    let seen = consume_all(&mailer_of(&db)).await;
    assert_eq!((seen.len(), those(&seen, Delivery::is_uncertain).len()), (30, 10));
}

#[tokio::test]
async fn a_member_that_ends_cleanly_leaves_nothing_uncertain() {
    let db = Db::new().await;
    let mailer = mailer_in(&db, 500).await;
    soon(Outbox::default().member(&mailer).concurrency(8).max_messages(200)).await.unwrap();
    let seen = consume_all(&mailer).await;
    assert_eq!((seen.len(), those(&seen, Delivery::is_uncertain).len()), (300, 0));
}

#[tokio::test]
async fn a_call_that_is_cut_short_is_uncertain_for_whoever_retries_it() {
    let db = Db::new().await;
    let mailer = mailer_in(&db, 4).await;
    mailer.configure(|config| config.max_attempts(1).outage_after(0)).await.unwrap();
    let handler = async |delivery: Delivery<u64>| match *delivery.payload() {
        1 => std::future::pending().await,
        2 => panic!("after the mail"),
        3 => Err(Failure::uncertain("no answer")),
        _ => Err("no address".into()),
    };
    soon(mailer.consume(handler).timeout(Duration::from_millis(50)).until_idle()).await.unwrap();

    mailer.dead_letters(DeadFilter::default()).redrive().await.unwrap().apply().await.unwrap();
    let seen = consume_all(&mailer).await;
    assert_eq!(those(&seen, Delivery::is_uncertain), [1, 2, 3]);
    assert_eq!(those(&seen, Delivery::effects_allowed), [1, 2, 3, 4]);
    let replay = carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
    assert_eq!(replay.held, 0);
}

#[tokio::test]
async fn so_are_the_neighbours_in_a_batch_that_fails() {
    let db = Db::new().await;
    let mailer = mailer_in(&db, 100).await;
    let (unflagged, has_failed) = (Outbox::default(), AtomicBool::new(false));
    let member = mailer.consume_batches(50, async |batch| {
        batch.iter().filter(|one| !one.is_uncertain()).for_each(|one| unflagged.send(one));
        let fails = batch.len() > 1 && !has_failed.swap(true, Relaxed);
        if fails { Err("half way".into()) } else { Ok(()) }
    });
    soon(member.until_idle()).await.unwrap();
    assert!(has_failed.into_inner());
    unflagged.has_each_once(1..=100);
}
