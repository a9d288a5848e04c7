//! The `respool` binary, run as users run it, on a real PostgreSQL.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod config;
mod console;
mod consume;
mod cutover;
mod docs;
mod doctor;
mod effects;
mod embedded;
mod examples;
mod exec;
mod failures;
#[cfg(feature = "kafka")]
mod kafka;
mod keys;
mod labels;
mod later;
mod limits;
mod links;
mod many_groups;
mod monitor;
mod moves;
mod policies;
mod produce;
mod replay;
mod setups;
mod standby;
mod support;
mod tables_and_envelopes;
mod tutorial;
mod upgrade;
mod usage;
