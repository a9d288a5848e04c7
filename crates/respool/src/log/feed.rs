//! Reads ahead in a stream, and merges its shares by id.
//!
//! A feed hands out every message at or after its share's cursor exactly once, in id order, but for
//! stubs and those that its subjects hide. It holds at most two pages, and the chunks that straddle
//! the end of the second.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::message::Envelope;
use super::statements::FetchEnd;
use super::subject::is_visible;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId};
use crate::base::retry::{FOREVER, retrying};
use crate::db::Store;

const PAGE_BYTES: i32 = 2 << 20;
/// How long a feed that does not follow waits for a database that is out of reach.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(10));

#[derive(Debug)]
pub(crate) struct Page {
    pub(crate) messages: Vec<Envelope>,
    /// Every wanted message below this id is on this page or an earlier one.
    pub(crate) horizon: MessageId,
    /// No message from here up to the horizon has been hidden.
    pub(crate) hidden_to: MessageId,
    pub(crate) at_head: bool,
    /// The stream is in a window, or refuses producers.
    pub(crate) is_linked: bool,
    pub(crate) mark: Mark,
}

#[derive(Debug)]
pub(crate) struct Feed {
    pages: mpsc::Receiver<Result<Page>>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    /// Reads the shares that have a cursor. With `wake_ups` it follows the stream; without, it
    /// ends at the head.
    pub(crate) fn start(
        store: Store,
        stream: Arc<str>,
        mark: Mark,
        cursors: Vec<Option<MessageId>>,
        subjects: &[String],
        wake_ups: Option<watch::Receiver<()>>,
    ) -> Self {
        let (sender, pages) = mpsc::channel(1);
        let fetcher = Fetcher {
            store,
            stream,
            mark,
            cursors,
            subjects: subjects.to_vec(),
            previous: None,
            horizon: MessageId::new(0),
            hidden_to: MessageId::new(0),
            early: Vec::new(),
            wake_ups,
        };
        let task = tokio::spawn(async move {
            if let Err(error) = fetcher.run(&sender).await {
                sender.send(Err(error)).await.ok();
            }
        });
        Self { pages, _task: AbortOnDropHandle::new(task) }
    }

    /// `None` after the last page, or after an error. Cancel safe.
    pub(crate) async fn next(&mut self) -> Option<Result<Page>> {
        self.pages.recv().await
    }
}

struct Fetcher {
    store: Store,
    stream: Arc<str>,
    mark: Mark,
    cursors: Vec<Option<MessageId>>,
    subjects: Vec<String>,
    previous: Option<FetchEnd>,
    /// The highest so far. After a repack, a fetch may end at a chunk that begins earlier.
    horizon: MessageId,
    hidden_to: MessageId,
    /// Fetched, but past the horizon: other shares may still hold lower ids.
    early: Vec<Envelope>,
    wake_ups: Option<watch::Receiver<()>>,
}

impl Fetcher {
    async fn run(mut self, pages: &mpsc::Sender<Result<Page>>) -> Result<()> {
        let patience = if self.wake_ups.is_some() { FOREVER } else { PATIENCE };
        loop {
            if let Some(wake_ups) = &mut self.wake_ups {
                wake_ups.mark_unchanged();
            }
            let (page, undrained) = self.fetch(patience).await?;
            let at_head = page.at_head;
            if pages.send(Ok(page)).await.is_err() {
                return Ok(());
            }
            match &mut self.wake_ups {
                _ if !at_head => {}
                None => return Ok(()),
                Some(_) if undrained => {
                    retrying(patience, || self.store.drain(Some(&self.stream))).await?;
                }
                Some(wake_ups) => {
                    if wake_ups.changed().await.is_err() {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// The next page, and whether the inbox holds more.
    async fn fetch(&mut self, patience: Option<Duration>) -> Result<(Page, bool)> {
        let Self { store, stream, mark, cursors, subjects, previous, .. } = &*self;
        let fetch = || store.fetch(stream, *mark, cursors, subjects, previous.as_ref(), PAGE_BYTES);
        let fetched = retrying(patience, fetch).await?;
        let end = fetched.end;
        if end.overtaken {
            return Err(Error::new(
                Code::TargetExpired,
                format!("retention has overtaken this reader of stream \"{}\"", self.stream),
                "Read again from `earliest`, or use a group: that holds retention back.",
            ));
        }

        let horizon = self.horizon.max(end.horizon);
        self.hidden_to = self.hidden_to.max(end.hidden_to);
        let mut messages = std::mem::take(&mut self.early);
        for message in fetched.messages {
            if let Some(Some(cursor)) = self.cursors.get_mut(message.share.index())
                && message.id >= *cursor
            {
                *cursor = message.id.next();
                if is_visible(message.record.label(), &self.subjects) {
                    messages.push(message);
                } else {
                    self.hidden_to = self.hidden_to.max(*cursor);
                }
            }
        }
        self.cursors.iter_mut().flatten().for_each(|cursor| *cursor = horizon.max(*cursor));
        // The stable sort merges runs that are already in order, as chunks are.
        messages.sort_by_key(|message| message.id);
        self.early = messages.split_off(messages.partition_point(|m| m.id < horizon));
        (self.mark, self.horizon) = (end.mark, horizon);

        let FetchEnd { head, is_linked, mark, undrained, .. } = end;
        self.previous = Some(end);
        let (hidden_to, at_head) = (self.hidden_to.min(horizon), horizon == head);
        Ok((Page { messages, horizon, hidden_to, at_head, is_linked, mark }, undrained))
    }
}
