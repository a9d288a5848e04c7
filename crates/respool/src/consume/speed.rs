//! Whether a member's handler is so quick that leasing its messages one by one would slow it down.
//! The members of a queue hold shares only while all of them are.

use std::time::Duration;

/// What a message may cost a member, with its calls' time divided by its concurrency. The gap
/// between the two keeps it from changing its mind at every sample.
const QUICK: Duration = Duration::from_millis(1);
const SLOW: Duration = Duration::from_millis(3);
/// The mean covers about this many calls, and is not trusted before.
const SAMPLES: u32 = 32;

/// A member that has messages in hand and finishes none for this long is not quick.
pub(super) const STUCK_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Speed {
    samples: u32,
    mean: Duration,
    is_quick: bool,
    /// How many messages it had finished at the last look, if it was busy then.
    busy_at: Option<u64>,
}

impl Speed {
    pub(super) fn is_quick(&self) -> bool {
        self.is_quick
    }

    pub(super) fn note(&mut self, cost: Duration) {
        self.samples = SAMPLES.min(self.samples + 1);
        self.mean = (self.mean * (self.samples - 1) + cost) / self.samples;
        self.is_quick =
            self.samples == SAMPLES && self.mean < if self.is_quick { SLOW } else { QUICK };
    }

    /// To be called every [`STUCK_AFTER`].
    pub(super) fn look(&mut self, is_busy: bool, finished: u64) {
        if is_busy && self.busy_at == Some(finished) {
            *self = Self::default();
        }
        self.busy_at = is_busy.then_some(finished);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(costs: &[(u64, u32)]) -> Speed {
        let mut speed = Speed::default();
        for &(micros, times) in costs {
            (0..times).for_each(|_| speed.note(Duration::from_micros(micros)));
        }
        speed
    }

    #[test]
    fn it_takes_many_quick_calls_to_be_quick_and_clearly_slow_ones_to_stop() {
        assert!(!after(&[(10, 31)]).is_quick());
        assert!(after(&[(10, 32)]).is_quick());
        assert!(!after(&[(2000, 100)]).is_quick());
        assert!(after(&[(10, 32), (2000, 100)]).is_quick());
        assert!(!after(&[(10, 32), (100_000, 1)]).is_quick());
    }

    #[test]
    fn a_call_that_does_not_return_is_slow_but_a_lull_is_not() {
        let mut speed = after(&[(10, 32)]);
        for is_busy in [false, false, true] {
            speed.look(is_busy, 32);
            assert!(speed.is_quick());
        }
        speed.look(true, 32);
        assert!(!speed.is_quick());
    }
}
