//! `respool group`.

mod pause;
mod settings;
mod subjects;
mod verify;

use std::io;
use std::time::Duration;

use respool::{Code, GroupConfig, GroupStatus, Raw, StreamKind};
use serde_json::json;

use self::settings::{External, Settings};
use self::subjects::SubjectsChange;
use super::kafka::groups as in_kafka;
use crate::context::{Context, DryRun, GroupArgs, GroupsArgs};
use crate::fault::Result;
use crate::input::{self, Positions, SharePosition};
use crate::kafka::OnKafka;
use crate::output::{self, merged};
use crate::values;
use crate::views;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Create a group unless it exists
    ///
    /// An existing group keeps its settings, except that --effects one-way always takes effect.
    #[command(
        after_help = "Example:\n  respool group create orders mailer --start head --effects one-way"
    )]
    Create {
        #[command(flatten)]
        name: GroupArgs,
        /// Where it begins: earliest, head, id:101, back:500, a time, or "10m ago" [default: earliest]
        #[arg(long, value_name = "POS")]
        start: Option<String>,
        /// Get only messages whose subject matches, as in 'order.*' or 'order.>'; repeat it for more
        #[arg(long, value_name = "PATTERN")]
        subject: Vec<String>,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        external: External,
    },
    /// List the groups of one stream, or of all
    #[command(after_help = "Example:\n  respool group list orders")]
    List {
        /// The stream's name
        stream: Option<String>,
    },
    /// Show a group's shares, members and backlog
    #[command(after_help = "Example:\n  respool group show orders mailer")]
    Show {
        #[command(flatten)]
        name: GroupArgs,
        #[command(flatten)]
        kafka: OnKafka,
    },
    /// Change a group's settings; live members pick them up
    #[command(after_help = "Example:\n  respool group set orders indexer --rate-limit 500")]
    Set {
        #[command(flatten)]
        name: GroupArgs,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        subjects: SubjectsChange,
    },
    /// Make a group's members finish what is in hand, and wait
    #[command(after_help = "Example:\n  respool group pause orders mailer")]
    Pause {
        #[command(flatten)]
        names: GroupsArgs,
        /// How long to wait for work that is in hand; the group stays paused in any case
        #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
        wait: Duration,
    },
    /// End a pause
    #[command(after_help = "Example:\n  respool group resume orders mailer")]
    Resume(GroupsArgs),
    /// Print a group's positions, for `move --from-file`
    #[command(after_help = "Example:\n  respool group export orders mailer > positions.csv")]
    Export {
        #[command(flatten)]
        name: GroupArgs,
        /// The format; --json also chooses JSON
        #[arg(long, default_value = "csv", value_parser = ["csv", "json"])]
        format: String,
        #[command(flatten)]
        kafka: OnKafka,
    },
    /// Exit with 0 only if a group is caught up and has no waiting, retrying, dead or held message
    #[command(after_help = "Example:\n  respool group verify orders indexer-v2 --wait 1h")]
    Verify {
        #[command(flatten)]
        names: GroupsArgs,
        /// Let it catch up first, for at most this long if that is given
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        wait: Option<Option<Duration>>,
    },
    /// Delete a group with its dead letters and its history
    ///
    /// A queue keeps its unfinished, held and dead jobs for its next group.
    #[command(after_help = "Example:\n  respool group delete orders indexer --dry-run")]
    Delete {
        #[command(flatten)]
        name: GroupArgs,
        /// Also give up its held messages
        #[arg(long)]
        accept_loss: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        match self {
            Self::Create { name, start, subject, settings, external } => {
                create(context, &name, start.as_deref(), subject, &settings, &external).await
            }
            Self::List { stream } => list(context, stream).await,
            Self::Show { name, kafka: OnKafka { brokers: Some(brokers) } } => context
                .print(&in_kafka::status(context, &brokers, &name).await?, views::kafka::group),
            Self::Show { name, .. } => {
                context.print(&context.group(&name).await?.status().await?, views::group::show)
            }
            Self::Set { name, subjects, .. } if subjects.is_asked_for() => {
                subjects.run(context, &name).await
            }
            Self::Set { name, settings, .. } => {
                let group = context.group(&name).await?;
                group.configure(|config| settings.over(config)).await?;
                context.print(&group.status().await?, views::group::show)
            }
            Self::Pause { names, wait } => pause::pause(context, &names, wait).await,
            Self::Resume(names) => pause::resume(context, &names).await,
            Self::Export { name, format, kafka: OnKafka { brokers: Some(brokers) } } => {
                let status = in_kafka::status(context, &brokers, &name).await?;
                if format == "json" {
                    Ok(output::json(&status)?)
                } else {
                    context.print(&status, in_kafka::offsets_file)
                }
            }
            Self::Export { name, format, .. } => {
                let positions = positions(context.group(&name).await?.status().await?);
                let write = if context.json || format == "json" {
                    input::write_json
                } else {
                    input::write_csv
                };
                Ok(write(io::stdout().lock(), &positions)?)
            }
            Self::Verify { names, wait } => {
                let wait = wait.map_or(Duration::ZERO, |limit| limit.unwrap_or(Duration::MAX));
                verify::verify(context, &names, wait).await
            }
            Self::Delete { name, accept_loss, dry_run } => {
                delete(context, &name, accept_loss, &dry_run).await
            }
        }
    }
}

async fn create(
    context: &Context,
    name: &GroupArgs,
    start: Option<&str>,
    subjects: Vec<String>,
    settings: &Settings,
    external: &External,
) -> Result {
    let start = start.map(str::parse).transpose()?;
    let group = context.group(name).await?;
    // What is not given is no difference from what is stored.
    let mut config = settings.over(match group.config().await {
        Err(error) if error.code() == Code::UnknownGroup => GroupConfig::default(),
        stored => stored?,
    });
    config.start = start;
    if !subjects.is_empty() {
        config.subjects = subjects;
    }
    config.external = external.table().or(config.external);
    let registered = group.register(config).await?;
    if !registered.created && start.is_some() {
        output::note("The start was not used; `respool move` moves a group.");
    }
    if !registered.differing.is_empty() {
        output::note(format_args!(
            "It keeps its {}; `respool group set` changes settings.",
            registered.differing.join(", ")
        ));
    }
    let status = group.status().await?;
    let verb = if registered.created { "was created" } else { "exists already" };
    context.print(&merged(&status, &registered), |_| {
        format!("Group {} {verb}, and has {} unread messages.", name.group, status.unread)
    })
}

async fn list(context: &Context, stream: Option<String>) -> Result {
    let client = context.client().await?;
    let streams = match stream {
        Some(stream) => vec![stream],
        None => client.stream_names().await?,
    };
    let mut groups = Vec::new();
    for stream in streams.iter().map(|name| client.stream::<Raw>(name)) {
        for name in stream.group_names().await? {
            groups.push(stream.group(&name).status().await?);
        }
    }
    context.print(&groups, |groups| views::group::list(groups))
}

async fn delete(
    context: &Context,
    name: &GroupArgs,
    accept_loss: bool,
    dry_run: &DryRun,
) -> Result {
    let client = context.client().await?;
    let stream = client.stream::<Raw>(&name.stream);
    let group = stream.group(&name.group);
    let (status, database) = (group.status().await?, stream.database());
    let result = |applied| merged(&status, &json!({ "applied": applied, "database": database }));
    let mut plan = format!(
        "Plan: delete this group from {database}, for good\n{}",
        views::group::summary(&status)
    );
    if stream.config().await?.kind == StreamKind::Queue {
        let GroupStatus { unread, waiting, retrying, held, dead, .. } = status;
        plan += &format!(
            "\nNote: the queue's {unread} unread, {waiting} waiting, {retrying} retrying, \
             {held} held and {dead} dead jobs stay for its next group."
        );
    } else if status.held > 0 && status.lives_in.is_none() {
        let fate = if accept_loss { "are given up" } else { "need --accept-loss" };
        plan += &format!("\nNote: its {} held messages {fate}.", status.held);
    }
    if !context.approve(dry_run, plan, &result(false))? {
        return Ok(());
    }
    if accept_loss {
        group.delete_accepting_loss().await?;
    } else {
        group.delete().await?;
    }
    context.print(&result(true), |_| format!("Deleted group {}.", name.group))
}

fn positions(status: GroupStatus) -> Positions {
    let shares = status.shares.iter().map(|share| SharePosition {
        line: 0,
        share: share.share.get(),
        position: share.position.get(),
        unread: Some(share.unread),
    });
    Positions { shares: shares.collect(), stream: Some(status.stream), group: Some(status.group) }
}
