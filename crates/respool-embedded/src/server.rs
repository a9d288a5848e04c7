//! The handle on a server.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::POSTGRES;
use crate::cluster::{Cluster, Shutdown};
use crate::error::{Context, Error, Result};
use crate::folder::{Folder, random_token};
use crate::record::Record;
use crate::watchdog::Watchdog;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// A private PostgreSQL server.
///
/// Dropping a temporary one stops and deletes it; dropping a persistent one leaves it running.
/// Every method takes `&self`, so threads can share one, in a `static` too.
pub struct Server {
    cluster: Cluster,
    record: Record,
    tcp_url: Option<String>,
    /// Present if the server is temporary.
    watchdog: Option<Watchdog>,
}

impl Server {
    /// Attaches to the server in `data_dir` if it is running. Starts and creates nothing.
    ///
    /// # Errors
    ///
    /// If the folder cannot be read, or holds somebody else's files.
    pub fn running_in(data_dir: impl AsRef<Path>) -> Result<Option<Self>> {
        let Some(folder) = Folder::open(data_dir.as_ref())? else { return Ok(None) };
        // Waits for a start or stop that is under way.
        let _control = folder.control()?;
        let cluster = Cluster::new(folder)?;
        match Record::load(&cluster.folder) {
            Some(record) if cluster.folder.is_occupied()? => {
                Self::new(cluster, record, None).map(Some)
            }
            Some(_) => Ok(None),
            None => cluster.refuse_if_unrecorded().map(|()| None),
        }
    }

    pub(crate) fn new(
        cluster: Cluster,
        record: Record,
        watchdog: Option<Watchdog>,
    ) -> Result<Self> {
        let tcp_url = match record.tcp_port {
            Some(port) => {
                let password = cluster.password()?;
                Some(format!("postgresql://{POSTGRES}:{password}@127.0.0.1:{port}/{POSTGRES}"))
            }
            None => None,
        };
        Ok(Self { cluster, record, tcp_url, watchdog })
    }

    /// The URL of the `postgres` database, as the superuser, over the private socket.
    pub fn url(&self) -> String {
        self.url_of(POSTGRES)
    }

    /// The same database over loopback TCP, with the password in the URL, if the server was
    /// started with [`Builder::listen_tcp`](crate::Builder::listen_tcp).
    pub fn tcp_url(&self) -> Option<String> {
        self.tcp_url.clone()
    }

    /// Creates an empty database with a new name, and returns its URL over the socket.
    ///
    /// # Errors
    ///
    /// If the server is stopped, or refuses.
    pub fn create_database(&self) -> Result<String> {
        let name = format!("db_{}", random_token()?);
        // A session on template1 would make the copy fail; template0 admits none.
        let mut command = self.command("createdb");
        command.args(["--template=template0", "--no-password", &name]);
        let output = command.output().context("run", command.get_program())?;
        if !output.status.success() {
            return Err(Error::postgres("create a database", &output.stderr));
        }
        Ok(self.url_of(&name))
    }

    /// A program of the server's installation, such as `psql` or `pg_dump`. It runs as the
    /// caller, with the caller's `PG*` variables replaced by ones that lead to this server.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(self.record.binaries.dir.join(program.as_ref()));
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command
            .env("PGHOST", &self.record.socket_dir)
            .env("PGPORT", self.record.port().to_string())
            .envs([("PGUSER", POSTGRES), ("PGDATABASE", POSTGRES)]);
        command
    }

    /// The folder that holds the cluster, the log and this crate's own files.
    pub fn data_dir(&self) -> &Path {
        self.cluster.folder.root()
    }

    /// PostgreSQL's own data directory, inside [`data_dir`](Self::data_dir).
    pub fn cluster_dir(&self) -> PathBuf {
        self.cluster.folder.cluster()
    }

    /// The server's log since its latest start.
    pub fn log_file(&self) -> PathBuf {
        self.cluster.folder.log()
    }

    /// The id of the server's main process, or `None` while it is stopped.
    pub fn pid(&self) -> Option<u32> {
        self.cluster.pid()
    }

    /// PostgreSQL's version, such as `15.8`.
    pub fn version(&self) -> &str {
        &self.record.binaries.version
    }

    /// Ends all sessions, shuts down cleanly and waits for the last process. The data stays.
    /// Stopping a stopped server does nothing.
    ///
    /// # Errors
    ///
    /// If the folder is gone, or the server is still running after five minutes.
    pub fn stop(&self) -> Result<()> {
        self.cluster.stop(&self.cluster.folder.control()?, Shutdown::Fast)
    }

    /// Stops the server with no checkpoint, so that the next start runs crash recovery.
    ///
    /// # Errors
    ///
    /// As for [`stop`](Self::stop).
    pub fn crash(&self) -> Result<()> {
        self.cluster.stop(&self.cluster.folder.control()?, Shutdown::Immediate)
    }

    /// Stops the server if it is running, and starts it with the same settings and URLs.
    ///
    /// # Errors
    ///
    /// If it does not stop, or PostgreSQL refuses to start, as when its TCP port has been taken.
    pub fn restart(&self) -> Result<()> {
        let control = self.cluster.folder.control()?;
        self.cluster.stop(&control, Shutdown::Fast)?;
        self.cluster.start(&control, &Record { pid: None, ..self.record.clone() })
    }

    /// The user goes in the query because strict URL parsers refuse `user@` before an empty host.
    fn url_of(&self, database: &str) -> String {
        let dir = self.record.socket_dir.to_string_lossy();
        let (host, port) = (utf8_percent_encode(&dir, ESCAPED), self.record.port());
        format!("postgresql:///{database}?host={host}&port={port}&user={POSTGRES}")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.watchdog.is_some() {
            // Quicker than the watchdog, which runs next and tries again if this fails.
            let _ = self.crash();
        }
    }
}

/// Leaves out the password.
impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("data_dir", &self.data_dir())
            .field("version", &self.version())
            .field("temporary", &self.watchdog.is_some())
            .finish_non_exhaustive()
    }
}
