//! `respool policy`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use respool::{FindBy, Policy, PolicyEntry, Restart};

use crate::context::{self, Context};
use crate::fault::Result;
use crate::input;
use crate::output;
use crate::values::{self, choice};
use crate::views::policy::list;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Decide where a stream's groups, or one of them, restart when the primary is lost
    #[command(
        after_help = "Example:\n  respool policy set orders --restart early --margin 5m --owner payments-team"
    )]
    Set {
        #[command(flatten)]
        subject: Subject,
        /// Go back by the margin, skip to the present, or go back with effects off in any group; a
        /// one-way group repeats no effect under any
        #[arg(long, value_parser = choice::<Restart>(&["early", "newest", "suppress-effects"]))]
        restart: Restart,
        /// How much earlier than the last copied position [default: 10m]
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        margin: Option<Duration>,
        /// Doubt only what the group's recent rate covers in this time; after a burst, that repeats
        /// effects [default: all up to the fork]
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        allowance: Option<Duration>,
        /// Find the place by the group's own positions, or by the messages' times
        #[arg(long, default_value = "map", value_parser = choice::<FindBy>(&["map", "time"]))]
        by: FindBy,
        /// PostgreSQL fails over synchronously, so promoting its replica places no group
        #[arg(long)]
        lossless: bool,
        /// Who answers for this decision
        #[arg(long, value_name = "TEXT")]
        owner: String,
    },
    /// Remove a policy
    #[command(after_help = "Example:\n  respool policy unset orders --group mailer")]
    Unset(Subject),
    /// List the policies
    #[command(after_help = "Example:\n  respool policy list")]
    List {
        /// Only those of this stream
        stream: Option<String>,
    },
    /// Print all policies as TOML
    #[command(after_help = "Example:\n  respool policy export > policies.toml")]
    Export,
    /// Set the policies in a TOML file, all or none; others stay
    #[command(after_help = "Example:\n  respool policy import policies.toml")]
    Import {
        /// As `policy export` writes it
        #[arg(default_value = "-")]
        file: PathBuf,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Subject {
    /// The stream's name
    stream: String,
    /// Only for this group
    #[arg(long)]
    group: Option<String>,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        let entries = match self {
            Self::Set { subject, restart, margin, allowance, by, lossless, owner } => {
                let policy =
                    Policy::new(restart, owner).allowance(allowance).by(by).lossless(lossless);
                let policy = margin.into_iter().fold(policy, Policy::margin);
                vec![PolicyEntry::new(&subject.stream, subject.group.as_deref(), policy)]
            }
            Self::Unset(subject) => {
                vec![PolicyEntry::new(&subject.stream, subject.group.as_deref(), None)]
            }
            Self::Import { file } => input::read_policies(context::open(&file)?)?,
            Self::List { stream } => {
                let client = context.client().await?;
                let mut entries = client.policies().await?;
                if let Some(stream) = stream {
                    client.stream::<respool::Raw>(&stream).config().await?;
                    entries.retain(|entry| entry.stream == stream);
                }
                return context.print(&entries, |entries| list(entries));
            }
            Self::Export => {
                let entries = context.client().await?.policies().await?;
                let toml = input::write_policies(&entries)?;
                // Only for a terminal: in TOML's literal strings an escape would be read as text.
                let toml = if io::stdout().is_terminal() {
                    output::terminal_safe_json(&toml)
                } else {
                    toml.as_str().into()
                };
                return context.print(&entries, |_| toml.trim_end().to_owned());
            }
        };
        context.client().await?.set_policies(entries.clone()).await?;
        context.print(&entries, |entries| list(entries))
    }
}
