//! The operating-system user that the server runs as: the caller, unless that is root, whom
//! PostgreSQL refuses.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{User, geteuid};

use crate::error::{Context, Error, Result};

pub(crate) const SHELL: &str = "/bin/sh";

/// Everything else is dropped, so that no `PG*` or locale variable reaches the server.
const INHERITED: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "TZ"];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Account {
    Caller,
    Unprivileged { uid: u32, gid: u32 },
}

impl Account {
    /// The account for a server whose files are, or will be, in `home`.
    pub(crate) fn for_home(home: &Path) -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self::Caller);
        }
        // Data made as `nobody` stays usable after a `postgres` user appears.
        if let Ok(existing) = home.symlink_metadata()
            && existing.uid() != 0
        {
            return Ok(Self::Unprivileged { uid: existing.uid(), gid: existing.gid() });
        }
        ["postgres", "nobody"]
            .into_iter()
            .find_map(|name| User::from_name(name).ok().flatten())
            .map(|user| Self::Unprivileged { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
            .ok_or(Error::Environment(
                "PostgreSQL does not run as root, and there is no user `postgres` or `nobody`. \
                 Create one with `useradd --system postgres`, or run as an ordinary user",
            ))
    }

    pub(crate) fn uid(self) -> u32 {
        match self {
            Self::Caller => geteuid().as_raw(),
            Self::Unprivileged { uid, .. } => uid,
        }
    }

    /// Makes this account the owner of something that the caller has just created.
    pub(crate) fn adopt(self, path: &Path) -> Result<()> {
        match self {
            Self::Caller => Ok(()),
            Self::Unprivileged { uid, gid } => {
                lchown(path, Some(uid), Some(gid)).context("change the owner of", path)
            }
        }
    }

    pub(crate) fn can_enter(self, dir: &Path) -> bool {
        matches!(self, Self::Caller)
            || self.shell(r#"cd "$1""#).arg(dir).status().is_ok_and(|status| status.success())
    }

    /// A command that shares no stream, working directory or process group with the caller.
    pub(crate) fn command(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?))))
            .env("LC_ALL", "C")
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if let Self::Unprivileged { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Runs a fixed script. Values go in as arguments (`$1`…), never into its text.
    pub(crate) fn shell(self, script: &str) -> Command {
        let mut command = self.command(SHELL);
        // A pipe that the caller inherited would otherwise stay open as long as the server runs.
        let script = format!("exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-\n{script}");
        command.args(["-c", &script, "respool-embedded"]);
        command
    }
}
