//! `respool config`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use respool::{ConfigPlan, ProposeConfig};
use serde_json::{Value, json};

use crate::choices::Patience;
use crate::context::{self, Context, DryRun};
use crate::fault::{self, Fault, Result};
use crate::{input, output, views};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Print all streams, groups, policies and schedules as TOML
    #[command(after_help = "Example:\n  respool config export > respool.toml")]
    Export {
        /// The file to write [default: standard output]
        file: Option<PathBuf>,
    },
    /// Show how the database differs from a file, and exit with 1 if it does
    #[command(after_help = "Example:\n  respool config diff respool.toml")]
    Diff {
        /// As `config export` writes it; - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Make the database as a file declares it, wholly or not at all
    #[command(after_help = "Example:\n  respool config apply respool.toml --dry-run")]
    Apply {
        /// As `config export` writes it; - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Also delete what the file does not declare, streams with their messages too
        #[arg(long)]
        prune: bool,
        #[command(flatten)]
        dry_run: DryRun,
        #[command(flatten)]
        patience: Patience,
    },
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        match self {
            Self::Export { file } => {
                export(context, file.filter(|path| path.as_os_str() != "-")).await
            }
            Self::Diff { file } => {
                diff(context, propose(context, &file).await?.only_compare().await?)
            }
            Self::Apply { file, prune, dry_run, patience } => {
                let propose = propose(context, &file).await?;
                let plan = if prune { propose.prune() } else { propose }.await?;
                apply(context, plan, &dry_run, &patience).await
            }
        }
    }
}

async fn propose(context: &Context, file: &Path) -> Result<ProposeConfig> {
    let config = input::read_config(context::open(file)?)?;
    Ok(context.client().await?.plan_config(config))
}

async fn export(context: &Context, path: Option<PathBuf>) -> Result {
    let file = input::ConfigFile::of(&context.client().await?.export_config().await?);
    let toml = file.to_toml()?;
    match path {
        Some(path) => std::fs::write(&path, toml).map_err(|error| Fault::bad_path(&path, &error)),
        // Only for a terminal: in TOML's literal strings an escape would be read as text.
        None if io::stdout().is_terminal() => {
            context.print(&file, |_| output::terminal_safe_json(toml.trim_end()).into())
        }
        None => context.print(&file, |_| toml.trim_end().to_owned()),
    }
}

fn diff(context: &Context, plan: ConfigPlan) -> Result {
    // A closed pipe must not hide a difference from the exit code.
    let printed = context
        .print(&json!({ "changes": plan.changes() }), |_| views::config::changes(plan.changes()));
    match plan.changes().len() {
        0 => printed,
        count => Err(Fault::new(
            fault::CONFIG_DIFFERS,
            format!(
                "the database differs from the file in {count} place{}",
                if count == 1 { "" } else { "s" }
            ),
            fault::CONFIG_DIFFERS.remedy,
        )),
    }
}

async fn apply(
    context: &Context,
    plan: ConfigPlan,
    dry_run: &DryRun,
    patience: &Patience,
) -> Result {
    let database = plan.database();
    let unapplied = json!({ "applied": false, "database": database, "changes": plan.changes(), "refusal": plan.refusal() });
    let changes = views::config::changes(plan.changes());
    if !plan.changes_anything() {
        return context.print(&unapplied, |_| changes);
    }
    let text = format!("Plan: apply the configuration to {database}\n\n{changes}");
    if let Some(refusal) = plan.refusal() {
        context.print(&unapplied, |_| text).ok();
        return Err(Fault::from(refusal.clone()).after("Nothing has changed."));
    }
    if !context.approve(dry_run, text, &unapplied)? {
        return Ok(());
    }
    let apply = plan.apply().wait(patience.wait());
    if patience.fence { apply.fence() } else { apply }.await?;
    let applied: Value = output::merged(&unapplied, &json!({ "applied": true }));
    context.print(&applied, |_| "\nApplied.".to_owned())
}
