//! respool and its peers, each behind the same two verbs and on its fastest documented path.

pub(crate) mod bare_blobs;
pub(crate) mod bare_copy;
#[cfg(feature = "brokers")]
pub(crate) mod brokers;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
pub(crate) mod ours;
pub(crate) mod pgmq;
pub(crate) mod pgq;
pub(crate) mod single;

use std::path::PathBuf;

use respool_embedded::Server;

use super::orders::{Arrivals, Order};
use crate::languages::Language;
use crate::{Result, sql};

/// How many producers each contender has, each with a connection and one batch in flight.
pub(crate) const PRODUCERS: usize = 2;

pub(crate) trait Contender: Send + Sync + 'static {
    /// Commits one batch on the connection of that producer.
    fn produce(&self, producer: usize, batch: &[Order]) -> impl Future<Output = Result<()>> + Send;

    /// Decodes and acknowledges messages until all have arrived.
    fn consume(&self, arrivals: &Arrivals) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Peer {
    Pgq,
    Pgmq,
    Redis,
    Nats,
    Kafka,
}

/// The peers that are installed. Nothing is ever installed from here.
#[derive(Debug, Default)]
pub(crate) struct Peers {
    present: Vec<Peer>,
    pub(crate) pgmq_sql: String,
    /// The `respool` command of the same build.
    pub(crate) command: Option<PathBuf>,
    /// Each with the way to get it.
    pub(crate) missing: Vec<String>,
}

impl Peers {
    pub(crate) async fn find(
        server: &Server,
        pgmq_sql: Option<PathBuf>,
        without: &[Peer],
    ) -> Result<Self> {
        let query = "SELECT FROM pg_available_extensions WHERE name = 'pgq'";
        let has_pgq = sql::connect(&server.url()).await?.query_opt(query, &[]).await?.is_some();
        let major = server.version().split('.').next().unwrap_or_default();
        let pgmq_sql = pgmq::read_sql(pgmq_sql)?;
        let broker = |program: &str| {
            let is_here = cfg!(feature = "brokers") && find_program(program).is_some();
            (is_here, format!("Install {program}, and build with `--features brokers`."))
        };

        let kafka = (
            cfg!(feature = "kafka") && respool_broker::is_installed(),
            format!("{} Build with `--features kafka`.", respool_broker::ADVICE),
        );

        let mut peers = Self::default();
        for (peer, name, (is_here, advice)) in [
            (Peer::Pgq, "PgQ", (has_pgq, format!("On Debian, install postgresql-{major}-pgq3."))),
            (Peer::Pgmq, "pgmq", (pgmq_sql.is_some(), pgmq::advice())),
            (Peer::Redis, "Redis", broker("redis-server")),
            (Peer::Nats, "NATS", broker("nats-server")),
            (Peer::Kafka, "Kafka", kafka),
        ] {
            match is_here {
                _ if without.contains(&peer) => {}
                true => peers.present.push(peer),
                false => peers.missing.push(format!("{name}. {advice}")),
            }
        }
        let absent = Language::ALL.into_iter().filter_map(|language| language.home().err());
        peers.missing.extend(absent.map(|advice| advice.to_string()));
        let command = Some(std::env::current_exe()?.with_file_name("respool"));
        let command = command.filter(|path| path.is_file());
        if command.is_none() {
            peers.missing.push("The command line. Run `cargo build --release`.".to_owned());
        }
        Ok(Self { pgmq_sql: pgmq_sql.unwrap_or_default(), command, ..peers })
    }

    pub(crate) fn has(&self, peer: Peer) -> bool {
        self.present.contains(&peer)
    }
}

/// Debian puts some servers in a folder that is not on an ordinary user's path.
fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}
