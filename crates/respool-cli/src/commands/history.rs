//! `respool history`.

use respool::Move;

use crate::context::{Context, GroupArgs};
use crate::fault::{Fault, Result};
use crate::kafka::OnKafka;
use crate::output::{or_dash, table};
use crate::views::moves::{ids, kind, remarks};

/// List a group's moves and gaps, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool history orders indexer")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupArgs,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max: u32,
    #[command(flatten)]
    kafka: OnKafka,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let moves = match &self.kafka.brokers {
            Some(brokers) => {
                let group = super::kafka::groups::named(context, brokers, &self.name).await?;
                group.history(self.max).await.map_err(|error| Fault::from(error).about_kafka())?
            }
            None => context.group(&self.name).await?.history(self.max).await?,
        };
        let header = [
            "MOVE",
            "KIND",
            "TIME",
            "IDS",
            "REPEATED",
            "SKIP",
            "CANCELLED",
            "RECOVERED",
            "WHAT",
            "BY",
            "REASON",
        ];
        context.print(&moves, |moves| table(header, moves.iter().map(row)))
    }
}

fn row(record: &Move) -> [String; 11] {
    let impact = &record.impact;
    [
        record.id.to_string(),
        kind(record),
        format!("{:.0}", record.time),
        ids(impact),
        format!("{} of {}", record.repeated, impact.repeat),
        impact.skip.to_string(),
        impact.cancelled.to_string(),
        impact.recovered.to_string(),
        or_dash(Some(remarks(impact).join("; ")).filter(|text| !text.is_empty())),
        record.actor.clone(),
        or_dash(record.reason.as_ref()),
    ]
}
