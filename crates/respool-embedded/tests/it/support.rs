//! Folders that stop their servers, queries, and a second process to own a server.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use respool_embedded::Server;
use tempfile::TempDir;

/// For tests that leave the server running as it was.
pub(crate) static SHARED: LazyLock<Server> = LazyLock::new(|| Server::temporary().unwrap());

/// Hands out paths, and stops the servers in them even when a test fails.
pub(crate) struct Sandbox {
    root: TempDir,
    given: Mutex<Vec<PathBuf>>,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self::with_mode(0o755)
    }

    pub(crate) fn with_mode(mode: u32) -> Self {
        let root = TempDir::new().unwrap();
        fs::set_permissions(&root, Permissions::from_mode(mode)).unwrap();
        Self { root, given: Mutex::default() }
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.root.path().join(name);
        self.given.lock().unwrap().push(path.clone());
        path
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        for dir in self.given.get_mut().unwrap() {
            if let Ok(Some(server)) = Server::running_in(dir) {
                let _ = server.crash();
            }
        }
    }
}

pub(crate) fn start(dir: &Path) -> Server {
    Server::builder().data_dir(dir).start().unwrap()
}

pub(crate) fn try_query(url: &str, sql: &str) -> Result<String, String> {
    let output = SHARED.command("psql").args(["-XAtqw", "-c", sql, url]).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub(crate) fn query(url: &str, sql: &str) -> String {
    try_query(url, sql).unwrap()
}

/// Connects with tokio-postgres, and returns the name of the database.
pub(crate) async fn database_at(url: &str) -> String {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.query_one("SELECT current_database()::text", &[]).await.unwrap().get(0)
}

pub(crate) fn installed_bin() -> PathBuf {
    Path::new(SHARED.command("psql").get_program()).parent().unwrap().to_owned()
}

pub(crate) fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// A zombie counts as gone: in a container, nothing may reap it.
pub(crate) fn is_alive(pid: u32) -> bool {
    let ps = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    ps.stdout.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

pub(crate) fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < Duration::from_secs(45), "still waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs [`owner`] in a process, and a process group, of its own.
pub(crate) fn owner_command(program: &Path, data_dir: Option<&Path>) -> Command {
    let mut command = Command::new(program);
    command
        .args(["support::owner", "--exact", "--ignored", "--nocapture"])
        .env("OWNER_DIR", data_dir.unwrap_or(Path::new("")))
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub(crate) fn another_process(data_dir: Option<&Path>) -> Command {
    owner_command(&env::current_exe().unwrap(), data_dir)
}

/// What the owner printed to stderr by the time that it ended.
pub(crate) fn transcript(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

pub(crate) struct Started {
    pub(crate) pid: u32,
    pub(crate) url: String,
    pub(crate) dir: PathBuf,
}

pub(crate) fn started(owner: &mut Child) -> Started {
    let mut lines = BufReader::new(owner.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| !line.starts_with("progress: ")).unwrap();
    match line.split('\t').collect::<Vec<_>>()[..] {
        ["started", pid, url, dir] => {
            Started { pid: pid.parse().unwrap(), url: url.into(), dir: dir.into() }
        }
        _ => panic!("{line}"),
    }
}

/// Starts a server in a `static`, reports it, and lives until its stdin closes.
#[test]
#[ignore = "the body of the process that other tests start"]
fn owner() {
    static SERVER: OnceLock<Server> = OnceLock::new();
    let Some(dir) = env::var_os("OWNER_DIR") else { return };
    let builder = Server::builder().on_progress(|line| eprintln!("progress: {line}"));
    let builder = if dir.is_empty() { builder } else { builder.data_dir(dir) };
    let server = match builder.start() {
        Ok(server) => SERVER.get_or_init(|| server),
        Err(error) => return eprintln!("error: {error}"),
    };
    let (pid, url) = (server.pid().unwrap(), server.create_database().unwrap());
    eprintln!("started\t{pid}\t{url}\t{}", server.data_dir().display());
    io::read_to_string(io::stdin()).unwrap();
    if env::var_os("OWNER_STOPS").is_some() {
        server.stop().unwrap();
    }
}
