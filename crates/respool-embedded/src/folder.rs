//! The data folder: its layout, its claim and its two locks.
//!
//! ```text
//! respool-embedded.lock   marks the folder as ours; held while starting or stopping
//! password, server.json, server.log
//! postgres/               the home: the server's account owns it, and nothing above it
//!   data/                 the cluster; it gets this name only once it is complete
//!   .s.PGSQL.5432         the socket, where the path allows
//! ```
//!
//! Every process of the server inherits a lock on the home, so the kernel knows whether any is
//! alive. A pid cannot tell that: it is reused, and it outlives its process as a zombie.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use crate::error::{Context, Error, Result};

const MARKER: &str = "respool-embedded.lock";
pub(crate) const CLUSTER: &str = "data";

#[derive(Debug)]
pub(crate) struct Folder {
    root: PathBuf,
}

/// The right to start or stop the server, among all threads and processes.
#[derive(Debug)]
pub(crate) struct Control(File);

impl Drop for Control {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child is between fork and exec.
        let _ = self.0.unlock();
    }
}

impl Folder {
    /// Opens a folder of ours, or makes a missing or empty folder ours.
    pub(crate) fn claim(dir: &Path) -> Result<Self> {
        if let Some(folder) = Self::open(dir)? {
            return Ok(folder);
        }
        create_passable(dir)?;
        let folder = Self { root: dir.canonicalize().context("open", dir)? };
        let marker = folder.file(MARKER);
        private().append(true).open(&marker).context("create", &marker)?;
        Ok(folder)
    }

    /// Opens a folder of ours, changing nothing. A missing or empty one gives `None`.
    pub(crate) fn open(dir: &Path) -> Result<Option<Self>> {
        let Some(root) = if_present(dir.canonicalize()).context("open", dir)? else {
            return Ok(None);
        };
        // List first: a rival creates the marker before any file that this could see.
        let mut entries = fs::read_dir(&root).context("list", &root)?.flatten();
        let occupied = entries.any(|entry| entry.file_name() != "lost+found");
        match if_present(root.join(MARKER).symlink_metadata()).context("open", &root)? {
            Some(marker) if marker.uid() == geteuid().as_raw() => Ok(Some(Self { root })),
            Some(marker) => Err(Error::Access {
                dir: root,
                reason: format!(
                    "it belongs to uid {}. Run as that user, or choose another folder",
                    marker.uid()
                ),
            }),
            None if occupied => Err(Error::ForeignFolder { dir: root }),
            None => Ok(None),
        }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.file("postgres")
    }

    pub(crate) fn cluster(&self) -> PathBuf {
        self.home().join(CLUSTER)
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.file("server.log")
    }

    pub(crate) fn control(&self) -> Result<Control> {
        let path = self.file(MARKER);
        let file = OpenOptions::new().write(true).open(&path).context("open", &path)?;
        file.lock().context("lock", &path)?;
        Ok(Control(file))
    }

    /// The locked home, for a child to inherit. The lock lasts until its last heir exits.
    pub(crate) fn occupy(&self) -> Result<File> {
        let home = self.home();
        let file = File::open(&home).context("open", &home)?;
        file.lock().context("lock", &home)?;
        Ok(file)
    }

    /// Whether any process of the server, or of its `initdb`, is alive.
    pub(crate) fn is_occupied(&self) -> Result<bool> {
        let home = self.home();
        let Some(file) = if_present(File::open(&home)).context("open", &home)? else {
            return Ok(false);
        };
        match file.try_lock_shared() {
            Ok(()) => file.unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
        .context("lock", &home)
    }

    /// Begins a new log and keeps the one before, so that logs do not pile up.
    pub(crate) fn new_log(&self) -> Result<File> {
        let log = self.log();
        if_present(fs::rename(&log, self.file("server.log.old"))).context("rename", &log)?;
        private().append(true).open(&log).context("create", &log)
    }

    /// Replaces a file whole, readable by the caller only.
    pub(crate) fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let (draft, path) = (self.file("draft"), self.file(name));
        let write = || {
            let mut file = private().write(true).truncate(true).open(&draft)?;
            file.write_all(content)?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        write().context("write", &path)
    }
}

/// Creates the missing folders of a path. Root's let the server's account pass, but not look.
pub(crate) fn create_passable(dir: &Path) -> Result<()> {
    let missing: Vec<_> =
        dir.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    DirBuilder::new().recursive(true).mode(passable()).create(dir).context("create", dir)?;
    // The umask may have taken the account's way in.
    let mode = Permissions::from_mode(passable());
    missing.iter().try_for_each(|it| fs::set_permissions(it, mode.clone()).context("create", it))
}

/// The mode of a folder that this crate creates above the home.
pub(crate) fn passable() -> u32 {
    if geteuid().is_root() { 0o711 } else { 0o700 }
}

/// 128 random bits in hexadecimal.
pub(crate) fn random_token() -> Result<String> {
    const SOURCE: &str = "/dev/urandom";
    let mut bytes = [0; 16];
    File::open(SOURCE).and_then(|mut file| file.read_exact(&mut bytes)).context("read", SOURCE)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}
