//! The log: producing, reading, the schema and retention.

mod backups;
mod browsing;
pub(crate) mod crowds;
mod damage;
mod drain;
mod grants;
mod idempotency;
mod lost_connections;
mod payloads;
mod positions;
mod producing;
mod proxy;
mod queues;
mod reading;
mod registering;
mod retention;
pub(crate) mod roles;
mod schema;
mod segments;
mod stream_lock;
pub(crate) mod tools;
mod transactions;
mod warnings;
