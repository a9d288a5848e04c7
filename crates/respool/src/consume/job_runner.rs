//! The loop that runs a member's jobs: the messages that are leased to it one by one.
//!
//! It takes them from a queue while the member's assignment says so, and is given the calls that
//! outlive a worker. It has one exchange with the database on its way at a time, which hands in all
//! that has finished and takes a job for each free slot. It takes none in advance, so no job waits
//! behind a slow one.

mod outbox;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use self::outbox::{Outbox, Parcel};
use super::assignments::Assignment;
use super::calls::{CheckJobs, ExchangeJobs, FinishedJobs, SwapJob, TakenJobs};
use super::capacity::{SlotLine, Slots};
use super::job::Job;
use super::member::Member;
use super::poller::LeaseState;
use super::running::{Call, Running};
use super::{alarm, or_never};
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::base::mutex::lock;
use crate::db::Store;

const MAX_JOBS_AT_ONCE: usize = 1000;
/// A member that keeps finding nothing waits ever longer between two looks, up to this for each
/// member of its group. Otherwise each message would cost a call from every idle member.
const PAUSE_A_MEMBER: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// An exchange whose answer was lost may still be on its way. What it takes is looked for this
/// often, and for this long.
const LOOK_FOR_VOID_EVERY: Duration = Duration::from_secs(2);
const VOID_LASTS: Duration = Duration::from_secs(3600);
/// After this many members have died with a job, it runs alone. After three more it is dead.
const DEATHS_UNTIL_ALONE: u32 = 2;
const FATAL_DEATHS: u32 = 5;

/// An assignment in which the member takes jobs.
struct Taking {
    assignment: Arc<Assignment>,
    state: watch::Receiver<LeaseState>,
    wake_ups: watch::Receiver<()>,
}

/// What an exchange has asked for.
struct Order<'m> {
    assignment: Arc<Assignment>,
    slots: Slots<'m>,
    wanted: usize,
    is_probe: bool,
}

struct Exchanged<'m> {
    member_token: i64,
    order: Option<Order<'m>>,
    /// That of its last try. The earlier ones are void.
    token: i64,
    void: IdSet,
    result: Result<TakenJobs>,
    /// Why nothing could be taken, although jobs can still be handed in.
    cannot_take: Option<Error>,
}

pub(super) struct JobRunner<'m, 'h> {
    member: &'m Member<'h>,
    assignments: watch::Receiver<Option<Arc<Assignment>>>,
    faults: mpsc::UnboundedSender<Error>,
    taking: Option<Taking>,
    slot_line: SlotLine<'m>,
    running: Running<'m>,
    /// A job that is to run alone, while others are still running.
    suspect: Option<(Call, Slots<'m>)>,
    is_running_alone: bool,
    outbox: Outbox,
    exchange: Option<BoxFuture<'m, Exchanged<'m>>>,
    /// When there may be jobs to take; `None` until something says so.
    ask_at: Option<Instant>,
    not_before: Instant,
    pause: Duration,
    /// The tokens of exchanges whose answers were lost, and when the latest was.
    void: (IdSet, Instant),
    exchanged_at: Instant,
    /// The next exchange begins by checking the jobs under lower tokens than this.
    check_below: Option<i64>,
}

impl<'m, 'h> JobRunner<'m, 'h> {
    pub(super) fn new(
        member: &'m Member<'h>,
        assignments: watch::Receiver<Option<Arc<Assignment>>>,
        faults: mpsc::UnboundedSender<Error>,
    ) -> Self {
        let now = Instant::now();
        Self {
            member,
            assignments,
            faults,
            taking: None,
            slot_line: SlotLine::default(),
            running: Running::default(),
            suspect: None,
            is_running_alone: false,
            outbox: Outbox::default(),
            exchange: None,
            ask_at: None,
            not_before: now,
            pause: Duration::ZERO,
            void: (IdSet::default(), now),
            exchanged_at: now,
            check_below: None,
        }
    }

    /// Ends once `carried` is closed and all its jobs are handed in.
    pub(super) async fn run(mut self, mut carried: mpsc::UnboundedReceiver<Running<'m>>) {
        let mut is_open = true;
        loop {
            self.taking.take_if(|taking| taking.assignment.end.is_cancelled());
            self.finish_returned();
            self.start_suspect().await;
            self.finish_returned();
            let look_at = if self.exchange.is_none() { self.exchange_if_due() } else { None };
            if !is_open && self.running.is_empty() && self.exchange.is_none() {
                return;
            }

            let (state, wake_ups) = self
                .taking
                .as_mut()
                .map(|taking| (&mut taking.state, &mut taking.wake_ups))
                .unzip();
            tokio::select! {
                biased;
                exchanged = or_never(self.exchange.as_mut()) => self.take_in(exchanged).await,
                calls = carried.recv(), if is_open => match calls {
                    Some(calls) => self.running.absorb(calls),
                    None => is_open = false,
                },
                Ok(()) = self.assignments.changed() => self.take_assignment(),
                () = self.running.wait() => self.take_in_all_returned().await,
                () = self.slot_line.turn() => {}
                Ok(()) = or_never(wake_ups.map(watch::Receiver::changed)) => self.ask_soon(),
                Ok(()) = or_never(state.map(watch::Receiver::changed)) => self.note_state(),
                () = self.member.capacity.may_go_on.notified() => {}
                () = alarm(look_at) => {}
            }
        }
    }

    fn take_assignment(&mut self) {
        let assignment = self.assignments.borrow_and_update().clone();
        // The calls that earlier assignments carried have arrived by now.
        self.check_below =
            assignment.as_ref().filter(|new| new.claim().has_jobs).map(|new| new.first_token);
        self.taking = assignment.filter(|new| new.claim().takes_jobs).map(|assignment| Taking {
            state: assignment.watch.state(),
            wake_ups: self.member.poller.subscribe(assignment.claim().mark.stream_id),
            assignment,
        });
        self.not_before = Instant::now();
        self.ask_soon();
    }

    fn ask_soon(&mut self) {
        self.ask_at = Some(Instant::now());
    }

    fn note_state(&mut self) {
        if self.taking.as_ref().is_some_and(|taking| taking.state.borrow().has_jobs) {
            self.ask_soon();
        }
    }

    /// So that calls which return together are handed in together.
    async fn take_in_all_returned(&mut self) {
        while self.running.has_returned() {
            self.finish_returned();
            self.running.poll().await;
        }
    }

    fn finish_returned(&mut self) {
        while let Some((mut call, returned)) = self.running.take_returned() {
            let mut judged = self.member.judge(&mut call, returned);
            match judged.fault.take() {
                Some(error) => self.report(call.origin.claim.member_token, error),
                None => self.outbox.add(&call, judged),
            }
            // Its key's next job is free now.
            self.ask_soon();
        }
        self.is_running_alone &= !self.running.is_empty();
    }

    async fn start_suspect(&mut self) {
        if self.taking.is_none()
            && let Some((call, _)) = self.suspect.take()
        {
            self.outbox.give_back(call);
        }
        // What has run before it is handed in first, or it would be blamed for a death too.
        let is_free = self.running.is_empty() && self.outbox.is_empty() && self.exchange.is_none();
        if let Some((call, slots)) = self.suspect.take_if(|_| is_free) {
            self.is_running_alone = true;
            self.start(call, slots).await;
        }
    }

    /// Sends an exchange if there is anything to hand in or to ask for, or says when there may be.
    fn exchange_if_due(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let current = self.assignments.borrow().clone()?;
        current.watch.set_backing_off(lock(&self.member.outage).next_probe().is_some());
        if self.void.1 + VOID_LASTS <= now {
            self.void.0 = IdSet::default();
        }
        let look_for_void = (!self.void.0.is_empty() && !self.member.shutdown.is_cancelled())
            .then(|| self.exchanged_at + LOOK_FOR_VOID_EVERY);

        let parcel = self.outbox.take();
        let origin = parcel.as_ref().map_or(&current.origin, |parcel| &parcel.origin);
        let is_current = origin.claim.member_token == current.claim().member_token;
        let order = if is_current { self.order(now) } else { Err(None) };
        let is_due = parcel.is_some()
            || self.check_below.is_some()
            || look_for_void.is_some_and(|time| time <= now);
        match order {
            Err(ask_at) if !is_due => ask_at.into_iter().chain(look_for_void).min(),
            order => {
                self.send(&current, parcel, order.ok());
                None
            }
        }
    }

    /// What to ask for, or else when to ask.
    fn order(&mut self, now: Instant) -> Result<Order<'m>, Option<Instant>> {
        let Member { capacity, batch_size, outage, .. } = self.member;
        let next_probe = lock(outage).next_probe();
        let is_alone = self.suspect.is_some() || self.is_running_alone;
        let may_take = |taking: &&Taking| {
            !is_alone && capacity.quota() > 0 && taking.assignment.watch.holds_at(Instant::now())
        };
        let taking = self.taking.as_ref().filter(may_take);
        let ask_at = taking.and(self.ask_at).map(|at| at.max(self.not_before));
        let ask_at = ask_at.map(|at| next_probe.map_or(at, |probe| at.max(probe)));
        let Some(taking) = taking.filter(|_| ask_at.is_some_and(|at| at <= now)) else {
            self.slot_line.leave();
            return Err(ask_at);
        };

        let mut slots = self.slot_line.take(capacity, 1).ok_or(None)?;
        let most = if next_probe.is_some() { 1 } else { capacity.quota() };
        if batch_size.is_none()
            && let Some(more) = capacity.free_slots(most.min(MAX_JOBS_AT_ONCE) - 1)
        {
            slots.merge(more);
        }
        let wanted = batch_size.map_or(slots.num_permits(), |size| size.min(most));
        self.ask_at = None;
        let assignment = Arc::clone(&taking.assignment);
        Ok(Order { assignment, slots, wanted, is_probe: next_probe.is_some() })
    }

    fn send(&mut self, current: &Assignment, parcel: Option<Parcel>, order: Option<Order<'m>>) {
        let origin = Arc::clone(parcel.as_ref().map_or(&current.origin, |parcel| &parcel.origin));
        let generation = order.as_ref().map_or(0, |order| order.assignment.claim().generation);
        let wanted = order.as_ref().map_or(0, |order| order.wanted);
        let (member, mut void) = (self.member, self.void.0.clone());
        let is_current = origin.claim.member_token == current.claim().member_token;
        let check = self.check_below.take_if(|_| is_current);
        let check = check.map(|below| (below, self.known_jobs(parcel.as_ref())));
        self.exchange = Some(Box::pin(async move {
            let (sent, mut token) = (Instant::now(), 0);
            let finished = parcel.as_ref().map(|parcel| &parcel.finished);
            let (group_id, member_token) = (origin.claim.group_id, origin.claim.member_token);
            if let Some((below, known)) = &check {
                let (member_id, below) = (member.identity.id, *below);
                let call = || {
                    member.store.call(CheckJobs { group_id, member_id, below, void: &void, known })
                };
                if let Err(error) = member.retry(call).await {
                    let result = Err(error);
                    return Exchanged {
                        member_token,
                        order,
                        token: 0,
                        void,
                        result,
                        cannot_take: None,
                    };
                }
            }
            let mut attempt = |wanted| {
                if token > 0 && wanted > 0 {
                    let lost = MessageId::new(token);
                    void.insert(lost..lost.next());
                }
                token = member.next_number().unsigned_abs();
                let (void, token) = (void.clone(), token.cast_signed());
                async move {
                    let exchange = ExchangeJobs {
                        group_id,
                        member_id: member.identity.id,
                        member_token,
                        generation,
                        finished,
                        void: &void,
                        token,
                        wanted,
                        is_batch: member.batch_size.is_some(),
                    };
                    send_cheaply(&member.store, exchange).await
                }
            };
            let mut result = member.retry(|| attempt(wanted)).await;
            let mut cannot_take = None;
            // A message that cannot be read must not cost the jobs that have finished.
            if wanted > 0 && result.as_ref().is_err_and(|error| !error.is_transient()) {
                let handed_in = member.retry(|| attempt(0)).await;
                cannot_take = std::mem::replace(&mut result, handed_in).err();
            }
            if let (Ok(_), Some(finished)) = (&result, finished) {
                member.meters.commit_duration.record(sent.elapsed());
                member.note_committed(finished.shares.iter());
            }
            if let Ok(taken) = &mut result
                && taken.undrained
                && taken.jobs.is_empty()
            {
                // If it fails, the poller says so again.
                member.store.drain(Some(&member.name.stream)).await.ok();
                taken.ask_in_ms = Some(0);
            }
            Exchanged { member_token, order, token: token.cast_signed(), void, result, cannot_take }
        }));
    }

    /// Those that it has not handed in yet.
    fn known_jobs(&mut self, parcel: Option<&Parcel>) -> Vec<MessageId> {
        let calls = self.running.calls_mut().chain(self.suspect.iter_mut().map(|(call, _)| call));
        let in_calls = calls.flat_map(|call| call.jobs.iter().map(|job| job.envelope.id));
        let parcels = self.outbox.parcels().chain(parcel);
        in_calls.chain(parcels.flat_map(|parcel| &parcel.finished.jobs).map(|job| job.id)).collect()
    }

    async fn take_in(&mut self, exchanged: Exchanged<'m>) {
        let Exchanged { member_token, order, token, void, result, cannot_take } = exchanged;
        let now = Instant::now();
        (self.exchange, self.exchanged_at) = (None, now);
        if void != self.void.0 && !void.is_empty() {
            self.void = (void, now);
        }
        let taken = match result {
            Ok(taken) => taken,
            Err(error) => return self.report(member_token, error),
        };
        if let Some(error) = cannot_take {
            self.taking = None;
            self.faults.send(error).ok();
            return;
        }
        let Some(order) = order else { return self.claim_anew_if_awaited() };

        self.member.poller.set_busy(&order.assignment.watch, taken.jobs.len() == order.wanted);
        let after = |ms| now + Duration::from_millis(ms);
        let ask_at = if taken.undrained { Some(now) } else { taken.ask_in_ms.map(after) };
        self.ask_at = [self.ask_at, ask_at, taken.paced_ms.map(after)].into_iter().flatten().min();
        let longest_pause = LONGEST_PAUSE.min(PAUSE_A_MEMBER * taken.member_count);
        self.pause = match taken.jobs.is_empty() && self.running.is_empty() {
            true => (self.pause * 2).max(Duration::from_micros(250)).min(longest_pause),
            false => Duration::ZERO,
        };
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.not_before = taken.paced_ms.map_or(now, after) + pause;
        if taken.jobs.is_empty() && self.running.is_empty() {
            self.member.went_idle.notify_one();
        }
        self.start_taken(order, token, taken).await;
    }

    /// A halted group may wait only for this member's last job, and a claim then lets it go on.
    fn claim_anew_if_awaited(&self) {
        let is_done = self.running.is_empty() && self.outbox.is_empty();
        if let Some(current) = &*self.assignments.borrow()
            && current.claim().is_halted
            && is_done
        {
            current.end.cancel();
        }
    }

    async fn start_taken(&mut self, mut order: Order<'m>, token: i64, taken: TakenJobs) {
        let TakenJobs { jobs, mark: Some(mark), .. } = taken else { return };
        self.member.remember_mark(mark);
        if order.is_probe && !jobs.is_empty() {
            lock(&self.member.outage).note_probe(Instant::now());
        }
        let deaths = jobs.first().map_or(0, |job| job.deaths);
        let origin = &order.assignment.origin;
        let ordering = origin.claim.config.ordering;
        let mut jobs = jobs.into_iter().map(|job| Job::new(job.envelope, job.facts, ordering));
        while let Some(slots) = order.slots.split(1) {
            let jobs: Vec<_> = jobs.by_ref().take(self.member.batch_size.unwrap_or(1)).collect();
            let origin = Arc::clone(origin);
            let mut call =
                Call { jobs, is_probe: order.is_probe, origin, mark, token, began: Instant::now() };
            if call.jobs.is_empty() {
                break;
            } else if deaths >= FATAL_DEATHS {
                let judged = self.member.judge_fatal(&mut call);
                self.outbox.add(&call, judged);
            } else if deaths >= DEATHS_UNTIL_ALONE {
                self.suspect = Some((call, slots));
            } else {
                self.start(call, slots).await;
            }
        }
    }

    async fn start(&mut self, call: Call, slots: Slots<'m>) {
        let may_start = self.taking.as_ref().is_some_and(|Taking { assignment, .. }| {
            !assignment.end.is_cancelled()
                && assignment.watch.holds_at(Instant::now())
                && assignment.claim().member_token == call.origin.claim.member_token
        });
        if may_start && self.member.capacity.quota() >= call.jobs.len() {
            self.running.start(self.member, call, slots, true).await;
        } else {
            self.outbox.give_back(call);
            self.ask_soon();
        }
    }

    /// Nothing more can be handed in under `member_token`. If that is still the member's, it has
    /// to join anew, or end.
    fn report(&mut self, member_token: i64, error: Error) {
        self.outbox.refuse(member_token);
        self.void.0 = IdSet::default();
        let current = self.assignments.borrow().clone();
        if current.is_some_and(|current| current.claim().member_token == member_token) {
            self.taking = None;
            self.faults.send(error).ok();
        }
    }
}

/// As a swap, where that can do.
async fn send_cheaply(store: &Store, exchange: ExchangeJobs<'_>) -> Result<TakenJobs> {
    let ExchangeJobs { group_id, member_id, member_token, generation, token, .. } = exchange;
    let wants_one = exchange.wanted == 1 && !exchange.is_batch && exchange.void.is_empty();
    if wants_one && let Some(job) = exchange.finished.and_then(FinishedJobs::only_plain_success) {
        let (id, held_under) = (job.id, job.token);
        let swap = SwapJob { group_id, member_id, member_token, generation, id, held_under, token };
        if let Some(taken) = store.call(swap).await? {
            return Ok(taken);
        }
    }
    store.call(exchange).await
}
