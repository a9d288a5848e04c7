//! Collects the caller's choices, and turns them into a running server.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, fs};

use crate::binaries::Search;
use crate::cluster::Cluster;
use crate::error::{Context, Error, Result};
use crate::folder::{Control, Folder, passable};
use crate::record::{Record, Settings};
use crate::server::Server;
use crate::socket;
use crate::watchdog::Watchdog;

/// Settings that decide where the server is and who can reach it.
const RESERVED: [&str; 8] = [
    "config_file",
    "data_directory",
    "hba_file",
    "listen_addresses",
    "port",
    "unix_socket_directories",
    "unix_socket_group",
    "unix_socket_permissions",
];

type Report = dyn Fn(&str) + Send + Sync;

/// The choices for a [`Server`]. Made by [`Server::builder`].
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until `start` is called"]
pub struct Builder {
    data_dir: Option<PathBuf>,
    binaries: Option<PathBuf>,
    settings: Settings,
    listen_tcp: bool,
    on_progress: Option<Arc<Report>>,
}

impl Server {
    /// Starts a throwaway server. It is stopped and deleted on drop, or else when this process
    /// ends in any way.
    ///
    /// # Errors
    ///
    /// As for [`Builder::start`].
    pub fn temporary() -> Result<Self> {
        Self::builder().start()
    }

    /// Begins the choices for a server, which is temporary unless given a [`Builder::data_dir`].
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Keeps the data in `dir`, and leaves the server running when the [`Server`] is dropped.
    ///
    /// The folder must be missing, empty, or one that this crate has used before.
    pub fn data_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(dir.into());
        self
    }

    /// Uses the PostgreSQL whose `initdb` is in `dir`, in place of `RESPOOL_PG_BIN` or a search.
    pub fn binaries(mut self, dir: impl Into<PathBuf>) -> Self {
        self.binaries = Some(dir.into());
        self
    }

    /// Sets a server parameter, for this start and for [`Server::restart`]. The value needs no
    /// quoting. Parameters that place the server's files, socket and port are refused.
    pub fn setting(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.settings.insert(name.as_ref().to_ascii_lowercase(), value.to_string());
        self
    }

    /// Also listens on a free loopback port, behind a generated password: see [`Server::tcp_url`].
    pub fn listen_tcp(mut self) -> Self {
        self.listen_tcp = true;
        self
    }

    /// Calls `report` with a line of text before each slow step: downloading, creating, starting.
    pub fn on_progress(mut self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_progress = Some(Arc::new(report));
        self
    }

    /// Creates the cluster if it is missing, starts it if it is stopped, and returns once it
    /// takes connections. Callers that race on one folder all get the same server.
    ///
    /// # Errors
    ///
    /// If there is no suitable PostgreSQL, the folder is not ours, PostgreSQL refuses to start,
    /// or the server is already running without a setting or port that is asked for here.
    pub fn start(self) -> Result<Server> {
        self.check_settings()?;
        if let Some(dir) = &self.data_dir {
            return self.start_in(dir);
        }
        let mut scratch = scratch_dir()?;
        let server = self.start_in(scratch.path())?;
        // From here on the folder is the watchdog's to remove.
        scratch.disable_cleanup(true);
        Ok(server)
    }

    fn start_in(&self, dir: &Path) -> Result<Server> {
        let cluster = Cluster::new(Folder::claim(dir)?)?;
        let control = cluster.folder.control()?;
        if let Some(record) = cluster.settle(&control)? {
            self.check_running(&cluster, &record)?;
            return Server::new(cluster, record, None);
        }

        let search = Search { account: cluster.account, major: cluster.major_version() };
        let binaries = search.run(self.binaries.as_deref(), &|line| self.report(line))?;
        socket::ensure_private(&cluster.folder.home(), cluster.account)?;
        let temporary = self.data_dir.is_none();
        let watchdog = temporary.then(|| Watchdog::spawn(&cluster, &binaries)).transpose()?;
        if !cluster.exists() {
            self.report(&format!("creating a database in {}", cluster.folder.root().display()));
            cluster.create(&control, &binaries, !temporary)?;
        }

        self.report(&format!("starting PostgreSQL {}", binaries.version));
        let mut record = Record {
            binaries,
            settings: self.settings.clone(),
            socket_dir: socket::dir_for(&cluster.folder.home()),
            tcp_port: None,
            pid: None,
        };
        self.launch(&cluster, &control, &mut record)?;
        Server::new(cluster, record, watchdog)
    }

    /// Another process can take a free port before the server binds it, so that is retried.
    fn launch(&self, cluster: &Cluster, control: &Control, record: &mut Record) -> Result<()> {
        let mut retries = 0..5;
        loop {
            record.tcp_port = self.listen_tcp.then(free_port).transpose()?;
            match cluster.start(control, record) {
                Err(Error::Postgres { output, .. })
                    if output.contains("could not bind IPv4") && retries.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    fn check_settings(&self) -> Result<()> {
        let legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
        for (name, value) in &self.settings {
            let reason = if name.is_empty() || !name.chars().all(legal) {
                "use only letters, digits, `_` and `.` in a name"
            } else if RESERVED.contains(&name.as_str()) {
                "the embedded server manages it. Use `data_dir` or `listen_tcp` instead"
            } else if value.contains('\0') {
                "remove the NUL from its value"
            } else {
                continue;
            };
            return Err(Error::Setting { name: name.clone(), reason });
        }
        Ok(())
    }

    fn check_running(&self, cluster: &Cluster, running: &Record) -> Result<()> {
        let unmet = self.settings.iter().find(|(name, it)| running.settings.get(*name) != Some(it));
        let missing = match unmet {
            Some((name, value)) => format!("`{name} = {value}`"),
            None if self.listen_tcp && running.tcp_port.is_none() => "a TCP port".to_owned(),
            None => return Ok(()),
        };
        Err(Error::AlreadyRunning { dir: cluster.folder.root().to_owned(), missing })
    }

    fn report(&self, line: &str) {
        if let Some(report) = &self.on_progress {
            report(line);
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("data_dir", &self.data_dir)
            .field("binaries", &self.binaries)
            .field("settings", &self.settings)
            .field("listen_tcp", &self.listen_tcp)
            .finish_non_exhaustive()
    }
}

fn scratch_dir() -> Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("respool-pg-")
        .permissions(fs::Permissions::from_mode(passable()))
        .tempdir()
        .context("create a folder in", env::temp_dir())
}

fn free_port() -> Result<u16> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|listener| listener.local_addr())
        .map(|address| address.port())
        .context("find a free port on", "127.0.0.1")
}
