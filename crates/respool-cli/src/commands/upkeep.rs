//! `respool upkeep`.

use std::net::SocketAddr;
use std::time::Duration;

use respool::ClientBuilder;

use crate::choices::Tolerance;
use crate::context::Context;
use crate::fault::Result;
use crate::output::{self, Fields};
use crate::{interrupt, monitor, values};

/// Drain inboxes, apply retention and merge history. Running clients do this too
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool upkeep --once")]
pub(crate) struct Args {
    /// Make one full pass and end
    #[arg(long)]
    once: bool,
    /// The time between passes
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration)]
    every: Duration,
    /// Serve /metrics and /health here, as in 127.0.0.1:9187
    #[arg(long, value_name = "ADDRESS", conflicts_with = "once")]
    listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = "Findings, with --listen")]
    tolerance: Tolerance,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let listener = match self.listen {
            Some(address) => Some(monitor::bind(address).await?),
            None => None,
        };
        let every = (!self.once).then_some(self.every);
        let builder =
            context.standby_url().into_iter().fold(context.builder(), ClientBuilder::standby);
        let client = builder.upkeep_every(every).connect(&context.url().await?).await?;
        let report = client.upkeep().await?;
        context.print(&report, |report| {
            Fields::default()
                .with("messages expired", report.expired)
                .with("messages erased", report.erased)
                .with("messages compacted", report.compacted)
                .with("chunks repacked", report.chunks_repacked)
                .with("history rows merged", report.history_merged)
                .with_each("problem", &report.problems)
                .to_string()
        })?;
        if self.once {
            return report
                .problems
                .into_iter()
                .next()
                .map_or(Ok(()), |problem| Err(problem.into()));
        }
        let signalled = interrupt::signalled()?;
        output::note(format_args!(
            "Going on every {}, until Ctrl-C.",
            output::duration(self.every)
        ));
        let Some(listener) = listener else {
            signalled.await;
            return Ok(());
        };
        output::note(format_args!(
            "Serving http://{}/metrics and /health.",
            listener.local_addr()?
        ));
        let serving = axum::serve(listener, monitor::router(self.tolerance.over(client.checkup())));
        tokio::select! {
            () = signalled => Ok(()),
            ended = serving => Ok(ended?),
        }
    }
}
