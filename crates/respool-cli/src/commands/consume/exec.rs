//! Running a shell command on one message. The message reaches it only as standard input and as
//! variables, so no payload or key is ever read as shell code.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use respool::{Delivery, Failure, Message, Raw};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::outlet;
use super::process_groups::ProcessGroups;
use super::tally::Tally;
use crate::fault::{self, Fault};

/// How much of the end of a failed command's standard error is recorded.
const ERROR_TAIL_BYTES: usize = 2048;
/// How long to read on after the exit: something that it left running may keep the pipe open.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// A signal that is sent to all of a service's processes may reach this one that much later.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

/// Exit codes, from sysexits.h and from the shell.
const DATA_ERROR: i32 = 65;
const TEMPORARY_FAILURE: i32 = 75;
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(Debug)]
pub(super) struct Exec<'a> {
    pub(super) command: &'a str,
    /// How long a message waits when the command says "later".
    pub(super) delay: Duration,
    pub(super) tally: &'a Tally,
    /// The member has been told to end.
    pub(super) signalled: CancellationToken,
    pub(super) groups: ProcessGroups,
}

impl Exec<'_> {
    pub(super) async fn handle(&self, delivery: Delivery<Raw>) -> Result<(), Failure> {
        if self.tally.suppresses(&delivery) {
            self.tally.count_suppressed(&[delivery]);
            return Ok(());
        }
        let (status, tail) = match self.run(&delivery).await {
            Ok(ended) => ended,
            Err(error) => return Err(self.tally.stop(cannot_start(&error.to_string()))),
        };
        let error = match String::from_utf8_lossy(&tail).trim() {
            _ if status.success() => return Ok(()),
            "" => status.to_string(),
            said => format!("{status}: {said}"),
        };
        Err(self.failure(status, error).await)
    }

    /// Gives the end of the command's standard error too. If this is dropped, the command is killed.
    async fn run(&self, delivery: &Delivery<Raw>) -> io::Result<(ExitStatus, Vec<u8>)> {
        // Not our own group, so that Ctrl-C lets it finish.
        let group = self.groups.take()?;
        let mut child = Command::new("sh")
            .args(["-c", self.command])
            .envs(variables(delivery))
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group.id().ok_or(io::ErrorKind::NotFound)?)
            .spawn()?;
        let (stdin, stderr) = (child.stdin.take(), child.stderr.take());

        let mut tail = Vec::new();
        let status = {
            let feed = async {
                if let Some(mut stdin) = stdin {
                    // A command need not read its input.
                    stdin.write_all(delivery).await.ok();
                }
            };
            let mut pipes = std::pin::pin!(async { tokio::join!(feed, relay(stderr, &mut tail)) });
            tokio::select! {
                _ = &mut pipes => child.wait().await?,
                status = child.wait() => {
                    timeout(LAST_WORDS, pipes).await.ok();
                    status?
                }
            }
        };
        // What a failed command has left running must not overlap its retry.
        if status.success() {
            self.groups.put_back(group);
        }
        Ok((status, tail))
    }

    /// No attempt is spent on a fault that is not the message's.
    async fn failure(&self, status: ExitStatus, error: String) -> Failure {
        // A shell reports a signal that has killed its command as 128 and the signal's number.
        let signal = status.signal().or(status.code().map(|code| code - 128).filter(|&n| n > 0));
        if let Some(Ok(Signal::SIGTERM | Signal::SIGINT)) = signal.map(Signal::try_from) {
            timeout(SIGNAL_LAG, self.signalled.cancelled()).await.ok();
        }
        match status.code() {
            Some(DATA_ERROR) => Failure::give_up(error),
            Some(TEMPORARY_FAILURE) => Failure::delay(self.delay),
            Some(NOT_EXECUTABLE | NOT_FOUND) => self.tally.stop(cannot_start(&error)),
            _ if outlet::has_lost_its_reader() => {
                self.tally.note_fault(io::Error::from(io::ErrorKind::BrokenPipe));
                Failure::stop_uncertain()
            }
            _ => match (self.signalled.is_cancelled(), signal) {
                (true, Some(_)) => Failure::stop_uncertain(),
                (true, None) => Failure::stop(),
                (false, Some(_)) => Failure::uncertain(error),
                (false, None) => error.into(),
            },
        }
    }
}

fn cannot_start(why: &str) -> Fault {
    Fault::new(
        fault::CANNOT_START,
        format!("the command cannot be started ({why})"),
        "Check its path, and that it may be executed. No message has used up an attempt.",
    )
}

fn variables(delivery: &Delivery<Raw>) -> [(&'static str, String); 17] {
    let context = Delivery::context(delivery);
    [
        ("RESPOOL_STREAM", context.stream().to_owned()),
        ("RESPOOL_GROUP", context.group().to_owned()),
        ("RESPOOL_ID", delivery.id().to_string()),
        ("RESPOOL_SHARE", delivery.share().to_string()),
        ("RESPOOL_KEY", delivery.key().unwrap_or_default().to_owned()),
        ("RESPOOL_IDEMPOTENCY_KEY", delivery.idempotency_key().unwrap_or_default().to_owned()),
        ("RESPOOL_SUBJECT", Message::subject(delivery).unwrap_or_default().to_owned()),
        ("RESPOOL_PAYLOAD_VERSION", Message::version(delivery).unwrap_or(1).to_string()),
        ("RESPOOL_TOMBSTONE", Message::is_tombstone(delivery).to_string()),
        ("RESPOOL_HEADERS", serde_json::json!(delivery.headers()).to_string()),
        ("RESPOOL_TIME", delivery.time().to_string()),
        ("RESPOOL_ATTEMPT", delivery.attempt().to_string()),
        ("RESPOOL_LAST_ERROR", Delivery::last_error(delivery).unwrap_or_default().to_owned()),
        ("RESPOOL_REPEAT", delivery.is_repeat().to_string()),
        ("RESPOOL_EFFECTS", delivery.effects_allowed().to_string()),
        ("RESPOOL_UNCERTAIN", delivery.is_uncertain().to_string()),
        ("RESPOOL_EFFECT_ONLY", delivery.is_effect_only().to_string()),
    ]
}

/// Passes a command's standard error on, and keeps the end of it.
async fn relay(stderr: Option<ChildStderr>, tail: &mut Vec<u8>) {
    let Some(mut stderr) = stderr else { return };
    let (mut ours, mut buffer) = (tokio::io::stderr(), vec![0; 8192]);
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        tail.extend_from_slice(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(ERROR_TAIL_BYTES));
        ours.write_all(&buffer[..count]).await.ok();
        ours.flush().await.ok();
    }
}
