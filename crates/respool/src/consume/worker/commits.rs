//! A worker's writes. One commit is on its way at a time, and one that fails for good fences the
//! worker: running handlers finish, and nothing else starts or is written.

use std::time::Duration;

use tokio::time::Instant;

use super::{CallMode, TIMED_CALLS, Worker};
use crate::base::error::{Error, Result};
use crate::base::ids::unique_token;
use crate::consume::calls::{
    Commit, CommitProgress, DeliveryRow, NoteRunning, Progress, ResolveCommit,
};
use crate::consume::lanes::Job;
use crate::consume::reach::Reach;
use crate::consume::share_state::ShareState;

/// The least time between commits, unless a share is running out of room or the member is done.
const COMMIT_EVERY: Duration = Duration::from_millis(100);

impl Worker<'_, '_> {
    pub(super) fn has_news(&self) -> bool {
        !self.is_fenced && self.scheduler.shares().any(|state| state.tracker.has_news())
    }

    pub(super) fn commit_of(&self, shares: Vec<Progress>, rows: Vec<DeliveryRow>) -> Commit {
        Commit { group_id: self.assignment.claim.group_id, mark: self.mark, shares, rows }
    }

    /// Whether `jobs` may start as far as the reach goes. Those with effects off need none.
    pub(super) fn is_within_reach(&self, jobs: &[Job]) -> bool {
        self.reach.as_ref().is_none_or(|reach| {
            jobs.iter().all(|job| !self.scheduler.flags(job).effects || reach.permits(job))
        })
    }

    /// How many messages the reach should name besides those that run or are about to.
    fn lead(&mut self, now: Instant) -> usize {
        match (self.mode, &mut self.reach) {
            (CallMode::Messages(calls), Some(reach)) if !self.is_ending => {
                let free = calls.saturating_sub(self.running.len());
                reach.pace(now).max(free).min(self.member.options.in_flight())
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
            let awaiting = self.awaiting_reach.iter().flat_map(|(jobs, _)| jobs);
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
            self.awaiting_reach.as_ref().is_some_and(|(jobs, _)| !self.is_within_reach(jobs));
        // Behind a handler that hangs, the messages that were to follow it must not stay named.
        if !is_waited_for && !self.has_news() && unused <= self.lead(now) {
            return (unused > 0).then(|| now + COMMIT_EVERY);
        }
        let is_done = self.member.options.until_idle && self.is_idle();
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
        let (member, commit) = (self.member, self.commit_of(shares, rows));
        let sent = Instant::now();
        (self.next_commit, self.timed_left) = (sent + COMMIT_EVERY, TIMED_CALLS);
        self.commit = Some(Box::pin(async move {
            member
                .retry(|| {
                    member.store.call(CommitProgress {
                        group_id: commit.group_id,
                        member: &member.identity.name,
                        shares: &commit.shares,
                        rows: &commit.rows,
                        mark: commit.mark,
                    })
                })
                .await?;
            member.meters.commit_duration.record(sent.elapsed());
            member.note_commit(&commit);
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

    /// If the handler of the batch that has just returned tried to commit it: whether it did.
    pub(super) async fn resolve_batch_commit(&mut self) -> Option<bool> {
        let batch_commit =
            self.batch_commit.take().filter(|batch_commit| batch_commit.withdraw())?;
        let (member, token) = (self.member, unique_token());
        match member
            .retry(|| {
                member.store.call(ResolveCommit {
                    group_id: batch_commit.commit.group_id,
                    shares: &batch_commit.commit.shares,
                    token,
                })
            })
            .await
        {
            Ok(true) => {
                member.note_commit(&batch_commit.commit);
                return Some(true);
            }
            Ok(false) => self.scheduler.rekey(&batch_commit.commit.shares, token),
            Err(error) => self.fence(error),
        }
        Some(false)
    }

    /// Puts on record which job is about to run alone, or that the hunt is over.
    pub(super) async fn announce(&mut self, job: Option<&Job>) {
        if self.is_fenced {
            return;
        }
        let (share, id) = job.map(|job| (job.envelope.share, job.envelope.id)).unzip();
        let (member, group_id) = (self.member, self.assignment.claim.group_id);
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

    fn fence(&mut self, error: Error) {
        self.is_fenced = true;
        self.fault = Some(error);
        self.assignment.end.cancel();
    }
}
