//! A short cut for a handler that keeps succeeding without waiting. While one message is in hand at
//! a time, its calls can share a slot and a handout, and be counted together.

use std::sync::Arc;

use futures_util::future::poll_immediate;
use tokio::time::Instant;

use super::{CallMode, Worker};
use crate::base::mutex::lock;
use crate::consume::context::{Caller, Handout};
use crate::consume::handler::{self, Arguments};
use crate::consume::running::Begun;

impl Worker<'_, '_, '_> {
    /// Whether only the lease and the quota have a say in what starts next.
    fn may_begin_streak(&self, now: Instant) -> bool {
        matches!(self.mode, CallMode::Messages(_))
            && self.timed_left == 0
            && self.scheduler.has_only_backlog()
            && self.running.is_empty()
            && self.next_call.is_none()
            && self.pace.is_none()
            && self.reach.is_none()
            && self.may_start(now)
            && lock(&self.member.outage).next_probe().is_none()
    }

    /// Makes calls until `ends`, or until one does anything but succeed at once: that one goes on
    /// like any other. Says whether it made a call.
    pub(super) async fn run_streak(&mut self, mut now: Instant, ends: Instant) -> bool {
        let (member, assignment) = (self.member, self.assignment);
        if !self.may_begin_streak(now) {
            return false;
        }
        let Some(slot) = member.capacity.free_slot() else { return false };
        let caller = Caller::Member(Arc::clone(&assignment.origin), self.mark);
        let mut handout = Handout::new(caller, false);
        let (quota, mut succeeded) = (member.capacity.quota(), 0);
        let mut last_call = None;

        while succeeded < quota
            && now < ends
            && assignment.watch.holds_at(now)
            && !assignment.end.is_cancelled()
            && let Some(job) = self.scheduler.next_from_backlog()
        {
            self.was_busy = true;
            if member.unknown_version_of(&job).is_some() {
                self.scheduler.put_back(vec![job]);
                break;
            }
            let arguments = Arguments::One((job.envelope.clone(), job.facts.clone()));
            let mut work = handler::guard(&member.handler, arguments, Arc::clone(&handout));
            let outcome = poll_immediate(&mut work).await;
            if !(matches!(outcome, Some(Ok(()))) && Handout::is_untouched(&mut handout)) {
                let begun = Begun { work, outcome, handout, timed_from: None };
                last_call = Some((self.call_of(vec![job], false, now), begun));
                break;
            }
            self.scheduler.succeed(&job);
            succeeded += 1;
            now = Instant::now();
        }

        member.capacity.note_start(succeeded + usize::from(last_call.is_some()));
        member.note_return(succeeded, succeeded);
        let Some((call, begun)) = last_call else { return succeeded > 0 };
        self.running.go_on(member, call, slot, begun);
        true
    }
}
