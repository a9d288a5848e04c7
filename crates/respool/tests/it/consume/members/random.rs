//! Seeded runs that mix failures, delays, batches and members that come and go.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use respool::{Delivery, Failure, Ordering};

use super::*;

const MESSAGES: u64 = 360;
const ROUNDS: u64 = 6;

/// Plays the handlers of all members, and watches what they are given.
struct Judge {
    seed: u64,
    keys: u64,
    ordering: Ordering,
    rng: Mutex<Rng>,
    busy_keys: Mutex<HashSet<u64>>,
    overlaps: Seen,
    succeeded: Seen,
}

impl Judge {
    /// A dead letter would halt a strict share.
    fn is_doomed(&self, n: u64) -> bool {
        self.ordering != Ordering::Strict && Rng::with_seed(self.seed << 32 | n).u8(..40) == 0
    }

    async fn handle(&self, deliveries: &[Delivery<u64>]) -> Result<(), Failure> {
        let keys: HashSet<_> = deliveries.iter().map(|n| ***n % self.keys).collect();
        for &key in &keys {
            if !self.busy_keys.lock().unwrap().insert(key) {
                self.overlaps.note(key);
            }
        }
        let mut rng = self.rng.lock().unwrap().fork();
        match rng.u8(..20) {
            0 => tokio::time::sleep(rng.u32(..8) * MILLISECOND).await,
            1..10 => tokio::task::yield_now().await,
            _ => {}
        }
        self.busy_keys.lock().unwrap().retain(|key| !keys.contains(key));

        if deliveries.iter().any(|n| self.is_doomed(***n)) {
            return Err(if rng.bool() { Failure::give_up("doomed") } else { "doomed".into() });
        }
        match rng.u8(..20) {
            0 => return Err(Failure::delay(rng.u32(..30) * MILLISECOND)),
            1..3 if deliveries.iter().all(|n| n.attempt() < 3) => return Err("bad luck".into()),
            _ => deliveries.iter().for_each(|n| self.succeeded.note(***n)),
        }
        Ok(())
    }

    fn member(self: &Arc<Self>, group: &Group<u64>, rng: &mut Rng) -> Running {
        let judge = Arc::clone(self);
        let member = if rng.bool() {
            group.consume(move |n| {
                let judge = Arc::clone(&judge);
                async move { judge.handle(&[n]).await }
            })
        } else {
            group.consume_batches(rng.usize(1..40), move |batch| {
                let judge = Arc::clone(&judge);
                async move { judge.handle(&batch).await }
            })
        };
        // A member that ends in the middle of its work leaves the most behind.
        let max = if rng.u8(..3) == 0 { rng.u64(1..60) } else { u64::MAX };
        let member = member.concurrency(rng.choice([1, 2, 16]).unwrap());
        Running::start(if max == u64::MAX { member } else { member.max_messages(max) })
    }
}

async fn run(db: &Db, seed: u64) {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let judge = Arc::new(Judge {
        seed,
        keys: rng.choice([1, 3, 20, 500]).unwrap(),
        ordering: [Ordering::Key, Ordering::None, Ordering::Strict][seed as usize % 3],
        rng: Mutex::new(rng.fork()),
        busy_keys: Mutex::default(),
        overlaps: Seen::default(),
        succeeded: Seen::default(),
    });
    let stream = db.client.stream::<u64>(&format!("seed-{seed}"));
    stream.register(StreamConfig::default().shares(rng.u16(1..=8))).await.unwrap();
    let config = quick().max_attempts(3).lease(HOUR).ordering(judge.ordering).outage_after(0);
    let group = indexer(&stream, config).await;

    let mut members = Vec::new();
    for numbers in up_to(MESSAGES).chunks((MESSAGES / ROUNDS) as usize) {
        let drafts = numbers.iter().map(|n| Draft::new(n).key((n % judge.keys).to_string()));
        stream.produce_batch(drafts).await.unwrap();
        members.push(judge.member(&group, &mut rng));
        tokio::time::sleep(rng.u32(..60) * MILLISECOND).await;
        if rng.bool() {
            members.swap_remove(rng.usize(..members.len())).stop().await;
        }
    }
    let last = group.consume(async |n| judge.handle(&[n]).await).concurrency(8);
    soon(last.until_idle()).await.unwrap();
    for member in members {
        member.stop().await;
    }

    let (doomed, sound): (Vec<_>, Vec<_>) = (1..=MESSAGES).partition(|&n| judge.is_doomed(n));
    assert_eq!(sorted(judge.succeeded.all()), sound);
    assert_eq!(dead_ids(&group).await, doomed);
    assert_eq!(judge.overlaps.all(), [0; 0]);
    if judge.ordering != Ordering::None {
        assert_key_order(&judge.succeeded.all(), judge.keys);
    }
}

/// `RESPOOL_SEEDS=500` makes a longer run.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_runs_lose_repeat_and_reorder_nothing() {
    let seeds = std::env::var("RESPOOL_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    let db = Db::new().await;
    for seed in 0..seeds {
        run(&db, seed).await;
    }
}
