//! PostgreSQL's own replica is promoted while it lags.

use respool::{
    Code, Delivery, FailoverKind, GroupConfig, Placement, Position, Restart, StreamConfig,
    StreamKind,
};
use respool_embedded::Server;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::fixture::{
    HOUR, Member, Pair, apply, decide, exact, landing, numbers, one_way, policy, refused, stored,
    those, until_idle,
};
use crate::support::files::{make_replica, promote_replica};
use crate::support::{consume_all, eventually, payloads, produce, soon};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn members_and_mirrors_notice_the_fork_and_the_policies_apply_from_it() {
    let server = Server::temporary().unwrap();
    let pair = Pair::on(&server, StreamConfig::default()).await;
    let indexer = pair.indexer().await;
    let mailer = pair.group("mailer", one_way(), None).await;
    let ticker = pair.group("ticker", GroupConfig::default(), exact(Restart::Newest)).await;
    let (indexed, mailed) = (Member::start(&indexer), Member::start(&mailer));
    produce(&pair.orders, 1..=10).await;
    until_idle(&indexer).await;
    until_idle(&mailer).await;
    mailer.pause().await.unwrap();
    eventually(async || mailer.status().await.unwrap().members[0].shares.is_empty()).await;
    produce(&pair.orders, 11..=20).await;
    until_idle(&indexer).await;
    // Resumed in the replica as well, with its member kept from working until the copy is made.
    let sql = pair.primary.sql().await;
    sql.batch_execute("BEGIN; LOCK respool.members").await.unwrap();
    let resume =
        "UPDATE respool.groups SET paused = false, generation = generation + 1 WHERE paused";
    pair.primary.sql().await.batch_execute(resume).await.unwrap();
    block_in_place(|| make_replica(&server));
    sql.batch_execute("COMMIT").await.unwrap();

    produce(&pair.orders, 21..=30).await;
    until_idle(&indexer).await;
    until_idle(&mailer).await;
    pair.mirror().await;
    block_in_place(|| promote_replica(&server));

    eventually(async || mailer.status().await.is_ok_and(|status| status.awaits_failover)).await;
    produce(&pair.orders, 101..=115).await;
    indexed.sees(45).await;
    until_idle(&indexer).await;
    assert_eq!(payloads(&indexed.seen())[30..], numbers(101..=115));
    assert_eq!(mailed.seen().len(), 30);
    refused(pair.try_mirror().await, Code::Forked);

    decide(&pair.primary, Some("mailer"), exact(Restart::SuppressEffects)).await;
    let report = apply(pair.primary.client.replica_failover()).await;
    let fork = &report.streams[0].fork;
    assert_eq!((fork.kind, fork.fork_id.get()), (FailoverKind::Replica, 21));
    assert_eq!(landing(&report, "ticker").plan.impact.skip, 20);
    assert_eq!(ticker.status().await.unwrap().unread, 15);
    until_idle(&mailer).await;
    until_idle(&indexer).await;
    let seen = mailed.stop().await;
    assert_eq!(those(&seen[30..], |one| !one.effects_allowed()), numbers(11..=20));
    assert_eq!(those(&seen[30..], Delivery::effects_allowed), numbers(101..=115));
    indexed.stop().await;

    assert!(!apply(pair.primary.client.replica_failover()).await.applied);
    assert_eq!(mailer.history(10).await.unwrap().len(), 1);

    // The standby follows again, and still has what the replica lost.
    assert_eq!(pair.mirror().await, 15);
    assert_eq!(stored(&pair.copy).await, stored(&pair.orders).await);
    let both = pair.primary.client.reconcile(Some(&pair.standby.client)).await.unwrap();
    assert_eq!(both.recover().await.unwrap().appended, 10);
}

#[tokio::test]
async fn groups_that_commit_with_their_tables_are_not_moved_back_on_a_replica() {
    let pair = Pair::new().await;
    decide(&pair.primary, None, policy(Restart::Early)).await;
    produce(&pair.orders, 1..=3).await;
    consume_all(&pair.group("plain", GroupConfig::default(), None).await).await;
    let in_rust = pair.group("in-rust", GroupConfig::default(), None).await;
    let member = in_rust.consume_batches(3, async |batch| {
        let mut sql = pair.primary.sql().await;
        let mut transaction = sql.transaction().await?;
        batch.commit_within(&mut transaction).await?;
        Ok(transaction.commit().await?)
    });
    soon(member.until_idle()).await.unwrap();
    pair.group("in-sql", GroupConfig::default(), None).await;
    let sql = pair.primary.sql().await;
    sql.batch_execute("CALL respool.lease_batch('orders', 'in-sql', 'psql')").await.unwrap();
    sql.batch_execute("SELECT respool.commit_batch(id) FROM respool.batches").await.unwrap();

    let report = apply(pair.primary.client.replica_failover().force()).await;
    let repeats = |group| landing(&report, group).plan.impact.repeat;
    assert_eq!(["plain", "in-rust", "in-sql"].map(repeats), [3, 0, 0]);

    // A plan warns of the repeats, also before the group's first commit in a replacement.
    let next = pair.primary.client.stream::<u64>("orders-v2");
    next.register(StreamConfig::default()).await.unwrap();
    let cutover = pair.orders.cutover();
    cutover.open("orders-v2").backfill().await.unwrap();
    for (group, is_warned) in [("in-rust", true), ("plain", false)] {
        cutover.move_group(group, Placement::Exact).await.unwrap().apply().await.unwrap();
        let rewind = next.group(group).rewind(Position::Earliest).await.unwrap();
        assert_eq!(rewind.to_string().contains("its own transactions"), is_warned, "{rewind}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn a_job_whose_end_the_replica_has_lost_does_not_stay_with_its_member() {
    let server = Server::temporary().unwrap();
    let pair = Pair::on(&server, StreamConfig::default().kind(StreamKind::Queue)).await;
    let group = pair.indexer().await;
    let second_member = "CALL respool.lease_batch('orders', 'indexer', 'psql')";
    group.configure(|config| config.lease(HOUR)).await.unwrap();
    pair.primary.sql().await.batch_execute(second_member).await.unwrap();
    produce(&pair.orders, [1]).await;

    let (is_uncertain, mut calls) = mpsc::unbounded_channel();
    let go_on = CancellationToken::new();
    let member = group.consume(async |job| {
        is_uncertain.send(job.is_uncertain())?;
        go_on.cancelled().await;
        Ok(())
    });
    let script = async {
        assert_eq!(calls.recv().await, Some(false));
        block_in_place(|| make_replica(&server));
        go_on.cancel();
        until_idle(&group).await;
        block_in_place(|| promote_replica(&server));
        produce(&pair.orders, [2]).await;
        assert_eq!(calls.recv().await, Some(true));
    };
    tokio::select! {
        ended = member.into_future() => panic!("{ended:?}"),
        () = soon(script) => {}
    }
}
