//! `respool consume`.

mod exec;

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use respool::{
    Batch, Code, Consumed, Failure, Group, GroupConfig, GroupStatus, Position, Printable, Raw,
};

use crate::context::{self, Context, GroupArgs};
use crate::fault::Result;
use crate::output::{self, Lines};
use crate::{interrupt, values};

const PRINT_BATCH: usize = 1000;
/// A slow reader of the output is no failure of a message.
const PRINT_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// Join a group, creating it if need be, and print its messages or run a command on each
///
/// A message is committed only once the output has accepted it, or the command has exited with 0.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  respool consume orders audit --until-idle\n  \
    respool consume orders mailer --exec ./send-mail --max-attempts 3")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupArgs,
    /// Where a new group begins [default: earliest]
    #[arg(long, value_name = "POS")]
    start: Option<String>,
    /// End once exactly N messages are handled and committed
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// End once the group has nothing unread and nothing awaiting a retry
    #[arg(long)]
    until_idle: bool,
    /// A shell command that gets each payload on standard input, and the rest in RESPOOL_* variables
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,
    /// Set the number of failures after which the group gives a message up
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// How many commands run at once, on different keys
    #[arg(long, value_name = "N", default_value_t = 1, requires = "exec")]
    concurrency: usize,
    /// Kill a command after this long, as a failure
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::duration, requires = "exec")]
    timeout: Duration,
    /// The name that operators see [default: host and process id]
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// A label for the code that runs, which plans show
    #[arg(long, value_name = "LABEL")]
    version_label: Option<String>,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let start = self.start.as_deref().map(str::parse).transpose()?;
        let stream = context.stream(&self.name.stream).await?;
        let group = stream.group(&self.name.group);
        super::read::warn_if_closed(&stream).await?;
        if let Some(other) = self.join(context, &group, start).await?.lives_in {
            output::note(format_args!(
                "The group reads {other}; it comes here only with a cut-over."
            ));
        }

        let broken = OnceLock::new();
        let member = match &self.exec {
            Some(command) => group
                .consume(|delivery| exec::run(command, &self.name, delivery, &broken))
                .concurrency(self.concurrency)
                .timeout(self.timeout),
            None => group
                .consume_batches(PRINT_BATCH, |batch| print(batch, context.json, &broken))
                .timeout(PRINT_TIMEOUT),
        };
        let member = self.max.into_iter().fold(member, respool::Consume::max_messages);
        let member = self.member.iter().fold(member, respool::Consume::name);
        let member = self.version_label.iter().fold(member, respool::Consume::version);
        let member = if self.until_idle { member.until_idle() } else { member };
        let Consumed { handled, failed, dead, .. } = member.until(interrupt::signalled()?).await?;

        if self.exec.is_some() {
            output::note(format_args!(
                "Handled {handled}; {failed} attempts failed; {dead} ended dead."
            ));
        }
        broken.into_inner().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Makes sure that the group exists, and that the user means to take its messages.
    async fn join(
        &self,
        context: &Context,
        group: &Group<Raw>,
        start: Option<Position>,
    ) -> Result<GroupStatus> {
        let name = Printable(group.name());
        let confirm = |situation: std::fmt::Arguments<'_>, question| -> Result {
            if context.yes || !context::is_at_terminal() {
                return Ok(());
            }
            output::note(format_args!("{situation}\nFor a look, `respool read` changes nothing."));
            if context::ask(question)? { Ok(()) } else { Err(context::not_confirmed()) }
        };
        match group.status().await {
            Err(error) if error.code() == Code::UnknownGroup => {
                confirm(
                    format_args!("{error}\nA group holds retention back until it is deleted."),
                    "Create it?",
                )?;
                let config = start.into_iter().fold(GroupConfig::default(), GroupConfig::start);
                let config = self.max_attempts.into_iter().fold(config, GroupConfig::max_attempts);
                if group.register(config).await?.created {
                    output::note(format_args!(
                        "Created group {name} at {}.",
                        start.unwrap_or(Position::Earliest)
                    ));
                }
                Ok(group.status().await?)
            }
            status => {
                let status = status?;
                if let members @ 1.. = status.members.len() {
                    confirm(
                        format_args!(
                            "Group {name} has {members} live members; this takes messages from them."
                        ),
                        "Join it?",
                    )?;
                }
                if start.is_some() {
                    output::note(format_args!(
                        "Group {name} exists and resumes; --start is not used."
                    ));
                }
                if status.paused {
                    output::note(format_args!(
                        "Group {name} is paused; waiting for `respool group resume`."
                    ));
                }
                if let Some(attempts) =
                    self.max_attempts.filter(|&n| n != status.config.max_attempts)
                {
                    group.configure(|config| config.max_attempts(attempts)).await?;
                    output::note(format_args!(
                        "Group {name} now gives a message up after {attempts} attempts."
                    ));
                }
                Ok(status)
            }
        }
    }
}

/// Ends the member for a fault that is not the message's, and keeps it for the exit code.
fn stop(broken: &OnceLock<io::Error>, error: io::Error) -> Failure {
    broken.get_or_init(|| error);
    Failure::stop()
}

async fn print(
    batch: Batch<Raw>,
    as_json: bool,
    broken: &OnceLock<io::Error>,
) -> Result<(), Failure> {
    let written = tokio::task::spawn_blocking(move || {
        let mut lines = Lines::new(as_json);
        batch.iter().try_for_each(|delivery| lines.add_delivery(delivery))?;
        lines.write()
    });
    written.await.map_err(io::Error::other).flatten().map_err(|error| stop(broken, error))
}
