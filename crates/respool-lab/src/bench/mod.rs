//! The benchmark: respool and its peers in turn, on a durable server of their own. respool runs
//! through its public API with its default settings.
//!
//! Contenders take turns within a run and ratios are taken within a run, so that a machine whose
//! speed drifts does not favour one. A figure counts only once every message has been seen again.

mod chart;
mod contenders;
mod database;
mod orders;
mod report;
mod timing;
mod usage;
mod workloads;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use respool_embedded::Server;

use self::contenders::Peers;
use self::report::Report;
use self::workloads::Workload;
pub(crate) use self::workloads::backlog::run_slow_member;
#[cfg(feature = "kafka")]
pub(crate) use self::workloads::kafka_links::{LinkOptions, run_link};
pub(crate) use self::workloads::workers::{Queue, run_worker};
use crate::Result;

/// Messages in one commit, for every contender.
const BATCH: usize = 1000;

/// The same for every contender. Commits stay durable.
const SETTINGS: [(&str, &str); 3] =
    [("shared_buffers", "2GB"), ("max_wal_size", "8GB"), ("max_connections", "300")];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The workloads to run [default: all]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// Runs of each workload that is not a long one
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Multiplies every count of messages and every duration. Only 1 gives the published figures
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,
    /// Leave out these peers
    #[arg(long, value_name = "PEER", value_delimiter = ',')]
    without: Vec<contenders::Peer>,
    /// pgmq's SQL [default: that of its crate, if cargo has downloaded it]
    #[arg(long, value_name = "FILE")]
    pgmq_sql: Option<PathBuf>,
    /// Also draw the rates of `flow` as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale| (0.0001..=10.0).contains(scale));
    scale.ok_or("a number from 0.0001 to 10 is needed")
}

/// What every workload is given.
struct Bench {
    server: Server,
    peers: Peers,
    runs: u16,
    scale: f64,
}

impl Bench {
    fn count(&self, full: usize) -> usize {
        ((full as f64 * self.scale) as usize).max(1)
    }

    fn time(&self, full: Duration) -> Duration {
        full.mul_f64(self.scale)
    }
}

fn start_server() -> Result<Server> {
    let builder =
        SETTINGS.iter().fold(Server::builder(), |b, (name, value)| b.setting(name, value));
    Ok(builder.start()?)
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let Options { workloads, runs, scale, without, pgmq_sql, chart, json } = options;
    let server = start_server()?;
    let peers = Peers::find(&server, pgmq_sql, &without).await?;
    peers.missing.iter().for_each(|missing| eprintln!("missing: {missing}"));
    // What a build has left to be written would otherwise stall a flush in the first run.
    tokio::process::Command::new("sync").status().await?;
    let bench = Bench { server, peers, runs, scale };

    let mut report = Report::new(&bench)?;
    let chosen = if workloads.is_empty() { Workload::value_variants() } else { &workloads };
    let mut failure = None;
    for workload in chosen {
        if let Err(error) = workload.run(&bench, &mut report).await {
            // Those before it may have taken hours, so their figures are printed all the same.
            report.figures.retain(|figure| figure.workload != report.workload);
            failure = Some(error);
            break;
        }
    }

    let text = if json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}")?;
    if let Some(error) = failure {
        return Err(format!("{} failed: {error}", report.workload).into());
    }
    if let Some(path) = chart {
        std::fs::write(path, chart::draw(&report))?;
    }
    Ok(())
}
