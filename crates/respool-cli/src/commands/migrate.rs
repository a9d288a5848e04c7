//! `respool migrate`.

use std::sync::OnceLock;

use serde_json::json;

use crate::context::Context;
use crate::fault::Result;
use crate::progress::progress_bar;

/// Install the schema, or bring it up to date
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool migrate --print > respool.sql")]
pub(crate) struct Args {
    /// Print the SQL, and connect to nothing
    #[arg(long)]
    print: bool,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        if self.print {
            let sql = context.builder().migration_sql()?;
            return context.print(&json!({ "sql": sql }), |_| sql.clone());
        }
        let bar = OnceLock::new();
        let show =
            |moved, total| bar.get_or_init(|| progress_bar("moving", total)).set_position(moved);
        let version = context.builder().migrate_with_progress(&context.url()?, show).await?;
        bar.get().inspect(|bar| bar.finish_and_clear());
        context.print(&json!({ "version": version }), |_| {
            format!("The schema is at version {version}.")
        })
    }
}
