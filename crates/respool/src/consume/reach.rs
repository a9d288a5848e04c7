//! How far a member of a one-way group may go before its next commit.
//!
//! Each commit names its reach: what is running, and about a second's work ahead. A message starts
//! only if every commit that may be the latest names it. So whenever the member dies, the latest
//! reach holds all that it may have run, and little else.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::job::Job;
use crate::base::ids::{MessageId, Share};

/// The reach covers as many messages as were started in this time.
const AHEAD: Duration = Duration::from_secs(1);
/// Starts that lie this close are counted together.
const TICK: Duration = Duration::from_millis(100);

pub(super) type Ids = BTreeMap<MessageId, Share>;

#[derive(Debug, Default)]
pub(super) struct Reach {
    running: Ids,
    /// What may start, and what may once the commit on its way has landed.
    permitted: Ids,
    promised: Ids,
    /// How many messages started in each recent tick, oldest first.
    starts: VecDeque<(Instant, usize)>,
}

impl Reach {
    pub(super) fn permits(&self, job: &Job) -> bool {
        self.permitted.contains_key(&job.envelope.id)
    }

    pub(super) fn start(&mut self, jobs: &[Job], now: Instant) {
        for job in jobs {
            self.permitted.remove(&job.envelope.id);
            self.promised.remove(&job.envelope.id);
            self.running.insert(job.envelope.id, job.envelope.share);
        }
        match self.starts.back_mut() {
            Some((tick, count)) if now < *tick + TICK => *count += jobs.len(),
            _ => self.starts.push_back((now, jobs.len())),
        }
    }

    pub(super) fn finish(&mut self, jobs: &[Job]) {
        for job in jobs {
            self.running.remove(&job.envelope.id);
        }
    }

    /// How many messages a second's work is just now.
    pub(super) fn pace(&mut self, now: Instant) -> usize {
        while self.starts.pop_front_if(|(tick, _)| *tick + AHEAD <= now).is_some() {}
        self.starts.iter().map(|&(_, count)| count).sum()
    }

    /// How many messages are named that have not started.
    pub(super) fn unused(&self) -> usize {
        self.promised.len()
    }

    /// The reach for a commit that is about to be sent, with `next` as the messages ahead.
    pub(super) fn promise(&mut self, next: Ids) -> Ids {
        self.permitted.retain(|id, _| next.contains_key(id));
        self.promised = next;
        self.running.iter().chain(&self.promised).map(|(&id, &share)| (id, share)).collect()
    }

    pub(super) fn committed(&mut self) {
        self.permitted.clone_from(&self.promised);
    }
}
