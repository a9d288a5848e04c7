//! Streams that are tied to others: by a cut-over, or as primary and standby.

mod cutover;
pub(crate) mod standby;
