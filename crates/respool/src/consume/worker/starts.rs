//! Starting a worker's calls. A call is chosen first, and then waits for whatever it still needs.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{CallMode, Worker};
use crate::base::error::Result;
use crate::base::mutex::lock;
use crate::base::retry::{FOREVER, retrying};
use crate::consume::calls::{AskForStarts, Starts};
use crate::consume::capacity::Slots;
use crate::consume::job::Job;
use crate::consume::running::Call;
use crate::consume::scheduler::WAITING_AT_ONCE;

/// How many messages one probe may look through for a key that is not waiting.
const PROBE_LOOK_AHEAD: usize = 100;
/// How long a message may keep a full window from moving before it gets a delivery row.
const HOLD_UP_AT_MOST: Duration = Duration::from_millis(20);

/// No call can start. One may at the time given, even if nothing else happens.
type NotYet = Option<Instant>;

impl<'m> Worker<'m, '_, '_> {
    pub(super) async fn start_calls(&mut self, mut now: Instant) -> NotYet {
        if self.assignment.end.is_cancelled() {
            // What has not started stays unread, or keeps its row.
            self.ending_since.get_or_insert(now);
            (self.next_call, self.asked_for_starts) = (None, None);
        }
        // A call that has returned without waiting is taken in before the next one starts.
        while !self.running.has_returned() && self.running.len() < self.mode.calls_at_once() {
            if !self.may_start(now) {
                self.slot_line.leave();
                break;
            }
            let mut call = match self.next_call.take().map_or_else(|| self.choose(now), Ok) {
                Ok(call) => call,
                Err(not_yet) => return not_yet,
            };
            match self.clear(&mut call, now) {
                Ok(slots) => self.start(call, slots, now).await,
                Err(not_yet) => {
                    self.next_call = Some(call);
                    return not_yet;
                }
            }
            if !self.running.has_returned() {
                // That call may have held the task up for any length of time.
                now = Instant::now();
            }
        }
        None
    }

    pub(super) fn may_start(&self, now: Instant) -> bool {
        !self.is_fenced
            && self.ending_since.is_none()
            && self.hunt_left > 0
            && self.assignment.watch.holds_at(now)
            && self.member.capacity.quota() > 0
    }

    fn choose(&mut self, now: Instant) -> Result<Call, NotYet> {
        let config = &self.assignment.claim().config;
        let mut outage = lock(&self.member.outage);
        let made_to_wait = std::mem::take(&mut self.scheduler.made_to_wait);
        outage.note_troubled(made_to_wait, config.outage_after);
        let is_probe = outage.next_probe().is_some();
        let jobs = match outage.next_probe() {
            None => {
                while self.scheduler.wake_one(now) {}
                let in_a_second = config.rate_limit.map_or(usize::MAX, |rate| rate as usize);
                self.scheduler.next_call(self.mode.batch_size().min(in_a_second), usize::MAX)
            }
            Some(later) if now < later => return Err(Some(later)),
            Some(_) => {
                if outage.is_turn_of_retries() {
                    self.scheduler.wake_one(now);
                }
                let mut jobs = self.scheduler.next_call(1, PROBE_LOOK_AHEAD);
                if jobs.is_empty() && self.scheduler.wake_one(now) {
                    jobs = self.scheduler.next_call(1, 0);
                }
                if !jobs.is_empty() || !self.scheduler.backlog.is_empty() {
                    outage.note_probe(now);
                }
                jobs
            }
        };
        if !jobs.is_empty() {
            return Ok(self.call_of(jobs, is_probe, now));
        }
        let made_to_wait = std::mem::take(&mut self.scheduler.made_to_wait);
        outage.note_troubled(made_to_wait, config.outage_after);
        let next_probe = outage.next_probe().filter(|&probe| probe > now);
        drop(outage);
        let go_on = (made_to_wait >= WAITING_AT_ONCE).then_some(now);
        let room_at = self.make_room(now);
        Err(next_probe.or(go_on).or(self.scheduler.next_due().into_iter().chain(room_at).min()))
    }

    pub(super) fn call_of(&self, jobs: Vec<Job>, is_probe: bool, began: Instant) -> Call {
        let origin = Arc::clone(&self.assignment.origin);
        Call { jobs, is_probe, origin, mark: self.mark, token: 0, began }
    }

    /// Keeps a slow message from filling the window. Says when to try for more room.
    fn make_room(&mut self, now: Instant) -> NotYet {
        let slow = self.scheduler.held_up_by()?;
        let since = self.held_up.filter(|&(id, _)| id == slow).map_or(now, |(_, since)| since);
        self.held_up = Some((slow, since));
        if now < since + HOLD_UP_AT_MOST {
            return Some(since + HOLD_UP_AT_MOST);
        }
        self.held_up = None;
        self.scheduler.make_room(self.running.calls_mut().flat_map(|call| &mut call.jobs));
        Some(now)
    }

    /// Cuts `call` down to what may start, and gets it a slot.
    fn clear(&mut self, call: &mut Call, now: Instant) -> Result<Slots<'m>, NotYet> {
        let capacity = &self.member.capacity;
        let allowed = self.allowance(call.jobs.len(), now)?.min(capacity.quota());
        if allowed < call.jobs.len() {
            self.scheduler.put_back(call.jobs.split_off(allowed));
        }
        if !self.is_within_reach(&call.jobs) {
            self.slot_line.leave();
            return Err(None);
        }
        let is_alone = self.mode == CallMode::Hunt;
        let count = if is_alone { capacity.options.concurrency } else { 1 };
        self.slot_line.take(capacity, count).ok_or(None)
    }

    /// How many messages the rate limit lets start, which is at least one.
    fn allowance(&mut self, messages: usize, now: Instant) -> Result<usize, NotYet> {
        let Some(pace) = &mut self.pace else { return Ok(messages) };
        if let allowance @ 1.. = pace.allowance(now) {
            return Ok(allowance);
        }
        self.slot_line.leave();
        if self.asked_for_starts.is_none() {
            let wanted = pace.ask(messages, now)?;
            let (store, group_id) = (&self.member.store, self.assignment.claim().group_id);
            let ask = move || store.call(AskForStarts { group_id, wanted });
            self.asked_for_starts = Some(Box::pin(retrying(FOREVER, ask)));
        }
        Err(None)
    }

    pub(super) fn take_starts(&mut self, starts: Result<Starts>) {
        self.asked_for_starts = None;
        match (starts, &mut self.pace) {
            (Ok(starts), Some(pace)) => pace.grant(starts, Instant::now()),
            (starts, _) => self.give_up_on(starts.err()),
        }
    }

    async fn start(&mut self, mut call: Call, slots: Slots<'m>, now: Instant) {
        self.was_busy = true;
        if let Some(pace) = &mut self.pace {
            pace.spend(call.jobs.len());
        }
        let first = &call.jobs[0];
        if self.mode == CallMode::Hunt && self.scheduler.state(first).is_fatal(first.envelope.id) {
            self.hunt_left = 0;
            let judged = self.member.judge_fatal(&mut call);
            return self.take_in(judged);
        }
        if let Some(reach) = &mut self.reach {
            reach.start(&call.jobs, now);
        }
        match self.mode {
            CallMode::Messages(_) => {}
            CallMode::Batches(_) if self.has_receipt_for_all => {}
            CallMode::Batches(_) => self.flush().await,
            CallMode::Hunt => {
                self.flush().await;
                self.announce(Some(first)).await;
            }
        }
        let has_waited = !matches!(self.mode, CallMode::Messages(_));
        if has_waited
            && !(self.may_start(Instant::now()) && self.member.capacity.quota() >= call.jobs.len())
        {
            if let Some(reach) = &mut self.reach {
                reach.finish(&call.jobs);
            }
            return self.scheduler.put_back(call.jobs);
        }
        let is_timed = self.timed_left > 0 || matches!(self.mode, CallMode::Batches(_));
        self.timed_left = self.timed_left.saturating_sub(1);
        self.running.start(self.member, call, slots, is_timed).await;
    }
}
