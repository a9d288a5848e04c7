//! An export to Kafka or an import from it.

use respool::Code;
use respool_kafka::{Connection, Properties};

use super::Actor;
use crate::Result;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Direction {
    Export,
    Import,
}

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    direction: Direction,
    stream: String,
    topic: String,
    brokers: String,
    /// End once all is copied.
    #[arg(long)]
    once: bool,
}

pub(super) async fn run(actor: &Actor, options: &Options) -> Result<()> {
    let Options { direction, stream, topic, brokers, once } = options;
    let kafka = actor.client.kafka(Connection::open(brokers, Properties::default())?);
    let copy = async || match (direction, once) {
        (Direction::Export, true) => kafka.export(stream, topic).once().await,
        (Direction::Export, false) => kafka.export(stream, topic).await,
        (Direction::Import, true) => kafka.import(topic, stream).once().await,
        (Direction::Import, false) => kafka.import(topic, stream).await,
    };
    while let Some(Err(error)) = actor.end.run_until_cancelled(copy()).await {
        // The import may start before the export has made the topic, it waits for a decision after a
        // restore, and the last step of a killed process may arrive late.
        if [Code::UnknownTopic, Code::Forked, Code::LinkTakenOver].contains(&error.code()) {
            tokio::time::sleep(super::BREATH).await;
        } else {
            actor.shrug(error).await;
        }
    }
    Ok(())
}
