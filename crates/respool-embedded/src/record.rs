//! How a server was started, kept on disk so that other processes can attach to it and restart it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::binaries::Binaries;
use crate::error::{Context, Result};
use crate::folder::Folder;

const FILE: &str = "server.json";

pub(crate) type Settings = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) binaries: Binaries,
    pub(crate) settings: Settings,
    pub(crate) socket_dir: PathBuf,
    pub(crate) tcp_port: Option<u16>,
    /// The last postmaster that this crate started.
    pub(crate) pid: Option<u32>,
}

impl Record {
    /// A record that is missing or damaged gives `None`; the next start writes a new one.
    pub(crate) fn load(folder: &Folder) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.file(FILE)).ok()?).ok()
    }

    pub(crate) fn save(&self, folder: &Folder) -> Result<()> {
        let json = serde_json::to_vec_pretty(self).map_err(io::Error::other);
        folder.write(FILE, &json.context("write", folder.file(FILE))?)
    }

    /// Without TCP the port only names the socket, in a folder that no other server uses.
    pub(crate) fn port(&self) -> u16 {
        self.tcp_port.unwrap_or(5432)
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.socket_dir.join(format!(".s.PGSQL.{}", self.port()))
    }
}
