//! Keeps the service's own queries on the database where the stream lives.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use respool::{Client, Stream};
use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tokio::sync::OnceCell;

/// A primary and perhaps its standby. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Database {
    client: Client,
    primary: Arc<Site>,
    standby: Option<Arc<Site>>,
}

impl Database {
    /// Connects. With a standby, either of the two may be down.
    pub async fn connect(url: &str, standby_url: Option<&str>) -> Result<Self> {
        let mut builder = Client::builder();
        if let Some(standby_url) = standby_url {
            builder = builder.standby(standby_url);
        }
        Ok(Self {
            client: builder.connect(url).await?,
            primary: Site::new(url)?,
            standby: standby_url.map(Site::new).transpose()?,
        })
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    /// Ask anew for each transaction: a stream follows a failover, and a pool does not.
    pub(crate) async fn pool_of<T>(&self, stream: &Stream<T>) -> sqlx::Result<&PgPool> {
        match &self.standby {
            Some(standby) if stream.lives_at_standby_url() => standby.pool().await,
            _ => self.primary.pool().await,
        }
    }
}

/// One of the two databases.
#[derive(Debug)]
struct Site {
    pool: PgPool,
    has_tables: OnceCell<()>,
}

impl Site {
    fn new(url: &str) -> sqlx::Result<Arc<Self>> {
        // `respool cutover status` lists writers by this name.
        let options = url.parse::<PgConnectOptions>()?.application_name("order-service");
        // While the database is down, a request should fail rather than hang.
        let pool =
            PgPoolOptions::new().acquire_timeout(Duration::from_secs(5)).connect_lazy_with(options);
        Ok(Arc::new(Self { pool, has_tables: OnceCell::new() }))
    }

    /// Creates the tables at first use, since the database may be down at the start.
    async fn pool(&self) -> sqlx::Result<&PgPool> {
        let create = || async {
            sqlx::raw_sql(include_str!("schema.sql")).execute(&self.pool).await.map(drop)
        };
        self.has_tables.get_or_try_init(create).await?;
        Ok(&self.pool)
    }
}
