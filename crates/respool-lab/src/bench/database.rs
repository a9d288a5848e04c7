//! A fresh database for one contender in one run, and what a piece of work costs in it.

use std::time::Instant;

use respool::Client;
use respool_embedded::Server;
use tokio_postgres::NoTls;
use tokio_postgres::types::PgLsn;

use crate::Result;

pub(super) struct Database<'a> {
    server: &'a Server,
    url: String,
    pub(super) sql: tokio_postgres::Client,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Cost {
    pub(super) seconds: f64,
    pub(super) wal_bytes: f64,
}

impl<'a> Database<'a> {
    pub(super) async fn create(server: &'a Server) -> Result<Self> {
        let url = server.create_database()?;
        Ok(Self { server, sql: connect(&url).await?, url })
    }

    pub(super) async fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.url).await?)
    }

    /// Begins with a checkpoint, so that nobody pays for the writes of whoever came before.
    pub(super) async fn cost_of(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        self.sql.batch_execute("CHECKPOINT").await?;
        let (wal, began) = (self.wal_position().await?, Instant::now());
        work.await?;
        let seconds = began.elapsed().as_secs_f64();
        Ok(Cost { seconds, wal_bytes: (self.wal_position().await? - wal) as f64 })
    }

    async fn wal_position(&self) -> Result<u64> {
        let row = self.sql.query_one("SELECT pg_current_wal_insert_lsn()", &[]).await?;
        Ok(row.get::<_, PgLsn>(0).into())
    }

    /// Left in place, its vacuum would count against the next contender.
    pub(super) async fn remove(self) -> Result<()> {
        let command = "SELECT format('DROP DATABASE %I WITH (FORCE)', current_database())";
        let command: String = self.sql.query_one(command, &[]).await?.get(0);
        Ok(connect(&self.server.url()).await?.batch_execute(&command).await?)
    }
}

async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (client, io) = tokio_postgres::connect(url, NoTls).await?;
    // It ends with the client, whose calls report its errors.
    tokio::spawn(io);
    Ok(client)
}
