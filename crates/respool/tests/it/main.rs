//! The library's promises, tested on a real PostgreSQL: a folder for each subject.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod config;
mod consume;
mod db;
mod group;
mod growth;
mod keys;
mod labels;
mod later;
mod links;
mod log;
mod manual;
mod moves;
mod support;
mod surface;
mod upkeep;
