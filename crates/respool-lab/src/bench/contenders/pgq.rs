//! PgQ: producers, a ticker, and one consumer that streams each batch as it decodes it.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio::time::sleep;
use tokio_postgres::Client;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use super::{Contender, PRODUCERS};
use crate::Result;
use crate::bench::database::Database;
use crate::bench::orders::{Arrivals, Order};

/// Far more often than its daemon's default, so that the consumer never waits long for a tick.
const TICK_EVERY: Duration = Duration::from_millis(20);
const POLL_EVERY: Duration = Duration::from_millis(2);

const SET_UP: &str = "
    CREATE EXTENSION pgq;
    SELECT pgq.create_queue('orders');
    SELECT pgq.set_queue_config('orders', 'ticker_max_count', '1');
    SELECT pgq.set_queue_config('orders', 'ticker_idle_period', '100 ms');
    SELECT pgq.register_consumer('orders', 'indexer');";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Way {
    /// COPY into `current_event_table`.
    Copy,
    InsertEvent,
}

pub(crate) struct Pgq {
    way: Way,
    tick_every: Duration,
    producers: Vec<Client>,
    ticker: Client,
    consumer: Client,
}

impl Pgq {
    pub(crate) async fn open(database: &Database<'_>, way: Way) -> Result<Self> {
        database.sql.batch_execute(SET_UP).await?;
        let producers = try_join_all((0..PRODUCERS).map(|_| database.connect())).await?;
        let (ticker, consumer) = (database.connect().await?, database.connect().await?);
        // Its batch query would otherwise be compiled anew for each batch.
        consumer.batch_execute("SET jit = off").await?;
        Ok(Self { way, tick_every: TICK_EVERY, producers, ticker, consumer })
    }

    pub(crate) fn ticking_every(self, tick_every: Duration) -> Self {
        Self { tick_every, ..self }
    }

    pub(crate) async fn tick(&self) -> Result<()> {
        Ok(self.ticker.batch_execute("SELECT pgq.ticker('orders')").await?)
    }

    /// Empties the oldest of its three tables when that is due, as its daemon would.
    pub(crate) async fn rotate(&self, retention: Duration) -> Result<()> {
        let period = (retention / 2).as_millis();
        let first = format!(
            "SELECT pgq.set_queue_config('orders', 'rotation_period', '{period} ms');
             SELECT pgq.maint_rotate_tables_step1('orders')"
        );
        self.ticker.batch_execute(&first).await?;
        Ok(self.ticker.batch_execute("SELECT pgq.maint_rotate_tables_step2()").await?)
    }

    async fn read_batches(&self, arrivals: &Arrivals) -> Result<()> {
        let next = self.consumer.prepare("SELECT pgq.next_batch('orders', 'indexer')").await?;
        let events =
            self.consumer.prepare("SELECT ev_type, ev_data FROM pgq.get_batch_events($1)").await?;
        let finish = self.consumer.prepare("SELECT pgq.finish_batch($1)").await?;
        while !arrivals.complete.is_cancelled() {
            let Some(batch): Option<i64> = self.consumer.query_one(&next, &[]).await?.get(0) else {
                sleep(POLL_EVERY).await;
                continue;
            };
            let mut rows = pin!(self.consumer.query_raw(&events, [batch]).await?);
            while let Some(row) = rows.try_next().await? {
                arrivals.note_json(row.get::<_, &str>(1).as_bytes())?;
            }
            self.consumer.execute(&finish, &[&batch]).await?;
        }
        Ok(())
    }
}

impl Contender for Pgq {
    async fn produce(&self, producer: usize, batch: &[Order]) -> Result<()> {
        let connection = &self.producers[producer];
        if self.way == Way::InsertEvent {
            let keys = Vec::from_iter(batch.iter().map(|order| &order.customer));
            let payloads: Vec<_> =
                batch.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
            let insert = "SELECT count(pgq.insert_event('orders', key, payload))
                          FROM unnest($1, $2) AS given (key, payload)";
            connection
                .query_typed(insert, &[(&keys, Type::TEXT_ARRAY), (&payloads, Type::TEXT_ARRAY)])
                .await?;
            return Ok(());
        }

        // The table's name holds only within the transaction.
        let begin = connection.batch_execute("BEGIN");
        let table = connection.query_typed("SELECT pgq.current_event_table('orders')", &[]);
        let table: String = tokio::try_join!(biased; begin, table)?.1[0].get(0);
        let copy = format!("COPY {table} (ev_time, ev_type, ev_data) FROM STDIN (FORMAT binary)");
        let types = [Type::TIMESTAMPTZ, Type::TEXT, Type::BYTEA];
        let mut writer = pin!(BinaryCopyInWriter::new(connection.copy_in(&copy).await?, &types));
        let (now, mut json) = (SystemTime::now(), Vec::new());
        for order in batch {
            json.clear();
            serde_json::to_writer(&mut json, order)?;
            writer.as_mut().write(&[&now, &order.customer, &json]).await?;
        }
        writer.finish().await?;
        Ok(connection.batch_execute("COMMIT").await?)
    }

    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        let ticking = async {
            loop {
                self.tick().await?;
                sleep(self.tick_every).await;
            }
        };
        tokio::select! {
            result = ticking => result,
            result = self.read_batches(arrivals) => result,
        }
    }
}
