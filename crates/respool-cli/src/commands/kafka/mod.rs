//! `respool kafka`, and `--kafka` in the commands that move groups.

mod copy;
pub(super) mod groups;

use respool::kafka::{Link, Links};
use respool::{Client, DeliveryChoice, Raw};
use serde_json::json;

use super::moves::Outcome;
use crate::context::{Context, DryRun, GroupArgs};
use crate::fault::{Fault, Result};
use crate::output::{self, merged};
use crate::values::choice;
use crate::{kafka, views};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Import(copy::ImportArgs),
    Export(copy::ExportArgs),
    Move(MoveArgs),
    /// Show the checklist of a stream's links with Kafka, and the next safe step
    #[command(after_help = "Example:\n  respool kafka status orders")]
    Status {
        /// The stream's name
        stream: String,
    },
    Unlink(UnlinkArgs),
}

/// Take a group across a link, with its progress: in from the topic of an import, or out to that of an export
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool kafka move orders billing --dry-run")]
pub(crate) struct MoveArgs {
    #[command(flatten)]
    name: GroupArgs,
    /// Take it the other way
    #[arg(long)]
    back: bool,
    /// The link's topic, if the stream has both an import and an export
    #[arg(long, value_name = "TOPIC")]
    topic: Option<String>,
    /// Kafka's brokers [default: those that the link was last given]
    #[arg(long, value_name = "LIST")]
    brokers: Option<String>,
    /// Retrying and dead messages on the way to Kafka: have them arrive there, leave them here, or refuse
    #[arg(long, default_value = "block", value_parser = choice::<DeliveryChoice>(&["reset", "keep", "block"]))]
    deliveries: DeliveryChoice,
    /// Let a group with one-way effects repeat some in Kafka
    #[arg(long)]
    allow_effects: bool,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    outcome: Outcome,
}

/// End an import or an export for good, and forget its map
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool kafka unlink orders")]
pub(crate) struct UnlinkArgs {
    /// The stream's name
    stream: String,
    /// The link's topic, if the stream has both an import and an export
    #[arg(long, value_name = "TOPIC")]
    topic: Option<String>,
    /// Go ahead although messages or groups remain
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        let result = match self {
            Self::Import(args) => args.run(context).await,
            Self::Export(args) => args.run(context).await,
            Self::Move(args) => args.run(context).await,
            Self::Status { stream } => status(context, &stream).await,
            Self::Unlink(args) => args.run(context).await,
        };
        result.map_err(Fault::about_kafka)
    }
}

impl MoveArgs {
    async fn run(self, context: &Context) -> Result {
        if !kafka::IS_BUILT_IN {
            return Err(kafka::not_built_in());
        }
        let Self {
            name: GroupArgs { stream, group },
            back,
            topic,
            brokers,
            deliveries,
            allow_effects,
            reason,
            outcome,
        } = self;
        let link = context.stream(&stream).await?.kafka_links().find(topic.as_deref()).await?;
        let kafka = kafka::connect(context, brokers.as_ref().unwrap_or(&link.brokers)).await?;
        let cross = kafka.move_group(&stream, &group).topic(&link.topic).deliveries(deliveries);
        let cross = reason.iter().fold(cross, |cross, reason| cross.reason(reason));
        let cross = if back { cross.back() } else { cross };
        let cross = if allow_effects { cross.allow_effects() } else { cross };
        outcome.of_kafka_plan(context, cross.await?).await
    }
}

/// A stream's links, after a look at Kafka's groups if that can be had.
async fn surveyed(context: &Context, stream: &str) -> Result<(Links, Vec<Link>)> {
    let links = context.stream(stream).await?.kafka_links();
    for link in links.list().await? {
        let survey = async {
            Ok(kafka::connect(context, &link.brokers).await?.survey(stream, &link.topic).await?)
        };
        if let Err(Fault { cause, .. }) = survey.await {
            let cause = respool::Printable(&cause);
            output::note(format_args!("Kafka's groups are shown as they were last seen: {cause}."));
        }
    }
    let all = links.list().await?;
    Ok((links, all))
}

pub(super) async fn status(context: &Context, stream: &str) -> Result {
    let (links, all) = surveyed(context, stream).await?;
    if all.is_empty() {
        // For the error that says so.
        links.find(None).await?;
    }
    let with_step =
        |link| merged(link, &json!({ "next_step": views::kafka::next_step(stream, link) }));
    let result = json!({ "stream": stream, "kafka": Vec::from_iter(all.iter().map(with_step)) });
    context.print(&result, |_| {
        Vec::from_iter(all.iter().map(|link| views::kafka::status(stream, link))).join("\n\n")
    })
}

pub(super) async fn has_links(client: &Client, stream: &str) -> Result<bool> {
    Ok(!client.stream::<Raw>(stream).kafka_links().list().await?.is_empty())
}

impl UnlinkArgs {
    async fn run(self, context: &Context) -> Result {
        let Self { stream, topic, force, dry_run } = self;
        let (links, _) = surveyed(context, &stream).await?;
        let link = links.find(topic.as_deref()).await?;
        let result = |applied| merged(&link, &json!({ "applied": applied, "stream": stream }));
        let plan = format!(
            "Plan: end this {}\n{}",
            link.direction,
            views::kafka::checklist(&stream, &link)
        );
        if let Some(refusal) = link.refusal_to_end().filter(|_| !force) {
            context.print(&result(false), |_| plan).ok();
            return Err(refusal.into());
        }
        if !context.approve(&dry_run, plan, &result(false))? {
            return Ok(());
        }
        if force { links.end_by_force(&link.topic).await } else { links.end(&link.topic).await }?;
        context.print(&result(true), |_| format!("The {} has ended.", link.direction))
    }
}
