//! respool: one client, with its producers and one member that takes a message per call.

use std::time::Duration;

use respool::{Group, Stream};

use super::Contender;
use crate::Result;
use crate::bench::database::Database;
use crate::bench::orders::{self, Arrivals, Order};

pub(crate) struct Ours {
    stream: Stream<Order>,
    group: Group<Order>,
}

impl Ours {
    pub(crate) async fn open(database: &Database<'_>) -> Result<Self> {
        let (stream, group) = database.register().await?;
        Ok(Self { stream, group })
    }

    /// One of several streams in a database.
    pub(crate) async fn open_named(database: &Database<'_>, name: &str) -> Result<Self> {
        let (stream, group) = database.register_named(name).await?;
        Ok(Self { stream, group })
    }

    /// A status drains the inbox first.
    pub(crate) async fn give_ids(&self) -> Result<()> {
        Ok(self.stream.status().await.map(drop)?)
    }

    pub(crate) async fn keep_for(&self, retention: Duration) -> Result<()> {
        Ok(self.stream.configure(|config| config.retention(retention)).await.map(drop)?)
    }
}

impl Contender for Ours {
    async fn produce(&self, _: usize, batch: &[Order]) -> Result<()> {
        orders::produce(&self.stream, batch).await
    }

    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        orders::consume(&self.group, arrivals).await
    }
}
