//! A group, and members in one language that do what its payloads say: see src/scripted.rs.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use respool::{
    Client, DeadFilter, Draft, Group, GroupConfig, GroupStatus, Raw, Stream, StreamConfig,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::stage::{DEADLINE, SERVER, eventually};

/// `None` is Rust.
pub(super) type Language = Option<&'static str>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Line {
    pub(super) event: String,
    pub(super) id: u64,
    pub(super) attempt: u32,
    pub(super) repeat: bool,
    pub(super) effects: bool,
    pub(super) uncertain: bool,
    pub(super) last_error: Option<String>,
    pub(super) handled: u64,
    pub(super) code: String,
}

pub(super) struct Scene {
    language: Language,
    pub(super) url: String,
    pub(super) client: Client,
    pub(super) stream: Stream<Raw>,
    pub(super) group: Group<Raw>,
    /// What all its members have printed.
    lines: watch::Sender<Vec<Line>>,
}

impl Scene {
    pub(super) async fn new(language: Language, group: GroupConfig) -> Self {
        Self::with(language, StreamConfig::default(), group).await
    }

    pub(super) async fn with(language: Language, stream: StreamConfig, group: GroupConfig) -> Self {
        let url = SERVER.create_database().unwrap();
        let client = Client::connect(&url).await.unwrap();
        let orders = client.stream("orders");
        orders.register(stream).await.unwrap();
        let indexer = orders.group("indexer");
        indexer.register(group).await.unwrap();
        Self { language, url, client, stream: orders, group: indexer, lines: Default::default() }
    }

    /// Each message is its key, and its steps with spaces between.
    pub(super) async fn produce<K: Into<String>>(
        &self,
        messages: impl IntoIterator<Item = (K, &str)>,
    ) {
        let drafts = messages.into_iter().map(|(key, steps)| draft(steps).key(key.into()));
        self.stream.produce_batch(Vec::from_iter(drafts)).await.unwrap();
    }

    /// `count` messages with the same steps, over 20 keys.
    pub(super) async fn produce_many(&self, count: u64, steps: &str) {
        self.produce((1..=count).map(|n| ((n % 20).to_string(), steps))).await;
    }

    pub(super) fn member(&self, options: Value) -> Member {
        let mut all = json!({
            "url": self.url, "standby": null, "concurrency": 1, "batch": null,
            "timeout_ms": 600_000, "until_idle": false, "max_messages": null,
        });
        all.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        let mut command = Command::new(env!("CARGO_BIN_EXE_respool-lab"));
        command.args(["scripted", &all.to_string()]).args(self.language).kill_on_drop(true);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let lines = self.lines.clone();
        let reading = tokio::spawn(async move {
            let mut last = Line::default();
            while let Some(line) = output.next_line().await.unwrap() {
                last = serde_json::from_str(&line).unwrap();
                lines.send_modify(|lines| lines.push(last.clone()));
            }
            last
        });
        Member { process, reading }
    }

    /// Runs a member until the group is idle, and returns its last line.
    pub(super) async fn work_off(&self, mut options: Value) -> Line {
        options["until_idle"] = true.into();
        self.member(options).end().await
    }

    pub(super) fn lines(&self) -> Vec<Line> {
        self.lines.borrow().clone()
    }

    pub(super) fn starts(&self) -> Vec<Line> {
        self.lines().into_iter().filter(|line| line.event == "start").collect()
    }

    pub(super) fn starts_of(&self, id: u64) -> Vec<Line> {
        self.starts().into_iter().filter(|line| line.id == id).collect()
    }

    /// The ids of the lines of one kind, in their order.
    pub(super) fn ids(&self, event: &str) -> Vec<u64> {
        self.lines.borrow().iter().filter(|line| line.event == event).map(|line| line.id).collect()
    }

    pub(super) async fn has(&self, count: usize, event: &str) {
        let mut lines = self.lines.subscribe();
        let wait = lines.wait_for(|all| all.iter().filter(|it| it.event == event).count() >= count);
        let has_come = timeout(DEADLINE, wait).await.is_ok();
        assert!(has_come, "no {count} of {event} in {:?}", self.lines());
    }

    pub(super) async fn status_is(&self, holds: impl Fn(&GroupStatus) -> bool) {
        eventually(async || holds(&self.group.status().await.unwrap())).await;
    }

    /// Each dead letter's id and number of attempts.
    pub(super) async fn dead(&self) -> Vec<(u64, usize)> {
        let letters = self.group.dead_letters(DeadFilter::default()).page(None).await.unwrap();
        letters.iter().map(|letter| (letter.message.id().get(), letter.attempts.len())).collect()
    }

    pub(super) async fn sql(&self) -> tokio_postgres::Client {
        let (client, io) = tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(io);
        client
    }
}

pub(super) fn draft(steps: &str) -> Draft<'static, Raw> {
    Draft::owned(Raw::new(json!(Vec::from_iter(steps.split(' '))).to_string()))
}

pub(super) struct Member {
    process: Child,
    reading: JoinHandle<Line>,
}

impl Member {
    pub(super) async fn open_gate(&mut self) {
        self.process.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().unwrap().cast_signed()), signal).unwrap();
    }

    /// Its last line, once the process has ended by itself.
    pub(super) async fn end(mut self) -> Line {
        let last = timeout(DEADLINE, &mut self.reading).await.unwrap().unwrap();
        timeout(DEADLINE, self.process.wait()).await.unwrap().unwrap();
        last
    }

    /// How many it has handled.
    pub(super) async fn stop(self) -> u64 {
        self.signal(Signal::SIGTERM);
        let last = self.end().await;
        assert_eq!(last.event, "done", "{last:?}");
        last.handled
    }
}
