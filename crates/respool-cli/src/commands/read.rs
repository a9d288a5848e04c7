//! `respool read`.

use respool::{Code, Message, Position, Raw};

use crate::context::Context;
use crate::fault::Result;
use crate::output::{self, Lines};

const MAX_BUFFERED_BYTES: usize = 4 << 20;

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
    /// Only messages whose subject matches, as in 'order.*' or 'order.>'; repeat it for more
    #[arg(long, value_name = "PATTERN")]
    subject: Vec<String>,
    /// Only messages with this key
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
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
        let read = self.key.into_iter().fold(read.subjects(self.subject), respool::Read::key);
        let mut reader = if self.follow { read.follow() } else { read }.await?;

        let mut listing = Listing::new(context);
        for _ in 0..self.max.unwrap_or(u64::MAX) {
            let Some(next) = reader.next().await.transpose() else { break };
            listing.add(next, reader.buffered() == 0)?;
        }
        listing.end()
    }
}

/// Messages on their way to standard output. What has come before a fault gets out.
pub(super) struct Listing {
    lines: Lines,
    unconverted: Option<respool::Error>,
}

impl Listing {
    pub(super) fn new(context: &Context) -> Self {
        Self { lines: Lines::new(context.json), unconverted: None }
    }

    pub(super) fn add(&mut self, next: respool::Result<Message<Raw>>, flush: bool) -> Result {
        let added = match next {
            Ok(message) => self.lines.add_message(&message),
            // A cut-over's placeholder has a payload that is not in this stream's form.
            Err(error) if error.code() == Code::Undecodable => {
                self.unconverted.replace(error).into_iter().for_each(output::note);
                Ok(())
            }
            Err(error) => Err(error.into()),
        };
        if flush || added.is_err() || self.lines.bytes().len() >= MAX_BUFFERED_BYTES {
            self.lines.write()?;
        }
        added
    }

    pub(super) fn end(mut self) -> Result {
        self.lines.write()?;
        self.unconverted.map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Tells whoever reads a replaced stream that the newest messages are elsewhere.
pub(super) async fn warn_if_closed(stream: &respool::Stream<Raw>) -> Result {
    if let Some(new) = stream.replaced_by().await? {
        output::note(format_args!(
            "Stream {} gets no more messages: {new} has replaced it.",
            stream.name()
        ));
    }
    Ok(())
}
