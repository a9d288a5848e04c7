//! The log: producing and reading.

mod browsing;
pub(crate) mod crowds;
mod damage;
mod drain;
mod idempotency;
mod lost_connections;
mod payloads;
mod positions;
mod producing;
mod reading;
mod registering;
mod stream_lock;
mod transactions;
