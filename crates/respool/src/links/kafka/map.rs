//! The map between a link's ids and its offsets: ten bytes for each id, as the migration describes.

use std::collections::VecDeque;

use serde::Deserialize;

use super::calls::ReadMap;
use super::driver::Place;
use super::link::Direction;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::db::Store;

const PLACE_BYTES: usize = 10;
/// The partition of an id that has no record.
const NOWHERE: u16 = u16::MAX;

pub(super) fn write(out: &mut Vec<u8>, place: Option<Place>) {
    let Place { partition, offset } = place.unwrap_or(Place { partition: NOWHERE, offset: 0 });
    out.extend(partition.to_be_bytes());
    out.extend(offset.to_be_bytes());
}

fn read(&[high, low, offset @ ..]: &[u8; PLACE_BYTES]) -> Option<Place> {
    let (partition, offset) = (u16::from_be_bytes([high, low]), u64::from_be_bytes(offset));
    (partition != NOWHERE).then_some(Place { partition, offset })
}

/// Moves `offsets` past `place`. A partition that has been added begins at 0.
pub(super) fn advance(offsets: &mut Vec<u64>, place: Place) {
    let index = usize::from(place.partition);
    offsets.resize(offsets.len().max(index + 1), 0);
    offsets[index] = place.offset + 1;
}

/// The offset for `partition`, in a list from a time when the topic may have had fewer.
pub(super) fn offset_of(offsets: &[u64], partition: impl Into<usize>) -> u64 {
    offsets.get(partition.into()).copied().unwrap_or(0)
}

/// Whether any of `offsets` lies below its `bounds`.
pub(super) fn is_below(offsets: &[u64], bounds: &[u64]) -> bool {
    bounds.iter().enumerate().any(|(partition, &bound)| offset_of(offsets, partition) < bound)
}

#[derive(Deserialize)]
pub(crate) struct Page {
    first_id: MessageId,
    /// In hex.
    places: String,
}

/// Reads a map in id order, a few megabytes at a time.
pub(super) struct MapReader<'a> {
    store: &'a Store,
    stream: &'a str,
    direction: Direction,
    /// Where the next pages begin; `None` after the last.
    from: Option<MessageId>,
    ahead: VecDeque<(MessageId, Place)>,
}

impl<'a> MapReader<'a> {
    pub(super) fn new(
        store: &'a Store,
        stream: &'a str,
        direction: Direction,
        from: MessageId,
    ) -> Self {
        Self { store, stream, direction, from: Some(from), ahead: VecDeque::new() }
    }

    /// The next id that has a record, if it lies below `end`.
    pub(super) async fn next_below(
        &mut self,
        end: MessageId,
    ) -> Result<Option<(MessageId, Place)>> {
        while let Some(from) = self.from.filter(|&from| self.ahead.is_empty() && from < end) {
            let (stream, direction) = (self.stream, self.direction);
            self.from = None;
            for page in self.store.call(ReadMap { stream, direction, from }).await? {
                let bytes = hex::decode(page.places)
                    .map_err(|_| Error::damaged("a page of the map is not hex"))?;
                let (places, _) = bytes.as_chunks();
                let ids = (page.first_id.get()..).map(MessageId::new);
                let wanted = ids.zip(places).filter(|&(id, _)| id >= from);
                self.ahead.extend(wanted.filter_map(|(id, bytes)| Some((id, read(bytes)?))));
                self.from = Some(MessageId::new(page.first_id.get() + places.len() as u64));
            }
        }
        Ok(self.ahead.pop_front_if(|(id, _)| *id < end))
    }

    /// Where `id` lies. Each call names a higher one.
    pub(super) async fn place_of(&mut self, id: MessageId) -> Result<Option<Place>> {
        while let Some((next, place)) = self.next_below(id.next()).await? {
            if next == id {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }
}
