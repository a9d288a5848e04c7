//! Carrying a crossing out.
//!
//! No transaction spans both sides, so Kafka's offsets are written first and the group leaves afterwards.
//! An operator who dies between the two leaves the group live in the stream, and can begin again.

use super::{Assessment, Binding, Scene};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MoveId;
use crate::base::retry::retrying;
use crate::group::calls::client_name;
use crate::group::settings::GroupConfig;
use crate::links::kafka::Kafka;
use crate::links::kafka::calls::{AddAwaitedGroup, ApplyCrossing};
use crate::links::kafka::driver::Member;
use crate::links::kafka::plan::{hold_to, stale};
use crate::moves::impact::{Impact, Move};
use crate::moves::{Options, PATIENCE, Step, Stop, StopOptions};

impl Binding {
    pub(in crate::links::kafka) async fn apply(
        &self,
        kafka: &Kafka,
        promised: &Impact,
        options: &Options,
        in_kafka: &StopOptions,
    ) -> Result<Move> {
        let (store, name) = (kafka.store(&self.stream), &self.name());
        kafka
            .remote
            .await_empty(&self.group, in_kafka, |member| self.is_in_the_way(member))
            .await?;
        // Before the stop, so that a plan that cannot be applied disturbs nobody.
        let mut scene = self.look(kafka).await?;
        approve(self.assess(&mut scene, true).await?, promised)?;
        if scene.captured.is_none() {
            let settings = &GroupConfig::default();
            store
                .call(AddAwaitedGroup { name, settings, topic: &self.topic, client: client_name() })
                .await?;
        }

        let mut stop = Stop::new(store);
        let moved = self.stop_and_move(kafka, &mut stop, promised, options).await;
        let lifted = stop.lift().await;
        let id = moved?;
        if let Err(error) = lifted {
            tracing::warn!(%error, "the move is applied, and its stop has yet to lapse");
        }
        let other = store.on_new_connection()?;
        let record = retrying(PATIENCE, || other.history(name, Some(id), 1)).await?.pop();
        options.stop.report(Step::ReadBack);
        record.filter(|record| record.id == id).ok_or_else(|| {
            let cause =
                format!("the database has gone back in time, and has lost move {id} of {name}");
            Error::new(
                Code::Forked,
                cause,
                "Decide where its groups restart, then preview the move again.",
            )
        })
    }

    /// Kafka takes offsets only for a group with no member at all. To leave a topic, it is enough that none
    /// reads it or is about to.
    fn is_in_the_way(&self, member: &Member) -> bool {
        self.departs || member.topics.is_empty() || member.topics.contains(&self.topic)
    }

    async fn stop_and_move(
        &self,
        kafka: &Kafka,
        stop: &mut Stop<'_>,
        promised: &Impact,
        options: &Options,
    ) -> Result<MoveId> {
        let name = self.name();
        stop.begin(std::slice::from_ref(&name), options.if_stopped, &options.stop).await?;
        let assess = || async {
            let mut scene = self.look(kafka).await?;
            let assessment = self.assess(&mut scene, false).await?;
            Ok((scene, assessment))
        };
        let (mut scene, mut assessment) = stop.keep_alive_during(assess()).await?;
        if let Some(barrier) = assessment.barrier {
            stop.run_up_to(&name, barrier, &options.stop).await?;
            (scene, assessment) = stop.keep_alive_during(assess()).await?;
        }
        let overlap = |impact: &Impact| impact.repeat + impact.recovered;
        if self.departs && overlap(promised) == 0 && overlap(&assessment.impact) > 0 {
            return Err(Error::new(
                Code::MembersHoldOn,
                format!("the members of {name} have not reached a barrier; nothing has changed"),
                "Give them longer. Or stop them, and plan the move again with its overlap.",
            ));
        }
        let assessment = approve(assessment, promised)?;
        stop.keep_alive_during(self.write(&scene, &assessment, stop.token, options)).await
    }

    async fn write(
        &self,
        scene: &Scene<'_>,
        assessment: &Assessment,
        token: i64,
        options: &Options,
    ) -> Result<MoveId> {
        let Scene { store, remote, name, topic, .. } = scene;
        let facts =
            &scene.captured.as_ref().ok_or_else(|| stale("the group has been deleted"))?.facts;
        if self.departs {
            let offsets =
                assessment.impact.kafka.iter().flat_map(|kafka| kafka.offsets.iter().flatten());
            remote.place(&self.group, topic, &Vec::from_iter(offsets.copied().map(Some))).await?;
            options.stop.report(Step::OffsetsWritten);
        }
        let apply = ApplyCrossing {
            name,
            token,
            latest_move: facts.latest_move,
            mark: facts.mark,
            client: client_name(),
            reason: self.choices.reason.as_deref(),
            impact: &assessment.impact,
            shares: &assessment.changes,
            topic: self.departs.then_some(&topic.name),
            pause: options.stay_paused && !self.departs,
        };
        let id = store.call(apply).await.map_err(|error| match error.code() {
            Code::Unavailable => Error::new(
                Code::OutcomeUnknown,
                format!("the group has either crossed wholly or not at all: {}", error.cause()),
                "Start no consumer yet. Run the move again once the database is back.",
            ),
            _ => error,
        })?;
        options.stop.report(Step::Applied(id));

        // Nothing has kept a consumer from starting in Kafka meanwhile.
        if !self.departs
            && (remote.positions(&self.group, topic).await? != scene.committed
                || remote
                    .members(&self.group)
                    .await?
                    .iter()
                    .any(|member| self.is_in_the_way(member)))
        {
            store.pause_group(name, true).await?;
            return Err(Error::new(
                Code::ReadBackFailed,
                format!("{name} has gone on in Kafka during move {id}, and has been paused here"),
                "Stop that consumer, move the group again, and resume it.",
            ));
        }
        Ok(id)
    }
}

fn approve(mut assessment: Assessment, promised: &Impact) -> Result<Assessment> {
    assessment.refusal.take().map_or(Ok(()), Err)?;
    if assessment.changes.is_empty() {
        return Err(stale("the group is there already"));
    }
    hold_to(promised, &assessment.impact).map(|()| assessment)
}
