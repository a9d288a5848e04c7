//! `respool explain`.

use respool::Code;
use serde::Serialize;

use crate::context::Context;
use crate::fault::{self, Exit, Fault, Result};
use crate::output::table;

/// Say what an error code means, or list them all
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool explain plan_stale")]
pub(crate) struct Args {
    /// The code, as in `error[plan_stale]`
    code: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    code: &'static str,
    exit_code: u8,
    meaning: &'static str,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result {
        let of_library =
            Code::ALL.iter().map(|code| (code.as_str(), Exit::of(code.kind()), code.meaning()));
        let own = fault::OWN_CODES.iter().map(|code| (code.name, code.exit, code.meaning));
        let mut entries = of_library.chain(own).map(|(code, exit, meaning)| Entry {
            code,
            exit_code: exit as u8,
            meaning,
        });
        let Some(wanted) = self.code else {
            return context.print(&entries.collect::<Vec<_>>(), |entries| {
                let row =
                    |e: &Entry| [e.code.to_owned(), e.exit_code.to_string(), e.meaning.to_owned()];
                table(["CODE", "EXIT", "MEANING"], entries.iter().map(row))
            });
        };
        let entry = entries.find(|entry| entry.code == wanted).ok_or_else(|| {
            Fault::new(
                fault::BAD_USAGE,
                format!("there is no code {wanted:?}"),
                "See `respool explain`.",
            )
        })?;
        context.print(&entry, |entry| format!("{} (exit code {})", entry.meaning, entry.exit_code))
    }
}
