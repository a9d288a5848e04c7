//! A primary and its streaming replica in one URL, under running producers, members and mirrors.

use std::fs;

use respool::{Client, Code, GroupConfig, Position, Restart, StreamConfig};
use respool_embedded::Server;
use tokio::task::block_in_place;
use tokio_postgres::Client as Sql;

use super::{Address, failure, insist, reconfigure};
use crate::links::standby::fixture::{
    Member, Pair, apply, decide, exact, numbers, one_way, reaches, refused, run_mirror, stored,
    until_idle,
};
use crate::support::files::base_backup;
use crate::support::tools::{next_number, number, run};
use crate::support::{Db, eventually, payloads};

struct Hosts {
    primary: Server,
    replica: Server,
    on_primary: Sql,
    on_replica: Sql,
}

impl Hosts {
    async fn start() -> Self {
        let (primary, replica) = block_in_place(|| {
            let (primary, replica) = (Server::temporary().unwrap(), Server::temporary().unwrap());
            replica.crash().unwrap();
            fs::remove_dir_all(replica.cluster_dir()).unwrap();
            base_backup(&primary, &replica.cluster_dir());
            replica.restart().unwrap();
            (primary, replica)
        });
        let on_primary = Db::at(primary.url()).await.sql().await;
        let on_replica = Db::at(replica.url()).await.sql().await;
        let Address { socket_dir, port, .. } = Address::of(&primary.url());
        let source = format!("host={socket_dir} port={port} user=postgres");
        reconfigure(&on_replica, "primary_conninfo", &source).await;
        Self { primary, replica, on_primary, on_replica }
    }

    /// The replica comes first, as it does in some client's URL after any failover.
    fn url(&self) -> String {
        let [a, b] = [&self.replica, &self.primary].map(|server| Address::of(&server.url()));
        format!(
            "host={},{} port={},{} user=postgres dbname=postgres",
            a.socket_dir, b.socket_dir, a.port, b.port
        )
    }

    async fn pair(&self) -> Pair {
        Pair::between(Db::at(self.url()).await, Db::new().await, StreamConfig::default()).await
    }

    async fn catch_up(&self) {
        let written =
            number(&self.on_primary, "SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint").await;
        let replayed = "SELECT (pg_last_wal_replay_lsn() - '0/0')::bigint";
        eventually(async || number(&self.on_replica, replayed).await >= written).await;
    }

    /// From here on the replica gets nothing.
    async fn cut_off(&self) {
        reconfigure(&self.on_replica, "primary_conninfo", "").await;
        let senders = "SELECT count(*) FROM pg_stat_replication";
        eventually(async || number(&self.on_primary, senders).await == 0).await;
    }

    async fn promote(&self) {
        run(&self.on_replica, "SELECT pg_promote()").await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn connections_leave_a_demoted_primary_that_stays_up() {
    let hosts = Hosts::start().await;
    let pair = hosts.pair().await;
    let group = pair.group("indexer", GroupConfig::default(), None).await;
    decide(&pair.primary, None, exact(Restart::Early).lossless(true)).await;
    let (member, mirror) = (Member::start(&group), run_mirror(&pair.primary, &pair.standby));
    // It never writes, so no error tells it of the demotion.
    let watcher = Client::builder().upkeep_every(None).connect(&hosts.url()).await.unwrap();
    let mut follower = watcher.stream("orders").read(Position::Earliest).follow().await.unwrap();
    for n in 1..=5 {
        insist(&pair.orders, [n]).await;
        assert_eq!(next_number(&mut follower).await, n);
    }
    until_idle(&group).await;

    reconfigure(&hosts.on_primary, "default_transaction_read_only", "on").await;
    hosts.catch_up().await;
    let error = failure(Client::connect(&hosts.url())).await;
    assert!(error.code() == Code::Unavailable && error.cause().contains("read-only"), "{error}");
    hosts.promote().await;

    insist(&pair.orders, 6..=10).await;
    for n in 6..=10 {
        assert_eq!(next_number(&mut follower).await, n);
    }
    until_idle(&group).await;
    assert_eq!(payloads(&member.stop().await), numbers(1..=10));
    reaches(&pair.copy, 10).await;
    mirror.stop().await.unwrap();
    assert_eq!(stored(&pair.copy).await, numbers(1..=10));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn a_lagging_replica_gives_ids_out_again_and_no_new_message_is_passed_over() {
    let hosts = Hosts::start().await;
    let pair = hosts.pair().await;
    let indexer = pair.indexer().await;
    let mailer = pair.group("mailer", one_way(), exact(Restart::SuppressEffects)).await;
    let (indexed, mailed) = (Member::start(&indexer), Member::start(&mailer));
    let mirror = run_mirror(&pair.primary, &pair.standby);
    let all_have = async |numbers: std::ops::RangeInclusive<u64>| {
        insist(&pair.orders, numbers.clone()).await;
        until_idle(&indexer).await;
        until_idle(&mailer).await;
        reaches(&pair.copy, *numbers.end()).await;
    };
    all_have(1..=10).await;
    hosts.catch_up().await;
    hosts.cut_off().await;
    all_have(11..=20).await;

    block_in_place(|| hosts.primary.crash()).unwrap();
    tokio::join!(insist(&pair.orders, 101..=115), hosts.promote());

    // Ids 11 to 20 now name other messages, and everybody has seen those ids before.
    until_idle(&indexer).await;
    let everything = [numbers(1..=20), numbers(101..=115)].concat();
    assert_eq!(payloads(&indexed.seen()), everything);
    until_idle(&mailer).await;
    refused(mirror.end().await, Code::Forked);

    let report = apply(pair.primary.client.replica_failover()).await;
    assert_eq!((report.streams[0].fork.fork_id.get(), report.streams[0].notes.len()), (11, 0));
    let seen = mailed.stop().await;
    assert_eq!(payloads(&seen), everything);
    assert!(seen.iter().all(|one| one.effects_allowed()));
    indexed.stop().await;

    // The standby still has what the replica lost.
    assert_eq!(pair.mirror().await, 15);
    let both = pair.primary.client.reconcile(Some(&pair.standby.client)).await.unwrap();
    assert_eq!(both.recover().await.unwrap().appended, 10);
    assert_eq!(stored(&pair.orders).await[25..], numbers(11..=20));
}
