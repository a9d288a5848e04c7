//! The processes of a round. Whichever dies is started again, as a supervisor would.

use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::time::Instant;

use crate::Result;
use crate::ledger::{Event, Ledger};

/// How many payloads each process has to itself.
const PAYLOADS_EACH: u64 = 1_000_000;
/// The exit code of an actor that reports an error, such as a database out of reach at its start.
const REPORTED: i32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Producer,
    Member,
    Mirror,
    /// To Kafka or from it.
    Link,
    Mover,
    /// The only kind whose work comes to an end.
    Step,
}

/// What one process after another is started as.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) kind: Kind,
    /// The actor's role and options, with spaces between.
    pub(super) role: String,
    urls: Vec<String>,
    process: Option<Child>,
    frozen_until: Option<Instant>,
}

impl Part {
    pub(super) fn is_running(&self) -> bool {
        self.process.is_some() && self.frozen_until.is_none()
    }

    pub(super) fn signal(&self, signal: Signal) {
        // It is our child and has not been waited for, so the id is still its own.
        let Some(process) = &self.process else { return };
        let id = Pid::from_raw(process.id().cast_signed());
        // The others also reach a `respool consume` that the actor has started.
        if signal == Signal::SIGUSR1 { kill(id, signal) } else { killpg(id, signal) }.ok();
    }

    /// Sends `signal`, which stops the process now or soon, and thaws it at `end`.
    pub(super) fn freeze(&mut self, signal: Signal, end: Instant) {
        self.signal(signal);
        self.frozen_until = Some(end);
    }

    /// Asks the process to end cleanly.
    pub(super) fn dismiss(&mut self) {
        self.process.iter_mut().for_each(|process| drop(process.stdin.take()));
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        if let Some(process) = &mut self.process {
            process.wait().ok();
        }
    }
}

#[derive(Debug)]
pub(super) struct Cast {
    pub(super) parts: Vec<Part>,
    folder: PathBuf,
    pub(super) ledger: Ledger,
    seed: u64,
    started: u64,
}

pub(super) fn ledger_in(folder: &Path) -> PathBuf {
    folder.join("ledger.ndjson")
}

impl Cast {
    pub(super) fn new(folder: &Path, seed: u64) -> Result<Self> {
        let ledger = Ledger::open(&ledger_in(folder), "supervisor")?;
        Ok(Self { parts: Vec::new(), folder: folder.to_owned(), ledger, seed, started: 0 })
    }

    /// `urls` are the database's and, if there is one, the standby's.
    pub(super) fn add(&mut self, kind: Kind, role: impl Into<String>, urls: &[&str]) {
        let urls = urls.iter().map(|&url| url.to_owned()).collect();
        self.parts.push(Part { kind, role: role.into(), urls, process: None, frozen_until: None });
    }

    pub(super) fn has(&self, kind: Kind) -> bool {
        self.parts.iter().any(|part| part.kind == kind)
    }

    /// Has each producer of batches send a large one.
    pub(super) fn burst(&self) {
        let producers = self.parts.iter().filter(|part| part.kind == Kind::Producer);
        for part in producers.filter(|part| part.role.ends_with("batches")) {
            part.signal(Signal::SIGUSR1);
        }
    }

    /// Kills the members, whose places others then take.
    pub(super) fn kill_members(&self) {
        let members = self.parts.iter().filter(|part| part.kind == Kind::Member);
        members.for_each(|part| part.signal(Signal::SIGKILL));
    }

    /// Freezes the mirrors until `end`, in place of any earlier end.
    pub(super) fn freeze_mirrors(&mut self, end: Instant) {
        for part in self.parts.iter_mut().filter(|part| part.kind == Kind::Mirror) {
            part.freeze(Signal::SIGSTOP, end);
        }
    }

    /// Grows with the work that gets done.
    pub(super) fn ledger_bytes(&self) -> Result<u64> {
        Ok(ledger_in(&self.folder).metadata()?.len())
    }

    /// Kills the processes of a kind for good.
    pub(super) fn remove(&mut self, kind: Kind) {
        self.parts.retain(|part| part.kind != kind);
    }

    /// Thaws what is due, starts what is not running, and drops a step that is done.
    pub(super) fn supervise(&mut self) -> Result<()> {
        let mut parts = std::mem::take(&mut self.parts);
        for mut part in parts.drain(..) {
            if part.frozen_until.is_none_or(|end| end <= Instant::now()) {
                // At every look, since a process that freezes itself does so when it gets to it.
                part.frozen_until = None;
                part.signal(Signal::SIGCONT);
            }
            if let Some(exit) = part.process.as_mut().map(Child::try_wait).transpose()?.flatten() {
                (part.process, part.frozen_until) = (None, None);
                if exit.success() && part.kind == Kind::Step {
                    continue;
                }
                let ours = [Signal::SIGKILL, Signal::SIGUSR1].map(|signal| Some(signal as i32));
                if !(exit.success()
                    || exit.code() == Some(REPORTED)
                    || ours.contains(&exit.signal()))
                {
                    let error = format!("`{}` ended with {exit}", part.role);
                    self.ledger.note([Event::Surprised { error }]);
                }
            }
            if part.process.is_none() {
                part.process = Some(self.start(&part)?);
            }
            self.parts.push(part);
        }
        Ok(())
    }

    fn start(&mut self, part: &Part) -> Result<Child> {
        self.started += 1;
        let name = format!("{:?}-{}", part.kind, self.started).to_lowercase();
        let mut command = Command::new(std::env::current_exe()?);
        command.env_remove("RESPOOL_STANDBY_URL");
        command.envs(["RESPOOL_URL", "RESPOOL_STANDBY_URL"].into_iter().zip(&part.urls));
        command.args(["actor", "--name", &name, "--ledger"]).arg(ledger_in(&self.folder));
        command.arg(format!("--seed={}", self.seed.rotate_left(32) ^ self.started));
        command.args(part.role.split(' ')).process_group(0);
        if part.kind == Kind::Producer {
            command.arg(format!("--first={}", self.started * PAYLOADS_EACH));
        }
        self.ledger.note([Event::Launching { name }]);
        let log = File::options().create(true).append(true).open(self.folder.join("actors.log"))?;
        Ok(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn()?)
    }
}
