//! Filling a table from its stream, and keeping it current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId};
use crate::base::retry::{FOREVER, retrying};
use crate::consume::calls::{NoteRead, ReadTableFacts, TableFacts};
use crate::links::hooks::{Database, Router};
use crate::log::feed::{Feed, Page};
use crate::log::labels::Kind;
use crate::log::message::Envelope;

/// How often it asks what has expired or been erased, of which no message tells.
const ASK_EVERY: Duration = Duration::from_secs(5);
/// What a row takes besides its key and its record.
const ROW_OVERHEAD: usize = 160;

#[derive(Debug)]
pub(super) struct Rows {
    pub(super) by_key: BTreeMap<Box<str>, Envelope>,
    /// Every message below this id has been taken in.
    pub(super) horizon: MessageId,
    bytes: usize,
    source: Source,
}

/// What the rows were read from.
#[derive(Debug, Clone)]
struct Source {
    database: Database,
    mark: Mark,
    shares: usize,
    floor: MessageId,
    erasures: u64,
    is_linked: bool,
}

fn size_of_row(key: &str, message: &Envelope) -> usize {
    key.len() + message.size() + ROW_OVERHEAD
}

impl Rows {
    /// Says whether it has got any further.
    fn take_in(&mut self, page: Page) -> bool {
        for message in page.messages {
            let Some(key) = message.record.key() else { continue };
            let former = if message.record.label().kind == Kind::Tombstone {
                self.by_key.remove(key)
            } else {
                self.bytes += size_of_row(key, &message);
                let kept = Envelope { record: message.record.detached(), ..message };
                self.by_key.insert(key.into(), kept)
            };
            self.bytes -= former.map_or(0, |former| size_of_row(key, &former));
        }
        (self.source.mark, self.source.is_linked) = (page.mark, page.is_linked);
        std::mem::replace(&mut self.horizon, page.horizon) < page.horizon
    }

    /// Says whether any key has gone.
    fn expire(&mut self, floor: MessageId) -> bool {
        if std::mem::replace(&mut self.source.floor, floor) >= floor {
            return false;
        }
        let expired = self.by_key.extract_if(.., |_, message| message.id < floor);
        let bytes: usize = expired.map(|(key, message)| size_of_row(&key, &message)).sum();
        self.bytes -= bytes;
        bytes > 0
    }
}

pub(super) struct Loader {
    pub(super) router: Router,
    pub(super) stream: Arc<str>,
    pub(super) max_bytes: usize,
}

impl Loader {
    fn feed(&self, rows: &Rows, follow: bool) -> Feed {
        let Source { database, mark, shares, .. } = &rows.source;
        let wake_ups = follow.then(|| database.poller.subscribe(mark.stream_id));
        let (stream, cursors) = (Arc::clone(&self.stream), vec![Some(rows.horizon); *shares]);
        Feed::start(database.store.clone(), stream, *mark, cursors, &[], wake_ups)
    }

    fn check_size(&self, rows: &Rows) -> Result<()> {
        if rows.bytes <= self.max_bytes {
            return Ok(());
        }
        Err(Error::new(
            Code::TooLarge,
            format!(
                "the latest values of \"{}\" take more than {} bytes",
                self.stream, self.max_bytes
            ),
            "Allow the table more memory, or look keys up one at a time.",
        ))
    }

    pub(super) async fn load(&self) -> Result<Rows> {
        loop {
            match self.read_all().await {
                Err(error) if error.code() == Code::TargetExpired => {}
                loaded => return loaded,
            }
        }
    }

    /// Up to the head as it is by then: compaction may drop a value whose successor is that new.
    async fn read_all(&self) -> Result<Rows> {
        let (stream, database) = (&self.stream, self.router.database_of(&self.stream).clone());
        let bounds = database.store.bounds(stream).await?;
        let TableFacts { floor, erasures } = database.store.call(ReadTableFacts { stream }).await?;
        let (mark, shares) = (bounds.mark, bounds.shares.into());
        let source = Source { database, mark, shares, floor, erasures, is_linked: false };
        let mut rows = Rows { by_key: BTreeMap::new(), horizon: floor, bytes: 0, source };
        let mut feed = self.feed(&rows, false);
        while let Some(page) = feed.next().await.transpose()? {
            rows.take_in(page);
            self.check_size(&rows)?;
        }
        note_read(&rows.source).await;
        Ok(rows)
    }

    /// Ends only by leaving an error in place of the rows.
    pub(super) async fn follow(self, table: watch::Sender<Result<Rows>>) {
        while table.borrow().is_ok() {
            let rows = match self.follow_until_outdated(&table).await {
                Err(error) if !matches!(error.code(), Code::TargetExpired | Code::Forked) => {
                    Err(error)
                }
                _ => retrying(FOREVER, || self.load()).await,
            };
            drop(table.send_replace(rows));
        }
    }

    /// Returns when the rows hold something that the stream no longer does.
    async fn follow_until_outdated(&self, table: &watch::Sender<Result<Rows>>) -> Result<()> {
        let source =
            || table.borrow().as_ref().map(|rows| rows.source.clone()).map_err(Error::clone);
        let Source { database, erasures, .. } = source()?;
        let mut feed =
            table.borrow().as_ref().map(|rows| self.feed(rows, true)).map_err(Error::clone)?;
        let take_pages = async {
            while let Some(page) = feed.next().await.transpose()? {
                table.send_if_modified(|rows| rows.as_mut().is_ok_and(|rows| rows.take_in(page)));
                table.borrow().iter().try_for_each(|rows| self.check_size(rows))?;
            }
            Ok(())
        };
        let take_facts = async {
            let mut turns = interval(ASK_EVERY);
            turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                turns.tick().await;
                let ask = || database.store.call(ReadTableFacts { stream: &self.stream });
                let facts = retrying(FOREVER, ask).await?;
                if facts.erasures != erasures {
                    return Ok(());
                }
                table.send_if_modified(|rows| {
                    rows.as_mut().is_ok_and(|rows| rows.expire(facts.floor))
                });
                note_read(&source()?).await;
            }
        };
        tokio::select! {
            biased;
            () = self.router.moved(&self.stream, &database) => Ok(()),
            ended = take_facts => ended,
            ended = take_pages => ended,
        }
    }
}

/// Tells a cut-over that the stream has a reader, unless the role or the server cannot write.
async fn note_read(source: &Source) {
    if source.is_linked {
        source.database.store.call(NoteRead { stream_id: source.mark.stream_id }).await.ok();
    }
}
