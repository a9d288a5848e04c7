//! `respool migrate`.

use serde_json::json;

use crate::context::Context;
use crate::fault::Result;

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
        let version = context.migrate(&context.url().await?).await?;
        context.print(&json!({ "version": version }), |_| {
            format!("The schema is at version {version}.")
        })
    }
}
