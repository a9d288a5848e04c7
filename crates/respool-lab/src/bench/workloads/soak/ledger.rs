//! The soak's messages, which follow from their numbers, and one group's account of them.

use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;
use crate::bench::orders::{self, Order, Shape};

const KEYS: usize = 100_000;
/// A prime, so that a key gets payloads of every shape.
const PATTERNS: usize = 9973;

#[derive(Clone)]
pub(super) struct Patterns([Arc<[Order]>; 3]);

impl Patterns {
    pub(super) fn new() -> Self {
        let shapes = [Shape::Small, Shape::Large, Shape::Incompressible];
        Self(shapes.map(|shape| orders::generate(shape, PATTERNS)))
    }

    /// Of ten, one is large and one does not compress.
    pub(super) fn order(&self, number: usize, at: u64) -> Order {
        let pattern = number % PATTERNS;
        let shape = [1, 2].into_iter().find(|&shape| pattern % 10 == shape).unwrap_or(0);
        let mut order = self.0[shape][pattern].clone();
        (order.number, order.at) = (number, at);
        order.customer = format!("customer-{}", number % KEYS);
        order
    }
}

pub(super) struct Ledger {
    patterns: Patterns,
    counts: Mutex<Counts>,
}

struct Counts {
    /// How many of each key's messages have succeeded.
    by_key: Vec<usize>,
    wrong: usize,
}

impl Ledger {
    pub(super) fn new(patterns: Patterns) -> Self {
        Self { patterns, counts: Mutex::new(Counts { by_key: vec![0; KEYS], wrong: 0 }) }
    }

    /// A success must be unchanged, and its key's next one.
    pub(super) fn note(&self, order: &Order) {
        let is_unchanged = *order == self.patterns.order(order.number, order.at);
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let so_far = &mut counts.by_key[order.number % KEYS];
        let is_next = order.number / KEYS == *so_far;
        *so_far += 1;
        counts.wrong += usize::from(!(is_unchanged && is_next));
    }

    pub(super) fn check(&self, sent: usize) -> Result<()> {
        let counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        match (counts.by_key.iter().sum::<usize>(), counts.wrong) {
            (arrived, 0) if arrived == sent => Ok(()),
            (arrived, wrong) => Err(format!(
                "{sent} messages were sent and {arrived} succeeded, {wrong} changed, repeated or out of order"
            )
            .into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_repeated_changed_or_overtaken_message_fails_the_soak() {
        let patterns = Patterns::new();
        let passes = |orders: &[&Order]| {
            let ledger = Ledger::new(patterns.clone());
            orders.iter().for_each(|order| ledger.note(order));
            ledger.check(3).is_ok()
        };
        let [a, b, after_a, mut changed] = [0, 1, KEYS, 2].map(|n| patterns.order(n, 0));
        changed.customer.push('x');
        assert!(passes(&[&b, &a, &after_a]));
        for orders in [&[&a, &b][..], &[&a, &b, &b], &[&after_a, &a, &b], &[&a, &b, &changed]] {
            assert!(!passes(orders), "{orders:?}");
        }
    }
}
