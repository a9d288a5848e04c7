//! What the process contributes to a connection string, held as a value so that tests can supply
//! their own.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Deliberately not `Debug`: it may hold `PGPASSWORD`.
pub(super) struct Environment {
    pub(super) variables: HashMap<OsString, OsString>,
    pub(super) home: Option<PathBuf>,
    /// The operating system's name for the current user.
    pub(super) user: Option<String>,
    /// Where to look for a server when no host is named.
    pub(super) default_host: &'static str,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        // libpq has this compiled in: Linux distributions choose the first, and upstream `/tmp`.
        let default_host = ["/var/run/postgresql", "/tmp"]
            .into_iter()
            .find(|directory| cfg!(unix) && Path::new(directory).is_dir())
            .unwrap_or("localhost");
        Self {
            variables: std::env::vars_os()
                .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
                .collect(),
            home: std::env::home_dir(),
            user: whoami::username().ok(),
            default_host,
        }
    }

    pub(super) fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path))
    }
}
