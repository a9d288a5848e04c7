//! `respool effects`.

use jiff::Timestamp;
use respool::{HeldMessage, HeldMessages, MessageId};
use serde::Serialize;
use serde_json::json;

use crate::choices::Patience;
use crate::context::{Context, DryRun, GroupArgs};
use crate::fault::Result;
use crate::output::{self, JsonArray, MessageJson, merged, or_dash, table};
use crate::views::held::Decision;

const PAYLOAD_CHARS_IN_LIST: usize = 60;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List held messages; --json gives them whole
    #[command(after_help = "Example:\n  respool effects list orders mailer")]
    List(Selection),
    /// Deliver held messages again with effects on, since those did not happen
    #[command(after_help = "Example:\n  respool effects release orders mailer 101 102")]
    Release(Resolve),
    /// Count the effects of held messages as done
    #[command(after_help = "Example:\n  respool effects dismiss orders mailer --reason 'all sent'")]
    Dismiss(Resolve),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    #[command(flatten)]
    name: GroupArgs,
    /// Only these ids [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<u64>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Resolve {
    #[command(flatten)]
    selection: Selection,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Serialize)]
struct HeldJson<'a> {
    #[serde(flatten)]
    message: MessageJson<'a>,
    held_at: Timestamp,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        match self {
            Self::List(selection) => list(context, selection.open(context).await?).await,
            Self::Release(resolve) => resolve.run(context, Decision::Release).await,
            Self::Dismiss(resolve) => resolve.run(context, Decision::Dismiss).await,
        }
    }
}

impl Selection {
    async fn open(&self, context: &Context) -> Result<HeldMessages> {
        let all = context.group(&self.name).await?.held();
        let ids = self.ids.iter().copied().map(MessageId::new);
        Ok(if self.ids.is_empty() { all } else { all.ids(ids) })
    }
}

/// Prints a page at a time, so that any number fits in memory.
async fn list(context: &Context, held: HeldMessages) -> Result {
    let (mut page, mut array, mut count) = (held.page(None).await?, JsonArray::default(), 0);
    while let Some(last) = page.last() {
        if context.json {
            for HeldMessage { message, held_at, .. } in &page {
                array.add(&HeldJson { message: MessageJson::new(message), held_at: *held_at })?;
            }
        } else {
            output::line(table(
                ["ID", "KEY", "PRODUCED", "HELD", "PAYLOAD"],
                page.iter().map(row),
            ))?;
        }
        count += page.len();
        page = held.page(Some(last.message.id())).await?;
    }
    if context.json {
        array.end()?;
    } else {
        output::note(format_args!("{count} held messages."));
    }
    Ok(())
}

fn row(HeldMessage { message, held_at, .. }: &HeldMessage) -> [String; 5] {
    [
        message.id().to_string(),
        or_dash(message.key()),
        format!("{:.0}", message.time()),
        format!("{held_at:.0}"),
        String::from_utf8_lossy(message).chars().take(PAYLOAD_CHARS_IN_LIST).collect(),
    ]
}

impl Resolve {
    async fn run(self, context: &Context, decision: Decision) -> Result {
        let Selection { name, ids } = &self.selection;
        let plan = decision.plan(self.selection.open(context).await?).await?;
        let preview = plan.preview().clone();
        let database = context.client().await?.stream::<respool::Raw>(&name.stream).database();
        let result = |applied, count| {
            merged(&preview, &json!({ "applied": applied, "count": count, "database": database }))
        };
        let verb = decision.verb().to_lowercase();
        if preview.count == 0 {
            let among = if ids.is_empty() { "" } else { " among the given ids" };
            let nothing = format!("There are no held messages to {verb}{among}.");
            return context.print(&result(false, 0), |_| nothing);
        }
        let mut text = format!(
            "Plan: {verb} {} held messages (ids {} to {}) of group {} of stream {}, in {database}\n{}",
            preview.count,
            or_dash(preview.first_id),
            or_dash(preview.last_id),
            name.group,
            name.stream,
            decision.consequence(&preview),
        );
        if ids.len() as u64 > preview.count {
            text += "\nNote: some of the given ids are not held, and are left alone.";
        }
        if !context.approve(&self.dry_run, text, &result(false, preview.count))? {
            return Ok(());
        }
        let mut apply = plan.apply().wait(self.patience.wait()).on_step(output::step);
        if let Some(reason) = &self.reason {
            apply = apply.reason(reason);
        }
        let count = if self.patience.fence { apply.fence() } else { apply }.await?;
        context
            .print(&result(true, count), |_| format!("{} {count} held messages.", decision.past()))
    }
}
