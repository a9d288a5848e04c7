//! Each key's latest value, in memory.

mod loader;

use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::loader::{Loader, Rows};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::links::hooks::Router;
use crate::log::message::Message;
use crate::log::payload::Decode;
use crate::log::versions::Decoder;

/// A table about to be loaded. Await it for the [`Table`], which has then reached the head.
#[derive(Debug)]
#[must_use = "nothing is loaded until this is awaited"]
pub struct LoadTable<T> {
    router: Router,
    stream: Arc<str>,
    decoder: Decoder<T>,
    follow: bool,
    max_bytes: usize,
}

impl<T> LoadTable<T> {
    pub(crate) fn new(router: Router, stream: Arc<str>, decoder: Decoder<T>) -> Self {
        Self { router, stream, decoder, follow: false, max_bytes: 1 << 30 }
    }

    /// Keeps it current in the background, through lost connections and failovers. Keys that expire
    /// or are erased leave it within seconds.
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }

    /// About how much memory it may take before it fails. Default: 1 GiB.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    async fn load(self) -> Result<Table<T>> {
        let Self { router, stream, decoder, follow, max_bytes } = self;
        decoder.check()?;
        let loader = Loader { router: router.clone(), stream: Arc::clone(&stream), max_bytes };
        let (sender, rows) = watch::channel(Ok(loader.load().await?));
        let task =
            follow.then(|| Arc::new(AbortOnDropHandle::new(tokio::spawn(loader.follow(sender)))));
        Ok(Table { router, stream, decoder, rows, _task: task })
    }
}

impl<T: 'static> IntoFuture for LoadTable<T> {
    type Output = Result<Table<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.load())
    }
}

/// The latest message of each key of a stream. Tombstones delete keys, and messages with no key are
/// left out. Clones share the memory.
///
/// If it can no longer follow its stream, every call fails with the cause.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = respool_embedded::Server::temporary()?;
/// # let client = respool::Client::connect(&server.url()).await?;
/// let prices = client.stream::<u64>("prices");
/// prices.register(respool::StreamConfig::default().compact(true)).await?;
/// let table = prices.table().follow().await?;
///
/// prices.produce(&990).key("tea").await?;
/// table.catch_up().await?;
/// assert_eq!(table.get("tea")?.map(|price| price.into_payload()), Some(990));
/// # Ok(()) }
/// ```
pub struct Table<T> {
    router: Router,
    stream: Arc<str>,
    decoder: Decoder<T>,
    rows: watch::Receiver<Result<Rows>>,
    _task: Option<Arc<AbortOnDropHandle<()>>>,
}

impl<T> Table<T> {
    fn look<R>(&self, read: impl FnOnce(&Rows) -> R) -> Result<R> {
        self.rows.borrow().as_ref().map(read).map_err(Error::clone)
    }

    /// How many keys have a value.
    pub fn count(&self) -> Result<usize> {
        self.look(|rows| rows.by_key.len())
    }

    /// Waits until it has changed since this was last called. Cancel safe.
    pub async fn changed(&mut self) -> Result<()> {
        let changed = self.rows.changed().await;
        self.look(|_| ())?;
        changed.map_err(|_| not_following())
    }

    /// Waits until it has all that was produced before this call.
    pub async fn catch_up(&self) -> Result<()> {
        let head = self.router.database_of(&self.stream).store.bounds(&self.stream).await?.head;
        let is_done = |rows: &Result<Rows>| !rows.as_ref().is_ok_and(|rows| rows.horizon < head);
        self.rows.clone().wait_for(is_done).await.map_err(|_| not_following())?;
        self.look(|_| ())
    }
}

fn not_following() -> Error {
    Error::new(Code::InvalidSetting, "this table does not follow its stream", "Have it follow.")
}

impl<T: Decode> Table<T> {
    /// The latest message with `key`, decoded anew at each call.
    pub fn get(&self, key: &str) -> Result<Option<Message<T>>> {
        let found = self.look(|rows| rows.by_key.get(key).cloned())?;
        found.map(|envelope| self.decoder.open(envelope)).transpose()
    }

    /// Each key's latest message, in the order of the keys' bytes. It holds no lock between two, so
    /// each is as it is when its turn comes.
    pub fn messages(&self) -> impl Iterator<Item = Result<Message<T>>> {
        // `None` once the table has failed.
        let mut after = Some(Bound::<Box<str>>::Unbounded);
        std::iter::from_fn(move || {
            let rest = (after.take()?, Bound::Unbounded);
            let next = |rows: &Rows| {
                rows.by_key.range(rest).next().map(|(key, message)| (key.clone(), message.clone()))
            };
            Some(self.look(next).transpose()?.and_then(|(key, envelope)| {
                after = Some(Bound::Excluded(key));
                self.decoder.open(envelope)
            }))
        })
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self {
            router: self.router.clone(),
            stream: Arc::clone(&self.stream),
            decoder: self.decoder.clone(),
            rows: self.rows.clone(),
            _task: self._task.clone(),
        }
    }
}

impl<T> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.stream).finish_non_exhaustive()
    }
}
