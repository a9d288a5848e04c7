//! The embedded server, tested on real PostgreSQL.

// Clippy's allowance for tests does not reach their helper functions.
#![allow(clippy::unwrap_used)]

mod binaries;
#[cfg(feature = "download")]
mod download;
mod folders;
mod persistent;
mod processes;
mod support;
mod temporary;
