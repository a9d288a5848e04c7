//! A private, real PostgreSQL server with durable settings, on a Unix socket that only its owner
//! can reach.
//!
//! ```
//! use respool_embedded::Server;
//!
//! let server = Server::temporary()?;
//! let url = server.create_database()?;
//! let answer = server.command("psql").args(["-XAtc", "SELECT 6 * 7", &url]).output()?;
//! assert_eq!(answer.stdout, b"42\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A temporary server ends with its [`Server`], or with the process. One that is given a
//! [`Builder::data_dir`] stays up until it is stopped, and any number of processes can share it.
//!
//! Every call blocks its thread and none needs a runtime, so all are usable inside or outside one.

#[cfg(not(unix))]
compile_error!("respool-embedded needs Unix sockets and Unix file permissions");

mod account;
mod binaries;
mod builder;
mod cluster;
#[cfg(feature = "download")]
mod download;
mod error;
mod folder;
mod locations;
mod record;
mod server;
mod socket;
mod watchdog;

pub use builder::Builder;
#[cfg(feature = "download")]
#[doc(hidden)] // for this crate's tests
pub use download::{DOWNLOAD_VERSION, download};
pub use error::{Error, Result};
pub use locations::default_data_dir;
pub use server::Server;

/// Receives a line of text before each slow step.
type Progress<'a> = &'a dyn Fn(&str);

/// The name of the superuser, and of the database that every cluster starts with.
const POSTGRES: &str = "postgres";
