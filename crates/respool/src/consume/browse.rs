//! A bounded look into a stream. It leaves no trace: not even a cut-over counts it as a reader.

use std::sync::Arc;

use futures_util::future::BoxFuture;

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
        Self { store, stream, from, wanted: Wanted::default(), limit: 100 }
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

    async fn look(self) -> Result<Excerpt> {
        let Self { store, stream, from, wanted, limit } = self;
        if !(1..=MAX_MESSAGES).contains(&limit) {
            return Err(Error::invalid_setting("an excerpt has 1 to 1,000 messages"));
        }
        subject::check_patterns(&wanted.subjects)?;
        let readable = store.reader_bounds(&stream).await?;
        let (head, mark) = (readable.stream.head, readable.stream.mark);
        let from = locate(&store, &stream, &readable.stream, from).await?.min(head);
        let cursors = wanted.cursors(&readable, from);
        let mut feed = Feed::start(store, stream, mark, cursors, &wanted.subjects, None);
        let is_wanted = |message: &Envelope| {
            message.id < head
                && !readable.finished_ahead.contains(message)
                && wanted.has_key_of(message)
        };

        let mut excerpt = Excerpt { messages: Vec::new(), from, until: from, head };
        let (mut pages, mut kept_bytes) = (0, 0);
        // A page may end before `from`, and whoever goes on from `until` must get further.
        while excerpt.until < head && (pages < MAX_PAGES || excerpt.until == from) {
            let Some(page) = feed.next().await.transpose()? else { break };
            for message in page.messages.into_iter().filter(is_wanted) {
                kept_bytes += message.size();
                excerpt.until = message.id.next();
                let record = message.record.detached();
                excerpt.messages.push(Envelope { record, ..message }.open_raw());
                if excerpt.messages.len() == limit || kept_bytes >= MAX_KEPT_BYTES {
                    return Ok(excerpt);
                }
            }
            excerpt.until = page.horizon.clamp(excerpt.until, head);
            pages += 1;
        }
        Ok(excerpt)
    }
}

impl IntoFuture for Browse {
    type Output = Result<Excerpt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.look())
    }
}
