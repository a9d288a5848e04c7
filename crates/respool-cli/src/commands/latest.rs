//! `respool latest`.

use super::read::{Listing, warn_if_closed};
use crate::context::Context;
use crate::fault::Result;
use crate::{output, values};

/// Print the latest message of one key, or of every key
///
/// A key whose latest message is a tombstone has no value, and is left out.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool latest prices --key tea")]
pub(crate) struct Args {
    /// The stream's name
    stream: String,
    /// Only this key [default: all, in their order]
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// How much memory the values of all keys may take
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size, conflicts_with = "key")]
    max_memory: u64,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let stream = context.stream(&self.stream).await?;
        warn_if_closed(&stream).await?;
        let mut listing = Listing::new(context);
        if let Some(key) = &self.key {
            match stream.latest(key).await.transpose() {
                Some(message) => listing.add(message, false)?,
                None => output::note("That key has no value."),
            }
        } else {
            let max_bytes = self.max_memory.try_into().unwrap_or(usize::MAX);
            let table = stream.table().max_bytes(max_bytes).await?;
            table.messages().try_for_each(|message| listing.add(message, false))?;
        }
        listing.end()
    }
}
