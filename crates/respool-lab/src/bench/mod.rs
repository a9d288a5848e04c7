//! The benchmark: each workload on durable servers of its own, through the public API with its
//! default settings.
//!
//! Contenders take turns within a run and ratios are taken within a run, so that a machine whose
//! speed drifts does not favour one. A figure counts only once every message has been seen again.

mod bare_copy;
mod database;
mod mirror;
mod orders;
mod report;
mod rewind;
mod throughput;

use std::io::{self, Write};

use clap::value_parser;
use respool_embedded::Server;

use self::database::Database;
use self::report::Report;
use crate::Result;

/// Messages in one commit, for every contender.
const BATCH: usize = 1000;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The workloads to run [default: all]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// Messages for each contender in each run
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = value_parser!(u64).range(1..=20_000_000))]
    messages: u64,
    /// Runs of each workload
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Handled messages that a rewind goes back over
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    history: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
enum Workload {
    /// Produce and then consume, beside COPY into a bare table
    Throughput,
    /// A mirror to a second server, beside one producer
    Mirror,
    /// The preview of a rewind
    Rewind,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let Options { workloads, messages, runs, history, json } = options;
    let is_chosen = |workload| workloads.is_empty() || workloads.contains(&workload);
    let server = Server::temporary()?;
    let orders: Vec<_> = orders::generate(messages).collect();
    let mut report = Report::new(server.version(), &orders, runs, history)?;

    if is_chosen(Workload::Throughput) {
        for run in 0..runs {
            eprintln!("throughput: run {} of {runs}", run + 1);
            report.add("throughput", throughput::measure(&server, &orders, run).await?);
        }
    }
    if is_chosen(Workload::Mirror) {
        let second = Server::temporary()?;
        for run in 0..runs {
            eprintln!("mirror: run {} of {runs}", run + 1);
            report.add("mirror", mirror::measure(&server, &second, &orders).await?);
        }
    }
    if is_chosen(Workload::Rewind) {
        eprintln!("rewind: handling {history} messages");
        let database = Database::create(&server).await?;
        let group = rewind::prepare(&database, history).await?;
        for _ in 0..runs {
            report.add("rewind", rewind::measure(&group, history).await?);
        }
    }

    let text = if json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}
