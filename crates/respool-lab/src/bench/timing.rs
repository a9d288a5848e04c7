//! Latencies: stamped into a message by its producer, and taken by its consumer.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Instant;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) fn now_micros() -> u64 {
    START.elapsed().as_micros() as u64
}

#[derive(Debug, Default)]
pub(super) struct Latencies(Mutex<Vec<u64>>);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Percentiles {
    pub(super) count: usize,
    /// Milliseconds.
    pub(super) p50: f64,
    pub(super) p99: f64,
}

impl Latencies {
    pub(super) fn note(&self, sent_micros: u64) {
        let micros = now_micros().saturating_sub(sent_micros);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(micros);
    }

    /// Of those noted since the last call.
    pub(super) fn take(&self) -> Percentiles {
        Percentiles::of(std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Percentiles {
    fn of(mut micros: Vec<u64>) -> Self {
        micros.sort_unstable();
        let at = |percent: usize| {
            let rank = (micros.len() * percent).div_ceil(100).saturating_sub(1);
            micros.get(rank).map_or(f64::NAN, |&micros| micros as f64 / 1000.0)
        };
        Self { count: micros.len(), p50: at(50), p99: at(99) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_least_sample_that_covers_that_part() {
        let micros = (1..=200).rev().map(|ms| ms * 1000).collect();
        assert_eq!(Percentiles::of(micros), Percentiles { count: 200, p50: 100.0, p99: 198.0 });
    }
}
