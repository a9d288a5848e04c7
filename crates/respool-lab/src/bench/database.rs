//! A fresh database for one contender in one run, and what a piece of work costs in it.

use std::time::Instant;

use respool::{Client, Group, GroupConfig, Stream, StreamConfig};
use respool_embedded::Server;
use tokio_postgres::types::PgLsn;

use super::orders::Order;
use super::usage;
use crate::{Result, sql};

pub(crate) const STREAM: &str = "orders";
pub(crate) const GROUP: &str = "indexer";
/// While this transaction is open, vacuum removes no row.
pub(crate) const PIN_HORIZON: &str =
    "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()";

pub(crate) struct Database<'a> {
    server: &'a Server,
    pub(crate) url: String,
    pub(crate) sql: tokio_postgres::Client,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) server_cpu_seconds: f64,
    pub(crate) wal_bytes: f64,
}

impl<'a> Database<'a> {
    pub(crate) async fn create(server: &'a Server) -> Result<Self> {
        let url = server.create_database()?;
        Ok(Self { server, sql: sql::connect(&url).await?, url })
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.url).await?)
    }

    pub(crate) async fn connect(&self) -> Result<tokio_postgres::Client> {
        Ok(sql::connect(&self.url).await?)
    }

    /// The stream and its group, with default settings, each time on a new client.
    pub(crate) async fn register(&self) -> Result<(Stream<Order>, Group<Order>)> {
        self.register_named(STREAM).await
    }

    pub(crate) async fn register_named(&self, name: &str) -> Result<(Stream<Order>, Group<Order>)> {
        let stream = self.client().await?.stream(name);
        stream.register(StreamConfig::default()).await?;
        let group = stream.group(GROUP);
        group.register(GroupConfig::default()).await?;
        Ok((stream, group))
    }

    /// Begins with a checkpoint, so that nobody pays for the writes of whoever came before.
    pub(crate) async fn cost_of(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        self.sql.batch_execute("CHECKPOINT").await?;
        let pid = self.server.pid().ok_or("the server has stopped")?;
        let (wal, cpu) = (self.wal_position().await?, usage::cpu_seconds(pid)?);
        let began = Instant::now();
        work.await?;
        Ok(Cost {
            seconds: began.elapsed().as_secs_f64(),
            server_cpu_seconds: usage::cpu_seconds(pid)? - cpu,
            wal_bytes: (self.wal_position().await? - wal) as f64,
        })
    }

    async fn wal_position(&self) -> Result<u64> {
        let row = self.sql.query_one("SELECT pg_current_wal_insert_lsn()", &[]).await?;
        Ok(row.get::<_, PgLsn>(0).into())
    }

    pub(crate) async fn megabytes(&self) -> Result<f64> {
        let row = self.sql.query_one("SELECT pg_database_size(current_database())", &[]).await?;
        Ok(row.get::<_, i64>(0) as f64 / 1e6)
    }

    /// Fails unless the query, which counts, gives `expected`.
    pub(crate) async fn expect_count(&self, query: &str, expected: usize) -> Result<()> {
        match self.sql.query_one(query, &[]).await?.get::<_, i64>(0) {
            found if found as usize == expected => Ok(()),
            found => Err(format!("{expected} messages were sent and {found} are stored").into()),
        }
    }

    /// Left in place, its vacuum would count against the next contender.
    pub(crate) async fn remove(self) -> Result<()> {
        let command = "SELECT format('DROP DATABASE %I WITH (FORCE)', current_database())";
        let command: String = self.sql.query_one(command, &[]).await?.get(0);
        Ok(sql::connect(&self.server.url()).await?.batch_execute(&command).await?)
    }
}
