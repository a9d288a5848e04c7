//! Handler calls under way. They belong to no assignment, and so can outlive one.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use futures_util::future::{BoxFuture, Either, poll_immediate};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::Instant;

use super::calls::ResolveReceipt;
use super::capacity::Slots;
use super::context::{Caller, Handout, Notes, Origin};
use super::handler::{self, Arguments, Outcome};
use super::job::Job;
use super::member::Member;
use crate::base::error::Result;
use crate::base::ids::Mark;

#[derive(Debug)]
pub(super) struct Call {
    pub(super) jobs: Vec<Job>,
    pub(super) is_probe: bool,
    pub(super) origin: Arc<Origin>,
    /// Vouches for its messages.
    pub(super) mark: Mark,
    /// That of its messages' leases, if they are leased one by one.
    pub(super) token: i64,
    pub(super) began: Instant,
}

#[derive(Debug)]
pub(super) struct Returned {
    pub(super) outcome: Outcome,
    pub(super) notes: Notes,
    /// Whether the handler has committed in its own transaction.
    pub(super) has_committed: Result<bool>,
    /// The handler was not called, as it does not know the version of a payload.
    pub(super) is_too_new: bool,
}

impl From<Outcome> for Returned {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, notes: Notes::default(), has_committed: Ok(false), is_too_new: false }
    }
}

/// A handler's `work`, after it has run up to its first wait.
pub(super) struct Begun<F> {
    pub(super) work: F,
    /// Set if it never waited.
    pub(super) outcome: Option<Outcome>,
    pub(super) handout: Arc<Handout>,
    pub(super) timed_from: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Running<'m> {
    futures: FuturesUnordered<BoxFuture<'m, (i64, Returned)>>,
    calls: HashMap<i64, Call>,
    returned: VecDeque<(Call, Returned)>,
}

impl<'m> Running<'m> {
    pub(super) fn len(&self) -> usize {
        self.calls.len() + self.returned.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a call has returned that has not been taken out yet.
    pub(super) fn has_returned(&self) -> bool {
        !self.returned.is_empty()
    }

    pub(super) fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        self.calls.values_mut().chain(self.returned.iter_mut().map(|(call, _)| call))
    }

    /// Runs `call` up to its first wait.
    pub(super) async fn start(
        &mut self,
        member: &'m Member<'_>,
        call: Call,
        slots: Slots<'m>,
        is_timed: bool,
    ) {
        member.capacity.note_start(call.jobs.len());
        if call.jobs.iter().any(|job| member.unknown_version_of(job).is_some()) {
            return self.returned.push_back((call, Returned { is_too_new: true, ..Ok(()).into() }));
        }
        let argument = |job: &Job| (job.envelope.clone(), job.facts.clone());
        let arguments = match member.batch_size {
            Some(_) => Arguments::Batch(call.jobs.iter().map(argument).collect()),
            None => Arguments::One(argument(&call.jobs[0])),
        };
        let caller = Caller::Member(Arc::clone(&call.origin), call.mark);
        let handout = Handout::new(caller, member.batch_size.is_some());
        let timed_from = is_timed.then(Instant::now);
        let mut work = handler::guard(&member.handler, arguments, Arc::clone(&handout));
        let outcome = poll_immediate(&mut work).await;
        self.go_on(member, call, slots, Begun { work, outcome, handout, timed_from });
    }

    /// Sees a call to its end.
    pub(super) fn go_on(
        &mut self,
        member: &'m Member<'_>,
        call: Call,
        slots: Slots<'m>,
        Begun { work, outcome, handout, timed_from }: Begun<
            impl Future<Output = Outcome> + Send + 'm,
        >,
    ) {
        let messages = call.jobs.len();
        // Most calls that never wait end here, and are spared a future and a timer of their own.
        let rest = match outcome {
            Some(outcome) => match handout.close_unless_pledged() {
                Some(notes) => {
                    member.note_duration(timed_from, messages);
                    return self.returned.push_back((call, Returned { notes, ..outcome.into() }));
                }
                None => Either::Left(ready(outcome)),
            },
            None => Either::Right(work),
        };
        let (number, group_id) = (member.next_number(), call.origin.claim.group_id);
        self.calls.insert(number, call);
        self.futures.push(Box::pin(async move {
            let outcome = handler::within(member.capacity.options.timeout, rest).await;
            member.note_duration(timed_from, messages);
            let notes = handout.close();
            let has_committed = match notes.receipt {
                None => Ok(false),
                // Boxed, as few calls come here and the others would pay for its size.
                Some(token) => {
                    let resolve = || member.store.call(ResolveReceipt { group_id, token });
                    Box::pin(member.retry(resolve)).await
                }
            };
            drop(slots);
            (number, Returned { outcome, notes, has_committed, is_too_new: false })
        }));
    }

    /// Lets the calls go on, and takes in one that returns without being waited for.
    pub(super) async fn poll(&mut self) {
        if !self.calls.is_empty() {
            poll_immediate(self.wait()).await;
        }
    }

    /// Lets the calls go on until one returns; for ever, if there are none. Cancel safe.
    pub(super) async fn wait(&mut self) {
        let Some((number, returned)) = self.futures.next().await else {
            return std::future::pending().await;
        };
        self.returned.extend(self.calls.remove(&number).map(|call| (call, returned)));
    }

    /// Lets the calls go on for as long as it is awaited.
    pub(super) async fn keep_going(&mut self) -> Infallible {
        loop {
            self.wait().await;
        }
    }

    pub(super) fn take_returned(&mut self) -> Option<(Call, Returned)> {
        self.returned.pop_front()
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.futures.extend(other.futures);
        self.calls.extend(other.calls);
        self.returned.extend(other.returned);
    }
}
