//! Taking a group across a link.
//!
//! Keys hash differently on the two sides, so a position there says nothing about a position here. A
//! stream's group can hold any set of ids, so it *arrives* exactly. A Kafka group has one offset a
//! partition, so a group *departs* exactly only from a barrier: one id, below which it has handled
//! everything and from which on nothing.

mod arrival;
mod departure;
mod procedure;

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Kafka;
use super::calls::{CaptureCrossing, Captured, LinkState, ShareChange};
use super::driver::{Edge, Topic};
use super::link::{Direction, find_state};
use super::plan::{self, Plan, stale};
use super::remote::Remote;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, MoveId};
use crate::base::names::{GroupName, check_name};
use crate::base::text::storable_reason;
use crate::db::Store;
use crate::log::settings::StreamKind;
use crate::moves::effects::EffectsChoice;
use crate::moves::impact::{Impact, KafkaImpact, MoveKind};
use crate::moves::planner::DeliveryChoice;
use crate::moves::preview::Preview;

/// How many ids are looked up at once.
const LOOKUP_IDS: u64 = 200_000;
/// How long a running link has to reach the group.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(15);
const ASK_EVERY: Duration = Duration::from_millis(50);

/// A crossing about to be planned. Await it for the [`Plan`]; that changes nothing.
#[derive(Debug)]
#[must_use = "nothing is planned until this is awaited"]
pub struct Cross {
    kafka: Kafka,
    name: GroupName,
    topic: Option<String>,
    is_back: bool,
    choices: Choices,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Choices {
    deliveries: DeliveryChoice,
    effects: Option<EffectsChoice>,
    reason: Option<String>,
}

impl Cross {
    pub(super) fn new(kafka: Kafka, name: GroupName) -> Self {
        let choices = Choices { deliveries: DeliveryChoice::Block, effects: None, reason: None };
        Self { kafka, name, topic: None, is_back: false, choices }
    }

    /// Says which link is meant, for a stream that has both an import and an export.
    pub fn topic(mut self, topic: &str) -> Self {
        self.topic = Some(topic.to_owned());
        self
    }

    /// Takes the group the other way: to the topic of an import, or from that of an export.
    pub fn back(mut self) -> Self {
        self.is_back = true;
        self
    }

    /// What becomes of waiting, retrying and dead messages on the way to Kafka. With `Reset` they arrive
    /// there, and so does whatever follows them on their partitions. With `Keep` they stay behind.
    /// Default: they refuse the move.
    pub fn deliveries(mut self, deliveries: DeliveryChoice) -> Self {
        self.choices.deliveries = deliveries;
        self
    }

    /// Lets a group with one-way effects go to Kafka although it will repeat some there.
    pub fn allow_effects(mut self) -> Self {
        self.choices.effects = Some(EffectsChoice::Allow);
        self
    }

    /// Why, for the record. It is cut to 4 KiB.
    pub fn reason(mut self, reason: &str) -> Self {
        self.choices.reason = Some(storable_reason(reason));
        self
    }
}

impl IntoFuture for Cross {
    type Output = Result<Plan>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Self { kafka, name, topic, is_back, choices } = self;
            check_name("group", &name.group)?;
            let store = kafka.store(&name.stream);
            let link = find_state(store, &name.stream, topic.as_deref()).await?;
            let captured =
                store.call(CaptureCrossing { name: &name, direction: link.direction }).await?;
            let binding = Binding {
                stream: name.stream.to_string(),
                group: name.group.to_string(),
                departs: (link.direction == Direction::Export) != is_back,
                topic: link.topic,
                link: link.uid,
                latest_move: latest_move(captured.as_ref()),
                choices,
            };
            binding.plan(kafka).await
        })
    }
}

fn latest_move(captured: Option<&Captured>) -> MoveId {
    captured.map_or(MoveId::new(0), |captured| captured.facts.latest_move)
}

/// What ties a crossing to the group and the link as they were previewed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Binding {
    stream: String,
    group: String,
    topic: String,
    link: String,
    /// The group goes to Kafka.
    departs: bool,
    latest_move: MoveId,
    choices: Choices,
}

/// Both sides at one moment.
struct Scene<'a> {
    store: &'a Store,
    remote: &'a Remote,
    name: GroupName,
    topic: Topic,
    link: LinkState,
    /// `None` if the stream has no such group yet.
    captured: Option<Captured>,
    /// Where the Kafka group stands.
    committed: Vec<Option<u64>>,
    /// Each partition's oldest retained offset.
    starts: Vec<u64>,
}

#[derive(Default)]
struct Assessment {
    impact: Impact,
    /// Empty if the group is there already.
    changes: Vec<ShareChange>,
    /// For a departure: the id up to which the members would have to go on, if that would help.
    barrier: Option<MessageId>,
    notes: Vec<String>,
    refusal: Option<Error>,
}

fn refused(cause: String, next_step: &'static str) -> Error {
    Error::new(Code::LinkRefused, cause, next_step)
}

impl Scene<'_> {
    /// Gives a running link a moment, and says whether `has_caught_up` then holds.
    async fn await_link(&mut self, has_caught_up: impl Fn(&LinkState) -> bool) -> Result<bool> {
        let began = Instant::now();
        while !has_caught_up(&self.link)
            && self.link.is_running
            && began.elapsed() < CATCH_UP_WITHIN
        {
            sleep(ASK_EVERY).await;
            self.link = find_state(self.store, &self.name.stream, Some(&self.topic.name)).await?;
        }
        Ok(has_caught_up(&self.link))
    }

    /// Where the Kafka group stood at the latest crossing.
    fn crossed_at(&self) -> Option<&[u64]> {
        self.captured.as_ref()?.crossed_at.as_deref()
    }

    fn kafka_side(&self, offsets: Vec<u64>) -> Option<KafkaImpact> {
        let Topic { name, id, .. } = self.topic.clone();
        Some(KafkaImpact { topic: name, topic_id: id, offsets: Some(offsets), is_bound: false })
    }

    /// Fails for what cannot cross in either direction.
    fn check(&self) -> Result<()> {
        let name = &self.name;
        if self.link.config.kind == StreamKind::Queue {
            let cause = format!("\"{}\" is a queue, which is drained and not placed", name.stream);
            return Err(refused(
                cause,
                "Let the old side's consumers finish, and produce to the new side.",
            ));
        } else if self.link.direction == Direction::Export && self.link.awaits_recovery {
            let cause = "a failover has not been recovered, and the topic may hold what that finds"
                .to_owned();
            return Err(refused(cause, "Recover from that failover first, or accept its loss."));
        }
        let Some(status) = self.captured.as_ref().map(|captured| &captured.facts.status) else {
            return Ok(());
        };
        let (cause, next_step) = if status.config.external.is_some() {
            (
                format!("the application keeps the positions of {name}"),
                "Give its reader a position on the other side.",
            )
        } else if status.awaits_failover {
            (format!("{name} waits for a failover"), "Finish that failover first.")
        } else if status.replay.is_some() {
            (format!("a replay of {name} is under way"), Code::ReplayInProgress.remedy())
        } else if let Some(home) = status
            .lives_in
            .as_ref()
            .filter(|home| !home.ends_with(&format!(" {}", self.topic.name)))
        {
            (format!("{name} reads {home}"), "Move it here from there first.")
        } else {
            return Ok(());
        };
        Err(refused(cause, next_step))
    }
}

impl Binding {
    fn name(&self) -> GroupName {
        GroupName::new(&self.stream, &self.group)
    }

    /// Looks at both sides, and fails unless they are those of the preview.
    async fn look<'a>(&self, kafka: &'a Kafka) -> Result<Scene<'a>> {
        let (store, remote, name) = (kafka.store(&self.stream), &kafka.remote, self.name());
        let link = find_state(store, &self.stream, Some(&self.topic)).await?;
        let topic = remote.same_topic(&link.topic, &link.topic_id).await?;
        let committed = remote.positions(&self.group, &topic).await?;
        let starts = remote.offsets(&topic, Edge::Start).await?;
        store.drain(Some(&self.stream)).await?;
        let captured =
            store.call(CaptureCrossing { name: &name, direction: link.direction }).await?;
        if link.uid != self.link {
            return Err(stale("the link is not the one for which this plan was made"));
        } else if latest_move(captured.as_ref()) != self.latest_move {
            return Err(stale(format!("{name} has been moved since the preview")));
        }
        let scene = Scene { store, remote, name, topic, link, captured, committed, starts };
        scene.check()?;
        Ok(scene)
    }

    /// With `expects_barrier`, a departure is counted as it will be once live members have reached that.
    async fn assess(&self, scene: &mut Scene<'_>, expects_barrier: bool) -> Result<Assessment> {
        match self.departs {
            true => departure::assess(scene, &self.choices, expects_barrier).await,
            false => arrival::assess(scene).await,
        }
    }

    pub(super) async fn plan(self, kafka: Kafka) -> Result<Plan> {
        let mut scene = self.look(&kafka).await?;
        let Assessment { impact, changes, mut notes, refusal, .. } =
            self.assess(&mut scene, true).await?;
        let in_kafka = kafka.remote.members(&self.group).await?;
        if !in_kafka.is_empty() && !changes.is_empty() {
            notes.push(
                "The group has members in Kafka, which has no fence. Stop them first.".to_owned(),
            );
        }
        let preview = Preview {
            database: scene.store.label(),
            stream: self.stream.clone(),
            group: self.group.clone(),
            kind: MoveKind::Cutover,
            target: match self.departs {
                true => format!("its place in Kafka topic \"{}\"", self.topic),
                false => format!("the place that it has in Kafka topic \"{}\"", self.topic),
            },
            time: scene.link.time,
            changes_anything: !changes.is_empty() || refusal.is_some(),
            impact,
            replay_time: None,
            members: scene
                .captured
                .map(|captured| captured.facts.status.members)
                .unwrap_or_default(),
            kafka_members: Some(in_kafka.into_iter().map(|member| member.name).collect()),
            notes,
        };
        Ok(Plan::new(kafka, plan::Binding::Crossing(self), preview, refusal))
    }
}
