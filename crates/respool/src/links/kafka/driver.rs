//! What respool needs of a Kafka client. The crate `respool-kafka` implements it, and a later
//! version may add methods.
//!
//! Every method may block, for a bounded time. A slice or a list with an element for each partition has
//! partition N at index N. Only committed records are ever read or counted.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

/// What the methods return.
pub type Result<T> = std::result::Result<T, Fault>;

/// Why a request failed. Its text holds no secret and no payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// Trying again may help, with a new [`Source`] or [`Sink`].
    Passing(String),
    /// The topic does not take one of the transaction's records.
    RecordRefused(String),
    /// Kafka takes no offsets for a group that has members.
    GroupIsLive,
    /// Anything else, such as a refused login.
    Lasting(String),
}

/// One record's content.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    /// Its key.
    pub key: Option<Bytes>,
    /// `None` for a tombstone.
    pub value: Option<Bytes>,
    /// In their order. A name may repeat.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl Record {
    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers = self.headers.iter().map(|(name, value)| name.len() + length(value) + 64);
        size_of::<Self>() + length(&self.key) + length(&self.value) + headers.sum::<usize>()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Record({} bytes)", self.size())
    }
}

/// Where a record lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// Its partition.
    pub partition: u16,
    /// Its offset there.
    pub offset: u64,
}

/// A topic as it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Differs for a topic of another cluster, and for one that was made again.
    pub id: String,
    /// How many partitions it has.
    pub partitions: u16,
}

/// Which offset of a partition is meant.
#[derive(Debug, Clone, Copy)]
pub enum Edge {
    /// The oldest that it retains.
    Start,
    /// The one after its last committed record.
    End,
    /// That of the first record at or after this time in milliseconds, or else the end.
    Time(i64),
}

/// A live consumer of a group.
#[derive(Debug, Clone)]
pub struct Member {
    /// Its client's id and its host.
    pub name: String,
    /// The topics of which it holds partitions.
    pub topics: Vec<String>,
}

/// A group's stored position on one partition.
#[derive(Debug, Clone)]
pub struct Committed {
    /// The next offset to read.
    pub offset: u64,
    /// The metadata that was committed with it.
    pub note: Vec<u8>,
}

/// What a partition has next.
#[derive(Debug)]
pub enum Fetched {
    /// A record with its offset.
    Record(u64, Record),
    /// For now, nothing lies at or after this offset.
    End(u64),
}

/// A connection to one Kafka cluster.
pub trait Cluster: fmt::Debug + Send + Sync {
    /// The brokers that were named, with commas between them.
    fn brokers(&self) -> &str;
    /// `None` if there is no such topic. The answer comes from a broker, never from a cache.
    fn topic(&self, name: &str) -> Result<Option<Topic>>;
    /// Succeeds also if it exists.
    fn create_topic(&self, name: &str, partitions: u16) -> Result<()>;
    /// One offset for each partition.
    fn offsets(&self, topic: &Topic, edge: Edge) -> Result<Vec<u64>>;
    /// The names of all consumer groups.
    fn groups(&self) -> Result<Vec<String>>;
    /// Empty for a group that is unknown.
    fn members(&self, group: &str) -> Result<Vec<Member>>;
    /// The group's position on each partition, once no transaction is about to change it.
    fn committed(&self, group: &str, topic: &Topic) -> Result<Vec<Option<Committed>>>;
    /// Stores a group's positions on the partitions that have one here.
    fn commit(&self, group: &str, topic: &Topic, offsets: &[Option<u64>]) -> Result<()>;
    /// Reads the partitions that have an offset in `from`. It fails where that has expired.
    fn source(&self, topic: &Topic, from: &[Option<u64>]) -> Result<Box<dyn Source>>;
    /// Writes in transactions under the id `name`, once it has fenced whoever did so before and
    /// their last transaction has ended.
    fn sink(&self, topic: &Topic, name: &str) -> Result<Box<dyn Sink>>;
}

/// Reads some partitions of a topic ahead, within a bounded amount of memory.
pub trait Source: Send {
    /// What has arrived for `partition`, without waiting.
    fn poll(&mut self, partition: u16) -> Result<Option<Fetched>>;
    /// Waits until something may have arrived, or at most `limit`.
    fn wait(&mut self, limit: Duration) -> Result<()>;
}

/// Writes to a topic in transactions. Dropping it aborts the one that is open.
pub trait Sink: Send {
    /// Adds records to the transaction, each on the partition that Kafka's Java producer would choose.
    fn send(&mut self, records: &[Record]) -> Result<()>;
    /// Waits until the brokers have all of the transaction's records, and says where each lies.
    fn flush(&mut self) -> Result<Vec<Place>>;
    /// Commits it together with `offsets` for the group that has the sink's name, and `note` on partition 0.
    fn commit(&mut self, offsets: &[u64], note: &str) -> Result<()>;
}
