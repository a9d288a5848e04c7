//! A worker's writes. One commit is on its way at a time, and one that fails for good fences the
//! worker: running handlers finish, and nothing else starts or is written.

use std::time::Duration;

use tokio::time::Instant;

use super::{CallMode, TIMED_CALLS, Worker};
use crate::base::error::{Error, Result};
use crate::base::millis;
use crate::consume::calls::{Carried, CarriedMessage, CommitProgress, NoteRunning};
use crate::consume::job::Job;
use crate::consume::reach::Reach;
use crate::consume::running::Running;
use crate::consume::share_state::ShareState;

/// The least time between commits, unless a share is running out of room or the member is done.
const COMMIT_EVERY: Duration = Duration::from_millis(100);

impl<'m> Worker<'m, '_, '_> {
    pub(super) fn has_news(&self) -> bool {
        !self.is_fenced && self.scheduler.shares().any(|state| state.tracker.has_news())
    }

    /// Whether `jobs` may start as far as the reach goes. Those with effects off need none.
    pub(super) fn is_within_reach(&self, jobs: &[Job]) -> bool {
        self.reach.as_ref().is_none_or(|reach| {
            jobs.iter().all(|job| !job.facts.flags.effects || reach.permits(job))
        })
    }

    /// How many messages the reach should name besides those that run or are about to.
    fn lead(&mut self, now: Instant) -> usize {
        match (self.mode, &mut self.reach) {
            (CallMode::Messages(calls), Some(reach)) if self.ending_since.is_none() => {
                let free = calls.saturating_sub(self.running.len());
                reach.pace(now).max(free).min(self.member.in_flight())
            }
            // The others commit before every call anyway.
            _ => 0,
        }
    }

    /// Has the next commit name the reach as it should be now.
    fn renew_reach(&mut self) {
        let lead = self.lead(Instant::now());
        if let Some(reach) = &mut self.reach {
            let mut next = self.scheduler.upcoming(lead);
            let awaiting = self.next_call.iter().flat_map(|call| &call.jobs);
            next.extend(awaiting.map(|job| (job.envelope.id, job.envelope.share)));
            self.scheduler.set_reach(reach.promise(next));
        }
    }

    /// Sends a commit if one is due, or says when one may be.
    pub(super) fn commit_if_due(&mut self) -> Option<Instant> {
        if self.commit.is_some() || self.is_fenced {
            return None;
        }
        let now = Instant::now();
        let unused = self.reach.as_ref().map_or(0, Reach::unused);
        let is_waited_for =
            self.next_call.as_ref().is_some_and(|call| !self.is_within_reach(&call.jobs));
        // Behind a handler that hangs, the messages that were to follow it must not stay named.
        if !is_waited_for && !self.has_news() && unused <= self.lead(now) {
            return (unused > 0).then(|| now + COMMIT_EVERY);
        }
        let is_done = self.member.capacity.options.until_idle && self.is_idle();
        if now < self.next_commit
            && !is_waited_for
            && !is_done
            && !self.scheduler.shares().any(ShareState::needs_commit_soon)
        {
            return Some(self.next_commit);
        }
        self.renew_reach();
        if self.has_news() {
            self.send_commit();
            return None;
        }
        // The latest commit has named all of it already.
        self.committed();
        self.next_commit = now + COMMIT_EVERY;
        Some(if is_waited_for { now } else { self.next_commit })
    }

    fn committed(&mut self) {
        self.scheduler.committed();
        if let Some(reach) = &mut self.reach {
            reach.committed();
        }
    }

    fn send_commit(&mut self) {
        let (shares, rows) = self.scheduler.cut_commit();
        let (receipts, carried) = (std::mem::take(&mut self.receipts), self.carried.take());
        let (member, group_id, mark) = (self.member, self.assignment.claim().group_id, self.mark);
        let sent = Instant::now();
        (self.next_commit, self.timed_left) = (sent + COMMIT_EVERY, TIMED_CALLS);
        self.commit = Some(Box::pin(async move {
            let commit = || CommitProgress {
                group_id,
                member: &member.identity.name,
                shares: &shares,
                rows: &rows,
                mark,
                receipts: &receipts,
                carried: carried.as_ref(),
            };
            member.retry(|| member.store.call(commit())).await?;
            member.meters.commit_duration.record(sent.elapsed());
            member.note_committed(shares.iter().map(|share| &share.tally));
            member.remember(|memory| memory.commit = shares.into_iter().next());
            Ok(())
        }));
    }

    pub(super) fn commit_ended(&mut self, result: Result<()>) {
        self.commit = None;
        match result {
            Ok(()) => self.committed(),
            Err(error) => self.fence(error),
        }
    }

    /// Returns once everything is committed, or the worker is fenced.
    pub(super) async fn flush(&mut self) {
        loop {
            if let Some(commit) = &mut self.commit {
                let result = commit.await;
                self.commit_ended(result);
            }
            self.renew_reach();
            if !self.has_news() {
                return;
            }
            self.send_commit();
        }
    }

    /// Has the running calls' messages leased to the member as jobs, so that their shares can pass on.
    pub(super) async fn carry(&mut self, carry_on: impl Fn(Running<'m>)) {
        let mut running = std::mem::take(&mut self.running);
        let (token, mut messages) = (self.member.next_number(), Vec::new());
        for call in running.calls_mut() {
            call.token = token;
            if let Some(reach) = &mut self.reach {
                reach.finish(&call.jobs);
            }
            for job in &call.jobs {
                self.scheduler.touch(job);
                let (id, share) = (job.envelope.id, job.envelope.share);
                let key = job.envelope.record.key().map(str::to_owned);
                let called_ms_ago = millis::of(call.began.elapsed());
                messages.push(CarriedMessage { id, share, key, called_ms_ago });
            }
        }
        self.carried = Some(Carried { member_id: self.member.identity.id, token, messages });
        tokio::select! {
            () = self.flush() => {}
            never = running.keep_going() => match never {},
        }
        if self.is_fenced { self.running = running } else { carry_on(running) }
    }

    /// Puts on record which job is about to run alone, or that the hunt is over.
    pub(super) async fn announce(&mut self, job: Option<&Job>) {
        if self.is_fenced {
            return;
        }
        let (share, id) = job.map(|job| (job.envelope.share, job.envelope.id)).unzip();
        let (member, group_id) = (self.member, self.assignment.claim().group_id);
        let note = || NoteRunning {
            group_id,
            member_id: member.identity.id,
            share,
            id,
            hunt_over: job.is_none(),
        };
        if let Err(error) = member.retry(|| member.store.call(note())).await {
            self.fence(error);
        }
    }

    pub(super) fn fence(&mut self, error: Error) {
        self.assignment.origin.context.wind_down.cancel();
        self.is_fenced = true;
        self.fault = Some(error);
        self.assignment.end.cancel();
    }
}
