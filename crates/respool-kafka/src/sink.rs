//! Writing in transactions.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use respool::kafka::driver::{Fault, Place, Record, Result, Sink, Topic};

use crate::connection::{at, partition_list};
use crate::faults::{self, Troubles};

/// After this, Kafka aborts the transaction of a process that has died, and its readers can go on.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);
const ABORT_WITHIN: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_millis(1);

/// What the brokers have said of the open transaction's records.
#[derive(Default)]
pub(crate) struct Reports {
    pub(crate) troubles: Troubles,
    delivered: Mutex<Delivered>,
}

#[derive(Default)]
struct Delivered {
    /// In the order in which the records were sent.
    places: Vec<Option<Place>>,
    count: usize,
    fault: Option<Fault>,
}

impl Reports {
    fn delivered(&self) -> MutexGuard<'_, Delivered> {
        self.delivered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.troubles.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.troubles.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let place =
            result.as_ref().map_err(|(error, _)| faults::of(error.clone())).and_then(|message| {
                let place = u16::try_from(message.partition())
                    .ok()
                    .zip(u64::try_from(message.offset()).ok());
                place.ok_or_else(|| {
                    Fault::Passing("a broker has not said where a record lies".to_owned())
                })
            });
        let mut delivered = self.delivered();
        delivered.count += 1;
        match place {
            Ok((partition, offset)) => {
                let length = delivered.places.len().max(index + 1);
                delivered.places.resize(length, None);
                delivered.places[index] = Some(Place { partition, offset });
            }
            // One failure fails the other records too, and those say less.
            Err(fault) if matches!(delivered.fault, None | Some(Fault::Passing(_))) => {
                delivered.fault = Some(fault)
            }
            Err(_) => {}
        }
    }
}

pub(crate) struct Transactions {
    producer: BaseProducer<Reports>,
    topic: Topic,
    group: ConsumerGroupMetadata,
    is_open: bool,
    sent: usize,
}

impl Transactions {
    pub(crate) fn open(
        mut config: ClientConfig,
        topic: &Topic,
        name: &str,
        batch_bytes: usize,
    ) -> Result<Self> {
        let reader: BaseConsumer<_> = config
            .clone()
            .set("group.id", name)
            .create_with_context(Troubles::default())
            .map_err(faults::of)?;
        let group = reader
            .group_metadata()
            .ok_or_else(|| Fault::Lasting("a consumer has no group".to_owned()))?;

        if config.get("compression.type").is_none() {
            config.set("compression.type", "lz4");
        }
        config
            .set("transactional.id", name)
            .set("transaction.timeout.ms", TRANSACTION_TIMEOUT.as_millis().to_string());
        config.set("partitioner", "murmur2_random");
        // Whether a record is too large is for the topic to say. A batch has a header besides its records.
        config
            .set("message.max.bytes", "1000000000")
            .set("batch.size", (batch_bytes * 9 / 10).max(1).to_string());
        config.set("queue.buffering.max.messages", "0").set("linger.ms", "5");
        // A transaction that begins just after a commit is often told to try again.
        config.set("retry.backoff.ms", "5");
        let producer: BaseProducer<_> =
            config.create_with_context(Reports::default()).map_err(faults::of)?;
        // Or its first request and its first records would each wait for a timer.
        producer
            .client()
            .fetch_metadata(Some(&topic.name), TRANSACTION_TIMEOUT)
            .map_err(faults::of)?;
        producer.init_transactions(TRANSACTION_TIMEOUT).map_err(faults::of)?;
        Ok(Self { producer, topic: topic.clone(), group, is_open: false, sent: 0 })
    }

    fn begin(&mut self) -> Result<()> {
        if !self.is_open {
            self.producer.begin_transaction().map_err(faults::of)?;
            self.is_open = true;
        }
        Ok(())
    }

    /// Waits until every record has arrived or one has failed, which its timeout bounds.
    fn await_reports(&self) -> Result<()> {
        loop {
            self.producer.poll(NAP);
            let delivered = self.producer.context().delivered();
            if delivered.fault.is_some() || delivered.count == self.sent {
                return delivered.fault.clone().map_or(Ok(()), Err);
            }
        }
    }
}

fn headers_of(record: &Record) -> Option<OwnedHeaders> {
    let add = |all: OwnedHeaders, (key, value): &(String, Option<_>)| {
        all.insert(Header::<&[u8]> { key, value: Option::as_deref(value) })
    };
    (!record.headers.is_empty()).then(|| record.headers.iter().fold(OwnedHeaders::new(), add))
}

impl Sink for Transactions {
    fn send(&mut self, records: &[Record]) -> Result<()> {
        self.begin()?;
        for record in records {
            let outgoing = BaseRecord::<[u8], [u8], _> {
                topic: &self.topic.name,
                partition: None,
                key: record.key.as_deref(),
                payload: record.value.as_deref(),
                // librdkafka takes 0 to mean now.
                timestamp: record.time.map(|time| if time == 0 { 1 } else { time }),
                headers: headers_of(record),
                delivery_opaque: self.sent,
            };
            if let Err((error, _)) = self.producer.send(outgoing) {
                // If an earlier record has failed the transaction, that is the cause.
                let is_consequence = error.rdkafka_error_code() == Some(RDKafkaErrorCode::State);
                return if is_consequence { self.await_reports() } else { Ok(()) }
                    .and(Err(faults::of(error)));
            }
            self.sent += 1;
        }
        self.producer.poll(NAP);
        Ok(())
    }

    fn flush(&mut self) -> Result<Vec<Place>> {
        self.await_reports()?;
        self.sent = 0;
        Ok(std::mem::take(&mut *self.producer.context().delivered())
            .places
            .into_iter()
            .flatten()
            .collect())
    }

    fn commit(&mut self, offsets: &[u64], note: &str) -> Result<()> {
        self.begin()?;
        let list = partition_list(&self.topic, offsets.iter().map(|&offset| Some(at(offset))))?;
        list.find_partition(&self.topic.name, 0)
            .iter_mut()
            .for_each(|first| first.set_metadata(note));
        self.producer
            .send_offsets_to_transaction(&list, &self.group, TRANSACTION_TIMEOUT)
            .map_err(faults::of)?;
        self.producer.commit_transaction(TRANSACTION_TIMEOUT).map_err(faults::of)?;
        self.is_open = false;
        Ok(())
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        if self.is_open {
            // An abort waits until the reports have been read. If it fails, the next sink or the timeout does it.
            self.producer.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
            self.producer.flush(ABORT_WITHIN).ok();
            self.producer.abort_transaction(ABORT_WITHIN).ok();
        }
    }
}
