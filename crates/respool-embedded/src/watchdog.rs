//! Removes a temporary server when its owner goes, even by SIGKILL or without running `Drop`.
//!
//! Two shells wait on a chain of pipes: owner → stopper → remover. There are two because the
//! stopper trusts a pid that the server's account wrote, and so has only that account's rights,
//! while the remover needs the caller's.

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::process::Child;

use crate::account::{Account, SHELL};
use crate::binaries::Binaries;
use crate::cluster::Cluster;
use crate::error::{Context, Result};
use crate::folder::CLUSTER;
use crate::socket;

/// The home arrives as stderr, the one standard descriptor that the pipes leave free.
const STOPPER: &str = r#"
    exec 9<&2 2>/dev/null
    trap '' HUP INT TERM
    read -r _
    "$1" stop --mode=immediate >/dev/null
    echo stopped"#;

/// An `initdb` that is still writing can defeat the first attempts.
const REMOVER: &str = r#"
    trap '' HUP INT TERM
    PATH="$PATH:/usr/bin:/bin"
    read -r _
    for _ in 1 2 3 4 5; do rm -rf -- "$@" && break; sleep 1; done"#;

#[derive(Debug)]
pub(crate) struct Watchdog {
    lifeline: PipeWriter,
    shells: [Child; 2],
}

impl Watchdog {
    pub(crate) fn spawn(cluster: &Cluster, binaries: &Binaries) -> Result<Self> {
        let home = cluster.folder.home();
        let (from_owner, lifeline) = io::pipe().context("open a pipe to", SHELL)?;
        let (from_stopper, to_remover) = io::pipe().context("open a pipe to", SHELL)?;
        let stopper = cluster
            .account
            .shell(STOPPER)
            .arg(binaries.dir.join("pg_ctl"))
            .env("PGDATA", cluster.server_home()?.join(CLUSTER))
            .stdin(from_owner)
            .stdout(to_remover)
            .stderr(File::open(&home).context("open", &home)?)
            .spawn()
            .context("run", SHELL)?;
        let remover = Account::Caller
            .shell(REMOVER)
            .arg(socket::dir_for(&home))
            .arg(cluster.folder.root())
            .stdin(from_stopper)
            .spawn()
            .context("run", SHELL)?;
        Ok(Self { lifeline, shells: [stopper, remover] })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // A line, and not the end of the pipe, which a forked copy of this process could delay.
        let _ = self.lifeline.write_all(b"\n");
        for shell in &mut self.shells {
            let _ = shell.wait();
        }
    }
}
