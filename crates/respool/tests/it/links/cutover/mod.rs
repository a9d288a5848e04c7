//! A cut-over: each message once in both streams, and once for every group.

mod backfill;
mod ending;
mod fixture;
mod placing;
mod publication;
mod queues;
mod random;
mod settings;
mod stopping;
mod traffic;
