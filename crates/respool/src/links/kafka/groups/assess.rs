//! Counting, judging and carrying out a move of a Kafka group. The preview and the move itself both count
//! here, so they cannot disagree.

use serde::{Deserialize, Serialize};

use super::count::count;
use super::{Captured, Group};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId, Share};
use crate::base::retry::retrying;
use crate::group::calls::client_name;
use crate::group::settings::{Effects, GroupConfig};
use crate::links::kafka::Kafka;
use crate::links::kafka::calls::{BeginKafkaMove, EndKafkaMove, FindNamesake, Namesake};
use crate::links::kafka::plan::{self, Plan, hold_to, stale};
use crate::moves::impact::{Impact, KafkaImpact, Move, ShareImpact};
use crate::moves::planner::{Request, ShareFacts, plan_shares};
use crate::moves::preview::Preview;
use crate::moves::{Options, PATIENCE, Step, StopOptions};

/// What ties a plan to the group as it was previewed. Its request has offsets for targets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::links::kafka) struct Binding {
    pub(super) topic: String,
    pub(super) topic_id: String,
    pub(super) group: String,
    pub(super) latest_move: MoveId,
    pub(super) request: Request,
    /// The target in words, and what was noticed in finding it.
    pub(super) target: String,
    pub(super) notes: Vec<String>,
}

struct Assessment {
    captured: Captured,
    impact: Impact,
    /// What to tell Kafka.
    offsets: Vec<Option<u64>>,
    refusal: Option<Error>,
}

impl Binding {
    async fn assess(&self, group: &Group) -> Result<Assessment> {
        let captured = group.capture().await?;
        if captured.topic.id != self.topic_id
            || captured.status.partitions.len() != self.request.targets.len()
        {
            return Err(stale(format!(
                "topic \"{}\" is not as it was when this plan was made",
                self.topic
            )));
        } else if captured.latest_move() != self.latest_move {
            return Err(stale(format!(
                "the group has been moved since the preview, by move {}",
                captured.latest_move()
            )));
        }
        let namesake = match group
            .store()
            .call(FindNamesake { topic_id: &self.topic_id, group: &self.group })
            .await
        {
            Err(error) if error.code() == Code::NotInstalled => Namesake::default(),
            found => found?,
        };
        let config = GroupConfig::default().effects(if namesake.is_one_way {
            Effects::OneWay
        } else {
            Effects::Repeatable
        });

        let (mut offsets, mut moves, mut sets) = (Vec::new(), Vec::new(), Vec::new());
        for ((now, handled), &target) in
            captured.status.partitions.iter().zip(captured.handled()).zip(&self.request.targets)
        {
            let (start, end) = (MessageId::new(now.start), MessageId::new(now.end));
            let place = ShareFacts::plain(MessageId::new(now.position()), handled);
            let request = Request { targets: vec![target], ..self.request.clone() };
            let plan = plan_shares(&[place], end, &config, &request).remove(0);
            let (from, to, affected) = (plan.change.from, plan.change.to, plan.affected);
            if to != from && to < start {
                let cause = format!(
                    "partition {} of topic \"{}\" begins at offset {start}, not {to}",
                    now.partition, self.topic
                );
                return Err(Error::new(Code::TargetExpired, cause, Code::TargetExpired.remedy()));
            }
            offsets.push(target.filter(|_| to != from || now.offset.is_none()).map(|_| to.get()));
            moves.push((Share::new(now.partition), from, to, now.unread));
            let counted = [
                affected.repeat,
                affected.skip,
                affected.recovered,
                affected.cancelled,
                affected.to_decide,
            ];
            sets.push(counted.map(|offsets| offsets.within(&IdSet::span(start, end))));
        }

        let counted = count(&group.kafka.remote, &captured.topic, &sets).await?;
        let (topic, topic_id) = (self.topic.clone(), self.topic_id.clone());
        let mut impact = Impact {
            kafka: Some(KafkaImpact { topic, topic_id, offsets: None, is_bound: counted.is_bound }),
            effects_choice: self.request.effects,
            first_time: counted.first_time,
            last_time: counted.last_time,
            ..Impact::default()
        };
        for ((share, from, to, unread), [repeat, skip, recovered, cancelled, effects]) in
            moves.into_iter().zip(counted.counts)
        {
            impact.add_share(ShareImpact {
                share,
                from,
                to,
                unread,
                repeat,
                skip,
                recovered,
                cancelled,
            });
            impact.effects_repeated += effects;
        }
        let refusal = self.refusal(&namesake, &impact);
        Ok(Assessment { captured, impact, offsets, refusal })
    }

    fn refusal(&self, namesake: &Namesake, impact: &Impact) -> Option<Error> {
        let group = &self.group;
        if let Some(stream) = &namesake.reads_linked {
            let cause = format!("group \"{group}\" has crossed to stream \"{stream}\"");
            return Some(Error::new(
                Code::GroupMoved,
                cause,
                "Move it there, or take it back to Kafka first.",
            ));
        }
        // Other tools move offsets too, so what the record has as skipped may have been consumed since.
        let count = impact.effects_repeated + impact.recovered;
        (namesake.is_one_way && count > 0 && self.request.effects.is_none()).then(|| {
            let cause = format!("group \"{group}\" has one-way effects, and {count} records would come back that may have had theirs");
            Error::new(Code::EffectsUndecided, cause, "Nothing can suppress them in Kafka. Allow them, if they may happen again.")
        })
    }

    pub(in crate::links::kafka) async fn plan(self, kafka: Kafka) -> Result<Plan> {
        let group = Group::new(kafka, &self.topic, &self.group);
        let Assessment { captured: Captured { status, .. }, impact, offsets, refusal } =
            self.assess(&group).await?;
        let mut notes = self.notes.clone();
        let unplaced =
            status.partitions.iter().filter(|now| now.offset.is_none() && now.unread > 0);
        let unplaced: Vec<_> = unplaced.map(|now| now.partition.to_string()).collect();
        if !unplaced.is_empty() {
            let partitions = unplaced.join(", ");
            notes.push(format!("It has committed nothing on partitions {partitions}, and is taken to stand at their start."));
        }
        if impact.kafka.as_ref().is_some_and(|kafka| kafka.is_bound) {
            let note = "The span is too long to read, so the counts are of offsets, and only bounds: \
                        a compacted or transactional topic has fewer records.";
            notes.push(note.to_owned());
        }
        let note = "Kafka has no fence. The group must have no members, and nothing stops a consumer that \
                    assigns itself partitions from writing its old offsets again.";
        notes.push(note.to_owned());

        let preview = Preview {
            database: group.store().label(),
            stream: self.topic.clone(),
            group: self.group.clone(),
            kind: self.request.kind,
            target: self.target.clone(),
            time: status.time,
            changes_anything: offsets.iter().any(Option::is_some),
            impact,
            replay_time: None,
            members: Vec::new(),
            kafka_members: Some(status.members),
            notes,
        };
        Ok(Plan::new(group.kafka, plan::Binding::OwnGroup(self), preview, refusal))
    }

    pub(in crate::links::kafka) async fn apply(
        &self,
        kafka: &Kafka,
        promised: &Impact,
        options: &Options,
        in_kafka: &StopOptions,
    ) -> Result<Move> {
        if options.stop.fence || options.stay_paused {
            let cause = "Kafka can neither fence a group nor pause it";
            return Err(Error::new(
                Code::InvalidSetting,
                cause,
                "Stop its consumers, and start them when you are ready.",
            ));
        }
        let handle = Group::new(kafka.clone(), &self.topic, &self.group);
        let (store, topic_id, group) =
            (handle.store(), self.topic_id.as_str(), self.group.as_str());
        kafka.remote.await_empty(group, in_kafka, |_| true).await?;
        store.install_if_missing().await?;
        let Assessment { captured, impact, offsets, refusal } = self.assess(&handle).await?;
        refusal.map_or_else(|| hold_to(promised, &impact), Err)?;

        let (id, handled) = (MoveId::new(self.latest_move.get() + 1), &captured.handled());
        let Request { kind, undoes, .. } = self.request;
        let (client, reason) = (client_name(), self.request.reason.as_deref());
        store
            .call(BeginKafkaMove {
                topic_id,
                group,
                id,
                kind,
                client,
                reason,
                undoes,
                impact: &impact,
                handled,
            })
            .await?;
        let placed = kafka.remote.place(group, &captured.topic, &offsets).await;
        let is_applied = match placed.as_ref().map_err(Error::code) {
            Ok(()) | Err(Code::ReadBackFailed) => true,
            Err(Code::Unavailable) => {
                let cause = format!(
                    "the group may or may not be moved: {}",
                    placed.err().as_ref().map_or("", Error::cause)
                );
                return Err(Error::new(
                    Code::OutcomeUnknown,
                    cause,
                    "See its history once Kafka is back.",
                ));
            }
            Err(_) => false,
        };
        retrying(PATIENCE, || store.call(EndKafkaMove { topic_id, group, id, is_applied })).await?;
        placed?;
        options.stop.report(Step::OffsetsWritten);
        options.stop.report(Step::Applied(id));
        let recorded = handle.records(&captured.topic, Some(id), 1).await?.pop();
        recorded
            .map(|it| it.record)
            .ok_or_else(|| Error::damaged(format!("the record of move {id} is gone")))
    }
}
