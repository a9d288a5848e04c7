//! What users hold: a client, a stream and a group. Each only passes calls on.

pub(crate) mod client;
pub(crate) mod group;
pub(crate) mod stream;
