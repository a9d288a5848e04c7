//! `respool embedded`.

use respool::Printable;
use respool_embedded::Server;
use serde_json::json;

use crate::context::Context;
use crate::fault::Result;
use crate::output::Fields;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Say whether it is running
    #[command(after_help = "Example:\n  respool embedded status")]
    Status,
    /// Print its URL, starting it if need be
    #[command(after_help = "Example:\n  psql \"$(respool embedded url)\"")]
    Url,
    /// Shut it down cleanly; the data stays
    #[command(after_help = "Example:\n  respool embedded stop")]
    Stop,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        let folder = context.data_dir()?;
        let shown = folder.to_string_lossy();
        match self {
            Self::Url => {
                let url = context.start_embedded().await?.url();
                context.print(&json!({ "url": url }), |_| url.clone())
            }
            Self::Status => {
                let server = Server::running_in(&folder)?;
                let (version, pid) =
                    (server.as_ref().map(Server::version), server.as_ref().and_then(Server::pid));
                let url = server.as_ref().map(Server::url);
                let status = json!({
                    "running": server.is_some(), "data_dir": shown, "version": version, "pid": pid, "url": url,
                });
                let fields = Fields::default()
                    .with("state", if server.is_some() { "running" } else { "stopped" })
                    .with("folder", &shown)
                    .with_each("version", version)
                    .with_each("process", pid)
                    .with_each("url", url);
                context.print(&status, |_| fields.to_string())
            }
            Self::Stop => {
                let stopped =
                    Server::running_in(&folder)?.map(|server| server.stop()).transpose()?.is_some();
                let state = if stopped { "has stopped" } else { "was not running" };
                context.print(&json!({ "stopped": stopped }), |_| {
                    format!("The embedded PostgreSQL in {} {state}.", Printable(&shown))
                })
            }
        }
    }
}
