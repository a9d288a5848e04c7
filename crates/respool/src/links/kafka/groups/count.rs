//! Counting the records in sets of offsets.
//!
//! Compaction and transactions leave offsets that have no record, so only reading gives an exact count.

use std::ops::Range;

use jiff::Timestamp;

use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::links::kafka::copy::merge::Reader;
use crate::links::kafka::driver::{Place, Topic};
use crate::links::kafka::remote::Remote;

/// A preview reads at most this much.
const MAX_OFFSETS: u64 = 200_000;
const MAX_BYTES: usize = 256 << 20;
/// Of a larger span, it reads this many offsets at each end for their times.
const EDGE_OFFSETS: u64 = 16;

pub(super) struct Counted<const N: usize> {
    /// For each partition, one for each of its sets.
    pub(super) counts: Vec<[u64; N]>,
    /// They are counts of offsets.
    pub(super) is_bound: bool,
    pub(super) first_time: Option<Timestamp>,
    pub(super) last_time: Option<Timestamp>,
}

/// `sets` has retained offsets only.
pub(super) async fn count<const N: usize>(
    remote: &Remote,
    topic: &Topic,
    sets: &[[IdSet; N]],
) -> Result<Counted<N>> {
    let around = |sets: &[IdSet; N]| {
        let first = sets.iter().filter_map(IdSet::first).min().map_or(0, MessageId::get);
        first..sets.iter().filter_map(IdSet::last).max().map_or(0, |last| last.get() + 1)
    };
    let spans: Vec<_> = sets.iter().map(around).collect();
    let mut counted = Counted {
        counts: vec![[0; N]; sets.len()],
        is_bound: false,
        first_time: None,
        last_time: None,
    };
    let mut take_in = |place: Place, time: Option<Timestamp>| {
        let partition = usize::from(place.partition);
        for (count, set) in counted.counts[partition].iter_mut().zip(&sets[partition]) {
            if set.contains(MessageId::new(place.offset)) {
                *count += 1;
                counted.first_time = counted.first_time.into_iter().chain(time).min();
                counted.last_time = counted.last_time.max(time);
            }
        }
    };

    let offsets: u64 = spans.iter().map(|span| span.end - span.start).sum();
    if offsets == 0
        || (offsets <= MAX_OFFSETS && read(remote, topic, spans.clone(), &mut take_in).await?)
    {
        return Ok(counted);
    }
    let firsts = spans.iter().map(|span| span.start..span.end.min(span.start + EDGE_OFFSETS));
    read(remote, topic, firsts.collect(), &mut take_in).await?;
    let lasts =
        spans.iter().map(|span| span.start.max(span.end.saturating_sub(EDGE_OFFSETS))..span.end);
    read(remote, topic, lasts.collect(), &mut take_in).await?;
    let counts = sets.iter().map(|sets| sets.each_ref().map(IdSet::len)).collect();
    Ok(Counted { counts, is_bound: true, ..counted })
}

/// Says whether it has read all of `spans`.
async fn read(
    remote: &Remote,
    topic: &Topic,
    spans: Vec<Range<u64>>,
    mut each: impl FnMut(Place, Option<Timestamp>),
) -> Result<bool> {
    let (reader, mut bytes) = (Reader::open(remote, topic, spans).await?, 0);
    while bytes < MAX_BYTES {
        let batch = reader.next().await?;
        for (place, record) in batch.records {
            each(place, record.time.and_then(|time| Timestamp::from_millisecond(time).ok()));
        }
        if batch.is_last {
            return Ok(true);
        }
        bytes += batch.bytes;
    }
    Ok(false)
}
