//! Reading without a group: no lease, no stored position, and no hold on retention.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::base::retry::{FOREVER, patiently};
use crate::db::Store;
use crate::links::standby::router::{Home, Router};
use crate::log::calls::Bounds;
use crate::log::feed::Feed;
use crate::log::message::{Envelope, Message};
use crate::log::payload::Decode;
use crate::log::position::Position;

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
    payload: PhantomData<fn() -> T>,
}

impl<T> Read<T> {
    pub(crate) fn new(router: Router, stream: Arc<str>, from: Position) -> Self {
        Self { router, stream, from, until: None, follow: false, payload: PhantomData }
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
        let home = self.router.home(&self.stream).clone();
        let bounds = home.store.bounds(&self.stream).await?;
        let from = locate(&home.store, &self.stream, &bounds, self.from).await?;
        let (until_id, until_time) = match self.until.map(|until| until.fixed(bounds.time)) {
            None => (None, None),
            // Either may lie ahead of the stream, so they are compared, not looked up.
            Some(Position::Id(id)) => (Some(id), None),
            Some(Position::AtTime(time)) => (None, Some(time)),
            Some(other) => (Some(locate(&home.store, &self.stream, &bounds, other).await?), None),
        };
        let until_id = until_id.into_iter().chain((!self.follow).then_some(bounds.head)).min();

        Ok(Reader {
            feed: Some(start_feed(&home, &self.stream, &bounds, from, self.follow)),
            buffered: Vec::new().into_iter(),
            until_id,
            until_time,
            horizon: from,
            noted: None,
            follows: self.follow,
            router: self.router,
            stream: self.stream,
            home,
            payload: PhantomData,
        })
    }
}

fn start_feed(
    home: &Home,
    stream: &Arc<str>,
    bounds: &Bounds,
    from: MessageId,
    follow: bool,
) -> Feed {
    let cursors = bounds.readable_from.iter().map(|&lowest| Some(from.max(lowest))).collect();
    let wake_ups = follow.then(|| home.pulse.subscribe(bounds.mark.stream_id));
    Feed::start(home.store.clone(), Arc::clone(stream), bounds.mark, cursors, wake_ups)
}

impl<T: 'static> IntoFuture for Read<T> {
    type Output = Result<Reader<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}

/// The id for a position that has no group to be relative to.
pub(crate) async fn locate(
    store: &Store,
    stream: &str,
    bounds: &Bounds,
    position: Position,
) -> Result<MessageId> {
    match position.fixed(bounds.time) {
        Position::Earliest => Ok(bounds.floor),
        Position::Head => Ok(bounds.head),
        Position::Id(id) => store.locate_id(stream, id).await,
        Position::AtTime(time) => store.locate_time(stream, time).await,
        Position::Back(count) => {
            let id = bounds.head.get().saturating_sub(count).max(1);
            store.locate_id(stream, MessageId::new(id)).await
        }
        _ => Err(Error::new(
            Code::InvalidPosition,
            format!("{position} is relative to what an existing group has read"),
            "Write earliest, head, id:101, back:500 or a time.",
        )),
    }
}

/// A stream's messages in id order. It reads a few megabytes ahead, and reconnects by itself.
///
/// One that follows also follows a failover. If it had read past the fork, it goes on from there,
/// so it sees those ids again, with other messages.
#[derive(Debug)]
pub struct Reader<T> {
    /// `None` once the last page is buffered.
    feed: Option<Feed>,
    buffered: std::vec::IntoIter<Envelope>,
    until_id: Option<MessageId>,
    until_time: Option<Timestamp>,
    /// Every message below this id has been buffered.
    horizon: MessageId,
    /// When it last told a cut-over that it reads.
    noted: Option<Instant>,
    follows: bool,
    router: Router,
    stream: Arc<str>,
    home: Home,
    payload: PhantomData<fn() -> T>,
}

impl<T: Decode> Reader<T> {
    /// The next message, or `None` at the end. Cancel safe.
    ///
    /// After [`Code::Undecodable`] it goes on with the next message; any other error is the end.
    pub async fn next(&mut self) -> Result<Option<Message<T>>> {
        loop {
            if let Some(envelope) = self.buffered.next() {
                return envelope.open().map(Some);
            }
            let Some(feed) = &mut self.feed else { return Ok(None) };
            let page = tokio::select! {
                biased;
                () = self.router.moved(&self.stream, &self.home), if self.follows => {
                    self.follow_failover().await?;
                    continue;
                }
                page = feed.next() => page,
            };
            let Some(mut page) = page.transpose()? else { return Ok(None) };
            self.horizon = self.horizon.max(page.horizon);
            let (stream_id, in_window) = (page.mark.stream_id, page.in_window);
            let wanted = page.messages.partition_point(|message| {
                self.until_id.is_none_or(|id| message.id < id)
                    && self.until_time.is_none_or(|time| message.time < time)
            });
            if wanted < page.messages.len() || self.until_id.is_some_and(|id| id <= page.horizon) {
                self.feed = None;
            }
            page.messages.truncate(wanted);
            self.buffered = page.messages.into_iter();
            if in_window && self.noted.is_none_or(|noted| noted.elapsed() >= NOTE_EVERY) {
                // A role or a server that cannot write must still be able to read.
                self.home.store.note_read(stream_id).await.ok();
                self.noted = Some(Instant::now());
            }
        }
    }

    async fn follow_failover(&mut self) -> Result<()> {
        let home = self.router.home(&self.stream);
        let copy = patiently(FOREVER, || home.store.copy_of(&self.stream)).await?;
        let bounds = patiently(FOREVER, || home.store.bounds(&self.stream)).await?;
        self.horizon =
            copy.forks.last().map_or(self.horizon, |fork| fork.fork_id.min(self.horizon));
        if self.horizon < bounds.floor {
            home.store.refuse_expired(&self.stream).await?;
        }
        self.feed = Some(start_feed(home, &self.stream, &bounds, self.horizon, true));
        self.home = home.clone();
        Ok(())
    }

    /// How many messages [`next`](Self::next) can return without waiting.
    pub fn buffered(&self) -> usize {
        self.buffered.len()
    }
}
