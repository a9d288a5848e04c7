//! `respool failover`.

use std::time::Duration;

use respool::{Client, Failover};
use serde_json::json;
use tokio::time::timeout;

use crate::choices::Patience;
use crate::context::{Context, DryRun};
use crate::fault::Result;
use crate::output::{self, merged};
use crate::views::failover::render;

/// How long the database at --standby-url has to answer. It may be the one that is lost.
const OTHER_ANSWERS_WITHIN: Duration = Duration::from_secs(3);

/// Make this standby the primary, and place every group
///
/// Run it against the standby. With --dry-run it is the drill. Running it again finishes an
/// interrupted failover, and otherwise changes nothing.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool failover --url postgres://standby/shop --dry-run")]
pub(crate) struct Args {
    /// The streams to take over [default: all]
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// Leave this stream out
    #[arg(long, value_name = "STREAM", value_delimiter = ',')]
    except: Vec<String>,
    /// The primary still runs: hand over with no repeat and no gap. Without a URL, it reads RESPOOL_PRIMARY_URL
    #[arg(long, value_name = "URL", conflicts_with_all = ["promoted", "restored", "lossless"])]
    #[arg(num_args = 0..=1, default_missing_value = crate::values::PRIMARY_VARIABLE, value_parser = crate::values::primary_url)]
    primary: Option<String>,
    /// This database is PostgreSQL's own replica, and has been promoted
    #[arg(long)]
    promoted: bool,
    /// This database has been restored from a backup, or recovered to an earlier time
    #[arg(long, conflicts_with = "promoted")]
    restored: bool,
    /// Nothing was lost: every group goes on from its own place, with its effects
    #[arg(long)]
    lossless: bool,
    /// Go on where the standby no longer holds what a group has not read
    #[arg(long)]
    accept_gap: bool,
    /// Go on though the primary still answers, or though nothing shows a promotion or a restore
    #[arg(long, conflicts_with = "primary")]
    force: bool,
    /// Call an interrupted planned failover off, so that the primary takes producers again
    #[arg(long, requires = "primary", conflicts_with_all = ["dry_run", "except"])]
    abort: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    dry_run: DryRun,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let standby = context.named_database().await?;
        let failover = match &self.primary {
            Some(url) => standby.planned_failover(&context.other_database(url).await?),
            None if self.promoted || self.restored => standby.replica_failover(),
            None => with_both_urls(context).await.unwrap_or(standby).failover(),
        };
        let failover =
            if self.streams.is_empty() { failover } else { failover.streams(self.streams) };
        if self.abort {
            return call_off(context, failover).await;
        }
        let failover = if self.force { failover.force() } else { failover };
        let failover = failover.except(self.except);
        let failover = if self.lossless { failover.lossless() } else { failover };
        let plan = if self.accept_gap { failover.accept_gap() } else { failover }.await?;

        let unapplied = merged(plan.preview(), &json!({ "refusal": plan.refusal() }));
        if let Some(refusal) = plan.refusal() {
            context.print(&unapplied, |_| render(plan.preview())).ok();
            return Err(refusal.clone().into());
        }
        if plan.preview().streams.is_empty() {
            return context.print(&unapplied, |_| "Nothing is left to fail over.".to_owned());
        }
        if !context.approve(&self.dry_run, render(plan.preview()), &unapplied)? {
            return Ok(());
        }
        let apply = plan.apply().wait(self.patience.wait()).on_step(output::step);
        let report = if self.patience.fence { apply.fence() } else { apply }.await?;
        context.print(&report, |report| format!("\n{}", render(report)))
    }
}

/// A client that can look for the primary at --standby-url, unless that would hold the failover up.
async fn with_both_urls(context: &Context) -> Option<Client> {
    context.standby_url()?;
    timeout(OTHER_ANSWERS_WITHIN, context.client()).await.ok()?.ok()
}

async fn call_off(context: &Context, failover: Failover) -> Result {
    let opened = failover.abort().await?;
    context.print(&json!({ "applied": !opened.is_empty(), "streams": opened }), |_| {
        match &opened[..] {
            [] => "No stream was sealed.".to_owned(),
            names => format!("The primary takes producers again for {}.", names.join(", ")),
        }
    })
}
