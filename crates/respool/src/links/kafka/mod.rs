//! Coming from Kafka, going to it, and moving its own groups.
//!
//! A *link* copies a topic into a stream or a stream into a topic, and keeps a map between ids and
//! offsets. Groups cross by that map. This module decides everything, and speaks to Kafka through a
//! [`driver`], which the crate `respool-kafka` provides.
//!
//! | To | Start with | It involves |
//! |---|---|---|
//! | Copy a topic into a stream | [`Kafka::import`] | [`Import`], [`Copied`] |
//! | Copy a stream into a topic | [`Kafka::export`] | [`Export`], [`Copied`] |
//! | See how a link stands, and end it | [`Stream::kafka_links`](crate::Stream::kafka_links), [`Kafka::survey`] | [`Links`], [`Link`], [`Direction`], [`LinkGroup`], [`Side`] |
//! | Take a group across | [`Kafka::move_group`] | [`Cross`], [`Plan`] |
//! | Move one of Kafka's own groups | [`Kafka::group`] | [`Group`], [`Propose`], [`Plan`], [`GroupStatus`], [`PartitionStatus`], [`Observation`] |

pub(crate) mod calls;
mod copy;
mod crossing;
pub mod driver;
mod groups;
mod link;
mod map;
mod plan;
mod remote;
mod survey;

use std::sync::Arc;

pub use copy::Copied;
pub use copy::export::Export;
pub use copy::import::Import;
pub use crossing::Cross;
pub use groups::propose::Propose;
pub use groups::{Group, GroupStatus, Observation, PartitionStatus};
pub use link::{Direction, Link, LinkGroup, Links, Side};
pub use plan::Plan;

use self::driver::Cluster;
use self::remote::Remote;
use super::standby::router::Router;
use crate::base::error::Result;
use crate::base::names::GroupName;
use crate::db::Store;

/// A Kafka cluster beside a database. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Kafka {
    router: Router,
    remote: Remote,
}

impl Kafka {
    pub(crate) fn new(router: Router, cluster: Arc<dyn Cluster>) -> Self {
        Self { router, remote: Remote::new(cluster) }
    }

    fn store(&self, stream: &str) -> &Store {
        &self.router.database_of(stream).store
    }

    /// Copies the committed records of `topic` into `stream`, each once, and follows the topic.
    pub fn import(&self, topic: &str, stream: &str) -> Import {
        Import::new(self.clone(), topic, stream)
    }

    /// Copies the messages of `stream` into `topic`, each once for readers of committed records, and
    /// follows the stream.
    pub fn export(&self, stream: &str, topic: &str) -> Export {
        Export::new(self.clone(), stream, topic)
    }

    /// Plans to take a group across the link of `stream`, in the direction in which that copies.
    pub fn move_group(&self, stream: &str, group: &str) -> Cross {
        Cross::new(self.clone(), GroupName::new(stream, group))
    }

    /// The handle on Kafka's own consumer group `group`, as far as it reads `topic`.
    pub fn group(&self, topic: &str, group: &str) -> Group {
        Group::new(self.clone(), topic, group)
    }

    /// Looks at Kafka's groups on `topic`, so that the status of its link with `stream` is up to date. A
    /// running import or export does that every few seconds.
    ///
    /// A one-way group that turns out to be live on both sides is paused here.
    pub async fn survey(&self, stream: &str, topic: &str) -> Result<()> {
        let store = self.store(stream);
        let link = link::find_state(store, stream, Some(topic)).await?;
        survey::look(store, &self.remote, stream, &link).await.map(drop)
    }

    /// A plan that [`Plan::save`] wrote, with its counts taken anew.
    pub async fn load_plan(&self, saved: &str) -> Result<Plan> {
        Plan::load(self.clone(), saved).await
    }
}
