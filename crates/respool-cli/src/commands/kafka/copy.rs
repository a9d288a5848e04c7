//! `respool kafka import` and `export`.

use respool::MessageId;
use respool::kafka::{Copied, Export, Import};

use crate::context::Context;
use crate::fault::Result;
use crate::{interrupt, kafka, output, views};

#[derive(Debug, clap::Args)]
struct Common {
    /// Kafka's brokers, as host:port with commas between them
    #[arg(long, value_name = "LIST")]
    brokers: String,
    /// End once all that there is now has been copied
    #[arg(long)]
    once: bool,
    /// Go on although something has expired before it was copied
    #[arg(long)]
    accept_gap: bool,
}

/// Copy a topic's committed records into a stream, each once, and follow the topic
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool kafka import orders orders --brokers localhost:9092")]
pub(crate) struct ImportArgs {
    /// The topic's name
    topic: String,
    /// The stream's name
    stream: String,
    #[command(flatten)]
    common: Common,
    /// Pass over this record, which has halted the import; repeat it for more
    #[arg(long, value_name = "PARTITION:OFFSET", value_parser = place)]
    skip: Vec<(u16, u64)>,
}

/// Copy a stream's messages into a topic, each once for read_committed consumers, and follow the stream
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool kafka export orders orders --brokers localhost:9092")]
pub(crate) struct ExportArgs {
    /// The stream's name
    stream: String,
    /// The topic's name
    topic: String,
    #[command(flatten)]
    common: Common,
    /// Where a new export begins: earliest, head, id:101, back:500 or a time [default: after what
    /// the topic has of this stream, or else earliest]
    #[arg(long, value_name = "POS")]
    start: Option<String>,
    /// How many partitions the topic gets if it has to be created [default: the stream's shares]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    partitions: Option<u16>,
    /// Pass over this message, which has halted the export; repeat it for more
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    skip: Vec<u64>,
}

fn place(text: &str) -> Result<(u16, u64), &'static str> {
    let both = text
        .split_once(':')
        .and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()));
    both.ok_or("write the partition and the offset, as in 3:1200")
}

impl ImportArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let Self { topic, stream, common, skip } = self;
        let import = kafka::connect(context, &common.brokers).await?.import(&topic, &stream);
        let import = skip
            .into_iter()
            .fold(import, |import, (partition, offset)| import.skip(partition, offset));
        let import = if common.accept_gap { import.accept_gap() } else { import };
        let import = if common.once { import.once() } else { following(import, Import::until)? };
        report(context, &import.await?)
    }
}

impl ExportArgs {
    pub(super) async fn run(self, context: &Context) -> Result {
        let Self { stream, topic, common, start, partitions, skip } = self;
        let start = start.as_deref().map(str::parse).transpose()?;
        let export = kafka::connect(context, &common.brokers).await?.export(&stream, &topic);
        let export = start.into_iter().fold(export, Export::start);
        let export = partitions.into_iter().fold(export, Export::partitions);
        let export = skip.into_iter().map(MessageId::new).fold(export, Export::skip);
        let export = if common.accept_gap { export.accept_gap() } else { export };
        let export = if common.once { export.once() } else { following(export, Export::until)? };
        report(context, &export.await?)
    }
}

type Signal = futures_util::future::BoxFuture<'static, ()>;

fn following<T>(copy: T, until: fn(T, Signal) -> T) -> Result<T> {
    let signal = Box::pin(interrupt::signalled()?);
    output::note("Copying until Ctrl-C. `respool kafka status` shows the lag and the groups.");
    Ok(until(copy, signal))
}

fn report(context: &Context, done: &Copied) -> Result {
    context.print(done, |_| {
        format!("Copied {}.\n{}", done.copied, views::kafka::status(&done.stream, &done.link))
    })
}
