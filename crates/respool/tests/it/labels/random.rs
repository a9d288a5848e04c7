//! Random changes of subjects, moves and erasures, against a model that only keeps sets.

use std::collections::BTreeSet;

use respool::{Delivery, Draft, Group, Position, Stream, StreamConfig};

use super::changes::change;
use super::{SUBJECTS, subject_of};
use crate::links::standby::fixture::one_way;
use crate::moves::fixture::apply;
use crate::support::samples::samples;
use crate::support::tools::upkeep;
use crate::support::{Db, id, indexer, soon};

/// A one-way group, on a stream whose payloads equal their ids.
struct Model {
    orders: Stream<u64>,
    group: Group<u64>,
    head: u64,
    subjects: Vec<&'static str>,
    mailed: BTreeSet<u64>,
    erased: BTreeSet<u64>,
}

fn key_of(number: u64) -> String {
    format!("key-{}", number % 11)
}

impl Model {
    fn visible(&self) -> impl Iterator<Item = u64> {
        let matches = |n: &u64| self.subjects.is_empty() || self.subjects.contains(&subject_of(*n));
        (1..self.head).filter(matches).filter(|n| !self.erased.contains(n))
    }

    async fn unread(&self) -> u64 {
        self.group.status().await.unwrap().unread
    }

    async fn handle(&mut self, count: u64) {
        let seen = std::sync::Mutex::new(Vec::new());
        let note = async |one: Delivery<u64>| {
            seen.lock().unwrap().push(one);
            Ok(())
        };
        let before = self.unread().await;
        soon(self.group.consume(note).max_messages(count.min(before)).until_idle()).await.unwrap();
        for one in seen.into_inner().unwrap() {
            let n = *one.payload();
            assert!(self.visible().any(|visible| visible == n), "{n} is hidden");
            let is_first = self.mailed.insert(n);
            assert_eq!((one.effects_allowed(), !one.is_repeat()), (is_first, is_first), "{n}");
        }
        assert_eq!(self.unread().await, before - count.min(before));
    }

    async fn step(&mut self, db: &Db, rng: &mut fastrand::Rng) {
        let before = self.unread().await;
        let expected = match rng.u8(..12) {
            0..3 => {
                let (numbers, visible) =
                    (self.head..self.head + rng.u64(1..30), self.visible().count());
                self.head = numbers.end;
                let draft = |n| Draft::owned(n).key(key_of(n)).subject(subject_of(n));
                self.orders.produce_batch(numbers.map(draft)).await.unwrap();
                before + (self.visible().count() - visible) as u64
            }
            3..6 => return self.handle(rng.u64(1..25)).await,
            6..8 => {
                self.subjects = SUBJECTS.into_iter().filter(|_| rng.bool()).collect();
                let impact = change(&self.group, &self.subjects).await;
                before + impact.repeat + impact.recovered - impact.skip - impact.cancelled
            }
            8..10 => {
                let propose = self.group.move_to(id(rng.u64(1..=self.head))).suppress_effects();
                let plan = propose.await.unwrap();
                let target = plan.preview().impact.shares[0].to.get();
                soon(plan.apply()).await.unwrap();
                self.visible().filter(|&n| n >= target).count() as u64
            }
            10 => {
                let key = key_of(rng.u64(..));
                let record =
                    soon(self.orders.erase(&key).await.unwrap().apply()).await.unwrap().remove(0);
                let gone = (1..self.head).filter(|&n| key_of(n) == key && self.erased.insert(n));
                assert_eq!(record.counts.erased, gone.count() as u64);
                before
                    - record
                        .counts
                        .groups
                        .iter()
                        .map(|lost| lost.unread + lost.repeats)
                        .sum::<u64>()
            }
            _ => {
                upkeep(db).await;
                before
            }
        };
        assert_eq!(self.unread().await, expected);
    }
}

#[tokio::test]
async fn every_count_comes_true_and_every_message_is_mailed_once() {
    for seed in samples(3, proptest::num::u64::ANY) {
        println!("seed {seed}");
        let (db, rng) = (Db::new().await, &mut fastrand::Rng::with_seed(seed));
        let orders = db.orders(StreamConfig::default().shares(rng.u16(1..4))).await;
        let group = indexer(&orders, one_way().subjects([SUBJECTS[0]])).await;
        let (subjects, mailed, erased) = (vec![SUBJECTS[0]], BTreeSet::new(), BTreeSet::new());
        let mut model = Model { orders, group, head: 1, subjects, mailed, erased };
        for _ in 0..40 {
            model.step(&db, rng).await;
        }

        model.subjects.clear();
        change(&model.group, &[]).await;
        apply(model.group.rewind(Position::Earliest).suppress_effects()).await;
        model.handle(u64::MAX).await;
        assert!(model.visible().all(|n| model.mailed.contains(&n)));
    }
}
