//! Where the socket goes. Whoever can reach it is the superuser, so its folder is always 0700.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use crate::account::Account;
use crate::error::{Context, Error, Result};

/// A socket's path has room for 103 bytes on macOS, and 107 on Linux.
const LONGEST_DIR: usize = 103 - "/.s.PGSQL.65535".len();

/// The home if clients can name it, or else a short folder that is the same at every start.
pub(crate) fn dir_for(home: &Path) -> PathBuf {
    // libpq splits a host at commas, even when they are escaped.
    let awkward = |c: char| c == ',' || c.is_control();
    if home.to_str().is_some_and(|text| text.len() <= LONGEST_DIR && !text.contains(awkward)) {
        return home.to_owned();
    }
    // FNV-1a, because the standard hasher may change between releases. TMPDIR may be long too.
    let hash = home.as_os_str().as_bytes().iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
    });
    PathBuf::from(format!("/tmp/respool-{}-{hash:016x}", geteuid()))
}

/// Creates a folder for the account alone, or checks that an existing one is so.
pub(crate) fn ensure_private(dir: &Path, account: Account) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => created.context("create", dir)?,
    }
    let found = dir.symlink_metadata().context("open", dir)?;
    // Still the caller's if it is new, or if its creator died before handing it over.
    let ours = [account.uid(), geteuid().as_raw()].contains(&found.uid());
    if found.is_dir() && ours && found.mode() & 0o077 == 0 {
        return account.adopt(dir);
    }
    Err(Error::Access {
        dir: dir.to_owned(),
        reason: format!(
            "other users could reach the server through it. Make it a folder of uid {} with mode 700",
            account.uid()
        ),
    })
}
