//! What users hold: a client, a stream, a group and a schedule. Each only passes calls on.

pub(crate) mod client;
pub(crate) mod group;
pub(crate) mod groups;
pub(crate) mod schedule;
pub(crate) mod stream;
