//! Each batch as one compressed value in a bare table, read back in order. It has no ids, shares,
//! leases or positions, so it shows the most that any log of packed rows could reach.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::{Contender, PRODUCERS};
use crate::Result;
use crate::bench::database::Database;
use crate::bench::orders::{Arrivals, Order};

const POLL_EVERY: Duration = Duration::from_millis(2);

/// One producer's commits are in order, so the consumer keeps a position for each.
const SET_UP: &str = "
    CREATE TABLE blobs (producer bigint, id bigserial, body bytea, PRIMARY KEY (producer, id));
    DO $$ BEGIN
        ALTER TABLE blobs ALTER body SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN
    END $$";

pub(crate) struct BareBlobs {
    producers: Vec<Client>,
    consumer: Client,
}

impl BareBlobs {
    pub(crate) async fn open(database: &Database<'_>) -> Result<Self> {
        database.sql.batch_execute(SET_UP).await?;
        let producers = try_join_all((0..PRODUCERS).map(|_| database.connect())).await?;
        Ok(Self { producers, consumer: database.connect().await? })
    }
}

impl Contender for BareBlobs {
    async fn produce(&self, producer: usize, batch: &[Order]) -> Result<()> {
        let mut body = Vec::new();
        for order in batch {
            serde_json::to_writer(&mut body, order)?;
            body.push(b'\n');
        }
        let insert = "INSERT INTO blobs (producer, body) VALUES ($1, $2)";
        let number = producer as i64;
        self.producers[producer]
            .query_typed(insert, &[(&number, Type::INT8), (&body, Type::BYTEA)])
            .await?;
        Ok(())
    }

    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        let next =
            "SELECT id, body FROM blobs WHERE producer = $1 AND id > $2 ORDER BY id LIMIT 10";
        let next = self.consumer.prepare(next).await?;
        let mut positions = [0_i64; PRODUCERS];
        while !arrivals.complete.is_cancelled() {
            let before = positions;
            for (producer, position) in (0_i64..).zip(&mut positions) {
                for row in self.consumer.query(&next, &[&producer, position]).await? {
                    *position = row.get(0);
                    for order in serde_json::Deserializer::from_slice(row.get(1)).into_iter() {
                        arrivals.note(&order?);
                    }
                }
            }
            if positions == before {
                sleep(POLL_EVERY).await;
            }
        }
        Ok(())
    }
}
