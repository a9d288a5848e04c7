//! Running a shell command on one message. The message reaches it only as standard input and as
//! variables, so no payload or key is ever read as shell code.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use respool::{Delivery, Failure, Raw};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};

use super::tally::Tally;
use crate::context::GroupArgs;

/// How much of the end of a failed command's standard error is recorded.
const ERROR_TAIL_BYTES: usize = 2048;
/// How long to read on after the exit: something that it left running may keep the pipe open.
const LAST_WORDS: Duration = Duration::from_millis(100);

pub(super) async fn run(
    command: &str,
    name: &GroupArgs,
    delivery: Delivery<Raw>,
    tally: &Tally,
) -> Result<(), Failure> {
    if tally.suppresses(&delivery) {
        tally.count_suppressed(&[delivery]);
        return Ok(());
    }
    let mut child = Command::new("sh")
        .args(["-c", command])
        .envs(variables(name, &delivery))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        // Its own group: Ctrl-C lets it finish, and a timeout ends all that it has started.
        .process_group(0)
        .spawn()
        .map_err(|error| tally.stop(io::Error::other(format!("cannot start sh: {error}"))))?;
    let mut unfinished = KillOnDrop(child.id().map(|id| Pid::from_raw(id.cast_signed())));
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());

    let mut tail = Vec::new();
    let status = {
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                stdin.write_all(&delivery).await.ok();
            }
        };
        let mut pipes = std::pin::pin!(async { tokio::join!(feed, relay(stderr, &mut tail)) });
        tokio::select! {
            _ = &mut pipes => child.wait().await?,
            status = child.wait() => {
                tokio::time::timeout(LAST_WORDS, pipes).await.ok();
                status?
            }
        }
    };
    unfinished.0 = None;

    let error = match String::from_utf8_lossy(&tail).trim() {
        _ if status.success() => return Ok(()),
        "" => status.to_string(),
        said => format!("{status}: {said}"),
    };
    // A shell reports a signal that has killed its command as 128 and the signal's number.
    let was_killed = status.code().is_none_or(|code| code > 128);
    Err(if was_killed { Failure::uncertain(error) } else { error.into() })
}

fn variables(name: &GroupArgs, delivery: &Delivery<Raw>) -> [(&'static str, String); 13] {
    [
        ("RESPOOL_STREAM", name.stream.clone()),
        ("RESPOOL_GROUP", name.group.clone()),
        ("RESPOOL_ID", delivery.id().to_string()),
        ("RESPOOL_SHARE", delivery.share().to_string()),
        ("RESPOOL_KEY", delivery.key().unwrap_or_default().to_owned()),
        ("RESPOOL_IDEMPOTENCY_KEY", delivery.idempotency_key().unwrap_or_default().to_owned()),
        ("RESPOOL_HEADERS", serde_json::json!(delivery.headers()).to_string()),
        ("RESPOOL_TIME", delivery.time().to_string()),
        ("RESPOOL_ATTEMPT", delivery.attempt().to_string()),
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

struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            killpg(group, Signal::SIGKILL).ok();
        }
    }
}
