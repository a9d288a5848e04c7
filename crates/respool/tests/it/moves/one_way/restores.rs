//! The database goes back in time while no member watches.

use respool::{Code, GroupConfig, Position, Step};
use respool_embedded::Server;
use tokio::task::block_in_place;

use super::*;
use crate::links::standby::fixture::{apply, decide, refused, try_apply};
use crate::support::files::{dump, make_replica, promote_replica, restore, succeed};
use crate::support::{SERVER, consume_all, eventually};

/// A dump of a mailer that had handled 40 of 100, and that then handled the rest.
async fn restored(policy: Option<respool::Policy>) -> (Db, Outbox) {
    let (db, outbox) = (Db::new().await, Outbox::default());
    let mailer = mailer_in(&db, 100).await;
    decide(&db, Some("mailer"), policy).await;
    outbox.handle(&mailer, 40).await;
    let backup = dump(&SERVER, &db.url);
    outbox.work(&mailer).await;
    (Db::at(restore(&SERVER, &backup)).await, outbox)
}

/// The same with a replica, which is promoted.
async fn promoted(server: &Server, policy: respool::Policy, lags: bool) -> (Db, Outbox) {
    let (db, outbox) = (Db::at(server.create_database().unwrap()).await, Outbox::default());
    let mailer = mailer_in(&db, 100).await;
    decide(&db, Some("mailer"), policy).await;
    outbox.handle(&mailer, 40).await;
    block_in_place(|| make_replica(server));
    if lags {
        outbox.work(&mailer).await;
    }
    block_in_place(|| promote_replica(server));
    (Db::at(db.url).await, outbox)
}

async fn goes_on_by_its_policy(db: &Db, outbox: &Outbox) {
    let mailer = mailer_of(db);
    produce(&db.client.stream("orders"), 101..=110).await;
    outbox.work(&mailer).await;
    outbox.has_each_once(1..=110);
    assert_eq!(held(&mailer).await.len(), 60);
    let record = mailer.history(1).await.unwrap().remove(0);
    assert_eq!((&*record.actor, record.impact.held), ("its policy", 60));
    assert!(finding(&db.client, FindingKind::HeldMessages).await.is_some());
}

#[tokio::test]
async fn after_a_restore_a_groups_policy_applies_by_itself() {
    // A policy cannot vouch for a dump.
    let (db, outbox) = restored(Some(policy(Restart::SuppressEffects).lossless(true))).await;
    goes_on_by_its_policy(&db, &outbox).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn so_it_does_after_a_promotion() {
    let server = Server::temporary().unwrap();
    let (db, outbox) = promoted(&server, policy(Restart::SuppressEffects), true).await;
    goes_on_by_its_policy(&db, &outbox).await;
}

#[tokio::test]
async fn so_it_does_for_a_member_in_sql() {
    let (db, _) = restored(Some(policy(Restart::Early))).await;
    work_in_sql(&db).await;
    assert!(rows(&db, "mails").await.is_empty());
    assert_eq!(held(&mailer_of(&db)).await.len(), 60);
}

#[tokio::test]
async fn without_a_policy_a_one_way_group_waits_and_others_go_on() {
    let (db, outbox) = restored(None).await;
    assert_eq!(finding(&db.client, FindingKind::ForkUndecided).await, Some(Severity::Critical));
    let (orders, mailer) = (db.client.stream::<u64>("orders"), mailer_of(&db));
    let member = tokio::spawn(outbox.member(&mailer).max_messages(100).into_future());
    eventually(async || {
        let status = mailer.status().await.unwrap();
        status.awaits_failover && !status.members.is_empty()
    })
    .await;
    let indexer = crate::support::indexer(&orders, GroupConfig::default()).await;
    assert_eq!(consume_all(&indexer).await.len(), 100);
    assert_eq!(mailer.status().await.unwrap().unread, 60);

    refused(try_apply(db.client.replica_failover()).await, Code::PolicyMissing);
    decide(&db, None, policy(Restart::Early)).await;
    decide(&db, Some("mailer"), policy(Restart::SuppressEffects)).await;
    apply(db.client.replica_failover()).await;
    soon(member).await.unwrap().unwrap();
    outbox.has_each_once(1..=100);
    assert_eq!(finding(&db.client, FindingKind::ForkUndecided).await, None);
}

#[tokio::test]
async fn an_operator_can_say_that_a_restore_lost_nothing() {
    let (db, outbox) = (Db::new().await, Outbox::default());
    outbox.handle(&mailer_in(&db, 100).await, 40).await;
    let db = Db::at(restore(&SERVER, &dump(&SERVER, &db.url))).await;

    apply(db.client.replica_failover().lossless()).await;
    outbox.work(&mailer_of(&db)).await;
    outbox.has_each_once(1..=100);
    assert_eq!(finding(&db.client, FindingKind::FailoverUnreconciled).await, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_policy_can_say_beforehand_that_a_promotion_loses_nothing() {
    let server = Server::temporary().unwrap();
    let lossless = policy(Restart::SuppressEffects).lossless(true);
    let (db, outbox) = promoted(&server, lossless, false).await;
    outbox.work(&mailer_of(&db)).await;
    outbox.has_each_once(1..=100);
    assert_eq!(finding(&db.client, FindingKind::ForkUndecided).await, None);
}

#[tokio::test]
async fn a_failover_is_refused_where_nothing_was_promoted_or_restored() {
    let after_pg_upgrade = "UPDATE respool.lineages SET server = 'gone', cluster = 1, timeline = '00000007', version = 13";
    for history in ["", after_pg_upgrade] {
        let (db, outbox) = (Db::new().await, Outbox::default());
        let mailer = mailer_in(&db, 100).await;
        decide(&db, Some("mailer"), policy(Restart::Newest)).await;
        run(&db.sql().await, history).await;

        refused(try_apply(db.client.replica_failover()).await, Code::NoFork);
        outbox.work(&mailer).await;
        outbox.has_each_once(1..=100);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn a_move_that_is_lost_before_it_is_read_back_says_so() {
    // A member that joins has the policy place the group, under the lost move's number.
    let join = "CALL respool.lease_batch('orders', 'mailer', 'psql', 1, NULL)";
    for meanwhile in [join, "SELECT"] {
        let server = Arc::new(block_in_place(Server::temporary).unwrap());
        let db = Db::at(server.url()).await;
        let mailer = mailer_in(&db, 10).await;
        decide(&db, Some("mailer"), policy(Restart::SuppressEffects)).await;
        block_in_place(|| make_replica(&server));

        let lost = server.clone();
        let skip = mailer.skip(Position::Head).await.unwrap().apply().on_step(move |step| {
            if let Step::Applied(_) = step {
                block_in_place(|| {
                    promote_replica(&lost);
                    succeed(lost.command("psql").args(["-Xc", meanwhile]));
                });
            }
        });
        refused(soon(skip).await, Code::Forked);
        assert!(!mailer.status().await.unwrap().paused);
    }
}
