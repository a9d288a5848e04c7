//! What is measured, each with its targets.

pub(super) mod backlog;
mod command_line;
mod delays;
mod flow;
mod idle;
#[cfg(feature = "kafka")]
pub(super) mod kafka_links;
mod latency;
mod lookup;
mod members;
mod mirror;
mod pinned;
mod replay;
mod scaling;
mod singles;
mod soak;
mod steady;
mod subjects;
pub(super) mod workers;

use clap::ValueEnum;
use tokio::task::JoinSet;

use super::Bench;
use super::orders::Shape;
use super::report::Report;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Workload {
    /// Produce and consume at once, 200 bytes, beside every peer
    Flow,
    /// The same at 1 kB
    FlowLarge,
    /// The same with payloads that do not compress
    FlowIncompressible,
    /// Read history, one message per handler call, beside PgQ
    Replay,
    /// 256 tasks, one message per call, beside plain INSERTs
    Tasks,
    /// 32 connections, one message per transaction, beside plain INSERTs, PgQ and pgmq
    Connections,
    /// From a produce call to its handler, beside INSERT, NOTIFY and SELECT, PgQ and pgmq
    Latency,
    /// From an SQL producer's commit to its handler, on a quiet stream
    SqlLatency,
    /// `respool produce` and `respool consume` on a file, beside psql's \copy
    CommandLine,
    /// `flow` on 1, 2 and 4 streams, and on as many servers
    Scaling,
    /// A mirror to a second server, beside one producer
    Mirror,
    /// An export into Kafka and an import from it, beside one producer
    #[cfg(feature = "kafka")]
    KafkaLinks,
    /// 50 worker processes on a queue, and their rolling restart, beside pgmq
    Workers,
    /// A member in SQL with batches of 100, beside pgmq's read and delete
    SqlMember,
    /// A worker in Python and one in TypeScript, each beside one of pgmq's
    Clients,
    /// Replay as a group that sees 1% of the messages, beside one that sees all
    Subjects,
    /// `flow` beside a million delayed messages, and how late a due one is
    Delays,
    /// One key's latest message, at ten times the history
    Lookup,
    /// 200 idle streams, each with a live group (long)
    Idle,
    /// Ten times the history and the lag, and a slow member's memory (long)
    Backlog,
    /// Ten minutes of `flow` with a short retention, beside PgQ (long)
    Steady,
    /// Ten minutes with the vacuum horizon pinned (long)
    Pinned,
    /// An hour at a steady rate with four groups and failures, every message checked (long)
    Soak,
}

impl Workload {
    pub(super) async fn run(self, bench: &Bench, report: &mut Report) -> Result<()> {
        let name = self.to_possible_value().map(|value| value.get_name().to_owned());
        report.workload = name.unwrap_or_default();
        let is_long = matches!(
            self,
            Self::SqlLatency
                | Self::Idle
                | Self::Backlog
                | Self::Steady
                | Self::Pinned
                | Self::Soak
        );
        let runs = if is_long { 1 } else { usize::from(bench.runs) };
        for run in 0..runs {
            eprintln!("{}: run {} of {runs}", report.workload, run + 1);
            match self {
                Self::Flow => flow::measure(bench, Shape::Small, run, report).await,
                Self::FlowLarge => flow::measure(bench, Shape::Large, run, report).await,
                Self::FlowIncompressible => {
                    flow::measure(bench, Shape::Incompressible, run, report).await
                }
                Self::Replay => replay::measure(bench, run, report).await,
                Self::Tasks => singles::measure_tasks(bench, run, report).await,
                Self::Connections => singles::measure_connections(bench, run, report).await,
                Self::Latency => latency::measure(bench, run, report).await,
                Self::SqlLatency => latency::measure_sql(bench, report).await,
                Self::CommandLine => command_line::measure(bench, run, report).await,
                Self::Scaling => scaling::measure(bench, run, report).await,
                Self::Mirror => mirror::measure(bench, report).await,
                #[cfg(feature = "kafka")]
                Self::KafkaLinks => kafka_links::measure(bench, report).await,
                Self::Workers => workers::measure(bench, run, report).await,
                Self::SqlMember => members::measure_sql(bench, run, report).await,
                Self::Clients => members::measure_clients(bench, run, report).await,
                Self::Subjects => subjects::measure(bench, run, report).await,
                Self::Delays => delays::measure(bench, run, report).await,
                Self::Lookup => lookup::measure(bench, run, report).await,
                Self::Idle => idle::measure(bench, report).await,
                Self::Backlog => backlog::measure(bench, report).await,
                Self::Steady => steady::measure(bench, report).await,
                Self::Pinned => pinned::measure(bench, report).await,
                Self::Soak => soak::measure(bench, report).await,
            }?;
        }
        Ok(())
    }
}

/// Measures each contender, beginning with another in each run. Results are in the given order.
async fn in_turn<C: Copy, R>(
    contenders: &[C],
    run: usize,
    measure: impl AsyncFn(C) -> Result<R>,
) -> Result<Vec<R>> {
    let first = run % contenders.len();
    let mut results = Vec::new();
    for &contender in contenders[first..].iter().chain(&contenders[..first]) {
        results.push(measure(contender).await?);
    }
    results.rotate_right(first);
    Ok(results)
}

/// Runs each in a task of its own, and ends all at the first error.
async fn in_parallel(
    jobs: impl IntoIterator<Item: Future<Output = Result<()>> + Send + 'static>,
) -> Result<()> {
    let mut tasks = JoinSet::from_iter(jobs);
    while let Some(result) = tasks.join_next().await {
        result??;
    }
    Ok(())
}
