//! A connection to a cluster.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use respool::kafka::driver::{
    Cluster, Committed, Edge, Fault, Member, Result, Sink, Source, Topic,
};

use crate::faults::{self, Troubles};
use crate::native::admin;
use crate::properties::Properties;
use crate::sink::{Reports, Transactions};
use crate::source::Partitions;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const ASK_EVERY: Duration = Duration::from_millis(250);
/// What a topic takes at once, unless it is configured otherwise.
const USUAL_BATCH_BYTES: usize = 1_000_000;

/// It only asks. A producer is the lightest client that can.
type Asker = BaseProducer<Reports>;

/// A connection to one Kafka cluster, for [`Client::kafka`](respool::Client::kafka).
pub struct Connection {
    brokers: String,
    properties: Properties,
    cluster_id: String,
    asker: Mutex<Arc<Asker>>,
}

impl Connection {
    /// Connects and logs in, which blocks for at most ten seconds. `brokers` is `host:port`, or several of those
    /// with commas between them.
    pub fn open(brokers: &str, properties: Properties) -> respool::Result<Self> {
        // A URL with a login in it must not reach the database, where the brokers are stored.
        if brokers.trim().is_empty() || brokers.contains(['@', '\0']) {
            let cause =
                "the brokers are not a list of host:port; a login belongs in the client properties";
            return Err(Fault::Lasting(cause.to_owned()).into());
        }
        let asker = new_asker(&properties, brokers)?;
        let (began, mut trouble) = (Instant::now(), "no broker answers".to_owned());
        while began.elapsed() < CONNECT_WITHIN {
            if let Some(cluster_id) = asker.client().fetch_cluster_id(ASK_EVERY) {
                return Ok(Self {
                    brokers: brokers.to_owned(),
                    properties,
                    cluster_id,
                    asker: Mutex::new(asker),
                });
            }
            match latest_trouble(&asker) {
                Some(Fault::Passing(cause)) => trouble = cause,
                Some(lasting) => return Err(lasting.into()),
                None => {}
            }
        }
        Err(Fault::Passing(format!("cannot reach {brokers}: {trouble}")).into())
    }

    fn config(&self) -> ClientConfig {
        self.properties.config(&self.brokers)
    }

    /// A request that fails because of a connection gets the reason for that. The next one has a new client,
    /// which begins again with the brokers that were named.
    fn ask<T>(&self, request: impl FnOnce(&Client<Reports>) -> Result<T>) -> Result<T> {
        let current = || self.asker.lock().unwrap_or_else(PoisonError::into_inner);
        let asker = Arc::clone(&current());
        let (began, result) = (Instant::now(), request(asker.client()));
        // Or its events would pile up.
        asker.poll(Duration::ZERO);
        let Err(Fault::Passing(cause)) = result else { return result };
        let trouble = latest_trouble(&asker);
        if trouble.is_some() || began.elapsed() >= admin::ANSWER_WITHIN {
            *current() = new_asker(&self.properties, &self.brokers)?;
        }
        Err(Fault::Passing(match trouble {
            Some(Fault::Passing(reason) | Fault::Lasting(reason)) => format!("{cause} ({reason})"),
            _ => cause,
        }))
    }

    fn administrator(&self) -> Result<(AdminClient<Troubles>, AdminOptions)> {
        let client = self.config().create_with_context(Troubles::default()).map_err(faults::of)?;
        Ok((client, AdminOptions::new().request_timeout(Some(CONNECT_WITHIN))))
    }

    /// The topic's `max.message.bytes`, if this user may see it. librdkafka does not split a batch that is refused.
    fn largest_batch(&self, topic: &Topic) -> Option<usize> {
        let (client, options) = self.administrator().ok()?;
        let described =
            block_on(client.describe_configs([&ResourceSpecifier::Topic(&topic.name)], &options));
        described.ok()?.pop()?.ok()?.get("max.message.bytes")?.value.as_ref()?.parse().ok()
    }
}

fn new_asker(properties: &Properties, brokers: &str) -> Result<Arc<Asker>> {
    Ok(Arc::new(
        properties.config(brokers).create_with_context(Reports::default()).map_err(faults::of)?,
    ))
}

fn latest_trouble(asker: &Asker) -> Option<Fault> {
    asker.poll(Duration::from_millis(1));
    asker.context().troubles.take_latest()
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.brokers).finish()
    }
}

/// The partitions that have an offset, each with it.
pub(crate) fn partition_list(
    topic: &Topic,
    offsets: impl Iterator<Item = Option<Offset>>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in (0..).zip(offsets) {
        offset
            .map_or(Ok(()), |offset| list.add_partition_offset(&topic.name, partition, offset))
            .map_err(faults::of)?;
    }
    Ok(list)
}

pub(crate) fn at(offset: u64) -> Offset {
    Offset::Offset(offset.cast_signed())
}

fn everywhere(topic: &Topic, offset: Offset) -> Result<TopicPartitionList> {
    partition_list(topic, (0..topic.partitions).map(|_| Some(offset)))
}

fn in_order<T: Clone>(topic: &Topic, found: impl IntoIterator<Item = (i32, T)>) -> Vec<Option<T>> {
    let mut all = vec![None; topic.partitions.into()];
    for (partition, value) in found {
        if let Some(slot) = usize::try_from(partition).ok().and_then(|index| all.get_mut(index)) {
            *slot = Some(value);
        }
    }
    all
}

impl Cluster for Connection {
    fn brokers(&self) -> &str {
        &self.brokers
    }

    fn topic(&self, name: &str) -> Result<Option<Topic>> {
        let Some((id, partitions)) = self.ask(|client| admin::describe_topic(client, name))? else {
            return Ok(None);
        };
        let partitions = match u16::try_from(partitions) {
            Ok(0) => return Err(Fault::Passing(format!("topic {name} has no partitions yet"))),
            Ok(count) => count,
            Err(_) => {
                return Err(Fault::Lasting(format!("topic {name} has over 65,535 partitions")));
            }
        };
        // Brokers before 2.8 give every topic the same id.
        Ok(Some(Topic {
            name: name.to_owned(),
            id: format!("{}/{name}/{id}", self.cluster_id),
            partitions,
        }))
    }

    fn create_topic(&self, name: &str, partitions: u16) -> Result<()> {
        let (client, options) = self.administrator()?;
        let brokers_default = TopicReplication::Fixed(-1);
        let topic = NewTopic::new(name, partitions.into(), brokers_default);
        match block_on(client.create_topics([&topic], &options)).map_err(faults::of)?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(faults::of_code(code, format!("cannot create topic {name}: {code}")))
            }
            _ => Ok(()),
        }
    }

    fn offsets(&self, topic: &Topic, edge: Edge) -> Result<Vec<u64>> {
        let (wanted, or_else) = match edge {
            Edge::Start => (Offset::Beginning, Vec::new()),
            Edge::End => (Offset::End, Vec::new()),
            // First, so that a record which arrives in between is not passed over.
            Edge::Time(time) => (Offset::Offset(time), self.offsets(topic, Edge::End)?),
        };
        let found = self.ask(|client| admin::list_offsets(client, &everywhere(topic, wanted)?))?;
        let offsets = in_order(topic, found).into_iter().enumerate();
        let offsets =
            offsets.map(|(partition, offset)| offset?.or(or_else.get(partition).copied()));
        offsets
            .collect::<Option<_>>()
            .ok_or_else(|| Fault::Passing("some partitions have not answered".to_owned()))
    }

    fn groups(&self) -> Result<Vec<String>> {
        self.ask(admin::list_groups)
    }

    fn members(&self, group: &str) -> Result<Vec<Member>> {
        self.ask(|client| admin::list_members(client, group))
    }

    fn committed(&self, group: &str, topic: &Topic) -> Result<Vec<Option<Committed>>> {
        let partitions = everywhere(topic, Offset::Invalid)?;
        Ok(in_order(topic, self.ask(|client| admin::list_committed(client, group, &partitions))?))
    }

    fn commit(&self, group: &str, topic: &Topic, offsets: &[Option<u64>]) -> Result<()> {
        match partition_list(topic, offsets.iter().map(|offset| offset.map(at)))? {
            none if none.count() == 0 => Ok(()),
            list => self.ask(|client| admin::alter_committed(client, group, &list)),
        }
    }

    fn source(&self, topic: &Topic, from: &[Option<u64>]) -> Result<Box<dyn Source>> {
        Ok(Box::new(Partitions::open(self.config(), topic, from)?))
    }

    fn sink(&self, topic: &Topic, name: &str) -> Result<Box<dyn Sink>> {
        let batch_bytes = self
            .largest_batch(topic)
            .map_or(USUAL_BATCH_BYTES, |bytes| bytes.min(USUAL_BATCH_BYTES));
        Ok(Box::new(Transactions::open(self.config(), topic, name, batch_bytes)?))
    }
}
