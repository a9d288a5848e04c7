//! Which message runs next. Messages that must keep their order share a lane; among the lanes
//! that can go on, the lowest id goes first.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};

use tokio::time::Instant;

use super::job::Job;
use crate::base::ids::{MessageId, Share};
use crate::group::settings::Ordering;
use crate::log::message::Envelope;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum LaneId {
    Share(Share),
    /// Two keys with one hash only lose some concurrency.
    Key(Share, u64),
    Alone(MessageId),
}

impl LaneId {
    pub(super) fn of(envelope: &Envelope, is_asleep: bool, ordering: Ordering) -> Self {
        match ordering {
            Ordering::None if is_asleep => Self::Alone(envelope.id),
            _ => Self::of_key(envelope.id, envelope.share, envelope.record.key_bytes(), ordering),
        }
    }

    pub(super) fn of_key(id: MessageId, share: Share, key: Option<&[u8]>, order: Ordering) -> Self {
        match (order, key) {
            (Ordering::Strict, _) => Self::Share(share),
            (_, None) => Self::Alone(id),
            (_, Some(key)) => {
                let mut hasher = DefaultHasher::new();
                hasher.write(key);
                Self::Key(share, hasher.finish())
            }
        }
    }
}

#[derive(Debug, Default)]
struct Lane {
    jobs: VecDeque<Job>,
    /// How many of the jobs have a due time.
    delayed: usize,
    running: bool,
    /// How many of its messages are in a call that began before this assignment.
    taken: usize,
}

#[derive(Debug)]
pub(super) struct Lanes {
    lanes: HashMap<LaneId, Lane>,
    /// The lanes that are not running, by their first job.
    ready: BTreeMap<MessageId, LaneId>,
    asleep: BTreeMap<(Instant, MessageId), LaneId>,
    /// With one call at a time no lane needs to be held, and a batch may take many jobs of one.
    concurrent: bool,
}

impl Lanes {
    pub(super) fn new(concurrent: bool) -> Self {
        let (lanes, ready, asleep) = Default::default();
        Self { lanes, ready, asleep, concurrent }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Changes a lane, and files it again by its first job.
    fn change<R>(&mut self, id: LaneId, change: impl FnOnce(&mut Lane) -> R) -> R {
        let lane = self.lanes.entry(id).or_default();
        if let Some(first) = lane.jobs.front() {
            match first.due {
                Some(due) => self.asleep.remove(&(due, first.envelope.id)),
                None => self.ready.remove(&first.envelope.id),
            };
        }
        let result = change(lane);
        match lane.jobs.front() {
            _ if lane.running || lane.taken > 0 => {}
            Some(Job { due: Some(due), envelope, .. }) => {
                _ = self.asleep.insert((*due, envelope.id), id)
            }
            Some(first) => _ = self.ready.insert(first.envelope.id, id),
            None => _ = self.lanes.remove(&id),
        }
        result
    }

    /// Whether a job that joins this lane would wait for a due time.
    pub(super) fn is_delayed(&self, id: LaneId) -> bool {
        self.lanes.get(&id).is_some_and(|lane| lane.delayed > 0)
    }

    pub(super) fn push_back(&mut self, job: Job) {
        self.change(job.lane, |lane| {
            lane.delayed += usize::from(job.due.is_some());
            lane.jobs.push_back(job);
        });
    }

    pub(super) fn push_front(&mut self, job: Job) {
        self.change(job.lane, |lane| {
            lane.delayed += usize::from(job.due.is_some());
            lane.jobs.push_front(job);
        });
    }

    pub(super) fn insert_in_order(&mut self, job: Job) {
        self.change(job.lane, |lane| {
            lane.delayed += usize::from(job.due.is_some());
            let at = lane.jobs.partition_point(|other| other.envelope.id < job.envelope.id);
            lane.jobs.insert(at, job);
        });
    }

    /// Holds a lane back for a message that is running elsewhere.
    pub(super) fn begin_taken(&mut self, id: LaneId) {
        self.change(id, |lane| lane.taken += 1);
    }

    pub(super) fn end_taken(&mut self, id: LaneId) {
        self.change(id, |lane| lane.taken = lane.taken.saturating_sub(1));
    }

    /// A short cut for a `push_back` and the `pop` after it, when no other job is ready.
    pub(super) fn pass_through(&mut self, job: Job) -> Option<Job> {
        if job.due.is_some() || self.lanes.contains_key(&job.lane) {
            self.push_back(job);
            return None;
        }
        if self.concurrent {
            self.lanes.insert(job.lane, Lane { running: true, ..Lane::default() });
        }
        Some(job)
    }

    /// The job that [`pop`](Self::pop) would return.
    pub(super) fn peek(&self) -> Option<&Job> {
        self.lanes.get(self.ready.first_key_value()?.1)?.jobs.front()
    }

    /// The ready job with the lowest id. Its lane is held until it is released.
    pub(super) fn pop(&mut self) -> Option<Job> {
        let (&id, concurrent) = (self.ready.first_key_value()?.1, self.concurrent);
        self.change(id, |lane| {
            lane.running = concurrent;
            lane.jobs.pop_front()
        })
    }

    pub(super) fn release(&mut self, id: LaneId) {
        if self.concurrent {
            self.change(id, |lane| lane.running = false);
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.asleep.first_key_value().map(|((due, _), _)| *due)
    }

    /// Makes the lane ready that has been due for longest, and says whether there was one.
    pub(super) fn wake_one(&mut self, now: Instant, ordering: Ordering) -> bool {
        let Some((_, &id)) = self.asleep.first_key_value().filter(|((due, _), _)| *due <= now)
        else {
            return false;
        };
        let woken = self.change(id, |lane| {
            lane.delayed -= 1;
            lane.jobs.pop_front()
        });
        // A job that slept alone rejoins its key, so that the two never run at once.
        if let Some(job) = woken {
            let lane = LaneId::of(&job.envelope, false, ordering);
            self.insert_in_order(Job { lane, due: None, ..job });
        }
        true
    }

    pub(super) fn jobs_of(&mut self, id: LaneId) -> impl Iterator<Item = &mut Job> {
        self.lanes.get_mut(&id).into_iter().flat_map(|lane| &mut lane.jobs)
    }

    pub(super) fn jobs_mut(&mut self) -> impl Iterator<Item = &mut Job> {
        self.lanes.values_mut().flat_map(|lane| &mut lane.jobs)
    }

    pub(super) fn clear(&mut self, id: LaneId) {
        self.change(id, |lane| *lane = Lane::default());
    }

    /// The jobs that wait for no due time, in no order.
    pub(super) fn awake(&self) -> impl Iterator<Item = &Job> {
        let lanes = self.lanes.values().filter(|lane| lane.taken == 0);
        lanes.flat_map(|lane| lane.jobs.iter().take_while(|job| job.due.is_none()))
    }
}
