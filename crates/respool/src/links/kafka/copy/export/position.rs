//! An export's position, which Kafka holds as a group's offsets.

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::links::kafka::calls::LinkState;
use crate::links::kafka::driver::Topic;
use crate::links::kafka::remote::Remote;

/// How the transactional id begins, which is also the name of the Kafka group that holds the position.
pub(in crate::links::kafka) const POSITION_PREFIX: &str = "respool-export-";

/// What commits with each transaction.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::links::kafka) struct Note {
    pub(super) link: String,
    pub(super) term: u32,
    pub(in crate::links::kafka) next_id: MessageId,
    pub(super) mark_id: Option<i64>,
    pub(super) mark_token: Option<i64>,
}

/// The same in every copy of the stream, so that an export from a new primary fences that from the old one.
pub(super) fn position_name(link: &LinkState) -> String {
    format!("{POSITION_PREFIX}{}-{}", link.stream_uid, link.topic)
}

/// The position that Kafka holds, with the offsets after the records of that moment.
pub(in crate::links::kafka) async fn stored_position(
    remote: &Remote,
    topic: &Topic,
    link: &LinkState,
) -> Result<Option<(Note, Vec<u64>)>> {
    let committed = remote.committed(&position_name(link), topic).await?;
    let note = committed
        .iter()
        .flatten()
        .next()
        .and_then(|first| serde_json::from_slice(&first.note).ok());
    let offsets = committed.iter().map(|one| one.as_ref().map_or(0, |one| one.offset)).collect();
    Ok(note
        .filter(|note: &Note| note.link == link.uid || !link.has_own_start)
        .map(|note| (note, offsets)))
}
