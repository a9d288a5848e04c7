//! `respool mirror`.

use std::time::Duration;

use respool::Mirrored;
use serde_json::json;

use crate::context::Context;
use crate::fault::Result;
use crate::output::{self, table};
use crate::{interrupt, values};

/// Copy streams, with their groups' places, to a standby database
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  respool mirror --url postgres://primary/shop --to postgres://standby/shop"
)]
pub(crate) struct Args {
    /// The streams to copy [default: all, future ones too]
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// The standby
    #[arg(long, value_name = "URL", env = "RESPOOL_MIRROR_URL", hide_env_values = true)]
    to: String,
    /// End once the standby has all that there is now
    #[arg(long)]
    once: bool,
    /// How often groups' places are copied
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::duration)]
    every: Duration,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let (primary, standby) =
            (context.named_database().await?, context.other_database(&self.to).await?);
        let mirror = primary.mirror(&standby).every(self.every);
        let mirror = if self.streams.is_empty() { mirror } else { mirror.streams(self.streams) };
        let mirror = if self.once {
            mirror.once()
        } else {
            output::note(format_args!(
                "Mirroring {} to {}, until Ctrl-C.",
                primary.database(),
                standby.database()
            ));
            mirror.until(interrupt::signalled()?)
        };
        let streams = mirror.await?;
        let copied: u64 = streams.iter().map(|stream| stream.copied).sum();
        let row = |done: &Mirrored| {
            let head = done
                .head
                .map_or_else(|| "passed over: no primary here".to_owned(), |id| id.to_string());
            [done.stream.clone(), done.copied.to_string(), head]
        };
        context.print(&json!({ "copied": copied, "streams": streams }), |_| {
            table(["STREAM", "COPIED", "HEAD"], streams.iter().map(row))
        })
    }
}
