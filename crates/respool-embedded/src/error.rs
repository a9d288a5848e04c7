//! The one error type. Each message gives the cause and the next step.

use std::io;
use std::path::{Path, PathBuf};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a server could not be found, started, used or stopped.
///
/// The message is complete by itself; there is no chain of sources to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No suitable PostgreSQL is installed, and none could be downloaded.
    #[error(
        "found no PostgreSQL {wanted}{notes}\n\
         Install it with `{install}`, or set RESPOOL_PG_BIN to the folder that holds `initdb`"
    )]
    #[non_exhaustive]
    NotInstalled {
        /// The versions that would do.
        wanted: String,
        /// What was tried and why it failed, one indented line each.
        notes: String,
        /// The install command for this system.
        install: String,
    },

    /// The binaries that the caller named cannot be used.
    #[error(
        "cannot use the PostgreSQL in {dir}: {reason}. \
         Name the `bin` folder of PostgreSQL {wanted}, or name none to have one found"
    )]
    #[non_exhaustive]
    Binaries {
        /// The folder that was named.
        dir: PathBuf,
        /// What is wrong with it.
        reason: String,
        /// The versions that would do.
        wanted: String,
    },

    /// The folder holds somebody else's files. Nothing in it was touched.
    #[error("{dir} is not empty and is not a respool data folder. Choose a new or empty folder")]
    #[non_exhaustive]
    ForeignFolder {
        /// The folder that was refused.
        dir: PathBuf,
    },

    /// A folder cannot be used safely by this user.
    #[error("cannot use {dir}: {reason}")]
    #[non_exhaustive]
    Access {
        /// The folder that was refused.
        dir: PathBuf,
        /// The cause and the remedy.
        reason: String,
    },

    /// The environment lacks something: a home folder, or an unprivileged user for root.
    #[error("{0}")]
    #[non_exhaustive]
    Environment(&'static str),

    /// A setting was refused before PostgreSQL saw it.
    #[error("cannot set `{name}`: {reason}")]
    #[non_exhaustive]
    Setting {
        /// The setting's name.
        name: String,
        /// The cause and the remedy.
        reason: &'static str,
    },

    /// The server is already running, without something that the builder asks for.
    #[error("the server in {dir} is already running without {missing}. Stop it and start again")]
    #[non_exhaustive]
    AlreadyRunning {
        /// The data folder.
        dir: PathBuf,
        /// What was asked for.
        missing: String,
    },

    /// One of PostgreSQL's programs failed.
    #[error("could not {action}. Correct what PostgreSQL reports and try again:\n{output}")]
    #[non_exhaustive]
    Postgres {
        /// What was being done.
        action: &'static str,
        /// The end of the program's output.
        output: String,
    },

    /// The server did not start or stop in time. It may still do so.
    #[error("the server did not {action} within {seconds} s. See {log} and try again")]
    #[non_exhaustive]
    Timeout {
        /// What was being waited for.
        action: &'static str,
        /// How long the wait lasted.
        seconds: u64,
        /// The server's log.
        log: PathBuf,
    },

    /// A download failed. Nothing was installed.
    #[error(
        "could not download {url}: {reason}. Try again, or set RESPOOL_PG_DOWNLOAD_URL to a mirror"
    )]
    #[non_exhaustive]
    Download {
        /// The address that failed.
        url: String,
        /// What went wrong.
        reason: String,
    },

    /// No download is pinned for this system.
    #[error("no download is pinned for {target}. To pin one, set RESPOOL_PG_DOWNLOAD_SHA256")]
    #[non_exhaustive]
    NoBuild {
        /// The publisher's name for the system.
        target: String,
    },

    /// The operating system refused an operation.
    #[error("could not {action} {path}: {cause}. Check the path, its permissions and free space")]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file, folder or program concerned.
        path: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
}

/// Adds the action and the path that `io::Error` leaves out.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().to_owned(), cause })
    }
}

impl Error {
    /// Keeps the last lines only, since that is where PostgreSQL says why it gave up.
    pub(crate) fn postgres(action: &'static str, output: &[u8]) -> Self {
        let text = String::from_utf8_lossy(output);
        let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
        Self::Postgres { action, output: lines[lines.len().saturating_sub(12)..].join("\n") }
    }
}
