//! Links: whatever copies a stream, within a database, to another, or to and from Kafka.
//!
//! The folders before this one reach it only through [`hooks`].

pub(crate) mod cutover;
pub(crate) mod hooks;
pub mod kafka;
pub(crate) mod standby;
