//! What users hold: a client, a stream and a group. Each only passes calls on.

pub(crate) mod client;
pub(crate) mod group;
pub(crate) mod stream;

pub(crate) const SQL: &str = sql_files!["lease_batch"];
