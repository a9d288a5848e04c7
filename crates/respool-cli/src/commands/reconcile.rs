//! `respool reconcile`.

use std::fmt::Write;

use respool::{
    Client, GroupReconciled, List, Listed, Printable, Reconcile, ReconcileReport, Reconciliation,
};
use serde::Serialize;
use serde_json::json;

use crate::context::{Context, DryRun};
use crate::fault::Result;
use crate::output::{self, MessageJson, merged, table};
use crate::values::choice;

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
          value_parser = choice::<List>(&["stranded", "repeated", "missed", "suppressed"]),
          requires_if("stranded", "primary"))]
    export: Option<List>,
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
        let reconcile = || new.reconcile(old.as_ref()).streams(&self.streams);
        let found = reconcile().await?;
        match self.export {
            Some(list) => found.export(list, print_listed).await,
            None if self.recover => recover(context, &self.dry_run, found, reconcile()).await,
            None => context.print(found.report(), render),
        }
    }
}

fn print_listed(Listed { stream, group, message, .. }: Listed<'_>) -> Result {
    output::json_line(&ListedJson { stream, group, message: MessageJson::new(&message) })
}

async fn recover(
    context: &Context,
    dry_run: &DryRun,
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
    let recovered = found.recover().await?;
    let after = again.await?;
    let result = json!({ "applied": true, "overtaken_keys": overtaken, "recovered": recovered });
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

pub(super) fn render(report: &ReconcileReport) -> String {
    let known =
        |count: Option<u64>| count.map_or_else(|| "unknown".to_owned(), |count| count.to_string());
    let streams = report.streams.iter().map(|stream| {
        let last_copy = output::or_dash(stream.fork.copied_at);
        let fork = format!("id:{}", stream.fork.fork_id);
        [stream.stream.clone(), fork, last_copy, known(stream.stranded), known(stream.unrecovered)]
    });
    let group = |group: &GroupReconciled| {
        [
            group.stream.clone(),
            group.group.clone(),
            group.repeated.to_string(),
            group.missed.to_string(),
            output::bounds(group.uncertain),
            group.suppressed.to_string(),
        ]
    };
    format!(
        "Reconciling {}\n\n{}\n\n{}",
        report.database,
        table(["STREAM", "FORK", "LAST COPY", "STRANDED", "UNRECOVERED"], streams),
        table(
            ["STREAM", "GROUP", "REPEATED", "MISSED", "UNCERTAIN", "SUPPRESSED"],
            report.groups.iter().map(group)
        ),
    )
}
