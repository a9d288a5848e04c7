//! `respool erase`.

use std::collections::BTreeMap;
use std::time::Duration;

use respool::{ApplyErasure, Erased, Erasure, Raw, Stream};
use serde_json::{Value, json};

use crate::context::{Context, DryRun};
use crate::fault::Result;
use crate::output::{self, merged};
use crate::values;
use crate::views::erasure::{OUT_OF_REACH, counts, history};

/// Remove every message with a key, and the key itself, for good
///
/// It reaches the log, delayed messages, dead letters, the other stream of a cut-over and, through
/// their mirrors, the standbys. Ids and positions stay valid.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool erase orders --key c-17 --reason 'request 4711'")]
pub(crate) struct Args {
    /// The stream's name
    stream: String,
    /// The key to erase
    #[arg(long, value_name = "KEY", required_unless_present = "history")]
    key: Option<String>,
    /// Why, for the record; it is kept, so leave the key out
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// How long to wait for the standbys
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    wait: Duration,
    /// List the stream's latest 1,000 erasures instead
    #[arg(long, conflicts_with_all = ["key", "reason", "wait", "dry_run"])]
    history: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let stream = context.stream(&self.stream).await?;
        let Some(key) = &self.key else {
            return context.print(&stream.erasures(1000).await?, |records| history(records));
        };
        let plan = stream.erase(key).await?;
        let text = format!(
            "Plan: erase this key from {}, for good\n{}\nNote: {OUT_OF_REACH}",
            stream.database(),
            counts(plan.preview())
        );
        if !context.approve(&self.dry_run, text, &as_json(&stream, plan.preview(), &[]))? {
            return Ok(());
        }
        let apply = self.reason.as_deref().into_iter().fold(plan.apply(), ApplyErasure::reason);
        let records = apply.wait(self.wait).await?;
        let erased = records.iter().map(|one| (one.stream.clone(), one.counts.clone())).collect();
        for record in &records {
            for standby in &record.awaited_standbys {
                output::note(format_args!(
                    "The standby {} still holds the key in stream {}, until its mirror runs.",
                    respool::Printable(standby),
                    record.stream
                ));
            }
        }
        context.print(&as_json(&stream, &erased, &records), |_| {
            format!("\nErased.\n{}", counts(&erased))
        })
    }
}

/// The counts of the stream that was named, and beside them those of all.
fn as_json(stream: &Stream<Raw>, erased: &BTreeMap<String, Erased>, records: &[Erasure]) -> Value {
    let more = json!({
        "applied": !records.is_empty(), "database": stream.database(), "stream": stream.name(),
        "streams": erased, "records": records,
    });
    merged(&erased.get(stream.name()).cloned().unwrap_or_default(), &more)
}
