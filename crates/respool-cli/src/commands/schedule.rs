//! `respool schedule`.

use respool::{CatchUp, Draft, Raw, ScheduleStatus};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::choices::Stamps;
use crate::context::{Context, DryRun};
use crate::fault::{self, Fault, Result};
use crate::output::{ContentJson, merged};
use crate::values::choice;
use crate::views::schedule::{fields, list};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Create(CreateArgs),
    /// List all schedules, and when each runs next
    #[command(after_help = "Example:\n  respool schedule list")]
    List,
    /// Show a schedule with its message, and the occurrences that it has missed
    #[command(after_help = "Example:\n  respool schedule show nightly")]
    Show(Name),
    /// Have a schedule produce nothing until it is resumed
    #[command(after_help = "Example:\n  respool schedule pause nightly")]
    Pause(Name),
    /// Have a schedule go on with its next occurrence
    #[command(after_help = "Example:\n  respool schedule resume nightly")]
    Resume(Name),
    /// Produce a schedule's message once, now
    #[command(after_help = "Example:\n  respool schedule run nightly")]
    Run(Name),
    /// Delete a schedule; what it has produced stays
    #[command(after_help = "Example:\n  respool schedule delete nightly --dry-run")]
    Delete {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Name {
    /// The schedule's name
    name: String,
}

/// Create a schedule, unless it exists as it is
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool schedule create nightly --stream reports \
    --cron '30 2 * * *' --zone Europe/Berlin --payload '{}'")]
pub(crate) struct CreateArgs {
    /// The schedule's name
    name: String,
    /// The stream that it produces to
    #[arg(long, value_name = "STREAM")]
    stream: String,
    /// Minute, hour, day, month and weekday; with six fields, seconds come first
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The time zone in which to read that
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    zone: String,
    /// The message's payload
    #[arg(long, value_name = "JSON")]
    payload: String,
    /// How many of the occurrences that pass during downtime to produce afterwards
    #[arg(long, default_value = "one", value_parser = choice::<CatchUp>(&["one", "all", "none"]))]
    catch_up: CatchUp,
    /// Change a schedule of this name that differs
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    stamps: Stamps,
}

#[derive(Serialize)]
struct ScheduleJson<'a> {
    #[serde(flatten)]
    status: &'a ScheduleStatus,
    #[serde(flatten)]
    content: ContentJson<'a>,
}

fn as_json(status: &ScheduleStatus) -> ScheduleJson<'_> {
    ScheduleJson { status, content: ContentJson::new(&status.content) }
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        let client = context.client().await?;
        let status = match self {
            Self::Create(args) => args.create(&client.stream(&args.stream)).await?,
            Self::List => {
                let all = client.schedules().await?;
                return context.print(&all.iter().map(as_json).collect::<Vec<_>>(), |_| list(&all));
            }
            Self::Show(Name { name }) => client.schedule(&name).status().await?,
            Self::Pause(Name { name }) => client.schedule(&name).pause().await?,
            Self::Resume(Name { name }) => client.schedule(&name).resume().await?,
            Self::Run(Name { name }) => {
                let status = client.schedule(&name).run().await?;
                let done = format!("Produced its message to stream {}.", status.stream);
                return context.print(&as_json(&status), |_| done);
            }
            Self::Delete { name: Name { name }, dry_run } => {
                let schedule = client.schedule(&name);
                let status = schedule.status().await?;
                let database = client.stream::<Raw>(&status.stream).database();
                let result =
                    |applied| merged(&status, &json!({ "applied": applied, "database": database }));
                let plan =
                    format!("Plan: delete this schedule from {database}\n{}", fields(&status));
                if !context.approve(&dry_run, plan, &result(false))? {
                    return Ok(());
                }
                schedule.delete().await?;
                return context.print(&result(true), |_| format!("Deleted schedule {name}."));
            }
        };
        context.print(&as_json(&status), |_| fields(&status).to_string())
    }
}

impl CreateArgs {
    async fn create(&self, stream: &respool::Stream<Raw>) -> Result<ScheduleStatus> {
        serde_json::from_str::<IgnoredAny>(&self.payload).map_err(|error| {
            let next_step = r#"Quote it for the shell, as in --payload '{"report": "daily"}'."#;
            Fault::new(fault::BAD_INPUT, format!("the payload is not JSON: {error}"), next_step)
        })?;
        let draft = self.stamps.onto(Draft::owned(Raw::new(self.payload.clone())));
        let create = stream.schedule(&self.name, &self.cron, draft);
        let create = create.zone(&self.zone).catch_up(self.catch_up);
        Ok(if self.replace { create.replace() } else { create }.await?)
    }
}
