//! One group that is being watched, a stream's or Kafka's own.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use respool::{Group, Move, Observation, Raw, Share, Verdict, kafka};
use serde::Serialize;
use serde_json::{Value, json};

use crate::fault::Result;
use crate::output::merged;
use crate::views;

/// What a watch needs of one observation.
pub(super) struct Sample {
    pub(super) time: Timestamp,
    pub(super) unread: u64,
    pub(super) to_replay: u64,
    verdict: Verdict,
    /// The shares that have that verdict.
    shares: Vec<Share>,
    positions: Vec<u64>,
    /// Some share that has resumed is still short of where it stood before the move, or a replay has begun.
    is_repeating: bool,
}

pub(super) trait Observed {
    type Seen: Serialize;

    async fn look(&self) -> Result<(Self::Seen, Sample)>;

    /// In words, or as a fault if it is a bad one.
    fn verdict(seen: &Self::Seen) -> Result<String>;
}

/// `shares` gives each one's position and its unread messages.
fn is_amid_repeats(latest: Option<&Move>, shares: impl Iterator<Item = (u64, u64)>) -> bool {
    let moved = latest.iter().flat_map(|record| &record.impact.shares);
    moved.zip(shares).any(|(moved, (position, unread))| {
        unread > 0 && moved.to.get() < position && position < moved.from.get()
    })
}

impl Observed for Group<Raw> {
    type Seen = Observation;

    async fn look(&self) -> Result<(Observation, Sample)> {
        let seen = self.observe().await?;
        let status = &seen.status;
        let shares = || status.shares.iter().map(|share| (share.position.get(), share.unread));
        let sample = Sample {
            time: status.time,
            unread: status.unread,
            to_replay: status.replay.as_ref().map_or(0, |replay| replay.left),
            verdict: seen.verdict,
            shares: seen.shares.clone(),
            positions: shares().map(|(position, _)| position).collect(),
            is_repeating: status.replay.as_ref().is_some_and(|replay| replay.left < replay.total)
                || is_amid_repeats(seen.latest_move.as_ref(), shares()),
        };
        Ok((seen, sample))
    }

    fn verdict(seen: &Observation) -> Result<String> {
        views::moves::verdict(seen)
    }
}

impl Observed for kafka::Group {
    type Seen = kafka::Observation;

    async fn look(&self) -> Result<(kafka::Observation, Sample)> {
        let seen = self.observe().await?;
        let partitions =
            || seen.status.partitions.iter().map(|one| (one.offset.unwrap_or(0), one.unread));
        let sample = Sample {
            time: seen.status.time,
            unread: seen.status.unread,
            to_replay: 0,
            verdict: seen.verdict,
            shares: seen.shares.clone(),
            positions: partitions().map(|(offset, _)| offset).collect(),
            is_repeating: is_amid_repeats(seen.latest_move.as_ref(), partitions()),
        };
        Ok((seen, sample))
    }

    fn verdict(seen: &kafka::Observation) -> Result<String> {
        views::kafka::verdict(seen)
    }
}

/// One group, and how long it has stood still.
pub(super) struct Watched<G: Observed> {
    group: G,
    pub(super) seen: G::Seen,
    pub(super) sample: Sample,
    changed: Instant,
    /// Since when the same shares have not resumed.
    waiting_since: Instant,
}

impl<G: Observed> Watched<G> {
    pub(super) async fn new(group: G) -> Result<Self> {
        let ((seen, sample), now) = (group.look().await?, Instant::now());
        Ok(Self { group, seen, sample, changed: now, waiting_since: now })
    }

    pub(super) async fn look_again(&mut self) -> Result {
        let ((seen, now), before) = (self.group.look().await?, &self.sample);
        if (&now.positions, now.to_replay) != (&before.positions, before.to_replay) {
            self.changed = Instant::now();
        }
        // Busy shares must not keep the watch going while another never resumes.
        if now.verdict != Verdict::NotResumed || now.shares != before.shares || now.is_repeating {
            self.waiting_since = Instant::now();
        }
        (self.seen, self.sample) = (seen, now);
        Ok(())
    }

    pub(super) fn is_over(&self, timeout: Duration) -> bool {
        let is_decided = match self.sample.verdict {
            Verdict::Resumed => !self.sample.is_repeating,
            Verdict::NeverMoved => self.sample.unread == 0,
            Verdict::NotResumed => false,
            _ => true,
        };
        is_decided || self.changed.elapsed().max(self.waiting_since.elapsed()) >= timeout
    }

    pub(super) fn as_json(&self) -> Value {
        merged(&self.seen, &json!({ "resumed": self.sample.verdict == Verdict::Resumed }))
    }
}
