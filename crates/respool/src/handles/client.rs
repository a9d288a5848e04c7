//! The handle on a database.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::groups::Groups;
use super::schedule::Schedule;
use super::stream::Stream;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::millis;
use crate::base::names::GroupName;
use crate::config::{self, Config, ProposeConfig};
use crate::db::endpoint::Endpoint;
use crate::db::endpoint::password::{Login, PasswordSource};
use crate::db::names::StreamNames;
use crate::db::schema::Schema;
use crate::db::{Store, errors};
use crate::links::kafka::Kafka;
use crate::links::kafka::driver::Cluster;
use crate::links::standby::calls::failover::ListPolicies;
use crate::links::standby::copies::FailoverKind;
use crate::links::standby::policy::PolicyEntry;
use crate::links::standby::router::Router;
use crate::links::standby::{Failover, Mirror, Reconcile};
use crate::log::payload::Raw;
use crate::log::produce::Producers;
use crate::log::schedule::{ListSchedules, ScheduleStatus};
use crate::moves::{GroupsPlan, Plan, saved};
use crate::upkeep;
use crate::upkeep::UpkeepReport;
use crate::upkeep::checkup::examine::Examine;

/// The way into one database. Make one for each process and clone it: clones share connections,
/// and its background tasks end with the last of them.
#[derive(Debug, Clone)]
pub struct Client {
    router: Router,
    producers: Arc<Producers>,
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
            standby: None,
            password: None,
            max_connections: 8,
            listen: true,
            upkeep_every: Some(Duration::from_secs(5)),
        }
    }

    /// The handle on the stream `name`, whose payloads are `T` as JSON, or [`Raw`](crate::Raw).
    pub fn stream<T>(&self, name: &str) -> Stream<T> {
        Stream::new(self.router.clone(), Arc::clone(&self.producers), name)
    }

    /// The names of all streams, in order.
    pub async fn stream_names(&self) -> Result<Vec<String>> {
        let ask = |store: Store| async move {
            match store.call(StreamNames {}).await {
                Err(error) if error.code() == Code::NotInstalled => Ok(Vec::new()),
                names => names,
            }
        };
        self.list(ask, String::as_str).await
    }

    /// The handle on these groups, each given as its stream's name and its own.
    pub fn groups<S: AsRef<str>>(&self, names: impl IntoIterator<Item = (S, S)>) -> Groups {
        let names = names
            .into_iter()
            .map(|(stream, group)| GroupName::new(stream.as_ref(), group.as_ref()));
        Groups::new(self.clone(), names.collect())
    }

    /// The handle on all groups that now read these streams. In a cut-over, a group counts for the
    /// stream on which it is live. One that has gone to Kafka is among them, and makes their moves
    /// fail until it is [left out](Groups::except).
    pub async fn all_groups(&self, streams: impl IntoIterator<Item: AsRef<str>>) -> Result<Groups> {
        let streams: Vec<_> =
            streams.into_iter().map(|name| self.stream::<Raw>(name.as_ref())).collect();
        let mut names = Vec::new();
        for stream in streams {
            for group in stream.group_names().await? {
                let status = stream.group(&group).status().await?;
                if status.lives_in.is_none() || status.is_in_kafka() {
                    names.push(GroupName::new(stream.name(), &group));
                }
            }
        }
        Ok(Groups::new(self.clone(), names))
    }

    /// The handle on a Kafka cluster. The crate `respool-kafka` connects to one.
    pub fn kafka(&self, cluster: impl Cluster + 'static) -> Kafka {
        Kafka::new(self.router.clone(), Arc::new(cluster))
    }

    /// The handle on the schedule `name`.
    pub fn schedule(&self, name: &str) -> Schedule {
        Schedule::new(self.clone(), name)
    }

    /// All schedules, in the order of their streams and then of their names.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>> {
        self.find_schedules(None).await
    }

    pub(super) async fn find_schedules(&self, name: Option<&str>) -> Result<Vec<ScheduleStatus>> {
        let ask = |store: Store| async move { store.call(ListSchedules { name }).await };
        self.list(ask, |schedule| &schedule.stream).await
    }

    pub(super) fn store_of(&self, stream: &str) -> &Store {
        &self.router.database_of(stream).store
    }

    pub(super) fn store_of_all<'a>(&self, streams: impl Iterator<Item = &'a str>) -> Result<Store> {
        Ok(self.router.database_of_all(streams)?.store.clone())
    }

    /// Reads a plan that [`Plan::save`] wrote, and previews it again as things stand now.
    pub async fn load_plan(&self, saved: &str) -> Result<Plan> {
        let saved = saved::read_one(saved)?;
        Plan::load(self.store_of(&saved.preview.stream).clone(), saved).await
    }

    /// The same for what [`GroupsPlan::save`] or [`Plan::save`] wrote.
    pub async fn load_groups_plan(&self, saved: &str) -> Result<GroupsPlan> {
        let saved = saved::read(saved)?;
        let store = self.store_of_all(saved.iter().map(|plan| &*plan.preview.stream))?;
        GroupsPlan::load(store, saved).await
    }

    /// The settings of all streams, groups, policies and schedules.
    pub async fn export_config(&self) -> Result<Config> {
        Ok(config::read_stored(&self.router).await?.config)
    }

    /// Plans to make the database as `config` declares it.
    pub fn plan_config(&self, config: Config) -> ProposeConfig {
        ProposeConfig::new(self.router.clone(), config)
    }

    /// Makes one full pass of upkeep now, whoever has the turn, in each database in which streams
    /// live.
    pub async fn upkeep(&self) -> Result<UpkeepReport> {
        let passes = self.router.ask_each(|store| async move { upkeep::pass(&store, true).await });
        UpkeepReport::total(passes.await.into_iter().map(|(_, pass)| pass).collect())
    }

    /// Finds what needs attention, and how every stream and group stands where it lives. It changes
    /// nothing.
    pub fn checkup(&self) -> Examine {
        Examine::of_client(self.router.clone())
    }

    /// The restart policies of all streams and groups, in order.
    pub async fn policies(&self) -> Result<Vec<PolicyEntry>> {
        let ask = |store: Store| async move { store.call(ListPolicies {}).await };
        let rows = self.list(ask, |row| &row.stream).await?.into_iter();
        Ok(rows
            .map(|row| PolicyEntry::new(&row.stream, row.group.as_deref(), row.policy))
            .collect())
    }

    /// Sets or removes restart policies, all or none. It works on a standby too, where the later
    /// of its own and the mirror's holds.
    ///
    /// For streams in two databases that takes two commits. If one is lost, set them again.
    pub async fn set_policies(&self, entries: impl IntoIterator<Item = PolicyEntry>) -> Result<()> {
        let entries: Vec<_> = entries.into_iter().collect();
        entries.iter().flat_map(|entry| &entry.policy).try_for_each(|policy| policy.check())?;
        let (first, second): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|entry| self.router.database_of(&entry.stream).index == 0);
        let Some(other) = self.router.second().filter(|_| !second.is_empty()) else {
            return self.own_store().set_policies(&first).await;
        };
        if !first.is_empty() {
            other.store.try_policies(&second).await?;
            self.own_store().set_policies(&first).await?;
        }
        other.store.set_policies(&second).await
    }

    /// Copies this database's streams, with their groups' places, to `standby`.
    pub fn mirror<'a>(&self, standby: &Self) -> Mirror<'a> {
        Mirror::new(self.router.first().clone(), standby.own_store())
    }

    /// Plans to promote this database's standby streams, whose primary is lost. If the client has
    /// that primary's URL as its second, it looks there too for signs of life.
    pub fn failover(&self) -> Failover {
        let other = self.router.second().map(|database| database.store.clone());
        Failover::new(self.own_store(), FailoverKind::Unplanned, None).beside(other)
    }

    /// Plans to take this database's standby streams over from `primary`, which still runs.
    /// Nothing repeats and nothing is skipped.
    pub fn planned_failover(&self, primary: &Self) -> Failover {
        Failover::new(self.own_store(), FailoverKind::Planned, Some(primary.own_store()))
    }

    /// Plans to apply the restart policies here, after PostgreSQL's own replica was promoted or a
    /// backup restored. It is refused unless the database shows that.
    pub fn replica_failover(&self) -> Failover {
        Failover::new(self.own_store(), FailoverKind::Replica, None)
    }

    /// Compares this database, which a failover promoted, with its old primary. Without that,
    /// what only it knows is reported as unknown.
    pub fn reconcile(&self, old_primary: Option<&Self>) -> Reconcile {
        Reconcile::new(self.own_store(), old_primary.map(Self::own_store))
    }

    /// The host and the database, with no password. With a standby, each in which streams live.
    pub fn database(&self) -> String {
        self.router.label()
    }

    /// What each database says of the streams that live in it, in the order of their names.
    async fn list<T, F>(
        &self,
        ask: impl Fn(Store) -> F,
        stream_of: fn(&T) -> &str,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let mut all = Vec::new();
        for (database, answer) in self.router.ask_each(ask).await {
            let own = |entry: &T| self.router.lives_in(stream_of(entry), database);
            all.extend(answer?.into_iter().filter(own));
        }
        for (_, error) in self.router.unused_and_down() {
            tracing::warn!(%error, "streams that only that database knows of are not listed");
        }
        all.sort_by(|a, b| stream_of(a).cmp(stream_of(b)));
        Ok(all)
    }

    /// That of the URL that it was connected to, wherever the streams live.
    fn own_store(&self) -> Store {
        self.router.first().store.clone()
    }
}

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    schema: Option<String>,
    standby: Option<String>,
    password: Option<PasswordSource>,
    max_connections: usize,
    listen: bool,
    upkeep_every: Option<Duration>,
}

impl ClientBuilder {
    /// The schema that holds everything. Default: `respool`.
    pub fn schema(self, name: impl Into<String>) -> Self {
        Self { schema: Some(name.into()), ..self }
    }

    /// A second database, to which streams may fail over. The client then follows each stream's
    /// latest promotion, never goes back to an outdated primary, and fences one that it meets.
    /// Either database may be down when it connects, but creating a stream needs both.
    pub fn standby(self, url: impl Into<String>) -> Self {
        Self { standby: Some(url.into()), ..self }
    }

    /// Asks `callback` for the password of each new connection, the standby's too. That suits a
    /// token that expires. If it fails, the database counts as unavailable, and members try again.
    ///
    /// ```no_run
    /// # async fn token_for(host: &str, port: u16, user: &str) -> std::io::Result<String> { todo!() }
    /// let builder = respool::Client::builder()
    ///     .password(|login| async move { token_for(&login.host, login.port, &login.user).await });
    /// ```
    pub fn password<F, E>(self, callback: impl Fn(Login) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let source: PasswordSource = Arc::new(move |login| {
            let password = callback(login);
            Box::pin(async move { password.await.map_err(Into::into) })
        });
        Self { password: Some(source), ..self }
    }

    /// The size of the pool, from 1 to 1,024. A client that consumes or follows has one more
    /// connection, for wake-ups and leases. Default: 8.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Whether to use `LISTEN` as well as polling. Turn it off behind a transaction pooler, which
    /// a client otherwise has to detect.
    pub fn listen(self, listen: bool) -> Self {
        Self { listen, ..self }
    }

    /// How often this client offers to do the upkeep, or `None` for never. Default: 5 seconds.
    pub fn upkeep_every(self, interval: impl Into<Option<Duration>>) -> Self {
        Self { upkeep_every: interval.into(), ..self }
    }

    /// Connects, and fails if there is a schema that does not serve this version.
    pub async fn connect(self, url: &str) -> Result<Client> {
        let stores = self.stores(url)?;
        let upkeep = stores.iter().filter_map(|store| {
            let turns = upkeep::take_turns(store.clone(), self.upkeep_every?);
            Some(AbortOnDropHandle::new(tokio::spawn(turns)))
        });
        let upkeep = upkeep.collect();
        let router = Router::new(stores, self.listen, upkeep).await?;
        Ok(Client { producers: Arc::new(Producers::new(router.clone())), router })
    }

    /// Installs or upgrades the schema, and returns its version. Any number of processes may do so
    /// at once, and one that is interrupted can be run again. A newer schema is left as it is.
    pub async fn migrate(&self, url: &str) -> Result<u32> {
        self.migrate_with_progress(url, |_, _| {}).await
    }

    /// As [`migrate`](Self::migrate). If stored messages have to be moved, `report` is told how many
    /// bytes have been, and of how many.
    pub async fn migrate_with_progress(&self, url: &str, report: impl Fn(u64, u64)) -> Result<u32> {
        let store = self.store(url)?;
        store.migrate(report).await?;
        store.check_schema().await?.ok_or_else(|| Error::damaged("no migration was recorded"))
    }

    /// [`Client::checkup`] with no client: nothing runs in the background, and a schema that
    /// [`connect`](Self::connect) would refuse is a finding. With a standby it fences an outdated
    /// primary, as a client does.
    pub fn checkup(&self, url: &str) -> Result<Examine> {
        self.stores(url).map(Examine::of_stores)
    }

    /// What [`migrate`](Self::migrate) does, as one statement for a tool of your own. It runs
    /// inside that tool's transaction.
    pub fn migration_sql(&self) -> Result<String> {
        Ok(self.checked_schema()?.script(true))
    }

    fn checked_schema(&self) -> Result<Schema> {
        self.schema.as_deref().map_or_else(|| Ok(Schema::default()), Schema::named)
    }

    fn stores(&self, url: &str) -> Result<Vec<Store>> {
        std::iter::once(url).chain(self.standby.as_deref()).map(|url| self.store(url)).collect()
    }

    fn store(&self, url: &str) -> Result<Store> {
        if !(1..=1024).contains(&self.max_connections) {
            return Err(Error::invalid_setting("a pool has 1 to 1,024 connections"));
        }
        if let Some(interval) = self.upkeep_every {
            millis::check("the interval of upkeep", interval, Duration::from_millis(10))?;
        }
        let mut endpoint = Endpoint::parse(url).map_err(|error| errors::connect(error, ""))?;
        endpoint.password_source.clone_from(&self.password);
        Store::new(endpoint, self.checked_schema()?, self.max_connections)
    }
}

// By hand, since a URL may hold a password.
impl std::fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClientBuilder").field("schema", &self.schema).finish_non_exhaustive()
    }
}
