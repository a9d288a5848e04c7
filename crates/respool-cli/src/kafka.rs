//! Connecting to Kafka. This is all that the feature `kafka` changes.

use respool::kafka::Kafka;

use crate::context::Context;
use crate::fault::{self, Fault, Result};

/// The flag of the commands that can also concern one of Kafka's own groups.
#[derive(Debug, clap::Args)]
pub(crate) struct OnKafka {
    /// The group is Kafka's own, on these brokers, and the stream is a topic
    #[arg(long = "kafka", value_name = "LIST")]
    pub(crate) brokers: Option<String>,
}

pub(crate) const IS_BUILT_IN: bool = cfg!(feature = "kafka");

pub(crate) fn not_built_in() -> Fault {
    Fault::new(
        fault::NO_KAFKA,
        "this respool was built without Kafka's client",
        fault::NO_KAFKA.remedy,
    )
}

#[cfg(not(feature = "kafka"))]
pub(crate) async fn connect(_: &Context, _: &str) -> Result<Kafka> {
    Err(not_built_in())
}

#[cfg(feature = "kafka")]
pub(crate) async fn connect(context: &Context, brokers: &str) -> Result<Kafka> {
    use respool_kafka::{Connection, Properties};

    let mut properties = Properties::default();
    if let Some(path) = &context.kafka_config {
        let text = crate::input::read_text(crate::context::open(path)?, "a properties file")?;
        properties = Properties::parse(&text).map_err(|error| {
            Fault::new(
                fault::BAD_INPUT,
                format!("{}: {error}", path.display()),
                "Mend the client properties.",
            )
        })?;
    }
    let connection = tokio::task::block_in_place(|| Connection::open(brokers, properties))?;
    Ok(context.client().await?.kafka(connection))
}
