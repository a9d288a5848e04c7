//! Producers, members, mirrors and operators as processes of their own, to be killed and frozen.
//!
//! An actor ends cleanly when its standard input closes, so it does not outlive whoever started it.

mod connections;
mod exec_member;
#[cfg(feature = "kafka")]
mod link;
mod member;
mod mover;
mod producer;
mod profiles;
mod sql_member;
mod step;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use respool::{Client, Code, ErrorKind, Group};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::connections::Connections;
use crate::Result;
use crate::ledger::{Event, Ledger};

pub(crate) use self::exec_member::command_line;

/// How long an actor waits after an error.
const BREATH: Duration = Duration::from_millis(100);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The database.
    #[arg(long, env = "RESPOOL_URL", hide_env_values = true)]
    url: String,
    /// The database to which streams fail over.
    #[arg(long, env = "RESPOOL_STANDBY_URL", hide_env_values = true)]
    standby_url: Option<String>,
    /// Its name in a group and in the ledger.
    #[arg(long)]
    name: String,
    /// The file to which it appends.
    #[arg(long, value_name = "FILE")]
    ledger: PathBuf,
    /// Decides its random choices.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(subcommand)]
    role: Role,
}

#[derive(Debug, clap::Subcommand)]
enum Role {
    /// Produces numbers at a steady pace.
    Produce(producer::Options),
    /// Updates the keys of a compacted stream, and erases some.
    UpdateProfiles(profiles::Options),
    /// Is a member of a group, on whichever stream of a cut-over that lives.
    Consume(member::Options),
    /// Is such a member in plain SQL.
    ConsumeInSql(sql_member::Options),
    /// Runs `respool consume --exec` as such a member, with a handler that always acts.
    ConsumeByExec(exec_member::Options),
    /// Rewinds, replays, skips and undoes at random.
    Move(mover::Options),
    /// Copies streams from the database to the standby.
    Mirror { streams: Vec<String> },
    /// Copies between a stream and a topic.
    #[cfg(feature = "kafka")]
    Link(link::Options),
    /// Takes one step of a cut-over or a failover, and ends.
    #[command(flatten)]
    Step(step::Step),
}

/// What every role has.
struct Actor {
    name: String,
    /// The database's, then the standby's.
    urls: Vec<String>,
    client: Client,
    connections: Connections,
    ledger: Ledger,
    end: CancellationToken,
    /// Set by SIGUSR1, at which a member freezes before its commit and a producer has a burst.
    signalled: Arc<AtomicBool>,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let Options { url, standby_url, name, ledger, seed, role } = options;
    let (end, signalled) = (input_closed(), Arc::default());
    signal_hook::flag::register(Signal::SIGUSR1 as i32, Arc::clone(&signalled))?;
    let mut builder = Client::builder().upkeep_every(UPKEEP_EVERY);
    if let Some(url) = &standby_url {
        builder = builder.standby(url);
    }
    let actor = Actor {
        ledger: Ledger::open(&ledger, &name)?,
        client: builder.connect(&url).await?,
        urls: [url].into_iter().chain(standby_url).collect(),
        connections: Connections::default(),
        name,
        end,
        signalled,
    };

    let rng = fastrand::Rng::with_seed(seed);
    match role {
        Role::Produce(options) => producer::run(&actor, &options, rng).await,
        Role::UpdateProfiles(options) => profiles::run(&actor, &options, rng).await,
        Role::Consume(options) => member::run(&actor, &options).await,
        Role::ConsumeInSql(options) => sql_member::run(&actor, &options).await,
        Role::ConsumeByExec(options) => exec_member::run(&actor, &options, &ledger).await?,
        Role::Move(options) => mover::run(&actor, &options, rng).await,
        Role::Mirror { streams } => actor.mirror(&streams).await,
        #[cfg(feature = "kafka")]
        Role::Link(options) => link::run(&actor, &options).await?,
        Role::Step(step) => step.take(&actor).await?,
    }
    Ok(())
}

impl Actor {
    /// Waits a little after an error, and notes it unless it is excused.
    async fn shrug(&self, error: respool::Error) {
        eprintln!("{}: {}: {}", self.name, error.code(), error.cause());
        if !is_excused(error.code()) {
            let error = format!("{}: {}", error.code(), error.cause());
            self.ledger.note([Event::Surprised { error }]);
        }
        sleep(BREATH).await;
    }

    fn take_signal(&self) -> bool {
        self.signalled.swap(false, Ordering::Relaxed)
    }

    fn freeze_if_asked(&self) -> nix::Result<()> {
        if self.take_signal() { raise(Signal::SIGSTOP) } else { Ok(()) }
    }

    /// The group on `stream`, or on its replacement if a cut-over has taken the group there.
    /// Also returns the name of that stream.
    async fn find_group(&self, stream: &str, group: &str) -> respool::Result<(String, Group<u64>)> {
        let status = self.client.stream::<u64>(stream).group(group).status().await?;
        let stream = status.lives_in.unwrap_or(status.stream);
        let group = self.client.stream(&stream).group(group);
        Ok((stream, group))
    }

    /// A client that knows only the Nth database.
    async fn client_of(&self, n: usize) -> respool::Result<Client> {
        Client::builder().upkeep_every(None).connect(self.urls.get(n).map_or("", |url| url)).await
    }

    /// A plain connection to the database in which `stream` lives.
    async fn connection(
        &self,
        stream: &str,
    ) -> Result<connections::Lent<'_>, tokio_postgres::Error> {
        let database = self.client.stream::<u64>(stream).database();
        let url = self.urls.iter().find(|url| url.contains(&database)).unwrap_or(&self.urls[0]);
        self.connections.to(url).await
    }

    async fn mirror(&self, streams: &[String]) {
        let copy = async || {
            let (primary, standby) = (self.client_of(0).await?, self.client_of(1).await?);
            let mirror = primary.mirror(&standby).streams(streams).every(BREATH * 3);
            mirror.until(self.end.cancelled()).await
        };
        while let Err(error) = copy().await {
            self.shrug(error).await;
            if self.end.is_cancelled() {
                return;
            }
        }
    }
}

/// Whether a fault or a race can explain it.
fn is_excused(code: Code) -> bool {
    match code.kind() {
        ErrorKind::TryAgain | ErrorKind::OutcomeUnknown | ErrorKind::Refused => true,
        // A group is gone from the new stream if its cut-over was lost with the primary.
        _ => matches!(code, Code::NotReadBack | Code::UnknownGroup),
    }
}

/// A thread of its own, since the runtime's shutdown would wait for a read that it had started.
fn input_closed() -> CancellationToken {
    let closed = CancellationToken::new();
    let guard = closed.clone().drop_guard();
    std::thread::spawn(move || {
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
        drop(guard);
        // A producer would wait for ever for a database that is gone for good.
        std::thread::sleep(Duration::from_mins(1));
        std::process::exit(1);
    });
    closed
}
