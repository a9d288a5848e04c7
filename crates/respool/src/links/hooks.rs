//! All that the earlier folders know of windows and standbys. `hooks/` is the same for SQL.
//! They call nothing else in `links`, and read none of its tables. On the paths of producing and
//! reading, a stream that is not `is_linked` skips these calls.

pub(crate) use super::cutover::calls::Transfer;
pub(crate) use super::cutover::transfer::{complete_crossing, find_crossing};
pub(crate) use super::cutover::window::Placement;
pub(crate) use super::standby::copies::StreamRole;
pub(crate) use super::standby::router::{Database, Router};
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::db::Store;

/// Where a stream last left its old primary, if it has ever failed over.
pub(crate) async fn latest_fork_id(store: &Store, stream: &str) -> Result<Option<MessageId>> {
    Ok(store.copy_of(stream).await?.forks.last().map(|fork| fork.fork_id))
}
