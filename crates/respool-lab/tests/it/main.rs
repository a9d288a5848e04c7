//! The promises that only real processes can test: kills, freezes and moves under traffic.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod bench;
mod faults;
mod freezes;
mod kills;
mod moves;
mod scenarios;
mod stage;
