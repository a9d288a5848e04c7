//! The library's values in words and tables, for the commands and the console alike.

pub(crate) mod config;
pub(crate) mod cutover;
pub(crate) mod erasure;
pub(crate) mod failover;
pub(crate) mod group;
pub(crate) mod held;
pub(crate) mod kafka;
pub(crate) mod moves;
pub(crate) mod policy;
pub(crate) mod reconcile;
pub(crate) mod schedule;
pub(crate) mod stream;
