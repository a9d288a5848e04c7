//! The handle on a database.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::model::code::Code;
use crate::model::error::{Error, Result};
use crate::model::millis;
use crate::moves::Plan;
use crate::produce::Producers;
use crate::runtime::Pulse;
use crate::store::{Schema, Store};
use crate::stream::Stream;
use crate::upkeep::{self, UpkeepReport};

/// The way into one database. Make one for each process and clone it: clones share connections,
/// and its background tasks end with the last of them.
#[derive(Debug, Clone)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    store: Store,
    pulse: Pulse,
    producers: Producers,
    _upkeep: Option<AbortOnDropHandle<()>>,
}

impl Client {
    /// Connects with default settings. `url` means what it means to psql.
    ///
    /// It changes nothing in the database: [`Stream::register`] installs a missing schema, and
    /// only [`ClientBuilder::migrate`] upgrades one.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::builder().connect(url).await
    }

    /// For settings other than the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder {
            schema: None,
            max_connections: 8,
            listen: true,
            upkeep_every: Some(Duration::from_secs(5)),
        }
    }

    /// The handle on the stream `name`, whose payloads are `T` as JSON, or [`Raw`](crate::Raw).
    pub fn stream<T>(&self, name: &str) -> Stream<T> {
        Stream::new(self.clone(), name)
    }

    /// The names of all streams, in order.
    pub async fn stream_names(&self) -> Result<Vec<String>> {
        match self.store().stream_names().await {
            Err(error) if error.code() == Code::NotInstalled => Ok(Vec::new()),
            names => names,
        }
    }

    /// Reads a plan that [`Plan::save`] wrote, and previews it again as things stand now.
    pub async fn load_plan(&self, saved: &str) -> Result<Plan> {
        Plan::load(self.store().clone(), saved).await
    }

    /// Makes one full pass of upkeep now, whoever has the turn.
    pub async fn upkeep(&self) -> Result<UpkeepReport> {
        upkeep::pass(self.store(), true).await
    }

    /// The host and the database, with no password.
    pub fn database(&self) -> String {
        self.store().label()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn pulse(&self) -> &Pulse {
        &self.0.pulse
    }

    pub(crate) fn producers(&self) -> &Producers {
        &self.0.producers
    }
}

/// The settings of a [`Client`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientBuilder {
    schema: Option<String>,
    max_connections: usize,
    listen: bool,
    upkeep_every: Option<Duration>,
}

impl ClientBuilder {
    /// The schema that holds everything. Default: `respool`.
    pub fn schema(self, name: impl Into<String>) -> Self {
        Self { schema: Some(name.into()), ..self }
    }

    /// The size of the pool, from 1 to 1,024. A client that consumes or follows has one more
    /// connection, for wake-ups and leases. Default: 8.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Whether to use `LISTEN` as well as polling. Turn it off behind a transaction pooler.
    pub fn listen(self, listen: bool) -> Self {
        Self { listen, ..self }
    }

    /// How often this client offers to do the upkeep, or `None` for never. Default: 5 seconds.
    pub fn upkeep_every(self, interval: impl Into<Option<Duration>>) -> Self {
        Self { upkeep_every: interval.into(), ..self }
    }

    /// Connects, and fails if there is a schema that does not serve this version.
    pub async fn connect(self, url: &str) -> Result<Client> {
        let store = self.store(url)?;
        store.check_schema().await?;
        let upkeep = self.upkeep_every.map(|interval| {
            AbortOnDropHandle::new(tokio::spawn(upkeep::take_turns(store.clone(), interval)))
        });
        Ok(Client(Arc::new(Shared {
            pulse: Pulse::new(store.clone(), self.listen),
            producers: Producers::new(store.clone()),
            store,
            _upkeep: upkeep,
        })))
    }

    /// Installs or upgrades the schema in one transaction, and returns its version. Any number of
    /// processes may do so at once. A newer schema is left as it is.
    pub async fn migrate(&self, url: &str) -> Result<u32> {
        let store = self.store(url)?;
        store.migrate().await?;
        store.check_schema().await?.ok_or_else(|| Error::damaged("no migration was recorded"))
    }

    /// The script that [`migrate`](Self::migrate) runs, for a tool of your own.
    pub fn migration_sql(&self) -> Result<String> {
        Ok(self.checked_schema()?.script(true))
    }

    fn checked_schema(&self) -> Result<Schema> {
        self.schema.as_deref().map_or_else(|| Ok(Schema::default()), Schema::named)
    }

    fn store(&self, url: &str) -> Result<Store> {
        if !(1..=1024).contains(&self.max_connections) {
            return Err(Error::invalid_setting("a pool has 1 to 1,024 connections"));
        }
        if let Some(interval) = self.upkeep_every {
            millis::check("the interval of upkeep", interval, Duration::from_millis(10))?;
        }
        Store::new(url, self.checked_schema()?, self.max_connections)
    }
}
