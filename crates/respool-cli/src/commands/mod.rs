//! One module a command, each with its arguments and what it prints.

mod config;
mod console;
mod consume;
mod cutover;
mod dead;
mod delayed;
mod demo;
mod doctor;
mod effects;
mod embedded;
mod erase;
pub(crate) mod explain;
mod failover;
mod group;
mod history;
mod kafka;
mod latest;
mod migrate;
mod mirror;
mod moves;
mod policy;
mod produce;
mod read;
mod reconcile;
mod schedule;
mod stream;
mod upkeep;
mod watch;

use clap::Subcommand;

use crate::context::Context;
use crate::fault::Result;
use crate::output;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Demo(demo::Args),
    Console(console::Args),
    /// Create, list, show, change or delete streams
    #[command(subcommand, after_help = "Example:\n  respool stream create orders --retention 30d")]
    Stream(stream::Command),
    Produce(produce::Args),
    Read(read::Args),
    Consume(consume::Args),
    Latest(latest::Args),
    /// List or cancel the messages that wait for their time
    #[command(subcommand, after_help = "Example:\n  respool delayed list reminders")]
    Delayed(delayed::Command),
    /// Create, list, pause, resume, run or delete schedules
    #[command(subcommand, after_help = "Example:\n  respool schedule list")]
    Schedule(schedule::Command),
    Erase(erase::Args),
    /// Create, list, show, change, pause, export, verify or delete groups
    #[command(subcommand, after_help = "Example:\n  respool group show orders mailer")]
    Group(group::Command),
    /// Keep streams, groups, policies and schedules in one TOML file
    #[command(subcommand, after_help = "Example:\n  respool config diff respool.toml")]
    Config(config::Command),
    /// List, show, redrive or discard a group's dead letters
    #[command(subcommand, after_help = "Example:\n  respool dead list orders mailer")]
    Dead(dead::Command),
    /// List, release or dismiss the messages whose effects may or may not have happened
    #[command(subcommand, after_help = "Example:\n  respool effects list orders mailer")]
    Effects(effects::Command),
    /// Move a group back, so that messages arrive again
    #[command(
        after_help = "Example:\n  respool rewind orders indexer --to 'as-of:2h ago' --dry-run"
    )]
    Rewind(moves::RewindArgs),
    /// Move a group forward or pass over single messages, so that they never arrive
    #[command(
        after_help = "Example:\n  respool skip orders indexer --to head --reason 'stale backlog'"
    )]
    Skip(moves::SkipArgs),
    Replay(moves::ReplayArgs),
    Move(moves::MoveArgs),
    Undo(moves::UndoArgs),
    Apply(moves::ApplyArgs),
    History(history::Args),
    Watch(watch::Args),
    /// Decide beforehand where groups restart when the primary is lost
    #[command(
        subcommand,
        after_help = "Example:\n  respool policy set orders --restart early --owner payments-team"
    )]
    Policy(policy::Command),
    Mirror(mirror::Args),
    Failover(failover::Args),
    Reconcile(reconcile::Args),
    /// Replace a stream with no gap and no repeat
    #[command(
        subcommand,
        after_help = "Example:\n  respool cutover open orders orders-v2 --backfill"
    )]
    Cutover(cutover::Command),
    /// Come from Kafka or go to it, with the groups' progress
    #[command(
        subcommand,
        after_help = "Example:\n  respool kafka import orders orders --brokers localhost:9092"
    )]
    Kafka(kafka::Command),
    Doctor(doctor::Args),
    Upkeep(upkeep::Args),
    Migrate(migrate::Args),
    /// Look at or stop the embedded PostgreSQL
    #[command(subcommand, after_help = "Example:\n  psql \"$(respool embedded url)\"")]
    Embedded(embedded::Command),
    Explain(explain::Args),
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(respool completions bash)")]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// `definition` is that of the whole command line.
    pub(crate) async fn run(self, context: &Context, definition: fn() -> clap::Command) -> Result {
        match self {
            Self::Demo(args) => args.run(context).await,
            Self::Console(args) => args.run(context).await,
            Self::Stream(command) => command.run(context).await,
            Self::Produce(args) => args.run(context).await,
            Self::Read(args) => args.run(context).await,
            Self::Consume(args) => args.run(context).await,
            Self::Latest(args) => args.run(context).await,
            Self::Delayed(command) => command.run(context).await,
            Self::Schedule(command) => command.run(context).await,
            Self::Erase(args) => args.run(context).await,
            Self::Group(command) => command.run(context).await,
            Self::Config(command) => command.run(context).await,
            Self::Dead(command) => command.run(context).await,
            Self::Effects(command) => command.run(context).await,
            Self::Rewind(args) => args.run(context).await,
            Self::Skip(args) => args.run(context).await,
            Self::Replay(args) => args.run(context).await,
            Self::Move(args) => args.run(context).await,
            Self::Undo(args) => args.run(context).await,
            Self::Apply(args) => args.run(context).await,
            Self::History(args) => args.run(context).await,
            Self::Watch(args) => args.run(context).await,
            Self::Policy(command) => command.run(context).await,
            Self::Mirror(args) => args.run(context).await,
            Self::Failover(args) => args.run(context).await,
            Self::Reconcile(args) => args.run(context).await,
            Self::Cutover(command) => command.run(context).await,
            Self::Kafka(command) => command.run(context).await,
            Self::Doctor(args) => args.run(context).await,
            Self::Upkeep(args) => args.run(context).await,
            Self::Migrate(args) => args.run(context).await,
            Self::Embedded(command) => command.run(context).await,
            Self::Explain(args) => args.run(context),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut definition(), "respool", &mut script);
                Ok(output::line(String::from_utf8_lossy(&script))?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    fn check(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains("respool "), "`{}` has no example", command.get_name());
        command.get_subcommands().for_each(check);
    }

    #[test]
    fn every_command_is_well_formed_and_has_an_example() {
        crate::Cli::command().debug_assert();
        check(&crate::Cli::command());
    }
}
