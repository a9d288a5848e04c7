//! Benchmarks and fault runs. They use only the library's public API.

mod actor;
mod bench;
mod cents;
mod check;
mod faults;
mod languages;
mod ledger;
mod profiles;
mod scripted;
mod sql;

use std::process::ExitCode;

use clap::Parser;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

#[derive(Debug, Parser)]
#[command(about)]
enum Command {
    /// Plays one role, and notes all that it does in a ledger outside the database.
    Actor(actor::Options),
    /// Measures on servers of its own, and prints medians with their spread.
    Bench(bench::Options),
    /// Strikes processes, servers and connections at random, and checks every promise.
    Faults(faults::Options),
    /// The import or export whose memory the benchmark measures.
    #[cfg(feature = "kafka")]
    #[command(hide = true)]
    KafkaLink(bench::LinkOptions),
    /// A member for the table of scenarios, in Rust unless a language is given.
    #[command(hide = true)]
    Scripted { options: String, language: Option<languages::Language> },
    /// The member whose memory the benchmark measures.
    #[command(hide = true)]
    SlowMember {
        #[arg(long, env = "RESPOOL_URL", hide_env_values = true)]
        url: String,
    },
    /// One of the benchmark's worker processes.
    #[command(hide = true)]
    Worker {
        queue: bench::Queue,
        #[arg(long, env = "RESPOOL_URL", hide_env_values = true)]
        url: String,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Actor(options) => actor::run(options).await,
        Command::Bench(options) => bench::run(options).await,
        Command::Faults(options) => faults::run(options).await,
        #[cfg(feature = "kafka")]
        Command::KafkaLink(options) => bench::run_link(options).await,
        Command::Scripted { options, language } => scripted::run(&options, language).await,
        Command::SlowMember { url } => bench::run_slow_member(&url).await,
        Command::Worker { queue, url } => bench::run_worker(&url, queue).await,
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
