//! Finding Kafka's groups on a linked topic, so that none is live on both sides unnoticed.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::calls::{LinkState, NoteSurvey, Sighting};
use super::copy::export::position::POSITION_PREFIX;
use super::driver::{Edge, Topic};
use super::remote::Remote;
use crate::base::error::Result;
use crate::base::millis;
use crate::base::text::{Printable, storable};
use crate::db::Store;

const LOOK_EVERY: Duration = Duration::from_secs(3);
/// So that a cluster with very many groups is asked less often.
const REST_FOR_EACH_GROUP: Duration = Duration::from_millis(10);
const GROUPS_AT_ONCE: usize = 8;
/// How many of a group's members are stored by name.
const NAMED_MEMBERS: usize = 20;

/// Returns how many groups it has asked about.
pub(super) async fn look(
    store: &Store,
    remote: &Remote,
    stream: &str,
    link: &LinkState,
) -> Result<u32> {
    let began = Instant::now();
    let topic = remote.same_topic(&link.topic, &link.topic_id).await?;
    let mut groups = remote.groups().await?;
    groups.retain(|group| !group.starts_with(POSITION_PREFIX));
    groups.sort();
    let count = u32::try_from(groups.len()).unwrap_or(u32::MAX);
    let found =
        stream::iter(groups).map(|group| sight(remote, &topic, group)).buffered(GROUPS_AT_ONCE);
    let sightings: Vec<_> = found.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();

    let ends = &remote.offsets(&topic, Edge::End).await?;
    let age_ms = millis::of(began.elapsed());
    for group in store
        .call(NoteSurvey { stream, uid: &link.uid, sightings: &sightings, ends, age_ms })
        .await?
    {
        tracing::warn!(
            "group \"{}\" is live on both stream \"{stream}\" and topic \"{}\"",
            Printable(&group),
            link.topic
        );
    }
    Ok(count)
}

async fn sight(remote: &Remote, topic: &Topic, group: String) -> Result<Option<Sighting>> {
    let (offsets, members) =
        tokio::try_join!(remote.positions(&group, topic), remote.members(&group))?;
    let members = members.iter().filter(|member| member.topics.contains(&topic.name));
    let members: Vec<_> =
        members.take(NAMED_MEMBERS).map(|member| storable(&member.name, 256)).collect();
    let reads_topic = !members.is_empty() || offsets.iter().any(Option::is_some);
    Ok(reads_topic.then_some(Sighting { group, members, offsets }))
}

pub(super) async fn keep_looking(
    store: &Store,
    remote: &Remote,
    stream: &str,
    link: &LinkState,
) -> Infallible {
    let mut rest = LOOK_EVERY;
    loop {
        sleep(rest).await;
        match look(store, remote, stream, link).await {
            Ok(groups) => rest = LOOK_EVERY.max(REST_FOR_EACH_GROUP * groups),
            Err(error) => tracing::warn!(%error, "cannot look at Kafka's groups"),
        }
    }
}
