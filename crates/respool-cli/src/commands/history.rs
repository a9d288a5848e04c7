//! `respool history`.

use respool::{Impact, Move};

use crate::context::{Context, GroupArgs};
use crate::fault::Result;
use crate::output::{or_dash, table};

/// List a group's moves and gaps, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool history orders indexer")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupArgs,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max: u32,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let moves = context.group(&self.name).await?.history(self.max).await?;
        let header =
            ["MOVE", "KIND", "TIME", "IDS", "REPEATED", "SKIP", "RECOVERED", "BY", "REASON"];
        context.print(&moves, |moves| table(header, moves.iter().map(row)))
    }
}

pub(crate) fn kind(record: &Move) -> String {
    record.undoes.map_or_else(|| record.kind.to_string(), |undone| format!("undo of {undone}"))
}

pub(crate) fn ids(impact: &Impact) -> String {
    or_dash(impact.first_id.zip(impact.last_id).map(|(first, last)| format!("{first} to {last}")))
}

fn row(record: &Move) -> [String; 9] {
    let impact = &record.impact;
    [
        record.id.to_string(),
        kind(record),
        format!("{:.0}", record.time),
        ids(impact),
        format!("{} of {}", record.repeated, impact.repeat),
        impact.skip.to_string(),
        impact.recovered.to_string(),
        record.actor.clone(),
        or_dash(record.reason.as_ref()),
    ]
}
