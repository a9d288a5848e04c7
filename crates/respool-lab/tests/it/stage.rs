//! A group of its own for each test, the actors that join it, and their ledger.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use respool::{Client, Draft, Group, GroupConfig, GroupStatus, Stream, StreamConfig};
use respool_embedded::Server;
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio::time::{sleep, timeout};

pub(crate) const SHORT_LEASE: Duration = Duration::from_millis(300);
pub(crate) const KEYS: u64 = 64;
/// Only a test that is about to fail waits this long.
pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

pub(crate) static SERVER: LazyLock<Server> = LazyLock::new(|| Server::temporary().unwrap());

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    Started,
    Succeeded,
    Failed,
    GaveUp,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Entry {
    pub(crate) actor: String,
    pub(crate) event: Event,
    pub(crate) id: u64,
    pub(crate) share: u16,
    pub(crate) repeat: bool,
}

/// Message N has the payload N and the key N % [`KEYS`].
pub(crate) struct Stage {
    url: String,
    stream: Stream<u64>,
    pub(crate) group: Group<u64>,
    produced: AtomicU64,
    ledger: NamedTempFile,
}

impl Stage {
    pub(crate) async fn new(config: GroupConfig) -> Self {
        let url = SERVER.create_database().unwrap();
        let stream = Client::connect(&url).await.unwrap().stream("orders");
        stream.register(StreamConfig::default()).await.unwrap();
        let group = stream.group("indexer");
        group.register(config).await.unwrap();
        Self { url, stream, group, produced: 0.into(), ledger: NamedTempFile::new().unwrap() }
    }

    pub(crate) async fn sql(&self) -> tokio_postgres::Client {
        let (client, io) = tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(io);
        client
    }

    pub(crate) fn produced(&self) -> u64 {
        self.produced.load(Ordering::SeqCst)
    }

    pub(crate) async fn produce(&self, count: u64) {
        let first = self.produced.fetch_add(count, Ordering::SeqCst) + 1;
        let numbers = Vec::from_iter(first..first + count);
        let drafts = numbers.iter().map(|n| Draft::new(n).key((n % KEYS).to_string()));
        self.stream.produce_batch(drafts).await.unwrap();
    }

    /// Produces up to 40 times a second for as long as `script` runs.
    pub(crate) async fn under_traffic<R>(
        &self,
        per_tick: u64,
        script: impl Future<Output = R>,
    ) -> R {
        let is_over = std::cell::Cell::new(false);
        let traffic = async {
            while !is_over.get() {
                self.produce(per_tick).await;
                sleep(Duration::from_millis(25)).await;
            }
        };
        let script = Box::pin(async {
            let result = script.await;
            is_over.set(true);
            result
        });
        tokio::join!(traffic, script).1
    }

    /// `options` are the actor's, with spaces between.
    pub(crate) fn actor(&self, name: &str, options: &str) -> Actor {
        let mut command = Command::new(env!("CARGO_BIN_EXE_respool-lab"));
        command.args(["actor", "--url", &self.url, "--name", name, "--ledger"]);
        command.arg(self.ledger.path()).args(["consume", "orders", "indexer"]);
        command.args(options.split_whitespace());
        Actor { name: name.to_owned(), process: command.stdin(Stdio::piped()).spawn().unwrap() }
    }

    /// The ledger's entries of one kind, without any line that a kill has torn.
    pub(crate) fn entries(&self, event: Event) -> Vec<Entry> {
        let text = std::fs::read_to_string(&self.ledger).unwrap();
        let entries = text.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
        entries.filter(|entry| entry.event == event).collect()
    }

    /// Counts without parsing, as it is polled.
    pub(crate) fn started_by(&self, actor: &Actor) -> usize {
        let text = std::fs::read_to_string(&self.ledger).unwrap();
        let name = format!("\"{}\"", actor.name);
        let own = text.match_indices(&name).filter_map(|(at, _)| text[at..].lines().next());
        own.filter(|line| line.contains("\"started\"")).count()
    }

    pub(crate) async fn has_started(&self, actor: &Actor, messages: usize) {
        eventually(async || self.started_by(actor) >= messages).await;
    }

    pub(crate) async fn status_is(&self, holds: impl Fn(&GroupStatus) -> bool) {
        eventually(async || holds(&self.group.status().await.unwrap())).await;
    }

    pub(crate) async fn is_divided_among(&self, members: usize) {
        self.status_is(|status| {
            status.members.iter().filter(|member| !member.shares.is_empty()).count() == members
        })
        .await;
    }

    pub(crate) async fn verify(&self) {
        self.group.verify(DEADLINE).await.unwrap();
    }
}

/// Dropping it sends SIGKILL.
pub(crate) struct Actor {
    name: String,
    process: Child,
}

impl Actor {
    pub(crate) fn thaw(&self) {
        kill(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGCONT).unwrap();
    }

    pub(crate) async fn exit(mut self) -> ExitStatus {
        eventually(async || self.process.try_wait().unwrap().is_some()).await;
        self.process.try_wait().unwrap().unwrap()
    }

    pub(crate) async fn stop(mut self) {
        drop(self.process.stdin.take());
        assert!(self.exit().await.success());
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(DEADLINE, Box::pin(polling)).await.expect("timed out");
}
