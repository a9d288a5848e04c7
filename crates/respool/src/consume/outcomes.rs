//! What follows from the outcome of a handler call, for each of its messages.

use std::time::Duration;

use super::calls::DeliveryRow;
use super::failure::{Failure, FailureKind};
use super::job::Job;
use super::member::Member;
use super::running::{Call, Returned};
use crate::base::error::Error;
use crate::base::millis;
use crate::base::mutex::lock;
use crate::group::settings::GroupConfig;

/// A member that knows the version wakes such a message as it joins. This is only the backstop.
const UNKNOWN_VERSION_DELAY: Duration = Duration::from_mins(10);

/// What is to become of a message that has not succeeded.
#[derive(Debug)]
pub(super) enum Setback {
    /// It runs again at once, with no attempt counted.
    Again,
    Later(Postponement),
    Dead(String),
}

#[derive(Debug, Default)]
pub(super) struct Postponement {
    pub(super) delay: Duration,
    pub(super) error: Option<String>,
    pub(super) was_probe: bool,
    /// The member does not know this version of its payload.
    pub(super) awaits_version: Option<u32>,
}

impl Postponement {
    /// `row`, with this on it.
    pub(super) fn onto(self, row: DeliveryRow) -> DeliveryRow {
        let Self { delay, error, was_probe, awaits_version } = self;
        let (errors, due_in_ms) = (Vec::from_iter(error), Some(millis::of(delay)));
        DeliveryRow { errors, was_probe, due_in_ms, awaits_version, ..row }
    }
}

#[derive(Debug)]
pub(super) struct Unfinished {
    pub(super) job: Job,
    pub(super) setback: Setback,
    /// It has become uncertain in this call.
    pub(super) is_interrupted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Judged {
    pub(super) succeeded: Vec<Job>,
    /// In id order.
    pub(super) unfinished: Vec<Unfinished>,
    /// That of the successes, if the handler has committed them in its own transaction.
    pub(super) receipt: Option<i64>,
    /// Whether it has cannot be found out. Nothing more may be committed.
    pub(super) fault: Option<Error>,
}

impl Member<'_> {
    /// Also counts the call, for the member's figures and for telling an outage.
    pub(super) fn judge(&self, call: &mut Call, returned: Returned) -> Judged {
        let Returned { outcome, mut notes, has_committed, is_too_new } = returned;
        let (jobs, config) = (std::mem::take(&mut call.jobs), &call.origin.claim.config);
        let messages = jobs.len();
        let mut judged = Judged::default();
        let outcome = match (notes.receipt, has_committed) {
            (None, _) => outcome,
            (receipt, Ok(true)) => {
                judged.receipt = receipt;
                Ok(())
            }
            (_, has_committed) => {
                judged.fault = has_committed.err();
                outcome.and(Err(Failure::uncertain("the handler's transaction did not commit")))
            }
        };

        match outcome {
            _ if is_too_new => judged.unfinished = self.await_newer_code(jobs, call.is_probe),
            Ok(()) if notes.failures.is_empty() => judged.succeeded = jobs,
            Ok(()) => {
                for mut job in jobs {
                    if notes.holds_back(&job.envelope, config.ordering) {
                        let is_interrupted = job.interrupt();
                        let setback = Setback::Again;
                        judged.unfinished.push(Unfinished { job, setback, is_interrupted });
                    } else if let Some(failure) = notes.failures.remove(&job.envelope.id) {
                        judged.unfinished.push(self.fail(job, failure, call.is_probe, config));
                    } else {
                        judged.succeeded.push(job);
                    }
                }
            }
            Err(failure) if messages > 1 && failure.error.is_some() => {
                judged.unfinished = halve(jobs, failure.kind);
            }
            Err(failure) => {
                let fail = |job| {
                    let mut unfinished = self.fail(job, failure.clone(), call.is_probe, config);
                    // Nobody knows how far a batch got before it delayed or stopped.
                    unfinished.is_interrupted |= messages > 1 && unfinished.job.interrupt();
                    unfinished
                };
                judged.unfinished = jobs.into_iter().map(fail).collect();
            }
        }

        self.note_return(messages, judged.succeeded.len());
        judged
    }

    pub(super) fn note_return(&self, messages: usize, succeeded: usize) {
        if succeeded > 0 && lock(&self.outage).end() {
            self.capacity.may_go_on.notify_waiters();
        }
        self.capacity.note_return(messages, succeeded);
    }

    fn fail(
        &self,
        mut job: Job,
        Failure { kind, error }: Failure,
        was_probe: bool,
        config: &GroupConfig,
    ) -> Unfinished {
        let is_uncertain = matches!(kind, FailureKind::Uncertain | FailureKind::StopUncertain);
        let is_interrupted = is_uncertain && job.interrupt();
        let error = error.unwrap_or_default();
        let setback = match kind {
            FailureKind::Stop | FailureKind::StopUncertain => {
                self.capacity.end.cancel();
                Setback::Again
            }
            FailureKind::Delay(delay) => {
                Setback::Later(Postponement { delay, ..Postponement::default() })
            }
            // It says nothing about a dependency, so the next probe need not wait.
            FailureKind::Undecodable => {
                lock(&self.outage).void_probe(was_probe);
                self.give_up(&mut job, error)
            }
            FailureKind::GiveUp => self.give_up(&mut job, error),
            FailureKind::Retry | FailureKind::Uncertain => {
                lock(&self.outage).note_failure(&job, was_probe, config.outage_after);
                if was_probe || job.facts.failures + 1 < config.max_attempts {
                    self.retry_later(&mut job, error, was_probe, config)
                } else {
                    self.give_up(&mut job, error)
                }
            }
        };
        Unfinished { job, setback, is_interrupted }
    }

    fn retry_later(
        &self,
        job: &mut Job,
        error: String,
        was_probe: bool,
        config: &GroupConfig,
    ) -> Setback {
        job.facts.failures += u32::from(!was_probe);
        job.facts.last_error = Some(error.as_str().into());
        // From now on it runs alone, so that it does not bring a batch down again.
        job.batch_limit = 1;
        // Not the error: it may quote the payload.
        tracing::debug!(id = job.envelope.id.get(), failures = job.facts.failures, "will retry");
        lock(&self.capacity.consumed).failed += 1;
        self.meters.failures.increment(1);
        let delay = config.retry_delay(job.facts.failures);
        Setback::Later(Postponement { delay, error: Some(error), was_probe, awaits_version: None })
    }

    pub(super) fn unknown_version_of(&self, job: &Job) -> Option<u32> {
        job.envelope.version_beyond(self.max_version)
    }

    /// For a call that was not made. Among others, such a message is first made to run alone, so
    /// that those before it in its key's order are not held up.
    fn await_newer_code(&self, jobs: Vec<Job>, was_probe: bool) -> Vec<Unfinished> {
        lock(&self.outage).void_probe(was_probe);
        let are_all_too_new = jobs.iter().all(|job| self.unknown_version_of(job).is_some());
        let set_back = |mut job: Job| {
            let awaits_version = self.unknown_version_of(&job);
            let setback = if are_all_too_new {
                let delay = UNKNOWN_VERSION_DELAY;
                Setback::Later(Postponement { delay, awaits_version, ..Postponement::default() })
            } else {
                job.batch_limit = awaits_version.map_or(job.batch_limit, |_| 1);
                Setback::Again
            };
            Unfinished { job, setback, is_interrupted: false }
        };
        jobs.into_iter().map(set_back).collect()
    }

    fn give_up(&self, job: &mut Job, error: String) -> Setback {
        job.facts.failures += 1;
        tracing::warn!(id = job.envelope.id.get(), "{} has a new dead letter", self.name);
        let mut consumed = lock(&self.capacity.consumed);
        consumed.failed += 1;
        consumed.dead += 1;
        self.meters.failures.increment(1);
        self.meters.dead.increment(1);
        Setback::Dead(error)
    }

    /// For a call of one message that is not made, since it would end the process.
    pub(super) fn judge_fatal(&self, call: &mut Call) -> Judged {
        self.capacity.note_start(call.jobs.len());
        let failure = Failure::give_up("the process died every time that it ran this message");
        self.judge(call, Err(failure).into())
    }
}

/// Nobody knows which message of a batch is at fault until it runs alone, nor how far the batch got.
fn halve(jobs: Vec<Job>, kind: FailureKind) -> Vec<Unfinished> {
    let half = jobs.len() / 2;
    let put_back = |mut job: Job| {
        job.batch_limit = job.batch_limit.min(half);
        let is_interrupted = kind != FailureKind::Undecodable && job.interrupt();
        Unfinished { job, setback: Setback::Again, is_interrupted }
    };
    jobs.into_iter().map(put_back).collect()
}
