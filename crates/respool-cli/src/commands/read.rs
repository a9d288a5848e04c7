//! `respool read`.

use respool::{Code, Position};

use crate::context::Context;
use crate::fault::Result;
use crate::output::{self, Lines};

/// Print messages without a group; no position changes
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool read orders --from '10m ago' --follow")]
pub(crate) struct Args {
    /// The stream's name
    stream: String,
    /// The first message: earliest, head, id:101, back:500, a time with its zone, or "10m ago"
    #[arg(long, value_name = "POS", default_value = "earliest")]
    from: String,
    /// End just before this message [default: head]
    #[arg(long, value_name = "POS")]
    until: Option<String>,
    /// Wait for new messages
    #[arg(long, short)]
    follow: bool,
    /// End after this many messages
    #[arg(long, value_name = "N")]
    max: Option<u64>,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let from: Position = self.from.parse()?;
        let until: Option<Position> = self.until.as_deref().map(str::parse).transpose()?;
        let stream = context.stream(&self.stream).await?;
        warn_if_closed(&stream).await?;
        let read = until.into_iter().fold(stream.read(from), respool::Read::until);
        let mut reader = if self.follow { read.follow() } else { read }.await?;

        let (mut lines, mut unconverted) = (Lines::new(context.json), None);
        for _ in 0..self.max.unwrap_or(u64::MAX) {
            match reader.next().await {
                Ok(Some(message)) => {
                    if let Err(fault) = lines.add_message(&message) {
                        lines.write()?;
                        return Err(fault);
                    }
                }
                Ok(None) => break,
                // A cut-over's placeholder has a payload that is not in this stream's form.
                Err(error) if error.code() == Code::Undecodable => {
                    if let Some(earlier) = unconverted.replace(error) {
                        output::note(earlier);
                    }
                }
                Err(error) => return lines.write().map_err(Into::into).and(Err(error.into())),
            }
            if reader.buffered() == 0 {
                lines.write()?;
            }
        }
        lines.write()?;
        unconverted.map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Tells whoever reads a replaced stream that the newest messages are elsewhere.
pub(super) async fn warn_if_closed(stream: &respool::Stream<respool::Raw>) -> Result {
    if let Some(new) = stream.replaced_by().await? {
        output::note(format_args!(
            "Stream {} gets no more messages: {new} has replaced it.",
            stream.name()
        ));
    }
    Ok(())
}
