//! The two reasons to start no handler for a while: a rate limit, and an outage.

use std::time::Duration;

use tokio::time::Instant;

use super::lanes::LaneId;

/// How far a worker that has fallen behind its rate may catch up at once.
const BURST: Duration = Duration::from_millis(100);

/// Fewer keys than this may simply be broken by themselves.
const OUTAGE_LANES: usize = 3;
const FIRST_PROBE_AFTER: Duration = Duration::from_millis(100);
const LONGEST_PROBE_WAIT: Duration = Duration::from_secs(10);

/// One worker's part of a group's rate limit.
#[derive(Debug)]
pub(super) struct Pace {
    interval: Duration,
    next: Instant,
}

impl Pace {
    pub(super) fn new(per_second: f64) -> Self {
        let interval = Duration::from_secs_f64(per_second.recip()).max(Duration::from_nanos(1));
        Self { interval, next: Instant::now() }
    }

    /// How many messages may start now, or else when one may.
    pub(super) fn allowance(&mut self, now: Instant) -> Result<usize, Instant> {
        let behind = now.checked_duration_since(self.next).ok_or(self.next)?.min(BURST);
        self.next = now - behind;
        Ok(behind.div_duration_f64(self.interval) as usize + 1)
    }

    pub(super) fn spend(&mut self, messages: usize) {
        self.next += self.interval.mul_f64(messages as f64);
    }
}

/// Notices that a dependency is down. Then only single probes run, ever more rarely, and their
/// failures count against no message, until one succeeds.
#[derive(Debug, Default)]
pub(super) struct Outage {
    /// Messages that have failed or had to wait since the last success.
    troubled: u32,
    lanes: Vec<LaneId>,
    probes: u32,
    next_probe: Option<Instant>,
}

impl Outage {
    /// Set during an outage.
    pub(super) fn next_probe(&self) -> Option<Instant> {
        self.next_probe
    }

    /// Probes take turns between new messages and retries, as either may be broken by itself.
    pub(super) fn is_turn_of_retries(&self) -> bool {
        self.probes % 2 == 1
    }

    /// Goes on with an outage that an earlier member has found.
    pub(super) fn inherit(&mut self) {
        self.next_probe.get_or_insert_with(Instant::now);
    }

    /// Forgets all trouble, and says whether that ends an outage.
    pub(super) fn end(&mut self) -> bool {
        let was_on = std::mem::take(self).next_probe.is_some();
        if was_on {
            tracing::info!("no longer backing off");
        }
        was_on
    }

    /// Only for a message's first failure. One that fails again may be broken by itself, and
    /// such messages would never end dead once they block every key.
    pub(super) fn note_failure(&mut self, lane: LaneId) {
        if self.lanes.len() < OUTAGE_LANES && !self.lanes.contains(&lane) {
            self.lanes.push(lane);
        }
    }

    pub(super) fn note_troubled(&mut self, messages: u32, threshold: u32) {
        self.troubled = self.troubled.saturating_add(messages);
        let is_outage =
            threshold > 0 && self.troubled >= threshold && self.lanes.len() >= OUTAGE_LANES;
        if is_outage && self.next_probe.is_none() {
            tracing::warn!(messages = self.troubled, "nothing succeeds; backing off and probing");
            self.next_probe = Some(Instant::now() + FIRST_PROBE_AFTER);
        }
    }

    pub(super) fn note_probe(&mut self, now: Instant) {
        self.probes = self.probes.saturating_add(1);
        let wait = FIRST_PROBE_AFTER.saturating_mul(2_u32.saturating_pow(self.probes));
        self.next_probe = Some(now + wait.min(LONGEST_PROBE_WAIT));
    }
}
