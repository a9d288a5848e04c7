//! Kafka, as one broker on loopback, through librdkafka.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use respool_broker::Broker;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Contender, PRODUCERS};
use crate::Result;
use crate::bench::BATCH;
use crate::bench::orders::{Arrivals, Order};

/// One consumer reads it all, so more would only make the batches smaller.
const PARTITIONS: i32 = 1;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    /// Kafka's default: it answers from the page cache, and leaves safety to other brokers.
    Unsynced,
    /// It syncs each batch to disk before it answers, as PostgreSQL does.
    Synced,
}

/// Idempotent producers that wait for each batch, and a consumer that commits after each thousand.
pub(crate) struct Kafka {
    topic: String,
    producers: Vec<FutureProducer>,
    consumer: BaseConsumer,
}

impl Kafka {
    pub(crate) async fn open(broker: &Broker, topic: &str, durability: Durability) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", broker.address());

        let mut new = NewTopic::new(topic, PARTITIONS, TopicReplication::Fixed(1));
        if durability == Durability::Synced {
            new = new.set("flush.messages", "1");
        }
        let admin: AdminClient<_> = config.create()?;
        for result in admin.create_topics([&new], &AdminOptions::new()).await? {
            result.map_err(|(_, code)| code)?;
        }

        let mut producing = config.clone();
        producing.set("enable.idempotence", "true").set("compression.type", "lz4");
        // A batch leaves whole, as soon as its last record is there.
        producing.set("batch.num.messages", BATCH.to_string()).set("linger.ms", "20");
        producing.set("batch.size", "1048000");
        let mut producers = Vec::new();
        for _ in 0..PRODUCERS {
            let producer: FutureProducer = producing.create()?;
            rdkafka::producer::Producer::client(&producer).fetch_metadata(Some(topic), PATIENCE)?;
            producers.push(producer);
        }

        config.set("group.id", topic).set("enable.auto.commit", "false");
        config.set("fetch.queue.backoff.ms", "2");
        let (consumer, mut partitions) =
            (config.create::<BaseConsumer>()?, TopicPartitionList::new());
        for partition in 0..PARTITIONS {
            partitions.add_partition_offset(topic, partition, Offset::Offset(0))?;
        }
        consumer.assign(&partitions)?;
        // Finding the group's coordinator is no part of consuming.
        await_coordinator(&consumer).await?;
        Ok(Self { topic: topic.to_owned(), producers, consumer })
    }
}

/// A new broker names itself as a group's coordinator a moment before it acts as one.
async fn await_coordinator(consumer: &BaseConsumer) -> Result<()> {
    let began = Instant::now();
    while let Err(error) = consumer.committed(PATIENCE) {
        if began.elapsed() > PATIENCE {
            return Err(error.into());
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

impl Contender for Kafka {
    async fn produce(&self, producer: usize, batch: &[Order]) -> Result<()> {
        let mut deliveries = Vec::with_capacity(batch.len());
        for order in batch {
            let json = order.json()?;
            let record = FutureRecord::to(&self.topic).key(&order.customer).payload(&json);
            deliveries.push(self.producers[producer].send_result(record).map_err(|(e, _)| e)?);
        }
        for delivery in try_join_all(deliveries).await? {
            delivery.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        block_in_place(|| {
            for count in 1.. {
                let message = self.consumer.poll(PATIENCE).ok_or("Kafka sends no more")??;
                arrivals.note_json(message.payload().unwrap_or_default())?;
                if arrivals.complete.is_cancelled() {
                    return Ok(self.consumer.commit_message(&message, CommitMode::Sync)?);
                } else if count % BATCH == 0 {
                    self.consumer.commit_message(&message, CommitMode::Async)?;
                }
            }
            Ok(())
        })
    }
}
