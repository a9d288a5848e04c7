//! Binary COPY into a table with no index: the fastest way to store a row per message. It has no
//! consumer, so it only produces.

use std::pin::pin;

use futures_util::future::try_join_all;
use tokio_postgres::Client;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use super::{Contender, PRODUCERS};
use crate::Result;
use crate::bench::database::Database;
use crate::bench::orders::{Arrivals, Order};

pub(crate) struct BareCopy {
    producers: Vec<Client>,
}

impl BareCopy {
    pub(crate) async fn open(database: &Database<'_>) -> Result<Self> {
        database.sql.batch_execute("CREATE TABLE bare (key text, payload bytea)").await?;
        Ok(Self { producers: try_join_all((0..PRODUCERS).map(|_| database.connect())).await? })
    }
}

impl Contender for BareCopy {
    async fn produce(&self, producer: usize, batch: &[Order]) -> Result<()> {
        let sink = self.producers[producer].copy_in("COPY bare FROM STDIN (FORMAT binary)").await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::TEXT, Type::BYTEA]));
        let mut json = Vec::new();
        for order in batch {
            json.clear();
            serde_json::to_writer(&mut json, order)?;
            writer.as_mut().write(&[&order.customer, &json]).await?;
        }
        writer.finish().await?;
        Ok(())
    }

    /// For the check, outside the timing.
    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        let rows = self.producers[0].query("SELECT payload FROM bare", &[]).await?;
        rows.iter().try_for_each(|row| arrivals.note_json(row.get(0)))
    }
}
