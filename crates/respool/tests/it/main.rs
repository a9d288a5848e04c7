//! The library's promises, tested on a real PostgreSQL: a module for each.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod batches;
mod cutover;
mod effects;
mod ground;
mod log;
mod manual;
mod members;
mod moves;
mod samples;
mod standby;
mod support;
mod surface;
mod upgrades;
