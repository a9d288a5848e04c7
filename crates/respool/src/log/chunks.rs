//! Cutting a batch into chunks, and chunks back into messages.

use bytes::Bytes;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type};

use super::message::Envelope;
use super::record::{FORMAT, Record, has_label};
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, Share};
use crate::db::errors::driver;
use crate::db::statement::columns;

const MAX_CHUNK_BYTES: usize = 256 << 10;
const MAX_CHUNK_MESSAGES: usize = 4096;

/// The SHA-256 of a chunk's body, which goes into its checksum.
pub(crate) type BodyDigest = [u8; 32];

/// A run of one share's messages, before it has ids.
pub(crate) struct NewChunk {
    pub(crate) share: i32,
    /// Its first message's index in the batch.
    pub(crate) start: i32,
    /// Each message's index, less `start`.
    pub(crate) offsets: Vec<i32>,
    pub(crate) body: Vec<u8>,
    pub(crate) digest: BodyDigest,
    pub(crate) has_labels: bool,
}

/// The chunks for a batch, in the order of their first messages.
pub(crate) fn cut(messages: &[(Share, &[u8])], shares: u16) -> Vec<NewChunk> {
    let mut bytes_left = vec![0; usize::from(shares)];
    messages.iter().for_each(|(share, record)| bytes_left[share.index()] += record.len());

    let mut chunks: Vec<NewChunk> = Vec::new();
    let mut latest = vec![None; usize::from(shares)];
    for (index, &(share, record)) in (0..).zip(messages) {
        let has_room = |&n: &usize| {
            chunks[n].body.len() + record.len() <= MAX_CHUNK_BYTES
                && chunks[n].offsets.len() < MAX_CHUNK_MESSAGES
        };
        let n = latest[share.index()].filter(has_room).unwrap_or_else(|| {
            let body = Vec::with_capacity(bytes_left[share.index()].min(MAX_CHUNK_BYTES));
            chunks.push(NewChunk {
                share: share.get().into(),
                start: index,
                offsets: vec![],
                body,
                digest: BodyDigest::default(),
                has_labels: false,
            });
            chunks.len() - 1
        });
        latest[share.index()] = Some(n);
        bytes_left[share.index()] -= record.len();
        let chunk = &mut chunks[n];
        chunk.offsets.push(index - chunk.start);
        chunk.body.extend_from_slice(record);
        chunk.has_labels |= has_label(record);
    }
    for chunk in &mut chunks {
        chunk.digest = Sha256::digest(&chunk.body).into();
    }
    chunks
}

/// Where each list ends, and all of them back to back: SQL has no lists of lists.
pub(crate) fn flatten<T>(
    lists: impl IntoIterator<Item: IntoIterator<Item = T>>,
) -> (Vec<i32>, Vec<T>) {
    let (mut ends, mut all) = (Vec::new(), Vec::new());
    for list in lists {
        all.extend(list);
        ends.push(all.len() as i32);
    }
    (ends, all)
}

columns! {
    /// A stored chunk, as every function that hands them out gives it.
    ChunkColumns<'r> {
        share: i32,
        first_id: i64,
        format: i32,
        offsets: Vec<i32>,
        first_time: Timestamp,
        times: Option<Vec<Timestamp>>,
        body: &'r [u8],
        checksum: &'r [u8],
    }
}

/// Adds the messages of one row of `respool.fetch` to `messages`.
pub(crate) fn unpack(row: &Row, stream: &str, messages: &mut Vec<Envelope>) -> Result<BodyDigest> {
    let chunk = ChunkColumns(row);
    let (first_id, format) = (chunk.first_id()?, chunk.format()?);
    let damaged = |fault: &str| {
        Error::damaged(format!("the chunk at id {first_id} of stream \"{stream}\" {fault}"))
    };
    if format != FORMAT {
        return Err(damaged(&format!("has format {format}")));
    }
    let digest = Sha256::digest(chunk.body()?).into();
    if checksum(row, &digest)? != chunk.checksum()? {
        return Err(damaged("is damaged"));
    }
    unpack_format_1(chunk, first_id, messages).ok_or_else(|| damaged("is damaged"))?;
    Ok(digest)
}

/// As `respool.checksum`, which goes by the same binary form in which the columns arrive.
fn checksum(row: &Row, body: &BodyDigest) -> Result<[u8; 8]> {
    let mut hasher = Sha256::new();
    for name in ["first_id", "share", "format", "offsets", "first_time", "times"] {
        let column = row.try_get::<_, Option<AsSent<'_>>>(name).map_err(driver)?;
        hasher.update(column.map_or(&[][..], |column| column.0));
    }
    hasher.update(body);
    let digest = hasher.finalize();
    Ok(std::array::from_fn(|n| digest[n]))
}

struct AsSent<'a>(&'a [u8]);

impl<'a> FromSql<'a> for AsSent<'a> {
    fn from_sql(
        _: &Type,
        bytes: &'a [u8],
    ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// `None` if a column cannot be read, or the columns do not agree with each other.
fn unpack_format_1(
    chunk: ChunkColumns<'_>,
    first_id: i64,
    messages: &mut Vec<Envelope>,
) -> Option<()> {
    let share = Share::new(chunk.share().ok()?.try_into().ok()?);
    let offsets: Vec<i32> = chunk.offsets().ok()?;
    let time: Timestamp = chunk.first_time().ok()?;
    let times: Option<Vec<Timestamp>> = chunk.times().ok()?;
    let mut body = Bytes::copy_from_slice(chunk.body().ok()?);

    // A reader would take an id that does not rise for one that it has had, and drop the message.
    let ids_rise = offsets.first() == Some(&0) && offsets.is_sorted_by(|a, b| a < b);
    if !ids_rise || times.as_ref().is_some_and(|times| times.len() != offsets.len()) {
        return None;
    }
    messages.reserve(offsets.len());
    for (n, offset) in offsets.into_iter().enumerate() {
        messages.push(Envelope {
            id: MessageId::new(first_id.checked_add(offset.into())?.try_into().ok()?),
            share,
            time: times.as_ref().map_or(time, |times| times[n]),
            record: Record::split_from(&mut body)?,
        });
    }
    body.is_empty().then_some(())
}
