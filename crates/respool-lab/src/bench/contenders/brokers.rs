//! Redis Streams and NATS JetStream, for context, each as a server of its own on loopback.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Stdio;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, stream};
use futures_util::TryStreamExt;
use redis::aio::MultiplexedConnection;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::{Contender, PRODUCERS, find_program};
use crate::Result;
use crate::bench::BATCH;
use crate::bench::orders::{Arrivals, Order};

/// A server that ends when this is dropped.
struct Broker {
    _process: Child,
    _folder: TempDir,
    address: SocketAddr,
}

impl Broker {
    /// It runs in a folder of its own. `arguments` ends with the flag for the port.
    async fn start(program: &str, arguments: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = Command::new(find_program(program).ok_or("the broker is gone")?);
        command.args(arguments.split(' ')).arg(address.port().to_string()).current_dir(&folder);
        let mut process =
            command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        while TcpStream::connect(address).await.is_err() {
            if let Some(exit) = process.try_wait()? {
                return Err(format!("{program} ended with {exit}").into());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(Self { _process: process, _folder: folder, address })
    }
}

/// Syncs its log before every answer. A batch is one pipeline of `XADD`s.
pub(crate) struct Redis {
    /// The producers', then the consumer's.
    connections: Vec<MultiplexedConnection>,
    _broker: Broker,
}

type Entries = Vec<(String, Vec<(String, [Vec<u8>; 4])>)>;

impl Redis {
    pub(crate) async fn open() -> Result<Self> {
        let arguments = "--bind 127.0.0.1 --save  --appendonly yes --appendfsync always \
                         --auto-aof-rewrite-percentage 0 --port";
        let broker = Broker::start("redis-server", arguments).await?;
        let client = redis::Client::open(format!("redis://{}", broker.address))?;
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let mut connections = Vec::new();
        for _ in 0..=PRODUCERS {
            connections.push(client.get_multiplexed_async_connection_with_config(&config).await?);
        }
        let mut create = redis::cmd("XGROUP");
        create.arg(&["CREATE", "orders", "indexer", "0", "MKSTREAM"]);
        create.exec_async(&mut connections[0]).await?;
        Ok(Self { connections, _broker: broker })
    }
}

impl Contender for Redis {
    async fn produce(&self, producer: usize, batch: &[Order]) -> Result<()> {
        let mut pipeline = redis::Pipeline::with_capacity(batch.len());
        for order in batch {
            let add = pipeline.cmd("XADD").arg(&["orders", "*", "key", &order.customer, "payload"]);
            add.arg(order.json()?).ignore();
        }
        Ok(pipeline.exec_async(&mut self.connections[producer].clone()).await?)
    }

    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        let mut connection = self.connections[PRODUCERS].clone();
        let mut read = redis::cmd("XREADGROUP");
        read.arg(&["GROUP", "indexer", "one", "BLOCK", "0", "COUNT"]).arg(BATCH);
        read.arg(&["STREAMS", "orders", ">"]);
        while !arrivals.complete.is_cancelled() {
            let mut acknowledge = redis::cmd("XACK");
            acknowledge.arg(&["orders", "indexer"]);
            for (_, entries) in read.query_async::<Entries>(&mut connection).await? {
                for (id, [.., payload]) in entries {
                    arrivals.note_json(&payload)?;
                    acknowledge.arg(id);
                }
            }
            acknowledge.exec_async(&mut connection).await?;
        }
        Ok(())
    }
}

/// Stores in files, but acknowledges before it syncs them. A batch is published without waiting,
/// and then all its acknowledgements are awaited.
pub(crate) struct Nats {
    producers: Vec<jetstream::Context>,
    consumer: PullConsumer,
    _broker: Broker,
}

impl Nats {
    pub(crate) async fn open() -> Result<Self> {
        let broker =
            Broker::start("nats-server", "--addr 127.0.0.1 --jetstream --store_dir . --port")
                .await?;
        let connect = async || -> Result<_> {
            Ok(jetstream::new(async_nats::connect(broker.address.to_string()).await?))
        };
        let mut producers = Vec::new();
        for _ in 0..PRODUCERS {
            producers.push(connect().await?);
        }
        let config = stream::Config { name: "orders".into(), ..stream::Config::default() };
        let stream = connect().await?.create_stream(config).await?;
        let config = pull::Config {
            durable_name: Some("indexer".into()),
            ack_policy: AckPolicy::All,
            max_ack_pending: -1,
            ..pull::Config::default()
        };
        Ok(Self { producers, consumer: stream.create_consumer(config).await?, _broker: broker })
    }
}

impl Contender for Nats {
    async fn produce(&self, producer: usize, batch: &[Order]) -> Result<()> {
        let mut acknowledgements = Vec::with_capacity(batch.len());
        for order in batch {
            acknowledgements
                .push(self.producers[producer].publish("orders", order.json()?.into()).await?);
        }
        for acknowledgement in acknowledgements {
            acknowledgement.await?;
        }
        Ok(())
    }

    async fn consume(&self, arrivals: &Arrivals) -> Result<()> {
        let mut messages =
            self.consumer.stream().max_messages_per_batch(2 * BATCH).messages().await?;
        let mut count = 0;
        while let Some(message) = messages.try_next().await? {
            arrivals.note_json(&message.payload)?;
            count += 1;
            if arrivals.complete.is_cancelled() {
                return message.double_ack().await;
            }
            if count % BATCH == 0 {
                message.ack().await?;
            }
        }
        Ok(())
    }
}
