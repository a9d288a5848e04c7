//! One server for all tests, and a database for each.

pub(crate) mod files;
pub(crate) mod proxy;
pub(crate) mod samples;
mod servers;
pub(crate) mod tools;
pub(crate) mod warnings;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use respool::{
    Client, Delivery, Draft, Group, GroupConfig, MessageId, Position, Stream, StreamConfig,
};

pub(crate) use self::servers::{OTHER_SERVER, SERVER, Shared, connect};

/// Only a test that is about to fail waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

/// A database with no streams, and a client that does no upkeep by itself.
pub(crate) struct Db {
    pub(crate) url: String,
    pub(crate) client: Client,
}

impl Db {
    pub(crate) async fn new() -> Self {
        Self::at(SERVER.installed().await).await
    }

    /// On a server of its own, since a transaction in any database can keep a vacuum from dead rows.
    pub(crate) async fn alone() -> (Shared, Self) {
        let server = Shared::start();
        let db = Self::at(server.installed().await).await;
        (server, db)
    }

    /// Without the schema.
    pub(crate) async fn empty() -> Self {
        Self::at(SERVER.create_database().unwrap()).await
    }

    pub(crate) async fn at(url: String) -> Self {
        Self { client: Client::builder().upkeep_every(None).connect(&url).await.unwrap(), url }
    }

    /// A plain connection of its own.
    pub(crate) async fn sql(&self) -> tokio_postgres::Client {
        servers::connect(&self.url).await
    }

    /// The stream `orders`, whose payloads are numbers.
    pub(crate) async fn orders(&self, config: StreamConfig) -> Stream<u64> {
        let stream = self.client.stream("orders");
        stream.register(config).await.unwrap();
        stream
    }
}

/// The group `indexer`.
pub(crate) async fn indexer<T>(stream: &Stream<T>, config: GroupConfig) -> Group<T> {
    let group = stream.group("indexer");
    group.register(config).await.unwrap();
    group
}

pub(crate) fn id(number: u64) -> Position {
    Position::Id(MessageId::new(number))
}

/// Produces the numbers in one batch, over 32 keys.
pub(crate) async fn produce(stream: &Stream<u64>, numbers: impl IntoIterator<Item = u64>) {
    let numbers: Vec<_> = numbers.into_iter().collect();
    let drafts = numbers.iter().map(|n| Draft::new(n).key(format!("key-{}", n % 32)));
    stream.produce_batch(drafts).await.unwrap();
}

/// Handles all that the group has left, one message at a time.
pub(crate) async fn consume_all(group: &Group<u64>) -> Vec<Delivery<u64>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let handler = |delivery| {
        seen.lock().unwrap().push(delivery);
        async { Ok(()) }
    };
    soon(group.consume(handler).until_idle()).await.unwrap();
    std::mem::take(&mut seen.lock().unwrap())
}

pub(crate) fn payloads(deliveries: &[Delivery<u64>]) -> Vec<u64> {
    deliveries.iter().map(|delivery| *delivery.payload()).collect()
}

/// Fails the test if `future` hangs.
pub(crate) async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(DEADLINE, future).await.expect("timed out")
}

/// Waits for a state of the database, which announces none.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        // Ever more rarely, since the asking takes the cores from what is awaited.
        let mut pause = Duration::from_millis(10);
        while !holds().await {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(80));
        }
    })
    .await;
}
