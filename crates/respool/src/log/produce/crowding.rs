//! When a producer should leave the stream lock to others, and write to the inbox instead.
//!
//! The lock admits one commit at a time, while commits to the inbox share their flushes. But the
//! inbox gives no id and wakes nobody, so it is only worth it while the queue for the lock is long.

use std::time::Duration;

use tokio::time::Instant;

const LONG_WAIT: Duration = Duration::from_millis(5);
/// One long wait may be chance: a checkpoint, say.
const LONG_WAITS_IN_A_ROW: u32 = 2;
/// It stays away for this long, or up to twice as long.
const ABSENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Crowding {
    long_waits: u32,
    returns_at: Option<Instant>,
}

impl Crowding {
    pub(super) fn is_crowded(&self, now: Instant) -> bool {
        self.returns_at.is_some_and(|time| now < time)
    }

    pub(super) fn note_wait(&mut self, wait: Duration, now: Instant) {
        self.long_waits = if wait < LONG_WAIT { 0 } else { self.long_waits.saturating_add(1) };
        if self.long_waits >= LONG_WAITS_IN_A_ROW {
            // Producers that left together should not return together.
            self.returns_at = Some(now + ABSENCE.mul_f64(1.0 + fastrand::f64()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_two_long_waits_in_a_row_to_leave_and_one_to_leave_again() {
        let (mut crowding, mut now) = (Crowding::default(), Instant::now());
        let mut is_crowded_after = |wait| {
            now += ABSENCE * 2;
            assert!(!crowding.is_crowded(now));
            crowding.note_wait(wait, now);
            crowding.is_crowded(now)
        };
        let (short, long) = (LONG_WAIT / 2, LONG_WAIT);
        let verdicts = [long, short, long, long, long, short].map(&mut is_crowded_after);
        assert_eq!(verdicts, [false, false, false, true, true, false]);
    }
}
