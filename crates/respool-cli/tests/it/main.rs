//! The `respool` binary, run as users run it, on a real PostgreSQL.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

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
mod keys;
mod labels;
mod later;
mod limits;
mod monitor;
mod moves;
mod policies;
mod produce;
mod setups;
mod standby;
mod support;
mod usage;
