//! The handle on a stream.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::group::Group;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::{GroupName, check_name};
use crate::consume::browse::Browse;
use crate::consume::read::Read;
use crate::consume::table::LoadTable;
use crate::db::Store;
use crate::db::names::GroupNames;
use crate::erasure::ErasurePlan;
use crate::erasure::calls::ListErasures;
use crate::erasure::report::Erasure;
use crate::group::calls::{DeleteStream, StreamVersions};
use crate::links::cutover::Cutover;
use crate::links::kafka;
use crate::links::standby::calls::failover::ForgetDeparture;
use crate::links::standby::calls::mirror::ForgetMirror;
use crate::links::standby::router::Router;
use crate::log::calls::{ConfigureStream, FindStream, StreamRate};
use crate::log::delayed::DelayedMessages;
use crate::log::draft::{Draft, check_key};
use crate::log::message::Message;
use crate::log::payload::{Decode, Encode};
use crate::log::position::Position;
use crate::log::produce::{Produce, ProduceBatch, Producers};
use crate::log::registered::{Registered, note_differences};
use crate::log::schedule::CreateSchedule;
use crate::log::settings::StreamConfig;
use crate::log::versions::{Decoder, VersionStatus};
use crate::upkeep::status::StreamStatus;

/// A named, ordered log of messages with payloads of type `T`. Making or cloning the handle
/// touches no database.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = respool_embedded::Server::temporary()?;
/// # let client = respool::Client::connect(&server.url()).await?;
/// use respool::{Position, StreamConfig};
///
/// let clicks = client.stream::<String>("clicks");
/// clicks.register(StreamConfig::default().shares(4)).await?;
/// clicks.produce(&"/cart".to_owned()).key("c-17").await?;
///
/// let mut reader = clicks.read(Position::Earliest).await?;
/// while let Some(click) = reader.next().await? {
///     assert_eq!((click.key(), click.as_str()), (Some("c-17"), "/cart"));
/// }
/// # Ok(()) }
/// ```
pub struct Stream<T> {
    router: Router,
    producers: Arc<Producers>,
    name: Arc<str>,
    decoder: Decoder<T>,
}

impl<T> Stream<T> {
    pub(crate) fn new(router: Router, producers: Arc<Producers>, name: &str) -> Self {
        Self { router, producers, name: name.into(), decoder: Decoder::default() }
    }

    fn store(&self) -> &Store {
        &self.router.database_of(&self.name).store
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// States that `T` is this version of the payload, from 1. What the handle produces says so,
    /// and its readers and groups take no later version: in a group, such a message and its key wait
    /// for newer code.
    ///
    /// Without this, it produces no version and knows version 1, or any if `T` is
    /// [`Raw`](crate::Raw). A message that states no version counts as version 1.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = respool_embedded::Server::temporary()?;
    /// # let client = respool::Client::connect(&server.url()).await?;
    /// let in_euros = client.stream::<f64>("prices");
    /// in_euros.register(Default::default()).await?;
    /// in_euros.produce(&9.9).key("tea").await?;
    ///
    /// let in_cents =
    ///     client.stream::<u64>("prices").version(2).upcast(1, |euros: f64| (euros * 100.0).round() as u64);
    /// assert_eq!(in_cents.latest("tea").await?.map(|price| price.into_payload()), Some(990));
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn version(mut self, version: u32) -> Self {
        self.decoder.version = Some(version);
        self
    }

    /// Reads the payloads of an older `version` as `Old`, and turns them into `T`. An older version
    /// with no upcaster is read as `T` directly.
    #[must_use]
    pub fn upcast<Old: Decode>(
        mut self,
        version: u32,
        upcast: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        self.decoder.add_upcaster(version, upcast);
        self
    }

    /// Whether the client has followed it to the database at
    /// [`ClientBuilder::standby`](crate::ClientBuilder::standby). Your own transactions must go
    /// there too, so ask before each. It touches no database.
    pub fn lives_at_standby_url(&self) -> bool {
        self.router.database_of(&self.name).index != self.router.first().index
    }

    /// The host and the database in which the client uses it, with no password.
    pub fn database(&self) -> String {
        self.store().label()
    }

    /// Creates the stream unless it exists, and the schema unless that does. Call it at every
    /// start.
    ///
    /// Another share count or kind is an error. For all else the stored value wins, with a
    /// warning, so that an operator's change never stops a service from starting.
    ///
    /// A client with a [standby](crate::ClientBuilder::standby) creates it only while both
    /// databases answer, since either may have it already.
    pub async fn register(&self, config: StreamConfig) -> Result<Registered<StreamConfig>> {
        check_name("stream", &self.name)?;
        config.check()?;
        let store = &self.router.database_for_new(&self.name).await?.store;
        store.install_if_missing().await?;
        let mut registered = store.register_stream(&self.name, &config).await?;
        self.check_shape(&registered.config, &config)?;
        note_differences(&mut registered, &config, &self.name);
        Ok(registered)
    }

    /// Its stored settings.
    pub async fn config(&self) -> Result<StreamConfig> {
        Ok(self.store().call(FindStream { stream: &self.name }).await?.config)
    }

    /// Stores what `change` changes in the settings, and returns them all.
    pub async fn configure(
        &self,
        change: impl FnOnce(StreamConfig) -> StreamConfig,
    ) -> Result<StreamConfig> {
        let old = self.config().await?;
        let new = change(old.clone());
        new.check()?;
        self.check_shape(&old, &new)?;
        let changes = new.choices_since(&old).into();
        Ok(self.store().call(ConfigureStream { stream: &self.name, changes }).await?.0)
    }

    fn check_shape(&self, stored: &StreamConfig, wanted: &StreamConfig) -> Result<()> {
        if (stored.kind, stored.shares) == (wanted.kind, wanted.shares) {
            return Ok(());
        }
        let shape = |config: &StreamConfig| {
            format!("a {:?} of {} shares", config.kind, config.shares).to_lowercase()
        };
        Err(Error::new(
            Code::StreamMismatch,
            format!("stream \"{}\" is {}, not {}", self.name, shape(stored), shape(wanted)),
            "Neither can change. Give the stored ones, or make a stream with another name.",
        ))
    }

    /// How it stands now.
    pub async fn status(&self) -> Result<StreamStatus> {
        self.store().stream_status(&self.name).await
    }

    /// The payload versions that it holds, and who has yet to handle each. It reads no payload, but
    /// its cost grows with the stream.
    pub async fn versions(&self) -> Result<Vec<VersionStatus>> {
        self.store().drain(Some(&self.name)).await?;
        self.store().call(StreamVersions { stream: &self.name }).await
    }

    /// Its messages that wait for their time.
    pub fn delayed(&self) -> DelayedMessages {
        DelayedMessages::new(self.store().clone(), Arc::clone(&self.name))
    }

    /// Plans to remove every message with `key`, the key included, from wherever respool keeps it:
    /// the log, delayed messages, dead letters, a cut-over's other stream and standbys. Ids and
    /// positions stay valid.
    pub async fn erase(&self, key: &str) -> Result<ErasurePlan> {
        ErasurePlan::new(self.store().clone(), Arc::clone(&self.name), key).await
    }

    /// The records of its latest `limit` erasures, newest first.
    pub async fn erasures(&self, limit: u32) -> Result<Vec<Erasure>> {
        let limit = i32::try_from(limit).unwrap_or(i32::MAX);
        self.store().call(ListErasures { stream: &self.name, uid: None, limit }).await
    }

    /// The stream that a cut-over sends its producers to, once it refuses them.
    pub async fn replaced_by(&self) -> Result<Option<String>> {
        Ok(self.store().copy_of(&self.name).await?.replaced_by)
    }

    /// Messages produced a second, over the last minute. `None` if retention has been quicker.
    pub async fn rate(&self) -> Result<Option<f64>> {
        self.store().call(StreamRate { stream: &self.name }).await
    }

    /// Deletes it for good, with its messages, groups, dead letters and record of moves.
    /// Refused while any group has live members, or while this copy alone holds messages that a
    /// failover has [stranded](StreamStatus::stranded).
    ///
    /// A standby or a former primary leaves its name behind, so that callers are told where the
    /// stream lives. A mirror can bring it back, and [`forget`](Self::forget) frees the name.
    pub async fn delete(&self) -> Result<()> {
        self.delete_copy(false).await
    }

    /// [`delete`](Self::delete), stranded messages and all.
    pub async fn delete_accepting_loss(&self) -> Result<()> {
        self.delete_copy(true).await
    }

    async fn delete_copy(&self, accept_loss: bool) -> Result<()> {
        let store = self.store();
        store.call(DeleteStream { stream: &self.name, accept_loss }).await?;
        store.erase_deleted().await;
        Ok(())
    }

    /// The database in which it lives, if the client's first one has only its name left.
    pub async fn moved_to(&self) -> Result<Option<String>> {
        let mut found = self.router.first().store.copies(Some(&self.name)).await?;
        Ok(found.departures.pop().map(|departure| departure.moved_to))
    }

    /// Frees the name that a deleted copy has left in the client's first database, and says whether
    /// there was one. Whoever registers it there next makes a new, empty stream.
    pub async fn forget(&self) -> Result<bool> {
        self.router.first().store.call(ForgetDeparture { stream: &self.name }).await
    }

    /// Stops holding retention back for the standby that [`StreamStatus::mirrors`] calls
    /// `database`. A mirror to it that starts again holds it back anew.
    pub async fn forget_mirror(&self, database: &str) -> Result<()> {
        if self.store().call(ForgetMirror { stream: &self.name, standby: database }).await? {
            return Ok(());
        }
        let cause = format!("stream \"{}\" has no mirror to {database}", self.name);
        Err(Error::new(Code::UnknownMirror, cause, "Name it as the stream's status does."))
    }

    /// The handle on its replacement by another stream.
    pub fn cutover(&self) -> Cutover {
        Cutover::new(self.store().clone(), Arc::clone(&self.name))
    }

    /// The handle on its import from Kafka and its export to it.
    pub fn kafka_links(&self) -> kafka::Links {
        kafka::Links::new(self.store().clone(), Arc::clone(&self.name))
    }

    /// Reads from `position` without a group.
    pub fn read(&self, position: Position) -> Read<T> {
        Read::new(self.router.clone(), Arc::clone(&self.name), position, self.decoder.clone())
    }

    /// Loads the latest message of every key into memory.
    pub fn table(&self) -> LoadTable<T> {
        LoadTable::new(self.router.clone(), Arc::clone(&self.name), self.decoder.clone())
    }

    /// Looks at a bounded number of messages from `position` on, or searches them for a key.
    pub fn browse(&self, position: Position) -> Browse {
        Browse::new(self.store().clone(), Arc::clone(&self.name), position)
    }

    /// The handle on its group `name`.
    pub fn group(&self, name: &str) -> Group<T> {
        Group::new(
            self.router.clone(),
            GroupName { stream: Arc::clone(&self.name), group: name.into() },
            self.decoder.clone(),
        )
    }

    /// The names of its groups, in order.
    pub async fn group_names(&self) -> Result<Vec<String>> {
        // So that an unknown stream is an error, and not an empty list.
        self.config().await?;
        self.store().call(GroupNames { stream: &self.name }).await
    }
}

impl<T: Decode> Stream<T> {
    /// The latest retained message with `key`, unless that is a tombstone.
    ///
    /// The first lookups on a long stream search the key's share. Then upkeep builds an index, and
    /// keeps it for as long as lookups go on.
    pub async fn latest(&self, key: &str) -> Result<Option<Message<T>>> {
        check_key(key)?;
        self.decoder.check()?;
        let found = self.store().look_up(&self.name, key).await?;
        found.map(|envelope| self.decoder.open(envelope)).transpose()
    }
}

impl<T: Encode> Stream<T> {
    /// Produces one message. Once the await returns `Ok`, it is durable.
    pub fn produce<'a>(&'a self, payload: &'a T) -> Produce<'a, T> {
        Produce::new(&self.producers, &self.name, Draft::new(payload), self.decoder.version)
    }

    /// Produces a [tombstone](Draft::tombstone), which deletes `key` from the latest values.
    pub fn produce_tombstone<'a>(&'a self, key: impl Into<Cow<'a, str>>) -> Produce<'a, T> {
        Produce::new(&self.producers, &self.name, Draft::tombstone(key), None)
    }

    /// Creates the schedule `name`, which produces a payload (`&T`) or a [`Draft`] of up to 64 KiB
    /// once for each occurrence of `cron`. Call it at every start.
    ///
    /// `cron` has five fields, or six with the seconds first. Each message has the time of its
    /// occurrence in the header `respool-occurrence`.
    pub fn schedule<'d>(
        &self,
        name: &str,
        cron: &str,
        message: impl Into<Draft<'d, T>>,
    ) -> CreateSchedule
    where
        T: 'd,
    {
        let (store, stream) = (self.store().clone(), Arc::clone(&self.name));
        CreateSchedule::new(store, stream, name, cron, &message.into(), self.decoder.version)
    }

    /// Produces payloads (`&T`) or [`Draft`]s in one commit, in order: at most 128 MiB.
    pub fn produce_batch<'d>(
        &self,
        messages: impl IntoIterator<Item: Into<Draft<'d, T>>>,
    ) -> ProduceBatch<'_>
    where
        T: 'd,
    {
        let drafts = messages.into_iter().map(Into::into);
        ProduceBatch::new(&self.producers, &self.name, drafts, self.decoder.version)
    }
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        let (router, producers) = (self.router.clone(), Arc::clone(&self.producers));
        Self { router, producers, name: Arc::clone(&self.name), decoder: self.decoder.clone() }
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.name).finish()
    }
}
