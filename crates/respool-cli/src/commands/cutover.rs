//! `respool cutover`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::ProgressBar;
use respool::{Code, Cutover, EndWindow, OpenWindow, Placement, Plan, Propose, Step};
use serde_json::json;

use super::moves::Choices;
use crate::context::{Context, DryRun};
use crate::fault::{Fault, Result};
use crate::output::{self, merged};
use crate::values::{self, choice};
use crate::views;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Write everything to both streams from now on; run it again to resume a backfill
    #[command(after_help = "Example:\n  respool cutover open orders orders-v2 --backfill")]
    Open {
        /// The stream to replace
        old: String,
        /// Its replacement, which is empty
        new: String,
        /// Also bring the retained history over
        #[arg(long)]
        backfill: bool,
        /// The application writes both streams by itself
        #[arg(long)]
        unpaired: bool,
        /// The SQL function that converts a payload for the new stream
        #[arg(long, value_name = "FUNCTION")]
        convert: Option<String>,
        /// The one for the way back
        #[arg(long, value_name = "FUNCTION", requires = "convert")]
        convert_back: Option<String>,
        /// The payload version of what --convert makes
        #[arg(long, value_name = "N", requires = "convert")]
        convert_version: Option<u32>,
        /// The payload version of what --convert-back makes
        #[arg(long, value_name = "N", requires = "convert_back")]
        convert_back_version: Option<u32>,
    },
    /// Move a group to the new stream
    #[command(after_help = "Example:\n  respool cutover move orders billing")]
    Move(MoveArgs),
    /// Return a group to the old stream
    #[command(after_help = "Example:\n  respool cutover back orders billing")]
    Back(MoveArgs),
    /// Show the checklist, and the next safe step; also for a link with Kafka
    #[command(after_help = "Example:\n  respool cutover status orders")]
    Status {
        /// The stream that is being replaced
        old: String,
    },
    /// End dual publication; the old stream then refuses producers
    #[command(after_help = "Example:\n  respool cutover close orders --quiet 3d")]
    Close {
        #[command(flatten)]
        end: EndArgs,
        /// How long nobody may read the old stream before it can be retired
        #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = values::duration)]
        quiet: Duration,
    },
    /// Feed the old stream again, with what it has missed
    #[command(after_help = "Example:\n  respool cutover reopen orders")]
    Reopen {
        /// The stream that is being replaced
        old: String,
    },
    /// Delete the old stream after its quiet period
    #[command(after_help = "Example:\n  respool cutover retire orders --dry-run")]
    Retire {
        /// The stream that has been replaced
        old: String,
        /// Give up the messages that only it holds, and any that a failover stranded
        #[arg(long)]
        accept_loss: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Call the cut-over off; the new stream then refuses producers
    #[command(after_help = "Example:\n  respool cutover abort orders")]
    Abort(EndArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct MoveArgs {
    /// The stream that is being replaced
    old: String,
    /// The group's name
    group: String,
    /// Where it lands
    #[arg(long, default_value = "exact", value_parser = choice::<Placement>(&["exact", "earliest", "newest"]))]
    place: Placement,
    /// First write the payloads that it would skip to a file, one per line
    #[arg(long, value_name = "FILE")]
    export_gap: Option<PathBuf>,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Debug, clap::Args)]
pub(crate) struct EndArgs {
    /// The stream that is being replaced
    old: String,
    /// Go ahead although groups or recent writers remain; an abort still needs `cutover back` first
    #[arg(long)]
    force: bool,
    /// How lately a writer must have produced to remain
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = values::duration)]
    recent: Duration,
    /// How long producing transactions have to end
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    wait: Duration,
    #[command(flatten)]
    dry_run: DryRun,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        let client = context.client().await?;
        let of = |old: &str| client.stream::<respool::Raw>(old).cutover();
        let database_of = |old: &str| client.stream::<respool::Raw>(old).database();
        match self {
            Self::Open {
                old,
                new,
                backfill,
                unpaired,
                convert,
                convert_back,
                convert_version,
                convert_back_version,
            } => {
                let open = convert.into_iter().fold(of(&old).open(&new), OpenWindow::convert);
                let open = convert_back.into_iter().fold(open, OpenWindow::convert_back);
                let open = convert_version.into_iter().fold(open, OpenWindow::convert_version);
                let open =
                    convert_back_version.into_iter().fold(open, OpenWindow::convert_back_version);
                let open = if backfill { open.backfill() } else { open };
                let open = if unpaired { open.unpaired() } else { open };
                let spinner = ProgressBar::new_spinner();
                let shown = spinner.clone();
                let status =
                    open.on_step(move |step: Step| shown.set_message(step.to_string())).await;
                spinner.finish_and_clear();
                context.print(&status?, views::cutover::status)
            }
            Self::Move(args) => args.run(context, &of, false).await,
            Self::Back(args) => args.run(context, &of, true).await,
            Self::Status { old } => match of(&old).status().await {
                Err(error)
                    if error.code() == Code::NoWindow
                        && super::kafka::has_links(&client, &old).await? =>
                {
                    super::kafka::status(context, &old).await
                }
                status => context.print(&status?, views::cutover::status),
            },
            Self::Close { end, quiet } => {
                let (cutover, database) = (of(&end.old), database_of(&end.old));
                end.run(context, &cutover, cutover.close().quiet(quiet), ("close", &database)).await
            }
            Self::Abort(end) => {
                let (cutover, database) = (of(&end.old), database_of(&end.old));
                end.run(context, &cutover, cutover.abort(), ("abort", &database)).await
            }
            Self::Reopen { old } => {
                of(&old).reopen().await?;
                context.print(&of(&old).status().await?, views::cutover::status)
            }
            Self::Retire { old, accept_loss, dry_run } => {
                let database = database_of(&old);
                let (cutover, verb) = (of(&old), ("retire", database.as_str()));
                let retire =
                    if accept_loss { cutover.retire().accept_loss() } else { cutover.retire() };
                let check = retire.check().await;
                // So that a run whose answer was lost can simply be repeated.
                if check.as_ref().is_err_and(|error| error.code() == Code::StreamReplaced) {
                    let result = json!({ "applied": false, "old": old, "database": database });
                    return context.print(&result, |_| format!("{old} is retired already."));
                }
                take_step(context, &cutover, verb, &dry_run, check, retire.into_future()).await
            }
        }
    }
}

impl MoveArgs {
    async fn run(self, context: &Context, of: &impl Fn(&str) -> Cutover, is_back: bool) -> Result {
        let cutover = of(&self.old);
        let verb: fn(&Cutover, &str, Placement) -> Propose =
            if is_back { Cutover::move_back } else { Cutover::move_group };
        let status = cutover.status().await?;
        let home = if is_back { &status.old } else { &status.new };
        // So that a move whose answer was lost can simply be run again.
        if status
            .groups
            .iter()
            .any(|group| group.group == self.group && group.reads == *home && !group.only_on_new)
            && status.groups.iter().filter(|group| group.group == self.group).count() == 1
        {
            let unmoved =
                merged(&respool::Impact::default(), &json!({ "applied": false, "stream": home }));
            return context
                .print(&unmoved, |_| format!("Group {} reads {home} already.", self.group));
        }
        let plan = self.choices.planning.onto(verb(&cutover, &self.group, self.place)).await?;
        if let Some(path) = &self.export_gap {
            export_gap(&plan, path).await?;
        }
        self.choices.carry_out(context, plan).await
    }
}

async fn export_gap(plan: &Plan, path: &Path) -> Result {
    let mut file =
        BufWriter::new(File::create(path).map_err(|error| Fault::bad_path(path, &error))?);
    let mut count = 0_u64;
    plan.export_skipped(|message| -> Result {
        count += 1;
        file.write_all(&output::payload_on_one_line(&message)?)?;
        Ok(file.write_all(b"\n")?)
    })
    .await?;
    file.into_inner().map_err(std::io::Error::from)?.sync_all().ok();
    output::note(format_args!("Wrote the {count} messages of the gap."));
    Ok(())
}

impl EndArgs {
    async fn run(
        &self,
        context: &Context,
        cutover: &Cutover,
        end: EndWindow,
        verb: (&str, &str),
    ) -> Result {
        let end = end.recent(self.recent).wait(self.wait).on_step(output::step);
        let end = if self.force { end.force() } else { end };
        take_step(context, cutover, verb, &self.dry_run, end.check().await, end.into_future()).await
    }
}

/// Shows the checklist as the plan, and takes the step if `check` allows it and the user agrees.
async fn take_step(
    context: &Context,
    cutover: &Cutover,
    (verb, database): (&str, &str),
    dry_run: &DryRun,
    check: respool::Result<()>,
    step: impl Future<Output = respool::Result<()>>,
) -> Result {
    let status = cutover.status().await?;
    let result = |applied| merged(&status, &json!({ "applied": applied, "database": database }));
    let plan =
        format!("Plan: {verb} this cut-over in {database}\n{}", views::cutover::checklist(&status));
    if let Err(refusal) = check {
        context.print(&result(false), |_| plan).ok();
        return Err(refusal.into());
    }
    if !context.approve(dry_run, plan, &result(false))? {
        return Ok(());
    }
    step.await?;
    match cutover.status().await {
        Err(error) if matches!(error.code(), Code::NoWindow | Code::StreamReplaced) => {
            let kept = if error.code() == Code::NoWindow { &status.old } else { &status.new };
            context.print(&result(true), |_| {
                format!("The cut-over has ended, and {kept} is the stream to use.")
            })
        }
        after => {
            let after = after?;
            context.print(&merged(&after, &json!({ "applied": true })), |_| {
                format!("Done. {}", after.next_step)
            })
        }
    }
}
