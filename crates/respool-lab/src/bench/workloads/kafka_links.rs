//! One producer writes. Then an export copies the same messages into a topic, and an import copies
//! those into a second stream. Each link is a process of its own, for the sake of its memory.

use std::process::Stdio;
use std::sync::Arc;

use respool::{Client, Position, StreamConfig};
use respool_broker::Broker;
use respool_kafka::{Connection, Properties};
use tokio::process::Command;

use crate::Result;
use crate::bench::contenders::Peer;
use crate::bench::database::{Database, STREAM};
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::{Bench, usage};

const COPY: &str = "copy";

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Direction {
    Export,
    Import,
}

#[derive(Debug, clap::Args)]
pub(crate) struct LinkOptions {
    direction: Direction,
    brokers: String,
    topic: String,
    #[arg(long, env = "RESPOOL_URL", hide_env_values = true)]
    url: String,
}

struct Copy {
    seconds: f64,
    megabytes: f64,
}

pub(super) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    if !bench.peers.has(Peer::Kafka) {
        return Ok(());
    }
    let orders = orders::generate(Shape::Small, bench.count(2_000_000));
    let broker = Broker::start()?;
    // The broker compiles its hot code and makes its own topics during the first trip.
    round_trip(bench, &broker, "warm-up", &orders[..orders.len().div_ceil(4)].into()).await?;
    let (producing, copies) = round_trip(bench, &broker, "orders", &orders).await?;

    let count = orders.len() as f64;
    report.add("one producer", Unit::PerSecond, count / producing);
    for (name, copy) in ["export", "import"].into_iter().zip(copies) {
        report.add(name, Unit::PerSecond, count / copy.seconds);
        report
            .add(format!("{name} / producer"), Unit::Ratio, producing / copy.seconds)
            .target(Target::AtLeast(1.0));
        report
            .add(format!("{name}, resident"), Unit::Megabytes, copy.megabytes)
            .target(Target::AtMost(200.0));
    }
    Ok(())
}

/// The producer's seconds, the export and the import.
async fn round_trip(
    bench: &Bench,
    broker: &Broker,
    topic: &str,
    orders: &Arc<[Order]>,
) -> Result<(f64, [Copy; 2])> {
    let database = Database::create(&bench.server).await?;
    let (stream, _) = database.register().await?;
    let second = database.client().await?.stream::<Order>(COPY);
    second.register(StreamConfig::default()).await?;

    let producing = database.cost_of(orders::produce(&stream, orders)).await?.seconds;
    let export = copy(&database, ["export", &broker.address(), topic]).await?;
    let import = copy(&database, ["import", &broker.address(), topic]).await?;

    let arrivals = Arrivals::expect(orders);
    let mut reader = second.read(Position::Earliest).await?;
    while let Some(order) = reader.next().await? {
        arrivals.note(&order);
    }
    arrivals.check()?;
    database.remove().await?;
    Ok((producing, [export, import]))
}

/// From the process's start to its end.
async fn copy(database: &Database<'_>, arguments: [&str; 3]) -> Result<Copy> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("kafka-link").args(arguments).env("RESPOOL_URL", &database.url);
    let mut megabytes = 0.0;
    let run = async {
        let output = command.stderr(Stdio::inherit()).kill_on_drop(true).output().await?;
        let said = String::from_utf8(output.stdout)?;
        megabytes = said.trim().parse().map_err(|_| format!("the {} has failed", arguments[0]))?;
        Ok(())
    };
    let seconds = database.cost_of(run).await?.seconds;
    Ok(Copy { seconds, megabytes })
}

/// Copies all that is there, and prints the most memory that it had.
pub(crate) async fn run_link(options: LinkOptions) -> Result<()> {
    let LinkOptions { direction, brokers, topic, url } = options;
    let connection = Connection::open(&brokers, Properties::default())?;
    let kafka = Client::connect(&url).await?.kafka(connection);
    match direction {
        Direction::Export => kafka.export(STREAM, &topic).once().await?,
        Direction::Import => kafka.import(&topic, COPY).once().await?,
    };
    println!("{}", usage::peak_megabytes(std::process::id())?);
    Ok(())
}
