//! What follows from the outcome of a handler call.

use super::{CallMode, Finished, Worker};
use crate::base::mutex::lock;
use crate::consume::failure::{Cause, Failure};
use crate::consume::lanes::Job;

impl Worker<'_, '_> {
    pub(super) async fn finish(&mut self, Finished { jobs, outcome, was_probe }: Finished) {
        if self.mode == CallMode::Hunt {
            self.hunt_left = self.hunt_left.saturating_sub(1);
        }
        let landed = self.resolve_batch_commit().await;
        if let Some(reach) = &mut self.reach {
            reach.finish(&jobs);
        }
        let Some(outcome) = outcome else { return self.scheduler.put_back(jobs, usize::MAX) };
        let outcome = match landed {
            None => outcome,
            Some(true) => Ok(()),
            Some(false) => outcome.and(Err("the handler's transaction did not commit".into())),
        };
        let Err(Failure(cause)) = outcome else { return self.succeed(&jobs, landed.is_some()) };
        // A batch that fails does not say how far it got.
        let is_in_part = jobs.len() > 1 && matches!(cause, Cause::Error(_) | Cause::GaveUp(_));
        if is_in_part || matches!(cause, Cause::Uncertain(_)) {
            jobs.iter().for_each(|job| self.scheduler.interrupt(job));
        }
        match cause {
            Cause::Stop => {
                self.scheduler.put_back(jobs, usize::MAX);
                self.member.shutdown.cancel();
                self.end();
            }
            Cause::Delayed(delay) => {
                jobs.into_iter()
                    .rev()
                    .for_each(|job| self.scheduler.postpone(job, None, false, delay));
                // A delay is no failure, so what waits behind it is no sign of an outage.
                self.scheduler.made_to_wait = 0;
            }
            // Nobody knows which message is at fault until it runs alone.
            _ if jobs.len() > 1 => {
                let half = jobs.len() / 2;
                self.scheduler.put_back(jobs, half);
            }
            Cause::GaveUp(error) => jobs.into_iter().for_each(|job| self.give_up(job, &error)),
            Cause::Error(error) | Cause::Uncertain(error) => {
                jobs.into_iter().for_each(|job| self.fail(job, &error, was_probe, true))
            }
            Cause::Undecodable(error) => {
                jobs.into_iter().for_each(|job| self.fail(job, &error, was_probe, false));
            }
        }
    }

    fn succeed(&mut self, jobs: &[Job], is_committed: bool) {
        jobs.iter().for_each(|job| self.scheduler.succeed(job));
        if is_committed {
            self.scheduler.committed_within(jobs);
        }
        if lock(&self.member.outage).end() {
            self.member.recovered.notify_waiters();
        }
        lock(&self.member.consumed).handled += jobs.len() as u64;
        if self.member.quota() == 0 {
            self.member.shutdown.cancel();
        }
    }

    fn fail(&mut self, mut job: Job, error: &str, was_probe: bool, is_worth_a_retry: bool) {
        let config = &self.assignment.claim.config;
        let (lane, is_first) = (job.lane, job.failures == 0);
        if was_probe || (is_worth_a_retry && job.failures + 1 < config.max_attempts) {
            job.failures += u32::from(!was_probe);
            // From now on it runs alone, so that it does not bring a batch down again.
            job.batch_limit = 1;
            // Not the error: it may quote the payload.
            tracing::debug!(id = job.envelope.id.get(), failures = job.failures, "will retry");
            lock(&self.member.consumed).failed += 1;
            self.member.meters.failures.increment(1);
            let delay = config.retry_delay(job.failures);
            self.scheduler.postpone(job, Some(error.to_owned()), was_probe, delay);
        } else {
            self.give_up(job, error);
        }

        let mut outage = lock(&self.member.outage);
        if is_first {
            outage.note_failure(lane);
        }
        let troubled = u32::from(is_first) + std::mem::take(&mut self.scheduler.made_to_wait);
        outage.note_troubled(troubled, config.outage_after);
    }

    fn give_up(&mut self, mut job: Job, error: &str) {
        job.failures += 1;
        tracing::warn!(id = job.envelope.id.get(), "{} has a new dead letter", self.member.name);
        let mut consumed = lock(&self.member.consumed);
        consumed.failed += 1;
        consumed.dead += 1;
        self.member.meters.failures.increment(1);
        self.member.meters.dead.increment(1);
        self.scheduler.make_dead(job, error.to_owned());
    }
}
