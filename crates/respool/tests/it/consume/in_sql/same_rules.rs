//! The rules that exist both in Rust and in SQL: one table of scenarios, and a member of each kind,
//! with shares and with jobs.

use std::future::pending;
use std::sync::{Arc, Mutex};

use respool::{Delivery, Draft, Failure, Ordering, StreamConfig, StreamKind};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::Reply::{Delay, Die, Fail, GiveUp, Succeed};
use super::{HOUR, Scene, patient};
use crate::support::tools::{number, run};
use crate::support::{eventually, soon};

#[derive(Clone, Copy, PartialEq)]
enum Reply {
    Succeed,
    Fail,
    GiveUp,
    /// By five hours.
    Delay,
    Die,
}

/// All that runs until nothing is due. Before each round, every retry's time has come.
struct Round {
    /// Each delivery's id and attempt, and the handler's reply.
    calls: &'static [(u64, u32, Reply)],
    /// Unread, retrying, waiting and dead afterwards.
    counts: [u64; 4],
    /// The next retry is due after at most this many hours, and at least half of them.
    backoff: u64,
}

struct Scenario {
    rule: &'static str,
    ordering: Ordering,
    /// A letter for each message's key, or `-` for none.
    keys: &'static str,
    rounds: &'static [Round],
}

const fn round(calls: &'static [(u64, u32, Reply)], counts: [u64; 4], backoff: u64) -> Round {
    Round { calls, counts, backoff }
}

const DEATH: Round = round(&[(1, 1, Die)], [2, 0, 0, 0], 0);

const SCENARIOS: &[Scenario] = &[
    Scenario {
        rule: "a key waits behind its failure, and other keys go on",
        ordering: Ordering::Key,
        keys: "aba-",
        rounds: &[
            round(&[(1, 1, Fail), (2, 1, Succeed), (4, 1, Succeed)], [0, 1, 1, 0], 1),
            round(&[(1, 2, Succeed), (3, 1, Succeed)], [0; 4], 0),
        ],
    },
    Scenario {
        rule: "messages with no key wait for nothing",
        ordering: Ordering::Key,
        keys: "--",
        rounds: &[round(&[(1, 1, Fail), (2, 1, Succeed)], [0, 1, 0, 0], 1)],
    },
    Scenario {
        rule: "the backoff doubles up to its limit, and the last failure frees the key",
        ordering: Ordering::Key,
        keys: "aa",
        rounds: &[
            round(&[(1, 1, Fail)], [0, 1, 1, 0], 1),
            round(&[(1, 2, Fail)], [0, 1, 1, 0], 2),
            round(&[(1, 3, Fail)], [0, 1, 1, 0], 3),
            round(&[(1, 4, Fail)], [0, 1, 1, 0], 3),
            round(&[(1, 5, Fail), (2, 1, Succeed)], [0, 0, 0, 1], 0),
        ],
    },
    Scenario {
        rule: "a delay counts no attempt, and giving up needs no more",
        ordering: Ordering::Key,
        keys: "aa",
        rounds: &[
            round(&[(1, 1, Delay)], [0, 1, 1, 0], 5),
            round(&[(1, 1, GiveUp), (2, 1, Succeed)], [0, 0, 0, 1], 0),
        ],
    },
    Scenario {
        rule: "with no ordering, a key goes on past its failure",
        ordering: Ordering::None,
        keys: "aa",
        rounds: &[
            round(&[(1, 1, Fail), (2, 1, Succeed)], [0, 1, 0, 0], 1),
            round(&[(1, 2, Succeed)], [0; 4], 0),
        ],
    },
    Scenario {
        rule: "a strict share stands still at a retry, and halts at a dead letter",
        ordering: Ordering::Strict,
        keys: "abc",
        rounds: &[
            round(&[(1, 1, Fail)], [2, 1, 0, 0], 1),
            round(&[(1, 2, Succeed), (2, 1, GiveUp)], [1, 0, 0, 1], 0),
        ],
    },
];

/// The hunt for a message that kills its process begins alike, and ends differently on purpose.
const HUNT_IN_RUST: Scenario = Scenario {
    rule: "after two deaths a message runs alone, and three more make it dead",
    ordering: Ordering::Key,
    keys: "ab",
    rounds: &[DEATH, DEATH, DEATH, DEATH, DEATH, round(&[(2, 1, Succeed)], [0, 0, 0, 1], 0)],
};
const HUNT_IN_SQL: Scenario = Scenario {
    rule: "a rollback need not be the message's fault, so a loss alone costs one attempt",
    rounds: &[DEATH, DEATH, DEATH, round(&[(2, 1, Succeed)], [0, 1, 0, 0], 1)],
    ..HUNT_IN_RUST
};

/// It never calls, and only makes a queue's other member take jobs.
const SECOND_MEMBER: &str = "
    INSERT INTO respool.members (id, group_id, name, lease_ms, started_at, expires_at)
    SELECT respool.new_token(), id, 'second', 1000, now(), 'infinity' FROM respool.groups";

/// A delivery as its handler saw it: id, attempt, key, idempotency key, headers and payload.
type Seen = Value;

impl Scenario {
    fn key(&self, id: u64) -> Option<&'static str> {
        self.keys.get(id as usize - 1..id as usize).filter(|&key| key != "-")
    }

    /// Rust and SQL take turns to write the records, so that each reads those of the other.
    async fn scene(&self, kind: StreamKind) -> Scene {
        let config = patient().max_backoff(3 * HOUR).max_attempts(5).ordering(self.ordering);
        let scene = Scene::with(StreamConfig::default().kind(kind).shares(1), 0, config).await;
        let sql = scene.db.sql().await;
        for id in 1..=self.keys.len() as u64 {
            let (key, once) = (self.key(id), format!("é{id}"));
            if id % 2 == 1 {
                let draft = Draft::new(&id).idempotency_key(once).header("h", "ü");
                scene
                    .orders
                    .produce_batch([key.into_iter().fold(draft, Draft::key)])
                    .await
                    .unwrap();
            } else {
                let produce = r#"SELECT respool.produce('orders', $1, $2, '{"h": "ü"}', $3)"#;
                sql.execute(produce, &[&json!(id), &key, &once]).await.unwrap();
            }
        }
        scene
    }

    async fn holds_for(&self, member: impl AsyncFn(&Scene, &'static Round) -> Vec<Seen>) {
        self.holds_on(StreamKind::Log, &member).await;
        self.holds_on(StreamKind::Queue, &member).await;
    }

    async fn holds_on(
        &self,
        kind: StreamKind,
        member: &impl AsyncFn(&Scene, &'static Round) -> Vec<Seen>,
    ) {
        let scene = self.scene(kind).await;
        let sql = scene.db.sql().await;
        for (n, round) in self.rounds.iter().enumerate() {
            if kind == StreamKind::Queue && self.ordering != Ordering::Strict {
                run(&sql, SECOND_MEMBER).await;
            }
            let expected = round.calls.iter().map(|&(id, attempt, _)| {
                json!([id, attempt, self.key(id), format!("é{id}"), {"h": "ü"}, id])
            });
            let place = format!("{}: round {n} on a {kind:?}", self.rule);
            assert_eq!(member(&scene, round).await, Vec::from_iter(expected), "{place}");
            assert_eq!(scene.counts().await, round.counts, "{place}");

            let minutes =
                "SELECT coalesce(ceil(extract(epoch FROM max(due_at) - now()) / 60), 0)::bigint
                           FROM respool.deliveries WHERE state = 'retrying'";
            let minutes = number(&sql, minutes).await;
            let allowed = (round.backoff * 30).saturating_sub(1)..=round.backoff * 60;
            assert!(allowed.contains(&minutes), "{place}: due in {minutes} minutes");
            scene.wake().await;
            scene.expire_leases().await;
        }
    }
}

impl Round {
    /// A call that the round does not expect succeeds, and shows in the comparison.
    fn reply_to(&self, id: u64) -> Reply {
        self.calls.iter().find(|call| call.0 == id).map_or(Succeed, |call| call.2)
    }
}

async fn member_in_rust(scene: &Scene, round: &'static Round) -> Vec<Seen> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&seen);
    let member = scene.group.consume(move |it: Delivery<u64>| {
        let parts = json!([
            it.id(),
            it.attempt(),
            it.key(),
            it.idempotency_key(),
            it.headers(),
            *it.payload()
        ]);
        noted.lock().unwrap().push(parts);
        async move {
            match round.reply_to(it.id().get()) {
                Succeed => Ok(()),
                Fail => Err("no".into()),
                GiveUp => Err(Failure::give_up("never")),
                Delay => Err(Failure::delay(5 * HOUR)),
                Die => pending().await,
            }
        }
    });
    let stop = CancellationToken::new();
    let running = tokio::spawn(member.until(stop.clone().cancelled_owned()).into_future());
    let has_seen_all = || seen.lock().unwrap().len() >= round.calls.len();
    eventually(async || has_seen_all() && scene.counts().await == round.counts).await;
    if round.calls.iter().any(|call| call.2 == Die) {
        // First, or the member would leave in good order as it is dropped.
        scene.expire_leases().await;
        running.abort();
    } else {
        stop.cancel();
        soon(running).await.unwrap().unwrap();
    }
    std::mem::take(&mut seen.lock().unwrap())
}

async fn member_in_sql(scene: &Scene, round: &'static Round) -> Vec<Seen> {
    let (member, mut seen) = (scene.member("one").await, Vec::new());
    while let Some(batch) = member.lease(10).await {
        run(&member.sql, "BEGIN").await;
        let query = format!(
            "SELECT jsonb_build_array(id, attempt, key, idempotency_key, headers, payload)
             FROM respool.batch_messages('{batch}')"
        );
        let mut held_back = Vec::new();
        for row in member.sql.query(&query, &[]).await.unwrap() {
            let parts: Seen = row.get(0);
            let id = parts[0].as_u64().unwrap();
            if held_back.contains(&id) {
                continue;
            }
            seen.push(parts);
            let arguments = match round.reply_to(id) {
                Succeed => continue,
                Fail => "'no'",
                GiveUp => "'never', give_up => true",
                Delay => "delay => '5 hours'",
                Die => {
                    run(&member.sql, "ROLLBACK").await;
                    return seen;
                }
            };
            held_back.extend(member.fail(&batch, id, arguments).await);
        }
        member.commit(&batch).await;
    }
    member.leave().await;
    seen
}

#[tokio::test]
async fn a_member_in_rust_keeps_them() {
    for scenario in SCENARIOS.iter().chain([&HUNT_IN_RUST]) {
        scenario.holds_for(member_in_rust).await;
    }
}

#[tokio::test]
#[ignore = "long"]
async fn a_member_in_sql_keeps_them() {
    for scenario in SCENARIOS.iter().chain([&HUNT_IN_SQL]) {
        scenario.holds_for(member_in_sql).await;
    }
}
