//! Finding the offset to which each partition of a Kafka group moves.

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::{Binding, Captured, Group, PartitionStatus};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, MoveId};
use crate::base::text::storable_reason;
use crate::links::kafka::Plan;
use crate::links::kafka::driver::Edge;
use crate::log::position::Position;
use crate::moves::effects::EffectsChoice;
use crate::moves::impact::MoveKind;
use crate::moves::planner::Request;

#[derive(Debug)]
pub(super) enum Target {
    Position(Position),
    Each(Vec<(u16, u64)>),
    /// Where the group stood before that move, or before the latest.
    Before(Option<MoveId>),
}

/// A move of one of Kafka's own groups, about to be planned. Await it for the [`Plan`]; that changes nothing.
#[derive(Debug)]
#[must_use = "nothing is planned until this is awaited"]
pub struct Propose {
    group: Group,
    target: Target,
    only: Option<Vec<u16>>,
    request: Request,
    notes: Vec<String>,
}

impl Propose {
    pub(super) fn new(group: Group, kind: MoveKind, target: Target) -> Self {
        Self { group, target, only: None, request: Request::new(kind), notes: Vec::new() }
    }

    /// Moves only these partitions.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = u16>) -> Self {
        self.only = Some(partitions.into_iter().collect());
        self
    }

    /// Lets a group repeat its effects, if it had declared them one-way before it crossed to Kafka.
    pub fn allow_effects(mut self) -> Self {
        self.request.effects = Some(EffectsChoice::Allow);
        self
    }

    /// Why, for the record. It is cut to 4 KiB.
    pub fn reason(mut self, reason: &str) -> Self {
        self.request.reason = Some(storable_reason(reason));
        self
    }

    async fn plan(mut self) -> Result<Plan> {
        let captured = self.group.capture().await?;
        let partitions = &captured.status.partitions;
        self.only
            .iter()
            .flatten()
            .try_for_each(|&partition| find(partitions, partition).map(drop))?;
        let (offsets, target) = match std::mem::replace(&mut self.target, Target::Before(None)) {
            Target::Position(position) => {
                self.at(position.fixed(captured.status.time), &captured).await?
            }
            Target::Each(given) => (each(partitions, given)?, "the given offsets".to_owned()),
            Target::Before(id) => self.before(id, &captured).await?,
        };
        for (now, offset) in partitions.iter().zip(offsets) {
            // Where it would begin is up to its consumers, so a rewind has nothing to go back from.
            let is_placed = now.offset.is_some() || self.request.kind != MoveKind::Rewind;
            let offset = offset.filter(|_| is_placed && self.is_chosen(now));
            if let Some(offset) = offset.filter(|&offset| offset > now.end.max(now.position())) {
                let cause = format!("partition {} has no offset {offset}", now.partition);
                let next_step = format!("Choose from {} to {}.", now.start, now.end);
                return Err(Error::new(Code::InvalidPosition, cause, next_step));
            }
            self.request.targets.push(offset.map(MessageId::new));
        }
        let Self { group, request, notes, .. } = self;
        let binding = Binding {
            latest_move: captured.latest_move(),
            topic: group.topic,
            topic_id: captured.topic.id,
            group: group.name,
            request,
            target,
            notes,
        };
        binding.plan(group.kafka).await
    }

    fn is_chosen(&self, now: &PartitionStatus) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&now.partition))
    }

    async fn at(
        &mut self,
        position: Position,
        captured: &Captured,
    ) -> Result<(Vec<Option<u64>>, String)> {
        let partitions = captured.status.partitions.iter();
        let (offsets, words): (Vec<_>, _) = match position {
            Position::Earliest => (partitions.map(|now| now.start).collect(), position.to_string()),
            Position::Head => (partitions.map(|now| now.end).collect(), position.to_string()),
            Position::Id(offset) => {
                (partitions.map(|_| offset.get()).collect(), format!("offset {offset}"))
            }
            Position::Back(count) => (
                partitions.map(|now| now.position().saturating_sub(count)).collect(),
                format!("{count} offsets back on each partition"),
            ),
            Position::Forward(count) => (
                partitions.map(|now| now.position().saturating_add(count).min(now.end)).collect(),
                format!("{count} offsets forward on each partition"),
            ),
            Position::AtTime(time) => (self.at_time(time, captured).await?, position.to_string()),
            _ => {
                let cause = "Kafka keeps no history of a group's commits, so it cannot say what was handled since then";
                return Err(Error::new(
                    Code::InvalidPosition,
                    cause,
                    "Give the records' time, and allow for the group's lag.",
                ));
            }
        };
        Ok((offsets.into_iter().map(Some).collect(), words))
    }

    async fn at_time(&mut self, time: Timestamp, captured: &Captured) -> Result<Vec<u64>> {
        // Kafka takes negative times for requests of other kinds.
        let edge = Edge::Time(time.as_millisecond().max(0));
        let found = self.group.kafka.remote.offsets(&captured.topic, edge).await?;
        let both = || captured.status.partitions.iter().zip(&found);

        // Kafka does not say how old the records were that it has removed. If some partition has lost
        // records and still has older ones than `time`, retention has most likely not got that far.
        let goes_back = |now: &PartitionStatus| {
            self.request.kind != MoveKind::Skip && now.start <= now.position()
        };
        let unsure = both().filter(|&(now, &offset)| {
            now.start > 0 && offset <= now.start && goes_back(now) && self.is_chosen(now)
        });
        let unsure =
            unsure.map(|(now, _)| now.partition.to_string()).collect::<Vec<_>>().join(", ");
        if !unsure.is_empty() {
            let cause = format!(
                "partitions {unsure} retain no record from before {time}, so later ones may have expired"
            );
            if !both().any(|(now, &offset)| now.start > 0 && offset > now.start) {
                return Err(Error::new(
                    Code::TargetExpired,
                    cause,
                    "Choose `earliest` or a later time.",
                ));
            }
            self.notes.push(format!("The {cause}."));
        }
        // The topic may have grown since the capture.
        Ok(both().map(|(now, &offset)| offset.min(now.end)).collect())
    }

    async fn before(
        &mut self,
        id: Option<MoveId>,
        captured: &Captured,
    ) -> Result<(Vec<Option<u64>>, String)> {
        let wanted = id.unwrap_or(captured.latest_move());
        let found = self.group.records(&captured.topic, Some(wanted), 1).await?.pop();
        let Some(undone) =
            found.filter(|it| it.is_applied && it.record.id == wanted).map(|it| it.record)
        else {
            let which = id.map(|id| format!(" {id}")).unwrap_or_default();
            let cause = format!("Kafka group \"{}\" has no move{which} to undo", self.group.name);
            return Err(Error::new(Code::UnknownMove, cause, "See the group's history."));
        };
        if undone.id != captured.latest_move() {
            self.notes
                .push(format!("Move {} is later, and is overridden too.", captured.latest_move()));
        }
        self.request.undoes = Some(undone.id);
        let offsets =
            undone.impact.shares.iter().map(|moved| (moved.share.get(), moved.from.get()));
        let mut offsets = each(&captured.status.partitions, offsets)?;
        // One on which it has never had an offset gets none.
        for (offset, now) in offsets.iter_mut().zip(&captured.status.partitions) {
            *offset = now.offset.and(*offset);
        }
        Ok((offsets, format!("its place before move {} ({})", undone.id, undone.kind)))
    }
}

fn find(partitions: &[PartitionStatus], partition: u16) -> Result<usize> {
    if usize::from(partition) < partitions.len() {
        return Ok(partition.into());
    }
    let next_step = format!("Choose from 0 to {}.", partitions.len() - 1);
    Err(Error::new(
        Code::InvalidPosition,
        format!("the topic has no partition {partition}"),
        next_step,
    ))
}

fn each(
    partitions: &[PartitionStatus],
    given: impl IntoIterator<Item = (u16, u64)>,
) -> Result<Vec<Option<u64>>> {
    let mut offsets = vec![None; partitions.len()];
    for (partition, offset) in given {
        if offsets[find(partitions, partition)?].replace(offset).is_some() {
            let cause = format!("partition {partition} is given twice");
            return Err(Error::new(Code::InvalidPosition, cause, "Give each partition once."));
        }
    }
    Ok(offsets)
}

impl IntoFuture for Propose {
    type Output = Result<Plan>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.plan())
    }
}
