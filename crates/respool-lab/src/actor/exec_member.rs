//! A member that is `respool consume --exec`. The actor only finds its stream, and starts it.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::{Actor, BREATH};
use crate::ledger::Event;
use crate::{Result, cents};

/// Like a user's `./send-mail`, it looks at no flag: to be run is to act. It gets no payload only
/// if its member was killed as it started.
const HANDLER: &str = r#"
    read -r stored
    [ -n "$stored" ] || exit 1
    printf '\n{"actor":"%s","event":"acted","group":"%s","id":%s,"share":%s,"payload":%s,"repeat":%s,"effects":%s,"uncertain":%s}\n' \
        "$ACTOR" "$RESPOOL_GROUP" "$RESPOOL_ID" "$RESPOOL_SHARE" "$((stored / FACTOR))" \
        "$RESPOOL_REPEAT" "$RESPOOL_EFFECTS" "$RESPOOL_UNCERTAIN" >> "$LEDGER"
"#;

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    stream: String,
    group: String,
}

/// The `respool` program that was built beside this one.
pub(crate) fn command_line() -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name("respool");
    if !path.exists() {
        let path = path.display();
        return Err(format!("{path} is missing. Build it with `cargo build --workspace`").into());
    }
    Ok(path)
}

pub(super) async fn run(actor: &Actor, options: &Options, ledger: &Path) -> Result<()> {
    while !actor.end.is_cancelled() {
        match actor.find_group(&options.stream, &options.group).await {
            Err(error) => actor.shrug(error).await,
            Ok((stream, _)) => {
                let exit = consume(actor, &stream, &options.group, ledger).await?;
                // It fails if the database is out of reach at its start, or the group has moved.
                if !matches!(exit.code(), Some(0 | 1 | 3)) && !actor.end.is_cancelled() {
                    let error = format!("`respool consume` ended with {exit}");
                    actor.ledger.note([Event::Surprised { error }]);
                }
                sleep(BREATH).await;
            }
        }
    }
    Ok(())
}

async fn consume(actor: &Actor, stream: &str, group: &str, ledger: &Path) -> Result<ExitStatus> {
    let mut member = Command::new(command_line()?)
        .args(["consume", stream, group, "--exec", HANDLER, "--concurrency=2"])
        .args(["--member", &actor.name])
        .envs(["RESPOOL_URL", "RESPOOL_STANDBY_URL"].into_iter().zip(&actor.urls))
        .envs([("ACTOR", &actor.name), ("FACTOR", &cents::factor(stream).to_string())])
        .env("LEDGER", ledger)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    loop {
        tokio::select! {
            exit = member.wait() => return Ok(exit?),
            () = actor.end.cancelled() => break,
            () = sleep(BREATH) => {}
        }
        // Its commits cannot be seen from here, so it freezes wherever it is.
        if actor.take_signal() {
            signal(&member, Signal::SIGSTOP)?;
        }
    }
    signal(&member, Signal::SIGTERM)?;
    signal(&member, Signal::SIGCONT)?;
    Ok(member.wait().await?)
}

fn signal(member: &Child, signal: Signal) -> nix::Result<()> {
    member.id().map_or(Ok(()), |id| kill(Pid::from_raw(id.cast_signed()), signal))
}
