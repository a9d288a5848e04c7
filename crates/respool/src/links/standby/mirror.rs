//! Keeping standbys of many streams up to date.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::calls::mirror::{ReleaseStandbys, SurveyStreams};
use super::count::Count;
use super::heartbeat;
use super::link::Link;
use super::router::Database;
use super::selection::Selection;
use super::turns::{Turn, Turns};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::base::millis;
use crate::base::mutex::lock;
use crate::base::retry::{FOREVER, retrying};
use crate::db::Store;
use crate::log::calls::FindStream;

const ONCE_PATIENCE: Option<Duration> = Some(Duration::from_secs(5));
/// Lets a busy stream's appends travel together.
const COPY_PAUSE: Duration = Duration::from_millis(10);

/// What a mirror has done for one stream.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Mirrored {
    /// Its name.
    pub stream: String,
    /// How many messages this mirror has copied.
    pub copied: u64,
    /// The standby's head. `None` if the stream was passed over, as it is no primary here.
    pub head: Option<MessageId>,
}

/// A mirror about to run. Await it to copy streams to a standby.
///
/// It copies each message once, through crashes and beside other mirrors, and reconnects by itself.
/// It fences a primary whose standby has been promoted.
/// A stream that cannot be copied is logged and dropped; once none is left, that is the error.
/// Dropping the future is safe.
#[must_use = "nothing is copied until this is awaited"]
pub struct Mirror<'a> {
    primary: Database,
    standby: Store,
    streams: Selection,
    every: Duration,
    once: bool,
    until: BoxFuture<'a, ()>,
}

impl<'a> Mirror<'a> {
    pub(crate) fn new(primary: Database, standby: Store) -> Self {
        let (every, until) = (Duration::from_secs(1), Box::pin(std::future::pending()));
        Self { primary, standby, streams: Selection::default(), every, once: false, until }
    }

    /// Copies only these, at least one, and those that replace them. By default it follows all
    /// streams, future ones too.
    pub fn streams(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { streams: Selection::of(names), ..self }
    }

    /// How often groups' places are copied. Messages are copied as they come. Default: 1 second.
    pub fn every(self, every: Duration) -> Self {
        Self { every, ..self }
    }

    /// Ends as soon as the standby has all that there was when it began.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    /// Ends when `signal` completes.
    pub fn until(self, signal: impl Future + Send + 'a) -> Self {
        Self { until: Box::pin(async move { drop(signal.await) }), ..self }
    }
}

impl<'a> IntoFuture for Mirror<'a> {
    type Output = Result<Vec<Mirrored>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { primary, standby, streams, every, once, until } = self;
        Box::pin(async move {
            millis::check("the time between copies", every, COPY_PAUSE)?;
            let streams = streams.names()?.to_vec();
            let (done, turns) = Default::default();
            let run = Run { primary, standby, streams, every, once, done, turns };
            tokio::select! {
                result = run.follow_all() => result?,
                Err(error) = heartbeat::keep_beating(&run.primary.store, &run.standby), if !once => {
                    return Err(error);
                }
                () = until => {}
            }
            Ok(run.results())
        })
    }
}

impl fmt::Debug for Mirror<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mirror")
            .field(&self.standby.label())
            .field(&self.streams)
            .finish_non_exhaustive()
    }
}

struct Run {
    primary: Database,
    standby: Store,
    streams: Vec<String>,
    every: Duration,
    once: bool,
    done: Mutex<BTreeMap<String, Arc<Mutex<Count>>>>,
    turns: Turns,
}

impl Run {
    fn patience(&self) -> Option<Duration> {
        if self.once { ONCE_PATIENCE } else { FOREVER }
    }

    /// Looks at all streams at once, and names those to follow.
    async fn survey(&self) -> Result<Vec<String>> {
        let began = Instant::now();
        let survey = self.primary.store.call(SurveyStreams {}).await?;
        if !survey.deleted.is_empty() {
            match self.standby.call(ReleaseStandbys { uids: &survey.deleted }).await {
                Err(error) if error.code() == Code::NotInstalled => {}
                released => released?,
            }
        }
        self.turns.hand_out(&survey, began.elapsed(), (&self.primary.store, &self.standby)).await?;
        // A stream's replacement is followed as soon as its window opens, and from then on.
        let done = lock(&self.done);
        let is_wanted = |name: &String| self.streams.contains(name) || done.contains_key(name);
        let wanted = survey.streams.into_iter().filter(|copy| {
            self.streams.is_empty()
                || is_wanted(&copy.stream)
                || copy.twin.as_ref().is_some_and(is_wanted)
        });
        Ok(wanted.map(|copy| copy.stream).collect())
    }

    async fn follow_all(&self) -> Result<()> {
        for stream in &self.streams {
            self.primary.store.call(FindStream { stream }).await?;
        }
        let list = async |pause| {
            sleep(pause).await;
            retrying(self.patience(), || self.survey()).await
        };
        let mut listing = Box::pin(list(Duration::ZERO));
        let (mut following, mut problem) = (FuturesUnordered::new(), None::<Error>);
        let mut is_listed = false;
        while !(is_listed && following.is_empty() && (self.once || problem.is_some())) {
            tokio::select! {
                names = &mut listing, if !(self.once && is_listed) => {
                    for stream in names?.into_iter().filter(|stream| self.adopt(stream)) {
                        following.push(async move {
                            (retrying(self.patience(), || self.follow(&stream)).await, stream)
                        });
                    }
                    is_listed = true;
                    listing.set(list(self.every));
                }
                Some((result, stream)) = following.next() => match result {
                    Ok(()) => {}
                    // Its standby stays, and expires. If the name comes back, that is a conflict.
                    Err(error) if error.code() == Code::UnknownStream && self.streams.is_empty() => {
                        lock(&self.done).remove(&stream);
                    }
                    // Retired: its replacement's link removes it from the standby.
                    Err(error) if error.code() == Code::StreamReplaced => {
                        lock(&self.count_of(&stream)).is_passed_over = true;
                    }
                    Err(error) => {
                        tracing::error!(stream, %error, "no longer mirroring this stream");
                        problem.get_or_insert(error);
                    }
                }
            }
        }
        problem.map_or(Ok(()), Err)
    }

    /// Whether the stream is new to this mirror.
    fn adopt(&self, stream: &str) -> bool {
        let mut done = lock(&self.done);
        !done.contains_key(stream) && done.insert(stream.to_owned(), Arc::default()).is_none()
    }

    fn count_of(&self, stream: &str) -> Arc<Mutex<Count>> {
        lock(&self.done).get(stream).cloned().unwrap_or_default()
    }

    /// Leaves out the streams that it was ended too early to look at.
    fn results(&self) -> Vec<Mirrored> {
        let result = |(stream, count): (&String, &Arc<Mutex<Count>>)| {
            let Count { copied, head, is_passed_over, .. } = *lock(count);
            (head.is_some() || is_passed_over).then(|| Mirrored {
                stream: stream.clone(),
                copied,
                head,
            })
        };
        lock(&self.done).iter().filter_map(result).collect()
    }

    async fn follow(&self, stream: &str) -> Result<()> {
        let (mut turn, count) = (self.turns.of(stream), self.count_of(stream));
        loop {
            turn.begin();
            let link = Link::open(&self.primary.store, &self.standby, stream).await?;
            lock(&count).is_passed_over = link.is_none();
            match link.map(|link| link.counting(Arc::clone(&count))) {
                Some(link) => match self.copy(stream, link, &mut turn).await {
                    // One of the two copies has been deleted. Opening anew shows what to do.
                    Err(error) if error.code() == Code::StreamMoved => sleep(COPY_PAUSE).await,
                    ended => return ended,
                },
                None if self.once => return Ok(()),
                // A failback may make it the primary again.
                None => {
                    turn.end(false);
                    turn.next().await;
                }
            }
        }
    }

    async fn copy(&self, stream: &str, mut link: Link<'_>, turn: &mut Turn<'_>) -> Result<()> {
        if !self.once {
            // So that no message arrives from a running mirror that the standby has not heard.
            heartbeat::beat(&self.primary.store, &self.standby).await?;
        }
        let mut wake_ups = None;
        loop {
            turn.begin();
            let caught_up = link.catch_up().await;
            if self.once || caught_up.is_err() {
                return caught_up;
            }
            turn.end(true);
            let stream_id = link.source.mark.stream_id;
            let wake_ups = wake_ups.get_or_insert_with(|| self.primary.poller.subscribe(stream_id));
            loop {
                tokio::select! {
                    biased;
                    () = turn.next() => break,
                    _ = wake_ups.changed() => {}
                }
                self.primary.store.drain(Some(stream)).await?;
                let head = link.head;
                link.copy_messages(head).await?;
                // One shipment at a time, so that a backlog does not keep the places waiting.
                if link.head > head {
                    wake_ups.mark_changed();
                }
                sleep(COPY_PAUSE).await;
            }
        }
    }
}
