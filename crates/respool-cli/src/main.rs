//! The `respool` command. It parses, asks and prints; all decisions are the library's.

mod choices;
mod commands;
mod console;
mod context;
mod fault;
mod hints;
mod input;
mod interrupt;
mod kafka;
mod monitor;
mod output;
mod progress;
#[cfg(test)]
mod reference;
mod values;
mod views;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing::level_filters::LevelFilter;

use crate::commands::Command;
use crate::context::Context;
use crate::fault::{Exit, Fault};

/// Durable message streams with consumer groups on plain PostgreSQL.
#[derive(Debug, Parser)]
#[command(name = "respool", version, max_term_width = 100)]
#[command(after_help = "Example:\n  respool demo\n\n\
    Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 refused by a safety rule.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

fn main() -> ExitCode {
    let Cli { command, context } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return report_usage(&error),
    };
    let level = std::env::var("RESPOOL_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(LevelFilter::WARN))
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_target(false)
        .init();

    let result = tokio::runtime::Runtime::new().map_err(Fault::from).and_then(|runtime| {
        let result = runtime.block_on(command.run(&context, Cli::command));
        // A thread may still be blocked on a pipe.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => fault.report(context.json),
    }
}

/// Prints help or a complaint about an argument, which may quote a URL that is in the wrong place.
fn report_usage(error: &clap::Error) -> ExitCode {
    let text = error.render().to_string();
    match respool::without_passwords(&text) {
        shown if error.use_stderr() && shown != text => output::note(shown.trim_end()),
        _ => error.exit(),
    }
    ExitCode::from(Exit::BadInput as u8)
}
