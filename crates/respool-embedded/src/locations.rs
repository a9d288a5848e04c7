//! Where things are kept when the caller does not say.

use std::env;
use std::path::PathBuf;

use nix::unistd::geteuid;

use crate::error::{Error, Result};

/// The usual place for a persistent server's data. This does not create it.
///
/// | User | Folder |
/// |---|---|
/// | root | `/var/lib/respool/embedded`, which the server's unprivileged user can reach |
/// | on macOS | `~/Library/Application Support/respool/embedded` |
/// | otherwise | `respool/embedded` in `$XDG_DATA_HOME`, or else in `~/.local/share` |
///
/// # Errors
///
/// If the user has no home folder.
pub fn default_data_dir() -> Result<PathBuf> {
    Ok(respool_dir()?.join("embedded"))
}

pub(crate) fn respool_dir() -> Result<PathBuf> {
    let home = |below| env::home_dir().filter(|dir| dir.is_absolute()).map(|dir| dir.join(below));
    let base = if geteuid().is_root() {
        Some(PathBuf::from("/var/lib"))
    } else if cfg!(target_os = "macos") {
        home("Library/Application Support")
    } else {
        let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
        chosen.filter(|dir| dir.is_absolute()).or_else(|| home(".local/share"))
    };
    base.map(|dir| dir.join("respool"))
        .ok_or(Error::Environment("this user has no home folder. Set HOME, or name a data folder"))
}
