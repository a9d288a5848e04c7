//! `respool kafka` and `--kafka`, on a real broker, with Kafka's Java clients and tools as the witness.

mod arrivals;
mod departures;
mod exports;
mod failovers;
mod groups;
mod imports;
mod manual;
mod one_way;
mod security;

use std::io::{BufRead, BufReader, Write};
use std::ops::{Deref, RangeInclusive};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use respool_broker::Broker;
use serde_json::{Value, json};

use crate::support::Shell;

static BROKER: LazyLock<Broker> = LazyLock::new(|| Broker::start().unwrap());

const IMPORT: &str = "respool kafka import $TOPIC orders --brokers $BROKERS";
const EXPORT: &str = "respool kafka export orders $TOPIC --brokers $BROKERS";
const MOVE: &str = "respool kafka move orders $GROUP";
const CONSUME: &str = "respool consume orders $GROUP --until-idle";
const KEYS: u64 = 23;

/// A database with the stream `orders`, beside a `$TOPIC` and a `$GROUP` that no other test has.
struct Scene {
    shell: Shell,
    brokers: String,
    topic: String,
    group: String,
    witness: Child,
    answers: BufReader<ChildStdout>,
}

impl Deref for Scene {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Scene {
    fn new(partitions: u16) -> Self {
        let mut scene = Self::on(&BROKER, Shell::new());
        scene.ok("respool stream create orders --shares 8");
        scene.ask("create", json!({ "partitions": partitions }));
        scene
    }

    /// With neither the stream nor the topic.
    fn on(broker: &Broker, mut shell: Shell) -> Self {
        static SCENES: AtomicU32 = AtomicU32::new(0);
        let number = SCENES.fetch_add(1, Ordering::Relaxed);
        let (brokers, topic, group) =
            (broker.address(), format!("orders-{number}.v1"), format!("billing-{number}"));
        shell.variables.extend([
            ("BROKERS", brokers.clone()),
            ("TOPIC", topic.clone()),
            ("GROUP", group.clone()),
        ]);

        let mut java =
            respool_broker::java(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/java/Witness.java"))
                .unwrap();
        let mut witness =
            java.arg(&brokers).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(witness.stdout.take().unwrap());
        Self { shell, brokers, topic, group, witness, answers }
    }

    /// Has the witness do something with this scene's topic and group, unless `request` names others.
    #[track_caller]
    fn ask(&mut self, verb: &str, request: Value) -> Vec<Value> {
        let mut whole = json!({ "do": verb, "topic": self.topic, "group": self.group });
        whole.as_object_mut().unwrap().extend(request.as_object().cloned().unwrap_or_default());
        writeln!(self.witness.stdin.as_mut().unwrap(), "{whole}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str::<Option<_>>(&line)
            .unwrap_or_else(|_| panic!("the witness cannot {verb}"))
            .unwrap_or_default()
    }

    /// Produces to the topic. Order N is `{"n":N}`, and was made N seconds after [`epoch`].
    fn send(&mut self, numbers: RangeInclusive<u64>) -> Vec<Value> {
        self.ask("produce", json!({ "records": records(numbers) }))
    }

    /// Produces the same to the stream.
    fn produce(&self, numbers: RangeInclusive<u64>) {
        self.write(
            "more.ndjson",
            numbers
                .map(|n| format!("{{\"n\":{n},\"key\":\"c{}\"}}\n", n % KEYS))
                .collect::<String>(),
        );
        self.ok("respool produce orders more.ndjson --key-field key");
    }

    fn once(&self, copy: &str) -> Value {
        self.json(&format!("{copy} --once"))
    }

    /// What `kafka-consumer-groups.sh` prints.
    fn tool(&self, arguments: &str) -> String {
        let mut tool =
            respool_broker::java("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand")
                .unwrap();
        tool.args(["--bootstrap-server", &self.brokers, "--group", &self.group])
            .args(arguments.split(' '));
        let ran = tool.current_dir(&self.folder).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    }

    /// The group's offset on each partition, by Kafka's own tool.
    fn offsets(&self) -> Vec<u64> {
        let described = self.tool("--describe");
        let rows = described.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let rows = rows.filter(|row| row.get(1) == Some(&&*self.topic));
        let mut offsets: Vec<(u16, u64)> =
            rows.map(|row| (row[2].parse().unwrap(), row[3].parse().unwrap())).collect();
        offsets.sort();
        offsets.into_iter().map(|(_, offset)| offset).collect()
    }

    fn link(&self) -> Value {
        self.json("respool cutover status orders")["kafka"][0].take()
    }

    /// The error of a command that has to end with `code`.
    #[track_caller]
    fn fails(&self, code: i32, script: &str, name: &str) -> String {
        let error = self.exits(code, script).err;
        assert!(error.contains(&format!("error[{name}]")), "{error}");
        error
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.witness.kill().ok();
        self.witness.wait().ok();
    }
}

/// A day ago, in milliseconds, so that Kafka's own retention leaves the records alone.
fn epoch() -> u64 {
    static EPOCH: LazyLock<u64> =
        LazyLock::new(|| (jiff::Timestamp::now().as_second().unsigned_abs() - 86_400) * 1000);
    *EPOCH
}

fn time_of(n: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond((epoch() + n * 1000).cast_signed()).unwrap()
}

fn records(numbers: RangeInclusive<u64>) -> Vec<Value> {
    let record = |n| json!({ "key": format!("c{}", n % KEYS), "value": format!("{{\"n\":{n}}}"), "time": epoch() + n * 1000 });
    numbers.map(record).collect()
}

/// The orders' numbers, from records or from messages. Each key's must rise.
#[track_caller]
fn in_key_order(arrived: &[Value]) -> Vec<u64> {
    let number = |one: &Value| match one["value"].as_str() {
        Some(text) => serde_json::from_str::<Value>(text).unwrap()["n"].as_u64().unwrap(),
        None => one["payload"]["n"].as_u64().unwrap(),
    };
    let mut latest = [0; KEYS as usize];
    let numbers: Vec<_> = arrived.iter().map(number).collect();
    for &n in &numbers {
        let before = std::mem::replace(&mut latest[(n % KEYS) as usize], n);
        assert!(before < n, "{n} has come after {before}");
    }
    numbers
}

#[track_caller]
fn assert_each_once(arrived: &[Value], expected: RangeInclusive<u64>) {
    let mut numbers = in_key_order(arrived);
    numbers.sort_unstable();
    assert!(
        numbers.iter().copied().eq(expected.clone()),
        "{} arrived, not {expected:?}",
        numbers.len()
    );
}
