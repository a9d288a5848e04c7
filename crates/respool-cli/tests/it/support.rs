//! One server for all tests, and a database and a folder for each.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use respool_embedded::Server;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_respool");

pub(crate) static SERVER: LazyLock<Server> = LazyLock::new(shared_server);

/// For many short-lived databases, which need no visits from autovacuum. It stays durable, or the
/// doctor would object.
pub(crate) fn shared_server() -> Server {
    Server::builder().setting("autovacuum_naptime", "1d").start().unwrap()
}

/// The name of a database with the schema, since copying that is quicker than installing it.
static TEMPLATE: LazyLock<String> = LazyLock::new(|| {
    let shell = Shell::empty();
    shell.ok("respool migrate");
    sql(&shell, "SELECT current_database()")
});

/// What one statement prints, in the shell's database.
#[track_caller]
pub(crate) fn sql(shell: &Shell, statement: &str) -> String {
    let mut psql = SERVER.command("psql");
    let ran = psql.args(["-XqAt", "-c", statement, &shell.url]).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap().trim().to_owned()
}

pub(crate) struct Shell {
    pub(crate) url: String,
    pub(crate) folder: TempDir,
    /// More variables for its scripts.
    pub(crate) variables: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Shell {
    pub(crate) fn new() -> Self {
        let name = format!("copy_{}", fastrand::u64(..));
        sql(&Self::at(SERVER.url()), &format!("CREATE DATABASE {name} TEMPLATE {}", *TEMPLATE));
        let shell = Self::at(SERVER.url().replacen("///postgres", &format!("///{name}"), 1));
        sql(&shell, "UPDATE respool.identity SET id = gen_random_uuid()");
        shell
    }

    /// Without the schema.
    pub(crate) fn empty() -> Self {
        Self::on(&SERVER)
    }

    pub(crate) fn on(server: &Server) -> Self {
        Self::at(server.create_database().unwrap())
    }

    pub(crate) fn at(url: String) -> Self {
        Self { url, folder: TempDir::new().unwrap(), variables: Vec::new() }
    }

    /// With the stream `orders`, which holds `count` of [`orders`].
    pub(crate) fn with_orders(count: u64) -> Self {
        let shell = Self::new();
        shell.ok("respool stream create orders");
        shell.write("orders.ndjson", orders(count));
        shell.ok("respool produce orders orders.ndjson --key-field customer");
        shell
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// A shell in the folder, with the binary on its path.
    pub(crate) fn command(&self, script: &str) -> Command {
        let binaries = std::path::Path::new(BINARY).parent().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(&self.folder)
            .env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()))
            .env("RESPOOL_URL", &self.url)
            .env("RESPOOL_DATA_DIR", self.folder.path().join("embedded"))
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, script: &str) -> Ran {
        let output = self.command(script).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn exits(&self, code: i32, script: &str) -> Ran {
        let ran = self.run(script);
        assert_eq!(ran.code, code, "{script}\n{}\n{}", ran.out, ran.err);
        ran
    }

    #[track_caller]
    pub(crate) fn ok(&self, script: &str) -> String {
        self.exits(0, script).out
    }

    #[track_caller]
    pub(crate) fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{script} --json"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn json_lines(&self, script: &str) -> Vec<Value> {
        let out = self.ok(&format!("{script} --json"));
        out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn start(&self, script: &str) -> Running {
        let mut command = self.command(&format!("exec {script}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Running { out: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

/// A command in the background, which ends with the test.
pub(crate) struct Running {
    child: Child,
    out: BufReader<std::process::ChildStdout>,
}

impl Running {
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.out.read_line(&mut line).unwrap(), 0, "the output has ended");
        line
    }

    pub(crate) fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn terminate(&self) {
        kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM).unwrap();
    }

    /// Presses Ctrl-C, and returns the exit code and the rest of the output.
    pub(crate) fn interrupt(mut self) -> (i32, String) {
        kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGINT).unwrap();
        let rest = std::io::read_to_string(&mut self.out).unwrap();
        (self.child.wait().unwrap().code().unwrap(), rest)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// JSON Lines that any rewriting would change: odd spacing, unsorted names and long numbers.
pub(crate) fn orders(count: u64) -> String {
    let order = |n| {
        format!(
            "{{\"n\": {n},  \"customer\":\"c{}\",\"big\":9007199254740993,\"note\":\"caf\\u00e9 ☕\"}}\n",
            n % 23
        )
    };
    (1..=count).map(order).collect()
}

pub(crate) fn ids(messages: &[Value]) -> Vec<u64> {
    messages.iter().map(|message| message["id"].as_u64().unwrap()).collect()
}
