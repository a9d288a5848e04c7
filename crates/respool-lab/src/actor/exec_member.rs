//! A member that is another program: `respool consume --exec`, or one in Python or TypeScript.
//! The actor only finds its stream, and starts it.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use respool::Code;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::{Actor, BREATH, is_excused};
use crate::languages::{Language, program};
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
    /// Run an erratic member of that language's package instead.
    #[arg(long)]
    language: Option<Language>,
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
                let command = match options.language {
                    Some(language) => {
                        in_language(language, actor, &stream, &options.group, ledger)?
                    }
                    None => by_exec(actor, &stream, &options.group, ledger)?,
                };
                let exit = supervise(actor, command).await?;
                // It fails if the database is out of reach at its start, or the group has moved.
                if !matches!(exit.code(), Some(0 | 1 | 3)) && !actor.end.is_cancelled() {
                    let error = format!("a member of {} ended with {exit}", options.group);
                    actor.ledger.note([Event::Surprised { error }]);
                }
                sleep(BREATH).await;
            }
        }
    }
    Ok(())
}

fn by_exec(actor: &Actor, stream: &str, group: &str, ledger: &Path) -> Result<Command> {
    let mut command = Command::new(command_line()?);
    command
        .args(["consume", stream, group, "--exec", HANDLER, "--concurrency=2"])
        .args(["--member", &actor.name])
        .envs(["RESPOOL_URL", "RESPOOL_STANDBY_URL"].into_iter().zip(&actor.urls))
        .envs([("ACTOR", &actor.name), ("FACTOR", &cents::factor(stream).to_string())])
        .env("LEDGER", ledger);
    Ok(command)
}

fn in_language(
    language: Language,
    actor: &Actor,
    stream: &str,
    group: &str,
    ledger: &Path,
) -> Result<Command> {
    let excused = Code::ALL.iter().filter(|&&code| is_excused(code)).map(|code| code.as_str());
    let options = serde_json::json!({
        "url": actor.urls[0],
        "standby": actor.urls.get(1),
        "name": actor.name,
        "ledger": ledger,
        "stream": stream,
        "group": group,
        "factor": cents::factor(stream),
        "excused": Vec::from_iter(excused),
    });
    language.command(program!("erratic"), &options)
}

async fn supervise(actor: &Actor, mut command: Command) -> Result<ExitStatus> {
    let mut member = command.stdin(Stdio::null()).kill_on_drop(true).spawn()?;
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
