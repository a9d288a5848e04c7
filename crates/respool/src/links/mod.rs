//! Links: whatever copies a stream with its ids, within a database or to another.
//!
//! The folders before this one reach it only through [`hooks`].

pub(crate) mod cutover;
pub(crate) mod hooks;
pub(crate) mod standby;
