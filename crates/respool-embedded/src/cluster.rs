//! Creates, starts and stops one cluster. Whatever changes its state takes a [`Control`].

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::account::{Account, SHELL};
use crate::binaries::{Binaries, first_number};
use crate::error::{Context, Error, Result};
use crate::folder::{CLUSTER, Control, Folder, if_present, random_token};
use crate::record::Record;
use crate::{POSTGRES, socket};

/// Long enough for crash recovery, or a last checkpoint, on a slow disk.
const PATIENCE: Duration = Duration::from_secs(300);

/// PostgreSQL's paths hold 1,024 bytes, and it adds its own names to ours.
const LONGEST_HOME: usize = 800;

/// The home by way of descriptor 9. Linux resolves this without visiting the folders above it.
/// A relative path would not do, because PostgreSQL makes it absolute.
const HOME_BY_DESCRIPTOR: &str = "/proc/self/fd/9";

/// Appended to `postgresql.conf`, where `ALTER SYSTEM` can override it.
const DEFAULTS: &str = "
max_connections = 300
fsync = on
synchronous_commit = on
full_page_writes = on
";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Shutdown {
    /// Ends sessions and writes a checkpoint.
    Fast,
    /// Writes nothing, so the next start recovers from the log.
    Immediate,
}

#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) folder: Folder,
    pub(crate) account: Account,
}

impl Cluster {
    pub(crate) fn new(folder: Folder) -> Result<Self> {
        Ok(Self { account: Account::for_home(&folder.home())?, folder })
    }

    pub(crate) fn exists(&self) -> bool {
        self.folder.cluster().exists()
    }

    pub(crate) fn major_version(&self) -> Option<u32> {
        first_number(&fs::read_to_string(self.folder.cluster().join("PG_VERSION")).ok()?)
    }

    pub(crate) fn password(&self) -> Result<String> {
        let path = self.folder.file("password");
        fs::read_to_string(&path).context("read", &path)
    }

    /// The path by which the server's own processes reach the home.
    pub(crate) fn server_home(&self) -> Result<PathBuf> {
        let home = self.folder.home();
        let plain = home.to_str().is_some_and(|it| it.len() <= LONGEST_HOME && !it.contains('\n'));
        if plain && self.account.can_enter(&home) {
            return Ok(home);
        }
        if cfg!(target_os = "linux") && Path::new("/proc/self/fd").is_dir() {
            return Ok(HOME_BY_DESCRIPTOR.into());
        }
        let reason = format!(
            "the server runs as uid {} and cannot reach it. \
             Choose a short path whose folders that user can enter",
            self.account.uid()
        );
        Err(Error::Access { dir: self.folder.root().to_owned(), reason })
    }

    /// Builds the cluster under another name, so that an interrupted attempt is never mistaken
    /// for data, nor data for an interrupted attempt.
    pub(crate) fn create(&self, _: &Control, binaries: &Binaries, sync: bool) -> Result<()> {
        const DRAFT: &str = "data.partial";
        const SCRIPT: &str = r#"
            printf '%s\n' "$PASSWORD" | "$@" --pwfile=/dev/stdin &&
            printf '%s' "$DEFAULTS" >> "$PGDATA/postgresql.conf""#;

        let home = self.folder.home();
        let draft = home.join(DRAFT);
        if_present(fs::remove_dir_all(&draft)).context("remove", &draft)?;
        let password = random_token()?;
        self.folder.write("password", password.as_bytes())?;

        let output = self
            .occupant(SCRIPT)?
            .arg(binaries.dir.join("initdb"))
            .args(["--username", POSTGRES, "--encoding=UTF8", "--locale=C", "--data-checksums"])
            .args(["--auth-local=trust", "--auth-host=scram-sha-256"])
            .args((!sync).then_some("--no-sync"))
            .env("PGDATA", self.server_home()?.join(DRAFT))
            .envs([("PASSWORD", password.as_str()), ("DEFAULTS", DEFAULTS)])
            .stderr(Stdio::piped())
            .output()
            .context("run", SHELL)?;
        if !output.status.success() {
            return Err(Error::postgres("create the cluster", &output.stderr));
        }
        let flush = |path: &Path| File::open(path)?.sync_all();
        flush(&draft.join("postgresql.conf"))
            .and_then(|()| fs::rename(&draft, self.folder.cluster()))
            .and_then(|()| flush(&home))
            .and_then(|()| flush(self.folder.root()))
            .context("save", &draft)
    }

    /// Starts a cluster that is not running, and waits until it takes connections.
    pub(crate) fn start(&self, control: &Control, record: &Record) -> Result<()> {
        self.clear_remains(record)?;
        socket::ensure_private(&record.socket_dir, self.account)?;
        // Saved first, so that a server that outlives an interrupted caller can be attached to.
        record.save(&self.folder)?;

        let home = self.server_home()?;
        let log = self.folder.new_log()?;
        // pg_ctl gives the server a session of its own, away from the caller's terminal.
        // Its own wait is skipped because it polls only every 100 ms.
        self.occupant(r#"exec "$@" 2>&1"#)?
            .arg(record.binaries.dir.join("pg_ctl"))
            .args(["start", "--no-wait", "--silent", "-o"])
            .arg(self.options(record, &home))
            .env("PGDATA", home.join(CLUSTER))
            .stdout(log)
            .status()
            .context("run", SHELL)?;

        match self.settle(control)? {
            Some(_) => Ok(()),
            None => {
                self.remove_socket_dir();
                let log = self.folder.log();
                Err(Error::postgres("start the server", &fs::read(&log).context("read", &log)?))
            }
        }
    }

    /// Waits until the server either takes connections, giving its record, or is wholly gone.
    pub(crate) fn settle(&self, _: &Control) -> Result<Option<Record>> {
        let record = Record::load(&self.folder);
        self.wait("start", || {
            if !self.folder.is_occupied()? {
                return Ok(Some(None));
            }
            let Some(record) = &record else { return self.refuse_if_unrecorded().map(|()| None) };
            // The socket is tried first: once it answers, the pid file is not an old one.
            let answer = UnixStream::connect(record.socket());
            let Some((pid, true)) = self.pid_file() else { return Ok(None) };
            if answer.is_ok() {
                let settled = Record { pid: Some(pid), ..record.clone() };
                if record.pid != settled.pid {
                    settled.save(&self.folder)?;
                }
                return Ok(Some(Some(settled)));
            }
            // A cleaner of /tmp, or a move of the folder, has taken the socket away.
            if record.pid == Some(pid)
                && !record.socket().exists()
                && self.pid_file() == Some((pid, true))
            {
                return Err(Error::AlreadyRunning {
                    dir: self.folder.root().to_owned(),
                    missing: format!("its socket {}", record.socket().display()),
                });
            }
            Ok(None)
        })
    }

    /// With no record, the occupant should be an abandoned `initdb`, which ends by itself.
    pub(crate) fn refuse_if_unrecorded(&self) -> Result<()> {
        let Some(pid) = self.pid() else { return Ok(()) };
        let reason = format!(
            "a server runs there, but server.json is missing or damaged. \
             Stop it with `kill -INT {pid}` and start again"
        );
        Err(Error::Access { dir: self.folder.root().to_owned(), reason })
    }

    /// Stops the server, if it runs, and waits for its last process.
    pub(crate) fn stop(&self, _: &Control, mode: Shutdown) -> Result<()> {
        let signal = match mode {
            Shutdown::Fast => "INT",
            Shutdown::Immediate => "QUIT",
        };
        let mut signalled = None;
        self.wait("stop", || {
            if !self.folder.is_occupied()? {
                return Ok(Some(()));
            }
            if let Some((pid, _)) = self.pid_file()
                && signalled.replace(pid) != Some(pid)
            {
                // The account wrote the pid, so the signal goes with its rights and not root's.
                let mut kill = self.account.shell(r#"kill -s "$1" "$2""#);
                kill.args([signal, &pid.to_string()]).status().context("run", SHELL)?;
            }
            Ok(None)
        })?;
        self.remove_socket_dir();
        Ok(())
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.folder.is_occupied().ok()?.then(|| self.pid_file())?.map(|(pid, _)| pid)
    }

    /// The postmaster's pid, and whether it has declared itself ready.
    fn pid_file(&self) -> Option<(u32, bool)> {
        let bytes = fs::read(self.folder.cluster().join("postmaster.pid")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let pid = text.lines().next()?.parse().ok().filter(|pid| *pid > 1)?;
        Some((pid, matches!(text.lines().nth(7).map(str::trim), Some("ready" | "standby"))))
    }

    /// PostgreSQL believes its lock files if their pid has been reused. Those of a postmaster
    /// that we started are known to be stale; any other may guard one that was started by hand.
    fn clear_remains(&self, record: &Record) -> Result<()> {
        let ours = Record::load(&self.folder).and_then(|last| last.pid);
        if ours.is_some() && ours == self.pid_file().map(|(pid, _)| pid) {
            let pid_file = self.folder.cluster().join("postmaster.pid");
            for path in [record.socket().with_added_extension("lock"), pid_file] {
                if_present(fs::remove_file(&path)).context("remove", &path)?;
            }
        }
        Ok(())
    }

    fn remove_socket_dir(&self) {
        let home = self.folder.home();
        let dir = socket::dir_for(&home);
        if dir != home {
            // Only tidiness: a folder that stays is checked and reused at the next start.
            let _ = fs::remove_dir(dir);
        }
    }

    /// The server's arguments, quoted for the shell that pg_ctl passes them to.
    fn options(&self, record: &Record, server_home: &Path) -> OsString {
        let in_home = record.socket_dir == self.folder.home();
        let socket_dir = if in_home { server_home } else { &record.socket_dir };
        let socket_dir = format!("\"{}\"", socket_dir.to_string_lossy().replace('"', "\"\""));
        let port = record.port().to_string();
        let fixed = [
            ("unix_socket_directories", socket_dir.as_str()),
            ("unix_socket_permissions", "0700"),
            ("listen_addresses", if record.tcp_port.is_some() { "127.0.0.1" } else { "" }),
            ("port", &port),
        ];
        let chosen = record.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let quote = |(name, value): (&str, &str)| {
            format!("-c '{}' ", format!("{name}={value}").replace('\'', r"'\''"))
        };
        fixed.into_iter().chain(chosen).map(quote).collect::<String>().into()
    }

    /// A script whose processes hold the locked home as descriptor 9. Safe Rust can pass a child
    /// only the standard three, so the shell moves it there.
    fn occupant(&self, script: &str) -> Result<Command> {
        let mut command = self.account.shell(&format!("exec 9<&0 </dev/null\n{script}"));
        command.stdin(self.folder.occupy()?);
        Ok(command)
    }

    fn wait<T>(
        &self,
        action: &'static str,
        mut check: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if let Some(outcome) = check()? {
                return Ok(outcome);
            }
            let pause = began.elapsed() / 20;
            thread::sleep(pause.clamp(Duration::from_millis(3), Duration::from_millis(200)));
        }
        Err(Error::Timeout { action, seconds: PATIENCE.as_secs(), log: self.folder.log() })
    }
}
