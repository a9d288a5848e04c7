//! Reads a topic's partitions as one sequence, in the order of their records' times.
//!
//! A stream's times never fall, so only in that order can its messages keep theirs. The oldest of the
//! partitions' next records is taken once each partition has shown one, or has said that it has none.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::links::kafka::driver::{self, Fault, Fetched, Place, Record, Source, Topic};
use crate::links::kafka::remote::{Blocking, Remote};

const BATCH_BYTES: usize = 4 << 20;
/// How long a batch waits to fill, and for its first record.
const LINGER: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// A partition that is silent for this long no longer holds the others up.
const SILENT_AFTER: Duration = Duration::from_secs(10);
/// A read that has an end gives up after this long without news.
const STUCK_AFTER: Duration = Duration::from_secs(20);

/// The end of a span that is followed for good.
pub(in crate::links::kafka) const FOR_EVER: u64 = u64::MAX;

#[derive(Debug, Default)]
pub(in crate::links::kafka) struct Batch {
    pub(in crate::links::kafka) records: Vec<(Place, Record)>,
    /// Where each partition goes on after them.
    pub(super) reached: Vec<u64>,
    pub(in crate::links::kafka) bytes: usize,
    /// Every span has been read.
    pub(in crate::links::kafka) is_last: bool,
}

pub(in crate::links::kafka) struct Reader(Blocking<Merge>);

impl Reader {
    /// Reads one span of offsets of each partition.
    pub(in crate::links::kafka) async fn open(
        remote: &Remote,
        topic: &Topic,
        spans: Vec<Range<u64>>,
    ) -> Result<Self> {
        let from: Vec<_> =
            spans.iter().map(|span| (!span.is_empty()).then_some(span.start)).collect();
        Ok(Self(Blocking::new(Merge::new(remote.source(topic, &from).await?, spans))))
    }

    /// It may be empty.
    pub(in crate::links::kafka) async fn next(&self) -> Result<Batch> {
        self.0.run(Merge::next).await
    }
}

struct Merge {
    source: Box<dyn Source>,
    /// What is left to read of each partition.
    spans: Vec<Range<u64>>,
    /// Each partition that is left is in one of `ready`, `awaited` and `idle`.
    ready: BinaryHeap<Reverse<(Option<i64>, u16)>>,
    heads: Vec<Option<(u64, Record)>>,
    awaited: Vec<u16>,
    idle: Vec<u16>,
    last_news: Instant,
}

impl Merge {
    fn new(source: Box<dyn Source>, spans: Vec<Range<u64>>) -> Self {
        let awaited =
            (0..).zip(&spans).filter(|(_, span)| !span.is_empty()).map(|(n, _)| n).collect();
        let heads = vec![None; spans.len()];
        Self {
            source,
            spans,
            ready: BinaryHeap::new(),
            heads,
            awaited,
            idle: Vec::new(),
            last_news: Instant::now(),
        }
    }

    fn next(&mut self) -> driver::Result<Batch> {
        let (mut batch, began) = (Batch::default(), Instant::now());
        loop {
            for partition in std::mem::take(&mut self.idle) {
                if !self.look_at(partition)? {
                    self.idle.push(partition);
                }
            }
            for partition in std::mem::take(&mut self.awaited) {
                self.look_or_await(partition)?;
            }
            self.take_ready(&mut batch)?;
            batch.is_last = self.spans.iter().all(Range::is_empty);

            let limit = if batch.records.is_empty() { LONGEST_WAIT } else { LINGER };
            if batch.is_last || batch.bytes >= BATCH_BYTES || began.elapsed() >= limit {
                break;
            }
            self.source.wait(limit.saturating_sub(began.elapsed()))?;
        }

        if !batch.records.is_empty() {
            self.last_news = Instant::now();
        } else if self.last_news.elapsed() > STUCK_AFTER
            && self.spans.iter().all(|span| span.end != FOR_EVER)
        {
            return Err(Fault::Passing("some partitions do not answer".to_owned()));
        } else if self.last_news.elapsed() > SILENT_AFTER {
            self.idle.append(&mut self.awaited);
        }
        batch.reached = self.spans.iter().map(|span| span.start).collect();
        Ok(batch)
    }

    fn take_ready(&mut self, batch: &mut Batch) -> driver::Result<()> {
        while self.awaited.is_empty()
            && batch.bytes < BATCH_BYTES
            && let Some(Reverse((_, partition))) = self.ready.pop()
            && let Some((offset, record)) = self.heads[usize::from(partition)].take()
        {
            self.spans[usize::from(partition)].start = offset + 1;
            batch.bytes += record.size();
            batch.records.push((Place { partition, offset }, record));
            if !self.spans[usize::from(partition)].is_empty() {
                self.look_or_await(partition)?;
            }
        }
        Ok(())
    }

    fn look_or_await(&mut self, partition: u16) -> driver::Result<()> {
        if !self.look_at(partition)? {
            self.awaited.push(partition);
        }
        Ok(())
    }

    /// Takes in what the partition has next, and says whether it had anything.
    fn look_at(&mut self, partition: u16) -> driver::Result<bool> {
        let span = &mut self.spans[usize::from(partition)];
        match self.source.poll(partition)? {
            None => return Ok(false),
            Some(Fetched::Record(offset, record)) if offset < span.end => {
                self.ready.push(Reverse((record.time, partition)));
                self.heads[usize::from(partition)] = Some((offset, record));
            }
            Some(Fetched::End(offset)) if offset < span.end => {
                span.start = span.start.max(offset);
                self.idle.push(partition);
            }
            Some(_) => span.start = span.end,
        }
        Ok(true)
    }
}
