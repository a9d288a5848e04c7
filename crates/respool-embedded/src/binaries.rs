//! Finds a PostgreSQL installation that the server's account can run.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::Progress;
use crate::account::Account;
use crate::error::{Error, Result};

const OLDEST: u32 = 14;
const PROGRAMS: [&str; 4] = ["postgres", "initdb", "pg_ctl", "createdb"];

/// Packages install into `<parent>/<prefix><version>/bin`.
const USUAL: [(&str, &str); 6] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Binaries {
    pub(crate) dir: PathBuf,
    pub(crate) version: String,
}

/// What a cluster needs of its binaries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Search {
    pub(crate) account: Account,
    /// The major version that existing data is bound to.
    pub(crate) major: Option<u32>,
}

impl Search {
    /// A folder that was named is used or refused, never passed over for another.
    pub(crate) fn run(self, named: Option<&Path>, progress: Progress<'_>) -> Result<Binaries> {
        let from_env = env::var_os("RESPOOL_PG_BIN").filter(|dir| !dir.is_empty());
        match named.or(from_env.as_deref().map(Path::new)) {
            Some(dir) => self.inspect(dir).map_err(|reason| Error::Binaries {
                dir: dir.to_owned(),
                reason,
                wanted: self.wanted(),
            }),
            None => self.among(installed(), progress),
        }
    }

    fn among(self, dirs: Vec<PathBuf>, progress: Progress<'_>) -> Result<Binaries> {
        let mut notes = String::new();
        for dir in dirs {
            match self.inspect(&dir) {
                Ok(binaries) => return Ok(binaries),
                Err(reason) => notes += &format!("\n  {}: {reason}", dir.display()),
            }
        }
        match self.download(progress) {
            Some(Ok(binaries)) => return Ok(binaries),
            Some(Err(reason)) => notes += &format!("\n  {reason}"),
            None => {}
        }
        Err(Error::NotInstalled { wanted: self.wanted(), notes, install: self.install_command() })
    }

    /// `None` if no download could help.
    #[cfg(feature = "download")]
    fn download(self, progress: Progress<'_>) -> Option<Result<Binaries, String>> {
        first_number(crate::DOWNLOAD_VERSION).filter(|major| self.accepts(*major))?;
        Some(match crate::download::by_default(progress) {
            Ok(dir) => self.inspect(&dir).map_err(|reason| format!("{}: {reason}", dir.display())),
            Err(error) => Err(error.to_string()),
        })
    }

    #[cfg(not(feature = "download"))]
    fn download(self, _: Progress<'_>) -> Option<Result<Binaries, String>> {
        None
    }

    fn inspect(self, dir: &Path) -> Result<Binaries, String> {
        let dir = std::path::absolute(dir).map_err(|error| error.to_string())?;
        if let Some(missing) = PROGRAMS.iter().find(|program| !dir.join(program).is_file()) {
            return Err(format!("it has no `{missing}`"));
        }
        let mut command = self.account.command(dir.join("postgres"));
        command.arg("--version").stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = command.output().map_err(|error| {
            format!("the server's user (uid {}) cannot run it: {error}", self.account.uid())
        })?;
        let text = String::from_utf8_lossy(&output.stdout);
        // "postgres (PostgreSQL) 15.8 (Debian 15.8-1)"
        let version = text.split_whitespace().nth(2).unwrap_or_default();
        match first_number(version) {
            None => Err(format!(
                "`postgres --version` gave no version: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )),
            Some(major) if self.accepts(major) => Ok(Binaries { dir, version: version.to_owned() }),
            Some(_) => Err(format!("it is version {version}")),
        }
    }

    fn accepts(self, major: u32) -> bool {
        self.major.map_or(major >= OLDEST, |needed| major == needed)
    }

    fn wanted(self) -> String {
        match self.major {
            Some(major) => format!("{major} (the version of the existing data)"),
            None => format!("{OLDEST} or later"),
        }
    }

    fn install_command(self) -> String {
        let suffix = |joint| self.major.map(|major| format!("{joint}{major}")).unwrap_or_default();
        if cfg!(target_os = "macos") {
            format!("brew install postgresql{}", suffix("@"))
        } else if Path::new("/etc/redhat-release").exists() {
            format!("sudo dnf install postgresql{}-server", suffix(""))
        } else if Path::new("/etc/alpine-release").exists() {
            format!("apk add postgresql{}", suffix(""))
        } else {
            format!("sudo apt install postgresql{}", suffix("-"))
        }
    }
}

/// Folders that hold a `postgres`: those on PATH, then the usual ones, newest first.
fn installed() -> Vec<PathBuf> {
    let mut usual = Vec::new();
    for (parent, prefix) in USUAL {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if let Some(version) = entry.file_name().to_string_lossy().strip_prefix(prefix) {
                usual.push((first_number(version), entry.path().join("bin")));
            }
        }
    }
    usual.sort();
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|dir| dir.is_absolute());

    let mut dirs = Vec::new();
    for dir in on_path.chain(usual.into_iter().rev().map(|(_, dir)| dir)) {
        // A link on PATH leads to the folder that has the other programs too.
        if let Ok(mut real) = dir.join("postgres").canonicalize()
            && real.pop()
            && !dirs.contains(&real)
        {
            dirs.push(real);
        }
    }
    dirs
}

pub(crate) fn first_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}
