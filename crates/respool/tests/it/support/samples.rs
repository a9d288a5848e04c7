//! Seeded cases for properties that need a database, and so cannot run inside `proptest!`.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

pub(crate) fn samples<S: Strategy>(count: usize, strategy: S) -> Vec<S::Value> {
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let mut runner = TestRunner::new(config);
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}
