//! `respool delayed`.

use jiff::Timestamp;
use respool::{DelayedMessage, DelayedMessages, Raw, Stream};
use serde::Serialize;
use serde_json::json;

use crate::context::{Context, DryRun};
use crate::fault::Result;
use crate::output::{self, ContentJson, merged, or_dash, table};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List delayed messages, the next to be due first
    #[command(after_help = "Example:\n  respool delayed list reminders --key c-17")]
    List(Selection),
    /// Cancel delayed messages, so that they never arrive
    #[command(
        after_help = "Example:\n  respool delayed cancel reminders --idempotency-key cart-81"
    )]
    Cancel {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// The stream's name
    stream: String,
    /// Only those with this key [default: all]
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Only the one with this idempotency key
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

#[derive(Serialize)]
struct DelayedJson<'a> {
    deliver_at: Timestamp,
    produced_at: Timestamp,
    #[serde(flatten)]
    content: ContentJson<'a>,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        match self {
            Self::List(selection) => list(context, &selection).await,
            Self::Cancel { selection, dry_run } => cancel(context, &selection, &dry_run).await,
        }
    }
}

impl Selection {
    fn of(&self, stream: &Stream<Raw>) -> DelayedMessages {
        let delayed = self.key.iter().fold(stream.delayed(), DelayedMessages::key);
        self.idempotency_key.iter().fold(delayed, DelayedMessages::idempotency_key)
    }
}

/// Prints a page at a time, so that any number fits in memory.
async fn list(context: &Context, selection: &Selection) -> Result {
    let delayed = selection.of(&context.stream(&selection.stream).await?);
    let mut page = delayed.page(None).await?;
    let (mut array, mut count) = (output::JsonArray::default(), 0);
    while let Some(last) = page.last() {
        if context.json {
            page.iter().try_for_each(|message| array.add(&as_json(message)))?;
        } else {
            let header = ["DUE", "PRODUCED", "KEY", "IDEMPOTENCY KEY", "SUBJECT"];
            output::line(table(header, page.iter().map(row)))?;
        }
        count += page.len();
        page = delayed.page(Some(last)).await?;
    }
    if context.json {
        array.end()?;
    } else {
        output::note(format_args!("{count} in all."));
    }
    Ok(())
}

fn as_json(
    DelayedMessage { deliver_at, produced_at, content, .. }: &DelayedMessage,
) -> DelayedJson<'_> {
    DelayedJson {
        deliver_at: *deliver_at,
        produced_at: *produced_at,
        content: ContentJson::new(content),
    }
}

fn row(DelayedMessage { deliver_at, produced_at, content, .. }: &DelayedMessage) -> [String; 5] {
    [
        format!("{deliver_at:.0}"),
        format!("{produced_at:.0}"),
        or_dash(content.key.as_ref()),
        or_dash(content.idempotency_key.as_ref()),
        or_dash(content.subject.as_ref()),
    ]
}

async fn cancel(context: &Context, selection: &Selection, dry_run: &DryRun) -> Result {
    let stream = context.stream(&selection.stream).await?;
    let (delayed, database) = (selection.of(&stream), stream.database());
    let preview = delayed.count().await?;
    let result = |applied, count| {
        merged(&preview, &json!({ "applied": applied, "count": count, "database": database }))
    };
    let Some(newest) = preview.newest else {
        return context.print(&result(false, 0), |_| "No such message is waiting.".to_owned());
    };
    let plan = format!(
        "Plan: cancel {} of the delayed messages of stream {}, due from {} to {}, in {database}",
        preview.count,
        selection.stream,
        or_dash(preview.first_due),
        or_dash(preview.last_due),
    );
    if !context.approve(dry_run, plan, &result(false, preview.count))? {
        return Ok(());
    }
    let count = delayed.produced_until(newest).cancel().await?;
    context.print(&result(true, count), |_| format!("Cancelled {count}."))
}
