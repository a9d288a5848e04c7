//! `respool consume`.

mod exec;
mod outlet;
mod print;
mod process_groups;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use respool::{
    Client, Code, Consume, Consumed, Effects, Group, GroupConfig, GroupStatus, Position, Printable,
    Raw, Stream,
};
use tokio_util::sync::CancellationToken;

use self::exec::Exec;
use self::print::Printer;
use self::process_groups::ProcessGroups;
use self::tally::Tally;
use crate::context::{self, Context, GroupArgs};
use crate::fault::{self, Fault, Result};
use crate::{interrupt, output, values};

/// No more than any member may have uncommitted on one share.
const PRINT_BATCH: usize = 2000;
/// A slow reader of the output is no failure of a message.
const PRINT_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// Join a group, creating it if need be, and print its messages or run a command on each
///
/// A message is committed only once it has left the pipe or reached the file, or the command has
/// exited with 0. One whose effects are off is committed without being run, and only --json prints it.
/// A command can exit with 65 to give its message up, or with 75 to get it again later.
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
    /// Handle only what lies before this message, and then end: head, a time, or id:101, which it
    /// waits for. Not on a queue
    #[arg(long, value_name = "POS")]
    until: Option<Position>,
    /// A shell command that gets each payload on standard input, and the rest in RESPOOL_* variables
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,
    /// Also run or print the messages whose effects are off
    #[arg(long)]
    deliver_suppressed: bool,
    /// Set the number of failures after which the group gives a message up
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// How many commands run at once, on different keys
    #[arg(long, value_name = "N", default_value_t = 1, requires = "exec")]
    concurrency: usize,
    /// Kill a command after this long, as a failure
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::duration, requires = "exec")]
    timeout: Duration,
    /// How long a message waits after exit code 75 [default: the group's backoff]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, requires = "exec")]
    retry_after: Option<Duration>,
    /// The newest payload version that it can handle; later ones wait for newer code [default: any]
    #[arg(long, value_name = "N")]
    payload_version: Option<u32>,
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
        let Some(command) = &self.exec else { return self.print(context, start).await };
        let tally = Tally::new(self.deliver_suppressed);
        let group = self.open(context, start).await?;
        let exec = Exec {
            command,
            delay: self.retry_after.unwrap_or(group.config().await?.backoff),
            tally: &tally,
            signalled: CancellationToken::new(),
            groups: ProcessGroups::default(),
        };
        let signal = interrupt::signalled()?;
        let member = group
            .consume(|delivery| exec.handle(delivery))
            .concurrency(self.concurrency)
            .timeout(self.timeout)
            .until(async {
                signal.await;
                exec.signalled.cancel();
            });
        let ended = self.adjust(member).await;
        tally.report_suppressed("run");
        let Consumed { handled, failed, dead, .. } = ended?;
        output::note(format_args!(
            "Handled {handled}; {failed} attempts failed; {dead} ended dead."
        ));
        tally.result()
    }

    async fn print(&self, context: &Context, start: Option<Position>) -> Result {
        // A line of JSON says itself whether its effects are off.
        let tally = Arc::new(Tally::new(self.deliver_suppressed || context.json));
        let printer = Printer::new(context.json, Arc::clone(&tally))?;
        let group = self.open(context, start).await?;
        let member =
            group.consume_batches(PRINT_BATCH, |batch| printer.print(batch)).timeout(PRINT_TIMEOUT);
        let ended = self.adjust(member).until(printer.until(interrupt::signalled()?)).await;
        tally.report_suppressed("printed");
        ended?;
        tally.result()
    }

    fn adjust<'a>(&self, mut member: Consume<'a>) -> Consume<'a> {
        if let Some(count) = self.max {
            member = member.max_messages(count);
        }
        if let Some(position) = self.until {
            member = member.until_position(position);
        }
        if let Some(name) = &self.member {
            member = member.name(name);
        }
        if let Some(label) = &self.version_label {
            member = member.version(label);
        }
        if self.until_idle { member.until_idle() } else { member }
    }

    async fn open(&self, context: &Context, start: Option<Position>) -> Result<Group<Raw>> {
        let client = context.client().await?;
        let stream = self
            .payload_version
            .into_iter()
            .fold(client.stream(&self.name.stream), Stream::version);
        let group = stream.group(&self.name.group);
        super::read::warn_if_closed(&stream).await?;
        let status = self.join(context, &client, &group, start).await?;
        if let Some(other) = &status.lives_in {
            let way = if status.is_in_kafka() { "`respool kafka move`" } else { "a cut-over" };
            output::note(format_args!("The group reads {other}; it comes here only with {way}."));
        }
        Ok(group)
    }

    /// Makes sure that the group exists, and that the user means to take its messages.
    async fn join(
        &self,
        context: &Context,
        client: &Client,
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
                if self.exec.is_some() && start.is_none() {
                    refuse_near_miss(client, &self.name).await?;
                }
                confirm(
                    format_args!("{error}\nA group holds retention back until it is deleted."),
                    "Create it?",
                )?;
                let config = start.into_iter().fold(GroupConfig::default(), GroupConfig::start);
                let config = self.max_attempts.into_iter().fold(config, GroupConfig::max_attempts);
                let is_new = group.register(config).await?.created;
                let status = group.status().await?;
                // Otherwise it only stands in for the group of the other stream, and has no start.
                if is_new && status.lives_in.is_none() {
                    let start = start.unwrap_or(Position::Earliest);
                    output::note(format_args!("Created group {name} at {start}."));
                }
                Ok(status)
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

/// A new group would run the command on the whole history, so a slip in the name of a one-way
/// group would repeat all its effects.
async fn refuse_near_miss(client: &Client, name: &GroupArgs) -> Result {
    let twin = client.stream::<Raw>(&name.stream).status().await?.twin;
    for stream in [&name.stream].into_iter().chain(&twin) {
        let stream = client.stream::<Raw>(stream);
        for other in stream.group_names().await? {
            if is_near_miss(&name.group, &other)
                && stream.group(&other).config().await?.effects == Effects::OneWay
            {
                return Err(Fault::new(
                    fault::SIMILAR_GROUP,
                    format!(
                        "there is no group \"{}\", but \"{other}\" has one-way effects",
                        name.group
                    ),
                    "Check the name. To create another group, say where it begins with --start.",
                ));
            }
        }
    }
    Ok(())
}

/// Whether two names differ only in case and in up to two slips; fewer, if they are short.
fn is_near_miss(name: &str, other: &str) -> bool {
    let slips = strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    name != other && slips <= (other.chars().count() / 3).min(2)
}
