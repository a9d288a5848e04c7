//! pgmq: `send_batch`, and two competing consumers that `read` and `delete` in batches.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use tokio_postgres::Client;
use tokio_postgres::types::{Json, Type};

use super::{Contender, PRODUCERS};
use crate::Result;
use crate::bench::BATCH;
use crate::bench::database::Database;
use crate::bench::orders::{Arrivals, Order};

const CRATE_VERSION: &str = "0.33.7";
/// As many connections as PgQ's consumer and ticker have.
const CONSUMERS: usize = 2;
const POLL_EVERY: Duration = Duration::from_millis(2);

pub(super) fn advice() -> String {
    format!("`cargo info pgmq@{CRATE_VERSION}` downloads its crate; or give --pgmq-sql.")
}

/// The given file, or else the one in cargo's copy of the crate.
pub(super) fn read_sql(given: Option<PathBuf>) -> Result<Option<String>> {
    let in_crate = || {
        let default_home = || Some(std::env::home_dir()?.join(".cargo"));
        let home = std::env::var_os("CARGO_HOME").map(PathBuf::from).or_else(default_home)?;
        let file = format!("pgmq-{CRATE_VERSION}/src/install/embedded/sql/pgmq.sql");
        let registries = home.join("registry/src").read_dir().ok()?.flatten();
        registries.map(|registry| registry.path().join(&file)).find(|path| path.is_file())
    };
    let Some(path) = given.or_else(in_crate) else { return Ok(None) };
    let sql = std::fs::read_to_string(&path);
    Ok(Some(sql.map_err(|error| format!("cannot read {}: {error}", path.display()))?))
}

pub(crate) struct Pgmq {
    producers: Vec<Client>,
    consumers: Vec<Client>,
}

impl Pgmq {
    pub(crate) async fn open(database: &Database<'_>, sql: &str) -> Result<Self> {
        database.sql.batch_execute(sql).await?;
        database.sql.batch_execute("SELECT pgmq.create('orders')").await?;
        let connections = |count| try_join_all((0..count).map(|_| database.connect()));
        Ok(Self {
            producers: connections(PRODUCERS).await?,
            consumers: connections(CONSUMERS).await?,
        })
    }
}

impl Contender for Pgmq {
    async fn produce(&self, producer: usize, batch: &[Order]) -> Result<()> {
        let payloads = Vec::from_iter(batch.iter().map(Json));
        let send = "SELECT count(*) FROM pgmq.send_batch('orders', $1)";
        self.producers[producer].query_typed(send, &[(&payloads, Type::JSONB_ARRAY)]).await?;
        Ok(())
    }

    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        let read = format!("SELECT msg_id, message FROM pgmq.read('orders', 600, {BATCH})");
        let consume = async |consumer: &Client| -> Result<()> {
            let read = consumer.prepare(&read).await?;
            let delete = "SELECT count(*) FROM pgmq.delete('orders', $1::bigint[])";
            let delete = consumer.prepare(delete).await?;
            while !arrivals.complete.is_cancelled() {
                let rows = consumer.query(&read, &[]).await?;
                if rows.is_empty() {
                    sleep(POLL_EVERY).await;
                    continue;
                }
                rows.iter().for_each(|row| arrivals.note(&row.get::<_, Json<Order>>(1).0));
                let ids = Vec::from_iter(rows.iter().map(|row| row.get::<_, i64>(0)));
                consumer.execute(&delete, &[&ids]).await?;
            }
            Ok(())
        };
        let mut consumers = Vec::new();
        for consumer in &self.consumers {
            consumers.push(consume(consumer));
        }
        try_join_all(consumers).await.map(drop)
    }
}
