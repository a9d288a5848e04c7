//! A disk that really is full: a small tmpfs, for the tables or for the write-ahead log.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use respool::{Code, Error, GroupConfig, Stream, StreamConfig};
use respool_embedded::Server;
use tempfile::TempDir;
use tokio::task::block_in_place;

use super::{insist, with_defaults};
use crate::links::standby::fixture::{Member, numbers, stored, until_idle};
use crate::support::files::{hand_over, succeed};
use crate::support::tools::run;
use crate::support::{Db, eventually, indexer, payloads, soon};

fn as_root(program: &str) -> Command {
    let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.arg(program);
    command
}

struct Disk(TempDir);

impl Disk {
    fn mount() -> Self {
        let disk = Self(TempDir::new().unwrap());
        succeed(
            as_root("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(disk.0.path()),
        );
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn fill(&self) {
        let mut ballast = File::create(self.path("ballast")).unwrap();
        let error = io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.path("ballast")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        as_root("umount").arg("--lazy").arg(self.0.path()).status().ok();
    }
}

/// Produces from `first` on, and returns the first number that fails.
async fn until_refused(orders: &Stream<u64>, first: u64) -> (u64, Error) {
    for n in first.. {
        if let Err(error) = orders.produce(&n).key("key").await {
            return (n, error);
        }
    }
    unreachable!()
}

#[tokio::test]
#[ignore = "needs root or sudo, to mount a tmpfs"]
async fn with_no_room_for_tables_a_produce_is_refused_until_there_is() {
    let (disk, server) = (Disk::mount(), Server::temporary().unwrap());
    let tables = disk.path("tables");
    fs::create_dir(&tables).unwrap();
    hand_over(&tables, &server).unwrap();
    let sql = Db::at(server.url()).await.sql().await;
    run(&sql, &format!("CREATE TABLESPACE small LOCATION '{}'", tables.display())).await;
    let db = with_defaults(server.url(), &["default_tablespace = small"]).await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    insist(&orders, 1..=5).await;

    disk.fill();
    let (refused, error) = soon(until_refused(&orders, 6)).await;
    assert_eq!(error.code(), Code::Unavailable);
    assert!(
        error.cause().contains("No space left") && error.next_step().contains("disk"),
        "{error}"
    );
    assert_eq!(stored(&orders).await, numbers(1..=refused - 1));
    // A member cannot even record that it has joined.
    let member = Member::start(&group);
    let log = || fs::read_to_string(server.log_file()).unwrap();
    eventually(async || log().contains("respool.claim(")).await;

    disk.free();
    insist(&orders, refused..=refused + 4).await;
    until_idle(&group).await;
    assert_eq!(payloads(&member.stop().await), numbers(1..=refused + 4));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root or sudo, to mount a tmpfs"]
async fn with_no_room_for_its_log_the_server_crashes_and_the_clients_outlive_that() {
    let (disk, server) = (Disk::mount(), Server::builder().setting("restart_after_crash", "off"));
    let (server, moved) = (server.start().unwrap(), disk.path("wal"));
    let wal = server.cluster_dir().join("pg_wal");
    server.stop().unwrap();
    succeed(Command::new("mv").arg(&wal).arg(&moved));
    symlink(&moved, &wal).unwrap();
    server.restart().unwrap();

    let db = Db::at(server.url()).await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    let group = indexer(&orders, GroupConfig::default()).await;
    let member = Member::start(&group);
    insist(&orders, 1..=5).await;

    disk.fill();
    // The next commit needs a new file.
    sql.batch_execute("SELECT pg_switch_wal()").await.ok();
    let operator = async {
        eventually(async || server.pid().is_none()).await;
        assert!(fs::read_to_string(server.log_file()).unwrap().contains("No space left"));
        disk.free();
        block_in_place(|| server.restart()).unwrap();
    };
    tokio::join!(insist(&orders, 6..=10), operator);
    until_idle(&group).await;
    assert_eq!(stored(&orders).await, numbers(1..=10));
    assert_eq!(payloads(&member.stop().await), numbers(1..=10));
}
