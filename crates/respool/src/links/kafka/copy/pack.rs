//! A batch of records as the chunks of one append.

use jiff::Timestamp;
use tokio::time::Instant;

use super::convert;
use super::merge::Batch;
use crate::base::code::Code;
use crate::base::error::Error;
use crate::base::ids::Share;
use crate::links::kafka::calls::LinkState;
use crate::links::kafka::driver::Place;
use crate::links::kafka::map;
use crate::log::chunks;

/// How far an import is.
#[derive(Clone, Default)]
pub(super) struct Cursor {
    /// After the last record that was copied.
    pub(super) offsets: Vec<u64>,
    /// Where it goes on, which may be past transactions' markers.
    pub(super) reached: Vec<u64>,
    pub(super) last_time: Timestamp,
}

/// A batch's messages, up to the first record that cannot be one.
#[derive(Default)]
pub(super) struct Packed {
    pub(super) chunks: Vec<chunks::NewChunk>,
    pub(super) times: Vec<Timestamp>,
    pub(super) notes_every_time: bool,
    pub(super) places: Vec<u8>,
    pub(super) after: Cursor,
    pub(super) skipped: u32,
    pub(super) refusal: Option<Error>,
}

#[derive(Clone, Copy)]
pub(super) struct Packer<'a> {
    pub(super) link: &'a LinkState,
    /// When `link` was read.
    pub(super) began: Instant,
    pub(super) skipped: &'a [Place],
    /// Something else gives the stream times too, so every message notes its own.
    pub(super) notes_every_time: bool,
}

impl Packer<'_> {
    pub(super) fn pack(&self, from: &Cursor, batch: &Batch) -> Packed {
        let config = &self.link.config;
        let now = self.link.time.checked_add(self.began.elapsed()).unwrap_or(self.link.time);
        let mut packed = Packed {
            notes_every_time: self.notes_every_time,
            after: from.clone(),
            ..Packed::default()
        };
        let (mut bytes, mut messages) =
            (Vec::with_capacity(batch.bytes), Vec::with_capacity(batch.records.len()));
        for &(place, ref record) in &batch.records {
            if self.skipped.contains(&place) {
                packed.skipped += 1;
                map::advance(&mut packed.after.reached, place);
                continue;
            }
            let original = record.time.and_then(|time| Timestamp::from_millisecond(time).ok());
            let time = original.unwrap_or(now).min(now).max(packed.after.last_time);
            let (start, notes_time) =
                (bytes.len(), self.notes_every_time || original != Some(time));
            match convert::write_message(&mut bytes, record, notes_time, config.max_message_bytes) {
                Ok(key_hash) => {
                    // Records with no key keep the order of their partition.
                    let by_partition = Share::new(place.partition % config.shares);
                    messages.push((
                        key_hash.map_or(by_partition, |hash| hash.share(config.shares)),
                        start..bytes.len(),
                    ));
                }
                Err(reason) => {
                    packed.refusal = Some(self.refusal(place, &reason));
                    break;
                }
            }
            packed.after.last_time = time;
            packed.times.push(time);
            map::write(&mut packed.places, Some(place));
            map::advance(&mut packed.after.offsets, place);
            map::advance(&mut packed.after.reached, place);
        }
        if packed.refusal.is_none() {
            packed.after.reached.clone_from(&batch.reached);
        }
        let messages: Vec<_> =
            messages.into_iter().map(|(share, range)| (share, &bytes[range])).collect();
        packed.chunks = chunks::cut(&messages, config.shares);
        packed
    }

    fn refusal(&self, Place { partition, offset }: Place, reason: &str) -> Error {
        let topic = &self.link.topic;
        let cause = format!(
            "record {partition}:{offset} of topic \"{topic}\" cannot be a message: {reason}"
        );
        Error::new(
            Code::NotCopied,
            cause,
            "Raise the stream's limit, or tell the import to skip that record.",
        )
    }
}
