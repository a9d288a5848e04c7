//! The two reasons to start no handler for a while: a rate limit, and an outage.

use std::time::Duration;

use tokio::time::Instant;

use super::calls::Starts;
use super::job::Job;
use super::lanes::LaneId;

/// Starts that a worker has not used by then are lost, so that they cannot add up to a burst.
const STARTS_LAST: Duration = Duration::from_secs(1);
/// A worker that has used its starts within this time asks for twice as many.
const ASK_EVERY: Duration = Duration::from_millis(100);
/// The least pause after an answer that gave less than was wanted, and how much chance adds to it.
const SHORT_PAUSE: Duration = Duration::from_millis(20);

/// Fewer keys than this may simply be broken by themselves.
const OUTAGE_LANES: usize = 3;
const FIRST_PROBE_AFTER: Duration = Duration::from_millis(100);
const LONGEST_PROBE_WAIT: Duration = Duration::from_secs(10);
/// By then the probes have reached their longest wait, after about 13 seconds.
const PROBES_OF_A_LASTING_OUTAGE: u32 = 7;

/// The starts that the database has granted a worker, out of its group's rate limit.
#[derive(Debug)]
pub(super) struct Pace {
    starts: usize,
    wanted: usize,
    granted_at: Instant,
    next_ask: Instant,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { starts: 0, wanted: 0, granted_at: now, next_ask: now }
    }

    /// How many messages may start now.
    pub(super) fn allowance(&self, now: Instant) -> usize {
        if now < self.granted_at + STARTS_LAST { self.starts } else { 0 }
    }

    /// How many starts to ask for with `messages` waiting, or else when to ask.
    pub(super) fn ask(&mut self, messages: usize, now: Instant) -> Result<usize, Instant> {
        if now < self.next_ask {
            return Err(self.next_ask);
        }
        let is_brisk = now < self.granted_at + ASK_EVERY;
        self.wanted = if is_brisk { self.wanted * 2 } else { self.wanted / 2 };
        self.wanted = self.wanted.min(1 << 20).max(messages);
        Ok(self.wanted)
    }

    pub(super) fn grant(&mut self, Starts { granted, wait_ms }: Starts, now: Instant) {
        if granted < self.wanted {
            // By chance, so that the same member does not always come first.
            let pause = Duration::from_millis(wait_ms).max(SHORT_PAUSE);
            self.next_ask = now + pause + SHORT_PAUSE.mul_f64(fastrand::f64());
        }
        (self.starts, self.wanted, self.granted_at) = (granted, granted, now);
    }

    pub(super) fn spend(&mut self, messages: usize) {
        self.starts -= messages;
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
    failed_probes: u32,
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

    pub(super) fn has_lasted(&self) -> bool {
        self.failed_probes >= PROBES_OF_A_LASTING_OUTAGE
    }

    pub(super) fn note_failure(&mut self, job: &Job, was_probe: bool, threshold: u32) {
        self.failed_probes += u32::from(was_probe && self.next_probe.is_some());
        // One that fails again may be broken by itself, and such messages would never end dead
        // once they block every key.
        if job.facts.failures == 0 {
            if self.lanes.len() < OUTAGE_LANES && !self.lanes.contains(&job.lane) {
                self.lanes.push(job.lane);
            }
            self.note_troubled(1, threshold);
        }
    }

    /// Takes back a probe that has shown nothing.
    pub(super) fn void_probe(&mut self, was_probe: bool) {
        if let Some(next_probe) = self.next_probe.as_mut().filter(|_| was_probe) {
            *next_probe = Instant::now();
            self.probes = self.probes.saturating_sub(1);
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
