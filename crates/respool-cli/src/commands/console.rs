//! `respool console`.

use std::net::SocketAddr;

use crate::choices::Tolerance;
use crate::console::{self, Databases, Settings};
use crate::context::Context;
use crate::fault::Result;
use crate::interrupt;

/// Serve a web page that shows streams and groups, and previews and applies moves
///
/// It prints the URL to open, which holds a token. Set RESPOOL_CONSOLE_TOKEN for one that
/// outlasts a restart. With --standby-url it shows the failover drill too.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool console --read-only")]
pub(crate) struct Args {
    /// The address and the port; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7477")]
    listen: SocketAddr,
    /// Show and preview, and refuse every change
    #[arg(long)]
    read_only: bool,
    /// A name by which it is reached, besides localhost and IP addresses
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    #[command(flatten, next_help_heading = "Findings")]
    tolerance: Tolerance,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let Self { listen, read_only, allow_host, tolerance } = self;
        let bound =
            console::bind(Settings { listen, read_only, hosts: allow_host, tolerance }).await?;
        let standby = context.standby_url().map(|url| (context.builder(), url.to_owned()));
        let databases = Databases { client: context.client().await?, standby };
        bound.serve(context, databases, interrupt::signalled()?).await
    }
}
