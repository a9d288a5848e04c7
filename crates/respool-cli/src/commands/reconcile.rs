//! `respool reconcile`.

use std::fmt::Write;

use respool::{Client, ListedMessage, Printable, Reconcile, ReconcileList, Reconciliation};
use serde::Serialize;
use serde_json::json;

use crate::choices::Patience;
use crate::context::{Context, DryRun};
use crate::fault::Result;
use crate::output::{self, MessageJson, merged};
use crate::values::choice;
use crate::views::reconcile::render;

const KEYS_SHOWN: usize = 20;

/// After a failover: fence the old primary, and count what was repeated, missed and stranded
///
/// Run it against the new primary. Without --primary it gives the bounds.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  respool reconcile --url postgres://standby/shop --primary postgres://primary/shop --recover"
)]
pub(crate) struct Args {
    /// The streams to reconcile [default: all that have failed over]
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// The old primary. It is fenced even with --dry-run, or no figure would hold
    #[arg(long, value_name = "URL")]
    primary: Option<String>,
    /// Append the stranded messages, and deliver the suppressed ones with effects on
    #[arg(long)]
    recover: bool,
    /// Print the messages behind one figure, as JSON Lines
    #[arg(long, value_name = "LIST", conflicts_with = "recover",
          value_parser = choice::<ReconcileList>(&["stranded", "repeated", "missed", "suppressed"]),
          requires_if("stranded", "primary"))]
    export: Option<ReconcileList>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Serialize)]
struct ListedJson<'a> {
    stream: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(flatten)]
    message: MessageJson<'a>,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let new = context.named_database().await?;
        let old: Option<Client> = match &self.primary {
            Some(url) => Some(context.other_database(url).await?),
            None => None,
        };
        let reconcile = || match new.reconcile(old.as_ref()) {
            all if self.streams.is_empty() => all,
            all => all.streams(&self.streams),
        };
        let found = reconcile().await?;
        match self.export {
            Some(list) => found.export(list, print_listed).await,
            None if self.recover => recover(context, &self, found, reconcile()).await,
            None => context.print(found.report(), render),
        }
    }
}

fn print_listed(ListedMessage { stream, group, message, .. }: ListedMessage<'_>) -> Result {
    Ok(output::json_line(&ListedJson { stream, group, message: MessageJson::new(&message) })?)
}

async fn recover(
    context: &Context,
    Args { patience, dry_run, .. }: &Args,
    found: Reconciliation,
    again: Reconcile,
) -> Result {
    let (report, overtaken) = (found.report(), found.overtaken_keys().await?);
    let stranded = report.unrecovered.unwrap_or_default();
    let suppressed: u64 = report.groups.iter().map(|group| group.suppressed).sum();
    let unapplied = merged(report, &json!({ "applied": false, "overtaken_keys": overtaken }));
    if stranded + suppressed == 0 {
        return context
            .print(&unapplied, |_| format!("{}\n\nNothing is left to recover.", render(report)));
    }

    let mut plan = format!(
        "{}\n\nPlan: append {stranded} stranded messages, and deliver {suppressed} with effects on",
        render(report)
    );
    if report.stranded.is_none() {
        plan += "\nNote: without the old primary, effects that did happen there will happen again.";
    }
    for (stream, keys) in overtaken.iter().filter(|(_, keys)| !keys.is_empty()) {
        let shown = keys[..keys.len().min(KEYS_SHOWN)].join(", ");
        let more = if keys.len() > KEYS_SHOWN { ", and more; see --json" } else { "" };
        let count = keys.len();
        write!(
            plan,
            "\nNote on {stream}: {count} keys have newer messages already: {}{more}",
            Printable(&shown)
        )
        .ok();
    }
    if !context.approve(dry_run, plan, &unapplied)? {
        return Ok(());
    }
    let recover = found.recover().wait(patience.wait).on_step(output::step);
    let recovered = if patience.fence { recover.fence() } else { recover }.await?;
    let after = again.await?;
    let result = json!({ "applied": true, "overtaken_keys": overtaken, "recovery": recovered });
    context.print(&merged(after.report(), &result), |_| {
        format!(
            "\nAppended {}, dropped {} duplicates, and delivered {} with effects on.\n\n{}",
            recovered.appended,
            recovered.duplicates,
            recovered.redelivered,
            render(after.report()),
        )
    })
}
