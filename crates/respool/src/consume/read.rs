//! Reading without a group: no lease, no stored position, and no hold on retention.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::calls::{FinishedAhead, NoteRead, ReadableBounds};
use super::wanted::Wanted;
use crate::base::code::Code;
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::base::retry::{FOREVER, retrying};
use crate::links::hooks::{Database, Router, latest_fork_id};
use crate::log::calls::RefuseExpired;
use crate::log::feed::Feed;
use crate::log::locate::locate;
use crate::log::message::{Envelope, Message};
use crate::log::payload::Decode;
use crate::log::position::Position;
use crate::log::subject;
use crate::log::versions::Decoder;

const NOTE_EVERY: Duration = Duration::from_secs(1);

/// A read about to begin. Await it for the [`Reader`].
#[derive(Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct Read<T> {
    router: Router,
    stream: Arc<str>,
    from: Position,
    until: Option<Position>,
    follow: bool,
    wanted: Wanted,
    decoder: Decoder<T>,
}

impl<T> Read<T> {
    pub(crate) fn new(
        router: Router,
        stream: Arc<str>,
        from: Position,
        decoder: Decoder<T>,
    ) -> Self {
        Self {
            router,
            stream,
            from,
            until: None,
            follow: false,
            wanted: Wanted::default(),
            decoder,
        }
    }

    /// Reads only the messages whose subjects match one of these
    /// [patterns](crate::GroupConfig::subjects).
    pub fn subjects(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.wanted.subjects = subject::owned(patterns);
        self
    }

    /// Reads only the messages with this key. That searches the key's share.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.wanted.key = Some(key.into());
        self
    }

    /// Ends just before the message that `position` names.
    pub fn until(self, position: Position) -> Self {
        Self { until: Some(position), ..self }
    }

    /// Waits for new messages. Otherwise the read ends at the head as it stood when it began.
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }

    async fn open(self) -> Result<Reader<T>> {
        self.decoder.check()?;
        subject::check_patterns(&self.wanted.subjects)?;
        let database = self.router.database_of(&self.stream).clone();
        let readable = database.store.reader_bounds(&self.stream).await?;
        let bounds = &readable.stream;
        let from = locate(&database.store, &self.stream, bounds, self.from).await?;
        let (until_id, until_time) = match self.until.map(|until| until.fixed(bounds.time)) {
            None => (None, None),
            // Either may lie ahead of the stream, so they are compared, not looked up.
            Some(Position::Id(id)) => (Some(id), None),
            Some(Position::AtTime(time)) => (None, Some(time)),
            Some(other) => {
                (Some(locate(&database.store, &self.stream, bounds, other).await?), None)
            }
        };
        let until_id = until_id.into_iter().chain((!self.follow).then_some(bounds.head)).min();

        let pages = Pages {
            feed: Some(start_feed(
                &database,
                &self.stream,
                &readable,
                &self.wanted,
                from,
                self.follow,
            )),
            wanted: self.wanted,
            finished_ahead: readable.finished_ahead,
            until_id,
            until_time,
            horizon: from,
            noted: None,
            follows: self.follow,
            router: self.router,
            stream: Arc::clone(&self.stream),
            database,
        };
        let pages = stream::try_unfold(pages, async |mut pages| {
            Ok(pages.next().await?.map(|page| (page, pages)))
        });
        Ok(Reader {
            pages: Mutex::new(pages.fuse().boxed()),
            buffered: Vec::new().into_iter(),
            stream: self.stream,
            decoder: self.decoder,
        })
    }
}

fn start_feed(
    database: &Database,
    stream: &Arc<str>,
    bounds: &ReadableBounds,
    wanted: &Wanted,
    from: MessageId,
    follow: bool,
) -> Feed {
    let (mark, cursors) = (bounds.stream.mark, wanted.cursors(bounds, from));
    let wake_ups = follow.then(|| database.poller.subscribe(mark.stream_id));
    Feed::start(
        database.store.clone(),
        Arc::clone(stream),
        mark,
        cursors,
        &wanted.subjects,
        wake_ups,
    )
}

impl<T: 'static> IntoFuture for Read<T> {
    type Output = Result<Reader<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}

/// A stream's messages in id order. It reads a few megabytes ahead, and reconnects by itself.
///
/// One that follows also follows a failover. If it had read past the fork, it goes on from there,
/// so it sees those ids again, with other messages.
///
/// It is also a [`Stream`](futures_util::Stream) of what [`next`](Self::next) returns.
pub struct Reader<T> {
    /// The lock is never taken. It only keeps the reader `Sync`.
    pages: Mutex<BoxStream<'static, Result<Vec<Envelope>>>>,
    buffered: std::vec::IntoIter<Envelope>,
    stream: Arc<str>,
    decoder: Decoder<T>,
}

impl<T: Decode> Reader<T> {
    /// The next message, or `None` at the end. Cancel safe.
    ///
    /// After [`Undecodable`](crate::Code::Undecodable) it goes on with the next message. Any other
    /// error is the end, so a [version that is too new](Code::VersionUnknown) is never passed over.
    pub async fn next(&mut self) -> Result<Option<Message<T>>> {
        self.try_next().await
    }

    /// How many messages [`next`](Self::next) can return without waiting.
    pub fn buffered(&self) -> usize {
        self.buffered.len()
    }
}

impl<T: Decode> futures_util::Stream for Reader<T> {
    type Item = Result<Message<T>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(envelope) = self.buffered.next() {
                let message = self.decoder.open(envelope);
                if message.as_ref().is_err_and(|error| error.code() == Code::VersionUnknown) {
                    self.buffered = Vec::new().into_iter();
                    self.pages = Mutex::new(stream::empty().boxed());
                }
                return Poll::Ready(Some(message));
            }
            let pages = self.pages.get_mut().unwrap_or_else(PoisonError::into_inner);
            match ready!(pages.poll_next_unpin(context)?) {
                Some(page) => self.buffered = page.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl<T> fmt::Debug for Reader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.stream).finish_non_exhaustive()
    }
}

struct Pages {
    /// `None` after the last page.
    feed: Option<Feed>,
    wanted: Wanted,
    finished_ahead: FinishedAhead,
    until_id: Option<MessageId>,
    until_time: Option<Timestamp>,
    /// Every message below this id has been on a page.
    horizon: MessageId,
    /// When it last told a cut-over that it reads.
    noted: Option<Instant>,
    follows: bool,
    router: Router,
    stream: Arc<str>,
    database: Database,
}

impl Pages {
    async fn next(&mut self) -> Result<Option<Vec<Envelope>>> {
        loop {
            let Some(feed) = &mut self.feed else { return Ok(None) };
            let page = tokio::select! {
                biased;
                () = self.router.moved(&self.stream, &self.database), if self.follows => {
                    self.follow_failover().await?;
                    continue;
                }
                page = feed.next() => page,
            };
            let Some(mut page) = page.transpose()? else { return Ok(None) };
            self.horizon = self.horizon.max(page.horizon);
            let (stream_id, is_linked) = (page.mark.stream_id, page.is_linked);
            let wanted = page.messages.partition_point(|message| {
                self.until_id.is_none_or(|id| message.id < id)
                    && self.until_time.is_none_or(|time| message.time < time)
            });
            if wanted < page.messages.len() || self.until_id.is_some_and(|id| id <= page.horizon) {
                self.feed = None;
            }
            page.messages.truncate(wanted);
            page.messages.retain(|message| {
                self.wanted.has_key_of(message) && !self.finished_ahead.contains(message)
            });
            if is_linked && self.noted.is_none_or(|noted| noted.elapsed() >= NOTE_EVERY) {
                // A role or a server that cannot write must still be able to read.
                self.database.store.call(NoteRead { stream_id }).await.ok();
                self.noted = Some(Instant::now());
            }
            return Ok(Some(page.messages));
        }
    }

    async fn follow_failover(&mut self) -> Result<()> {
        let database = self.router.database_of(&self.stream);
        let fork_id = retrying(FOREVER, || latest_fork_id(&database.store, &self.stream)).await?;
        let bounds = retrying(FOREVER, || database.store.reader_bounds(&self.stream)).await?;
        self.horizon = fork_id.map_or(self.horizon, |id| id.min(self.horizon));
        if self.horizon < bounds.stream.floor {
            database.store.call(RefuseExpired { stream: &self.stream }).await?;
        }
        self.feed =
            Some(start_feed(database, &self.stream, &bounds, &self.wanted, self.horizon, true));
        self.finished_ahead = bounds.finished_ahead;
        self.database = database.clone();
        Ok(())
    }
}
