//! What every command shares: the database, the form of the output, and asking first.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::Args;
use clap::builder::FalseyValueParser;
use respool::{Client, ClientBuilder, Code, Group, Groups, Printable, Raw, Stream};
use respool_embedded::Server;
use serde::Serialize;

use crate::fault::{self, Fault, Result};
use crate::progress::progress_bar;
use crate::{output, values};

/// Whoever has set one of these has a database in mind, and has more likely forgotten the URL than
/// chosen the embedded one.
const DATABASE_VARIABLES: [&str; 5] =
    ["DATABASE_URL", "PGHOST", "PGHOSTADDR", "PGSERVICE", "PGDATABASE"];

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Context {
    /// The database, as psql takes it. Without it, the embedded PostgreSQL is used
    #[arg(long, global = true, env = "RESPOOL_URL", hide_env_values = true)]
    url: Option<String>,
    /// A standby of that database. Each stream is then used wherever it was last promoted
    #[arg(
        long,
        global = true,
        env = "RESPOOL_STANDBY_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    standby_url: Option<String>,
    /// The folder of the embedded PostgreSQL
    #[arg(long, global = true, env = "RESPOOL_DATA_DIR", hide_env_values = true)]
    #[arg(value_name = "DIR", value_parser = values::folder)]
    data_dir: Option<PathBuf>,
    /// The schema that holds everything
    #[arg(long, global = true, env = "RESPOOL_SCHEMA", hide_env_values = true)]
    #[arg(default_value = "respool")]
    schema: String,
    /// Only poll, and never use LISTEN, as behind a transaction pooler
    #[arg(long, global = true, env = "RESPOOL_NO_LISTEN", hide_env_values = true)]
    #[arg(value_parser = FalseyValueParser::new())]
    no_listen: bool,
    /// Kafka's client properties, for TLS and SASL
    #[arg(
        long,
        global = true,
        env = "RESPOOL_KAFKA_CONFIG",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub(crate) kafka_config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Answer yes to every question
    #[arg(long, short, global = true)]
    pub(crate) yes: bool,
}

/// Names a group on the command line.
#[derive(Debug, Args)]
pub(crate) struct GroupArgs {
    /// The stream's name
    pub(crate) stream: String,
    /// The group's name
    pub(crate) group: String,
}

/// Names a group on the command line, or all groups.
#[derive(Debug, Args)]
pub(crate) struct GroupsArgs {
    /// The stream's name; with --all-groups, also several with commas between them
    pub(crate) stream: String,
    /// The group's name
    #[arg(required_unless_present = "all_groups")]
    pub(crate) group: Option<String>,
    /// All groups of the stream
    #[arg(long, conflicts_with = "group")]
    all_groups: bool,
    /// Leave this group out, as GROUP or STREAM/GROUP; repeat it for more
    #[arg(long, value_name = "GROUP", requires = "all_groups", conflicts_with = "group")]
    except: Vec<String>,
}

pub(crate) enum Chosen {
    One(Group<Raw>),
    Many(Groups),
}

/// The flag of every command that moves or destroys.
#[derive(Debug, Args)]
pub(crate) struct DryRun {
    /// Only show the plan, even with --yes
    #[arg(long)]
    pub(crate) dry_run: bool,
}

impl Context {
    pub(crate) fn data_dir(&self) -> Result<PathBuf> {
        Ok(self.data_dir.clone().map_or_else(respool_embedded::default_data_dir, Ok)?)
    }

    /// Also upgrades its schema, since nobody else looks after that database.
    pub(crate) async fn start_embedded(&self) -> Result<Server> {
        let builder = Server::builder().data_dir(self.data_dir()?);
        let server = builder.on_progress(|step| output::note(Printable(step))).start()?;
        let connected = self.builder().upkeep_every(None).connect(&server.url()).await;
        if connected.is_err_and(|error| error.code() == Code::SchemaMismatch) {
            match self.migrate(&server.url()).await {
                Ok(version) => {
                    output::note(format_args!("Upgraded the schema to version {version}."))
                }
                // It is newer than this program, which the command will say if that matters.
                Err(error) if error.code() == Code::SchemaMismatch => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(server)
    }

    pub(crate) async fn migrate(&self, url: &str) -> respool::Result<u32> {
        let bar = OnceLock::new();
        let show =
            |moved, total| bar.get_or_init(|| progress_bar("moving", total)).set_position(moved);
        let version = self.builder().migrate_with_progress(url, show).await;
        bar.get().inspect(|bar| bar.finish_and_clear());
        version
    }

    /// The URL that was given. An empty one is refused: it is most likely an unset variable.
    pub(crate) fn given_url(&self) -> Result<Option<&str>> {
        match self.url.as_deref() {
            Some("") => Err(Fault::new(
                fault::BAD_USAGE,
                "the URL is empty",
                "Set --url or RESPOOL_URL, or unset both for the embedded PostgreSQL.",
            )),
            url => Ok(url),
        }
    }

    pub(crate) async fn url(&self) -> Result<String> {
        if let Some(url) = self.given_url()? {
            return Ok(url.to_owned());
        }
        if let (None, Some(variable)) = (&self.data_dir, self.other_database_named_by()) {
            return Err(Fault::new(
                fault::DATABASE_UNCLEAR,
                format!("{variable} names a database, but RESPOOL_URL is not set"),
                format!(
                    "To use a database of yours, set --url or RESPOOL_URL.\n\
                     For the embedded PostgreSQL, set --data-dir or RESPOOL_DATA_DIR{}.",
                    self.data_dir().map_or(String::new(), |dir| format!(" to {}", dir.display()))
                ),
            ));
        }
        let server = self.start_embedded().await?;
        let folder = server.data_dir().to_string_lossy();
        output::note(format_args!("Using the embedded PostgreSQL in {}.", Printable(&folder)));
        Ok(server.url())
    }

    fn other_database_named_by(&self) -> Option<&'static str> {
        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let standby = self.standby_url().map(|_| "--standby-url or RESPOOL_STANDBY_URL");
        standby.or_else(|| DATABASE_VARIABLES.into_iter().find(is_set))
    }

    pub(crate) fn builder(&self) -> ClientBuilder {
        Client::builder().schema(&self.schema).listen(!self.no_listen)
    }

    pub(crate) fn standby_url(&self) -> Option<&str> {
        self.standby_url.as_deref().filter(|url| !url.is_empty())
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        let standby = self.standby_url().into_iter();
        Ok(standby.fold(self.builder(), ClientBuilder::standby).connect(&self.url().await?).await?)
    }

    /// For commands that concern two databases, where a default for either could do harm.
    pub(crate) async fn named_database(&self) -> Result<Client> {
        let cause = "this command never uses the embedded PostgreSQL unasked";
        let url = self
            .given_url()?
            .ok_or_else(|| Fault::new(fault::BAD_USAGE, cause, "Set --url or RESPOOL_URL."));
        self.other_database(url?).await
    }

    pub(crate) async fn other_database(&self, url: &str) -> Result<Client> {
        if url.is_empty() {
            return Err(Fault::new(
                fault::BAD_USAGE,
                "a URL is empty",
                "Check the variable that should hold it.",
            ));
        }
        Ok(self.builder().connect(url).await?)
    }

    pub(crate) async fn stream(&self, name: &str) -> Result<Stream<Raw>> {
        Ok(self.client().await?.stream(name))
    }

    pub(crate) async fn group(&self, name: &GroupArgs) -> Result<Group<Raw>> {
        Ok(self.stream(&name.stream).await?.group(&name.group))
    }

    pub(crate) async fn chosen(&self, names: &GroupsArgs) -> Result<Chosen> {
        let client = self.client().await?;
        if let Some(group) = &names.group {
            return Ok(Chosen::One(client.stream(&names.stream).group(group)));
        }
        let all = client.all_groups(names.stream.split(',').map(str::trim)).await?;
        let groups = names.except.iter().try_fold(all, |groups, name| groups.except(name))?;
        if groups.each().is_empty() {
            let cause = format!("{} has no group to act on", names.stream);
            return Err(Fault::new(fault::BAD_USAGE, cause, "See `respool group list`."));
        }
        Ok(Chosen::Many(groups))
    }

    /// Prints a result: as JSON, or as `text` renders it.
    pub(crate) fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result {
        Ok(if self.json { output::json(value) } else { output::line(text(value)) }?)
    }

    /// Shows a plan and says whether to apply it. `unapplied` is the JSON result if not.
    pub(crate) fn approve(
        &self,
        dry_run: &DryRun,
        plan: impl std::fmt::Display,
        unapplied: &impl Serialize,
    ) -> Result<bool> {
        let will_ask = !self.yes && !dry_run.dry_run && is_at_terminal();
        if will_ask && (self.json || !io::stdout().is_terminal()) {
            output::note(&plan);
        }
        if !self.json {
            // A closed pipe must not pass for a change that was applied.
            output::line(&plan).ok();
        }
        if !dry_run.dry_run && (self.yes || (will_ask && ask("Apply this?")?)) {
            return Ok(true);
        }
        if self.json {
            output::json(unapplied).ok();
        }
        if dry_run.dry_run { Ok(false) } else { Err(not_confirmed()) }
    }
}

/// A file that the user has named, or standard input for `-`.
pub(crate) fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path.as_os_str() == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(|error| Fault::bad_path(path, &error))?))
}

pub(crate) fn is_at_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub(crate) fn ask(question: &str) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

pub(crate) fn not_confirmed() -> Fault {
    Fault::new(fault::NOT_CONFIRMED, "nothing has changed", "Add --yes to go ahead.")
}
