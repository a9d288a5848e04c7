//! respool: one client, with its producers and one member that takes a message a call.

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
