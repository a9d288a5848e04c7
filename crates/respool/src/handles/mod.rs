//! What users hold: a client, a stream, a group and a schedule. Each only passes calls on.

pub(crate) mod client;
pub(crate) mod group;
pub(crate) mod schedule;
pub(crate) mod stream;

pub(crate) const SQL: &str = sql_files!["lease_batch"];
