//! Kafka's own consumer groups: how they stand, and moving them.
//!
//! The planner is the one for a stream's groups, with partitions for shares and offsets for ids. Kafka
//! takes offsets only while a group is empty, and has no compare-and-set. So there is no stop and no
//! fence: what remains is capture, refusal, read-back, record, undo and verdict.

mod assess;
mod count;
pub(super) mod propose;

use jiff::Timestamp;
use serde::Serialize;

pub(super) use self::assess::Binding;
use self::propose::{Propose, Target};
use super::Kafka;
use super::calls::{EndKafkaMove, KafkaHistory, Recorded};
use super::driver::{Edge, Topic};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId, Share};
use crate::db::Store;
use crate::log::position::Position;
use crate::moves::Verdict;
use crate::moves::impact::{Move, MoveKind, ShareImpact};

/// A Kafka group on one topic, at one moment.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The topic's name.
    pub topic: String,
    /// The group's name.
    pub group: String,
    /// That moment, by this machine's clock.
    pub time: Timestamp,
    /// The sum of its partitions' lags.
    pub unread: u64,
    /// Its live members, on any topic.
    pub members: Vec<String>,
    /// Every partition, in order.
    pub partitions: Vec<PartitionStatus>,
}

/// A Kafka group on one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Which partition.
    pub partition: u16,
    /// The offset from which the group goes on, if it has committed one.
    pub offset: Option<u64>,
    /// The oldest retained offset.
    pub start: u64,
    /// The offset after the last committed record.
    pub end: u64,
    /// The retained offsets that it has not reached. A compacted or transactional topic has fewer records.
    pub unread: u64,
}

impl PartitionStatus {
    /// With no offset of its own, a group is taken to begin at the start.
    fn position(&self) -> u64 {
        self.offset.unwrap_or(self.start)
    }
}

/// A Kafka group at one moment, judged against its latest move.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Observation {
    /// The worst verdict of any partition. Only the present offsets can be seen, so a group that has
    /// passed where it stood before a rewind is taken to have read the span again.
    pub verdict: Verdict,
    /// The partitions that have that verdict.
    pub shares: Vec<Share>,
    /// The move.
    pub latest_move: Option<Move>,
    /// How the group stands.
    pub status: GroupStatus,
}

/// One of Kafka's own consumer groups, as far as it reads one topic. The record of its moves is kept in
/// the client's database.
///
/// In its plans and records, a share is a partition and an id is an offset. So [`Position::Id`] names an
/// offset, and [`Position::Back`] counts offsets, on each partition.
#[derive(Debug, Clone)]
pub struct Group {
    kafka: Kafka,
    topic: String,
    name: String,
}

/// All that a plan is made from.
struct Captured {
    topic: Topic,
    status: GroupStatus,
    latest: Option<Recorded>,
}

impl Captured {
    fn latest_move(&self) -> MoveId {
        self.latest.as_ref().map_or(MoveId::new(0), |latest| latest.record.id)
    }

    fn handled(&self) -> Vec<IdSet> {
        let of_partition = |now: &PartitionStatus| {
            handled(self.latest.as_ref(), now.partition.into(), now.offset.unwrap_or(0))
        };
        self.status.partitions.iter().map(of_partition).collect()
    }
}

/// The offsets that a group has consumed if it stands at `offset`: all below that but for what a move
/// skipped, and what a move took back.
pub(super) fn handled(latest: Option<&Recorded>, partition: usize, offset: u64) -> IdSet {
    let end = MessageId::new(offset);
    let known = latest.and_then(|it| {
        Some((it, it.handled.get(partition)?, it.record.impact.shares.get(partition)?))
    });
    match known {
        Some((it, before, _)) if it.has_crossed_since => before.union(&IdSet::below(end)),
        Some((_, before, moved)) => before.union(&IdSet::span(moved.to, end)),
        None => IdSet::below(end),
    }
}

impl Group {
    pub(super) fn new(kafka: Kafka, topic: &str, name: &str) -> Self {
        Self { kafka, topic: topic.to_owned(), name: name.to_owned() }
    }

    fn store(&self) -> &Store {
        &self.kafka.router.in_use()[0].store
    }

    /// How it stands now.
    pub async fn status(&self) -> Result<GroupStatus> {
        Ok(self.look().await?.1)
    }

    async fn look(&self) -> Result<(Topic, GroupStatus)> {
        if self.name.is_empty() || self.name.contains('\0') {
            let next_step = "Give the `group.id` of its consumers.";
            return Err(Error::new(
                Code::InvalidName,
                "that cannot be the name of a Kafka group",
                next_step,
            ));
        }
        let (remote, group) = (&self.kafka.remote, self.name.clone());
        let topic = remote.topic(&self.topic).await?;
        let offsets = remote.positions(&group, &topic).await?;
        if offsets.iter().all(Option::is_none) {
            let cause =
                format!("Kafka has no offsets of a group \"{group}\" on topic \"{}\"", topic.name);
            return Err(Error::new(Code::UnknownGroup, cause, "Check both names."));
        }
        let (starts, ends, members) = tokio::try_join!(
            remote.offsets(&topic, Edge::Start),
            remote.offsets(&topic, Edge::End),
            remote.members(&group)
        )?;
        let partitions = (0..).zip(offsets).zip(starts).zip(ends).map(
            |(((partition, offset), start), end): (((_, Option<u64>), u64), u64)| PartitionStatus {
                partition,
                offset,
                start,
                end,
                unread: end.saturating_sub(start.max(offset.unwrap_or(0))),
            },
        );
        let partitions: Vec<_> = partitions.collect();
        let status = GroupStatus {
            topic: topic.name.clone(),
            group,
            time: Timestamp::now(),
            unread: partitions.iter().map(|one| one.unread).sum(),
            members: members.into_iter().map(|member| member.name).collect(),
            partitions,
        };
        Ok((topic, status))
    }

    async fn records(
        &self,
        topic: &Topic,
        up_to: Option<MoveId>,
        limit: u32,
    ) -> Result<Vec<Recorded>> {
        let up_to = up_to.map(|id| i64::try_from(id.get()).unwrap_or(i64::MAX));
        let limit = i32::try_from(limit).unwrap_or(i32::MAX);
        match self
            .store()
            .call(KafkaHistory { topic_id: &topic.id, group: &self.name, up_to, limit })
            .await
        {
            Err(error) if error.code() == Code::NotInstalled => Ok(Vec::new()),
            records => records,
        }
    }

    /// Also finds out what has become of a move whose operator has died.
    async fn capture(&self) -> Result<Captured> {
        let (topic, status) = self.look().await?;
        let mut records = self.records(&topic, None, 2).await?.into_iter();
        let mut latest = records.next();
        if let Some(open) = latest.as_ref().filter(|latest| !latest.is_applied) {
            let stands_at = |offset_of: fn(&ShareImpact) -> MessageId| {
                let mut both = open.record.impact.shares.iter().zip(&status.partitions);
                both.all(|(moved, now)| offset_of(moved).get() == now.position())
            };
            let is_applied = stands_at(|moved| moved.to)
                || (open.is_abandoned && !stands_at(|moved| moved.from));
            if is_applied || open.is_abandoned {
                let (topic_id, group, id) = (&topic.id, &self.name, open.record.id);
                self.store().call(EndKafkaMove { topic_id, group, id, is_applied }).await?;
            }
            latest = if is_applied { latest } else { records.next() };
        }
        Ok(Captured { topic, status, latest })
    }

    /// Plans a move back to `position`. No partition moves forward.
    pub fn rewind(&self, position: Position) -> Propose {
        Propose::new(self.clone(), MoveKind::Rewind, Target::Position(position))
    }

    /// Plans a move forward to `position`. No partition moves back.
    pub fn skip(&self, position: Position) -> Propose {
        Propose::new(self.clone(), MoveKind::Skip, Target::Position(position))
    }

    /// Plans a move to `position`, in whichever direction that lies for each partition.
    pub fn move_to(&self, position: Position) -> Propose {
        Propose::new(self.clone(), MoveKind::Move, Target::Position(position))
    }

    /// Plans a move of each given partition to an offset of its own. Other partitions stay.
    pub fn move_partitions(&self, offsets: impl IntoIterator<Item = (u16, u64)>) -> Propose {
        Propose::new(self.clone(), MoveKind::Move, Target::Each(offsets.into_iter().collect()))
    }

    /// Plans a move back to where the group stood before the move `id`, or before the latest.
    pub fn undo(&self, id: impl Into<Option<MoveId>>) -> Propose {
        Propose::new(self.clone(), MoveKind::Undo, Target::Before(id.into()))
    }

    /// Its latest `limit` moves, newest first. A topic that is made again begins a new history.
    pub async fn history(&self, limit: u32) -> Result<Vec<Move>> {
        let (topic, mut reached) = match self.capture().await {
            Ok(Captured { topic, status, .. }) => (topic, positions(&status)),
            // The record outlasts the group's offsets.
            Err(error) if error.code() == Code::UnknownGroup => {
                let topic = self.kafka.remote.topic(&self.topic).await?;
                if self.records(&topic, None, 1).await?.is_empty() {
                    return Err(error);
                }
                (topic, Vec::new())
            }
            Err(error) => return Err(error),
        };
        let records =
            self.records(&topic, None, limit).await?.into_iter().filter(|one| one.is_applied);
        let with_repeats = records.map(|Recorded { mut record, .. }| {
            record.repeated = repeated(&record, &reached);
            reached = record.impact.shares.iter().map(|moved| moved.from.get()).collect();
            record
        });
        Ok(with_repeats.collect())
    }

    /// Whether it has gone on from where its latest move put it.
    pub async fn observe(&self) -> Result<Observation> {
        let Captured { status, latest, .. } = self.capture().await?;
        let latest_move = latest.map(|Recorded { record, .. }| Move {
            repeated: repeated(&record, &positions(&status)),
            ..record
        });
        let moved = latest_move.iter().flat_map(|record| &record.impact.shares);
        let both: Vec<_> = moved.zip(&status.partitions).collect();
        // A consumer that has missed a rewind writes its old offsets again, though there is more to read.
        let rewound = || both.iter().filter(|(moved, _)| moved.to < moved.from);
        let has_missed_it = rewound().all(|(moved, now)| now.offset == Some(moved.from.get()))
            && rewound().any(|(_, now)| now.unread > 0);

        let judge = |&(moved, now): &(&ShareImpact, &PartitionStatus)| {
            let verdict = match now.position() {
                offset if offset < moved.to.get() => Verdict::Overwritten,
                _ if has_missed_it && moved.to < moved.from => Verdict::Overwritten,
                // The last offset may be a transaction's marker, which not every client commits past.
                offset
                    if offset == moved.to.get()
                        && (now.unread > 1 || moved.repeat + moved.recovered > 0) =>
                {
                    Verdict::NotResumed
                }
                _ => Verdict::Resumed,
            };
            (moved.share, verdict)
        };
        let verdicts: Vec<_> = both.iter().map(judge).collect();
        let verdict =
            verdicts.iter().map(|&(_, verdict)| verdict).max().unwrap_or(Verdict::NeverMoved);
        let shares = verdicts.iter().filter(|one| one.1 == verdict).map(|one| one.0).collect();
        Ok(Observation { verdict, shares, latest_move, status })
    }
}

fn positions(status: &GroupStatus) -> Vec<u64> {
    status.partitions.iter().map(PartitionStatus::position).collect()
}

/// At most how many of a move's repeats lie below `reached`.
fn repeated(record: &Move, reached: &[u64]) -> u64 {
    let each = record.impact.shares.iter().zip(reached);
    each.map(|(moved, offset)| offset.saturating_sub(moved.to.get()).min(moved.repeat)).sum()
}
