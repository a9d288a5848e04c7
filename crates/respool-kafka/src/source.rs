//! Reading partitions side by side.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use respool::kafka::driver::{Fetched, Result, Source, Topic};

use crate::connection::{at, partition_list};
use crate::faults::{self, Troubles};
use crate::native::partition::SplitConsumer;

/// How much is fetched ahead, for all partitions together. One fetch may bring as much again, and more
/// if that is compressed.
const AHEAD_BYTES: usize = 8 << 20;
const AHEAD_RECORDS: usize = 32_000;
const SHORTEST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(20);

pub(crate) struct Partitions {
    split: SplitConsumer<Troubles>,
    nap: Duration,
}

impl Partitions {
    pub(crate) fn open(
        mut config: ClientConfig,
        topic: &Topic,
        from: &[Option<u64>],
    ) -> Result<Self> {
        let count = from.iter().flatten().count().max(1);
        let bytes = (AHEAD_BYTES / count).clamp(16 << 10, 1 << 20);
        // A consumer has to have a group. It neither joins this one nor commits for it.
        config.set("group.id", "respool-import").set("enable.auto.commit", "false");
        config.set("isolation.level", "read_committed").set("check.crcs", "true");
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        config.set("queued.max.messages.kbytes", (bytes >> 10).to_string());
        config.set("queued.min.messages", (AHEAD_RECORDS / count).max(100).to_string());
        config
            .set("max.partition.fetch.bytes", bytes.to_string())
            .set("fetch.max.bytes", AHEAD_BYTES.to_string());
        // A broker has one fetch at a time, so one for partitions that are at their end holds the others up.
        config.set("fetch.wait.max.ms", "25").set("fetch.queue.backoff.ms", "2");

        let consumer = config.create_with_context(Troubles::default()).map_err(faults::of)?;
        let split = SplitConsumer::new(consumer, &topic.name, topic.partitions)?;
        let list = partition_list(topic, from.iter().map(|offset| offset.map(at)))?;
        split.consumer().assign(&list).map_err(faults::of)?;
        Ok(Self { split, nap: SHORTEST_NAP })
    }
}

impl Source for Partitions {
    fn poll(&mut self, partition: u16) -> Result<Option<Fetched>> {
        let fetched = self.split.poll(partition)?;
        if fetched.is_some() {
            self.nap = SHORTEST_NAP;
        }
        Ok(fetched)
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        // librdkafka mends single connections by itself.
        if let Some(Err(error)) = self.split.consumer().poll(self.nap.min(limit))
            && error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown)
        {
            return Err(faults::of(error));
        }
        self.nap = (self.nap * 2).min(LONGEST_NAP);
        Ok(())
    }
}
