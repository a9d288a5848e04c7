//! Finding the id for a position in a stream.

use super::calls::{Bounds, Locate};
use super::position::Position;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::db::Store;

/// The id for a position that has no group to be relative to.
pub(crate) async fn locate(
    store: &Store,
    stream: &str,
    bounds: &Bounds,
    position: Position,
) -> Result<MessageId> {
    match position.fixed(bounds.time) {
        Position::Earliest => Ok(bounds.floor),
        Position::Head => Ok(bounds.head),
        Position::Id(id) => store.locate_id(stream, id).await,
        Position::AtTime(time) => store.call(Locate { stream, id: None, time: Some(time) }).await,
        Position::Back(count) => {
            let id = bounds.head.get().saturating_sub(count).max(1);
            store.locate_id(stream, MessageId::new(id)).await
        }
        _ => Err(Error::new(
            Code::InvalidPosition,
            format!("{position} is relative to what an existing group has read"),
            "Write earliest, head, id:101, back:500 or a time.",
        )),
    }
}
