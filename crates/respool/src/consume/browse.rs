//! A bounded look into a stream. It leaves no trace: not even a cut-over counts it as a reader.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::calls::ReadableBounds;
use super::wanted::Wanted;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::db::Store;
use crate::log::feed::Feed;
use crate::log::locate::locate;
use crate::log::message::{Envelope, Message};
use crate::log::payload::Raw;
use crate::log::position::Position;
use crate::log::subject;

const MAX_MESSAGES: usize = 1000;
const MAX_KEPT_BYTES: usize = 16 << 20;
/// A feed's page has about 2 MiB.
const MAX_PAGES: usize = 32;

/// A look about to be taken. Await it for the [`Excerpt`].
///
/// It ends at its limit, at the head, after it has found about 16 MiB, or after it has searched
/// about 64 MiB, whichever comes first.
#[derive(Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct Browse {
    store: Store,
    stream: Arc<str>,
    from: Position,
    wanted: Wanted,
    limit: usize,
    is_backwards: bool,
}

/// What a [`Browse`] found, and how far it looked.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Excerpt {
    /// Every wanted message from `from` up to `until`, in id order and as stored.
    pub messages: Vec<Message<Raw>>,
    /// The first id that was looked at.
    pub from: MessageId,
    /// The first id that was not. Go on from there, unless it is the head.
    pub until: MessageId,
    /// The stream's head when the look began.
    pub head: MessageId,
}

impl Browse {
    pub(crate) fn new(store: Store, stream: Arc<str>, from: Position) -> Self {
        Self { store, stream, from, wanted: Wanted::default(), limit: 100, is_backwards: false }
    }

    /// Finds only the messages with this key. That searches the key's share.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.wanted.key = Some(key.into());
        self
    }

    /// Finds only the messages whose subjects match one of these
    /// [patterns](crate::GroupConfig::subjects).
    pub fn subjects(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.wanted.subjects = subject::owned(patterns);
        self
    }

    /// The most messages to find, from 1 to 1,000. Default: 100.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Looks at the messages before its position instead, and finds the newest of them.
    pub fn backwards(self) -> Self {
        Self { is_backwards: true, ..self }
    }

    async fn look(self) -> Result<Excerpt> {
        if !(1..=MAX_MESSAGES).contains(&self.limit) {
            return Err(Error::invalid_setting("an excerpt has 1 to 1,000 messages"));
        }
        subject::check_patterns(&self.wanted.subjects)?;
        let readable = self.store.reader_bounds(&self.stream).await?;
        let head = readable.stream.head;
        let start = locate(&self.store, &self.stream, &readable.stream, self.from).await?.min(head);
        if self.is_backwards {
            self.look_back(&readable, start).await
        } else {
            self.look_on(&readable, start).await
        }
    }

    fn is_enough(&self, found: &Found) -> bool {
        found.messages.len() >= self.limit || found.bytes >= MAX_KEPT_BYTES
    }

    async fn look_on(&self, readable: &ReadableBounds, from: MessageId) -> Result<Excerpt> {
        let (head, mut found) = (readable.stream.head, Found::default());
        let keep = |message| {
            found.push_back(message);
            !self.is_enough(&found)
        };
        let until = self.search(readable, from..head, keep).await?.until;
        Ok(Excerpt { messages: found.opened(), from, until, head })
    }

    /// The log is read forwards, so this searches one stretch after another, and wider ones while
    /// they are cheap.
    async fn look_back(&self, readable: &ReadableBounds, until: MessageId) -> Result<Excerpt> {
        let (mut found, mut from, mut width, mut pages) =
            (Found::default(), until, self.limit as u64, 0);
        while from > readable.stream.floor
            && !self.is_enough(&found)
            && (pages < MAX_PAGES || from == until)
        {
            let start = MessageId::new(from.get().saturating_sub(width)).max(readable.stream.floor);
            let (mut newest, mut whole_from) = (Found::default(), start);
            let keep = |message| {
                newest.push_back(message);
                while newest.messages.len() > 1
                    && (newest.messages.len() + found.messages.len() > self.limit
                        || newest.bytes + found.bytes > MAX_KEPT_BYTES)
                {
                    whole_from = newest.pop_front().next();
                }
                true
            };
            let searched = self.search(readable, start..from, keep).await?;
            pages += searched.pages;
            if searched.until < from {
                width = width.div_ceil(8);
                continue;
            }
            newest.bytes += found.bytes;
            newest.messages.append(&mut found.messages);
            (found, from) = (newest, whole_from);
            width *= if searched.pages <= 2 { 4 } else { 1 };
        }
        Ok(Excerpt { messages: found.opened(), from, until, head: readable.stream.head })
    }

    /// Gives `keep` the wanted messages among `ids`, for as long as it asks for more.
    async fn search(
        &self,
        readable: &ReadableBounds,
        ids: Range<MessageId>,
        mut keep: impl FnMut(Envelope) -> bool,
    ) -> Result<Searched> {
        let Self { store, stream, wanted, .. } = self;
        let (mark, cursors) = (readable.stream.mark, wanted.cursors(readable, ids.start));
        let mut feed =
            Feed::start(store.clone(), Arc::clone(stream), mark, cursors, &wanted.subjects, None);
        let is_wanted = |message: &Envelope| {
            message.id < ids.end
                && !readable.finished_ahead.contains(message)
                && wanted.has_key_of(message)
        };
        let (mut until, mut pages) = (ids.start, 0);
        // A page may end before the start, and whoever goes on from `until` must get further.
        while until < ids.end && (pages < MAX_PAGES || until == ids.start) {
            let Some(page) = feed.next().await.transpose()? else {
                return Ok(Searched { until: ids.end, pages });
            };
            pages += 1;
            for message in page.messages.into_iter().filter(is_wanted) {
                until = message.id.next();
                if !keep(Envelope { record: message.record.detached(), ..message }) {
                    return Ok(Searched { until, pages });
                }
            }
            until = page.horizon.clamp(until, ids.end);
        }
        Ok(Searched { until, pages })
    }
}

struct Searched {
    until: MessageId,
    pages: usize,
}

/// In id order.
#[derive(Default)]
struct Found {
    messages: VecDeque<Envelope>,
    bytes: usize,
}

impl Found {
    fn push_back(&mut self, message: Envelope) {
        self.bytes += message.size();
        self.messages.push_back(message);
    }

    fn pop_front(&mut self) -> MessageId {
        let oldest = self.messages.pop_front().expect("it is asked only while it has several");
        self.bytes -= oldest.size();
        oldest.id
    }

    fn opened(self) -> Vec<Message<Raw>> {
        self.messages.into_iter().map(Envelope::open_raw).collect()
    }
}

impl IntoFuture for Browse {
    type Output = Result<Excerpt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.look())
    }
}
