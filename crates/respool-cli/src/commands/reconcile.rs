//! `respool reconcile`.

use std::fmt::Write;

use respool::{Client, Code, ListedMessage, Printable, Reconcile, ReconcileList, Reconciliation};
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
/// Run it against the new primary. Without --primary, what only the old one knows is unknown.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  respool reconcile --url postgres://standby/shop --primary postgres://primary/shop --recover"
)]
pub(crate) struct Args {
    /// The streams to reconcile [default: all that have failed over]
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// The old primary. It is fenced even with --dry-run, or no figure would hold. Without a URL, it reads RESPOOL_PRIMARY_URL
    #[arg(long, value_name = "URL")]
    #[arg(num_args = 0..=1, default_missing_value = crate::values::PRIMARY_VARIABLE, value_parser = crate::values::primary_url)]
    primary: Option<String>,
    /// Append the stranded messages, and give their effects to those that the old primary never ran
    #[arg(long)]
    recover: bool,
    /// Also release what a missing old primary may have run, and what transactional groups hold
    #[arg(long, requires = "recover")]
    allow_effects: bool,
    /// Stop waiting for an old primary that is gone for good
    #[arg(long, conflicts_with_all = ["recover", "export"])]
    accept_loss: bool,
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
        let reconcile = |old| match new.reconcile(old) {
            all if self.streams.is_empty() => all,
            all => all.streams(&self.streams),
        };
        let found = reconcile(old.as_ref()).await?;
        match self.export {
            Some(list) => found.export(list, print_listed).await,
            None if self.recover => {
                recover(context, &self, found, [reconcile(old.as_ref()), reconcile(None)]).await
            }
            None if self.accept_loss => accept_loss(context, &self.dry_run, found).await,
            None => context.print(found.report(), render),
        }
    }
}

fn print_listed(ListedMessage { stream, group, message, .. }: ListedMessage<'_>) -> Result {
    Ok(output::json_line(&ListedJson { stream, group, message: MessageJson::new(&message) })?)
}

async fn accept_loss(context: &Context, dry_run: &DryRun, found: Reconciliation) -> Result {
    let report = found.report().clone();
    let open = report.streams.iter().filter(|fork| !fork.is_over && !fork.old_primary_reached);
    let open: Vec<_> =
        open.map(|fork| format!("{} (term {})", fork.stream, fork.fork.term)).collect();
    let result = |applied| merged(&report, &json!({ "applied": applied }));
    if open.is_empty() {
        return context.print(&result(false), |_| "No old primary is awaited.".to_owned());
    }
    let plan = format!(
        "{}\n\nPlan: stop waiting for the old primary of {}\n\
         What it has stranded counts as lost. Held messages stay, for `respool effects`.",
        render(&report),
        open.join(", "),
    );
    if !context.approve(dry_run, plan, &result(false))? {
        return Ok(());
    }
    found.accept_loss().await?;
    context.print(&result(true), |_| "The loss is on record.".to_owned())
}

async fn recover(
    context: &Context,
    Args { patience, dry_run, allow_effects, .. }: &Args,
    found: Reconciliation,
    [again, alone]: [Reconcile; 2],
) -> Result {
    let (report, overtaken) = (found.report(), found.overtaken_keys().await?);
    let at_hand = || report.streams.iter().filter(|fork| fork.old_primary_reached);
    let released = report.suppressed(|group| *allow_effects || !group.transactional);
    let refusal = found.refusal().filter(|_| !allow_effects);
    let unapplied = merged(
        report,
        &json!({ "applied": false, "overtaken_keys": overtaken, "refusal": refusal }),
    );
    if let Some(refusal) = refusal {
        context.print(&unapplied, |_| render(report)).ok();
        return Err(refusal.into());
    }
    if released == 0 && at_hand().all(|fork| fork.is_over) {
        return context
            .print(&unapplied, |_| format!("{}\n\nNothing is left to recover.", render(report)));
    }

    let stranded =
        report.unrecovered.unwrap_or(at_hand().filter_map(|fork| fork.unrecovered).sum());
    let mut plan = format!(
        "{}\n\nPlan: append up to {stranded} stranded messages, and deliver up to {released} with effects on",
        render(report)
    );
    if *allow_effects && report.groups.iter().any(|group| !group.is_complete) {
        plan += "\nNote: without the old primary, effects that did happen there will happen again.";
    }
    if report.suppressed(|group| group.transactional) > 0 {
        plan += match allow_effects {
            true => {
                "\nNote: a group that commits in its own transactions must check `effect_only` \
                     or `repeat`, or it writes its rows again."
            }
            false => {
                "\nNote: what a group that commits in its own transactions holds stays held. \
                      See `respool effects release`."
            }
        };
    }
    for (stream, keys) in overtaken.iter().filter(|(_, keys)| !keys.is_empty()) {
        let shown = keys[..keys.len().min(KEYS_SHOWN)].join(", ");
        let more = if keys.len() > KEYS_SHOWN { ", and more; see --json" } else { "" };
        let count = keys.len();
        write!(
            plan,
            "\nNote on {stream}: {count} keys have newer messages already: {}{more}. Their stranded \
             messages come after those, or are dropped if the stream is compacted.",
            Printable(&shown)
        )
        .ok();
    }
    if !context.approve(dry_run, plan, &unapplied)? {
        return Ok(());
    }
    let recover = found.recover().wait(patience.wait()).on_step(output::step);
    let recover = if *allow_effects { recover.allow_effects() } else { recover };
    let recovered = if patience.fence { recover.fence() } else { recover }.await?;
    let after = match again.await {
        // The forks that are left have other old primaries.
        Err(error) if error.code() == Code::CopiesConflict => alone.await?,
        after => after?,
    };
    let result = json!({ "applied": true, "overtaken_keys": overtaken, "recovery": recovered });
    context.print(&merged(after.report(), &result), |_| {
        let delayed = match recovered.delayed {
            0 => String::new(),
            count => format!(" {count} delayed messages or schedules wait here now."),
        };
        let superseded = match recovered.superseded {
            0 => String::new(),
            count => format!(" and {count} superseded values"),
        };
        let gone = match recovered.gone {
            0 => String::new(),
            count => format!(" {count} had been erased or compacted."),
        };
        format!(
            "\nAppended {}, dropped {} duplicates{superseded}, and delivered {} with effects on.{gone}{delayed}\n\n{}",
            recovered.appended,
            recovered.duplicates,
            recovered.redelivered,
            render(after.report()),
        )
    })
}
