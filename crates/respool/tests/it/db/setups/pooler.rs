//! PgBouncer in transaction mode: each transaction may run in another session.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use respool::{Client, Code, GroupConfig, StreamConfig};
use sqlx::Connection;
use sqlx::postgres::PgConnectOptions;
use tempfile::TempDir;
use tokio::net::UnixStream;

use super::tour::tour;
use super::{Address, failure};
use crate::links::standby::fixture::{Member, stored};
use crate::support::files::hand_over;
use crate::support::tools::{number, run};
use crate::support::{Db, SERVER, eventually, indexer, produce};

/// Discards all session state after each transaction, so that relying on any fails at once.
const FORGETFUL: &str = "server_reset_query_always = 1\nserver_round_robin = 1";

/// A PgBouncer before the tests' server, on a socket in a folder of its own.
struct Pooler {
    process: Child,
    folder: TempDir,
}

impl Pooler {
    async fn start(settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let Address { socket_dir, port, .. } = Address::of(&SERVER.url());
        let config = format!(
            "[databases]\n* = host={socket_dir} port={port} user=postgres\n\
             [pgbouncer]\npool_mode = transaction\nauth_type = any\n\
             unix_socket_dir = {}\nlisten_port = 6432\n{settings}\n",
            folder.path().display()
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
        fs::write(folder.path().join("users"), r#""postgres" "right""#).unwrap();
        hand_over(folder.path(), &SERVER).unwrap();

        // Like PostgreSQL, it refuses to run as root. Debian keeps it off users' PATH.
        let owner = folder.path().metadata().unwrap();
        let program = Some(PathBuf::from("/usr/sbin/pgbouncer")).filter(|path| path.exists());
        let mut command = Command::new(program.unwrap_or_else(|| "pgbouncer".into()));
        command.args(["--quiet", "pgbouncer.ini"]).current_dir(&folder);
        let process = command.uid(owner.uid()).gid(owner.gid()).spawn().unwrap();
        let pooler = Self { process, folder };
        let socket = pooler.folder.path().join(".s.PGSQL.6432");
        eventually(async || UnixStream::connect(&socket).await.is_ok()).await;
        pooler
    }

    /// A new database, with a client that is not told of the pooler.
    async fn database(&self) -> Db {
        let database = Address::of(&SERVER.create_database().unwrap()).database;
        let host = self.folder.path().display();
        Db::at(format!("postgres:///{database}?host={host}&port=6432&user=postgres")).await
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[tokio::test]
#[ignore = "needs pgbouncer"]
async fn everything_works_with_no_session_state_and_no_listen() {
    let pooler = Pooler::start(&format!("{FORGETFUL}\ndefault_pool_size = 2")).await;
    let polling = async || {
        let url = pooler.database().await.url;
        let builder = Client::builder().upkeep_every(None).listen(false);
        Db { client: builder.connect(&url).await.unwrap(), url }
    };
    tour(polling().await, polling().await).await;
}

#[tokio::test]
#[ignore = "needs pgbouncer"]
async fn a_client_that_is_not_told_leaves_no_listen_and_no_statement_in_a_shared_session() {
    let pooler = Pooler::start("default_pool_size = 1").await;
    let db = pooler.database().await;
    let orders = db.orders(StreamConfig::default()).await;
    let member = Member::start(&indexer(&orders, GroupConfig::default()).await);
    // The member may find the first by itself, but must be woken for a later one.
    for n in 1..=12 {
        produce(&orders, [n]).await;
        member.sees(n as usize).await;
    }
    let left = "SELECT (SELECT count(*) FROM pg_listening_channels()) + count(*) \
                FROM pg_prepared_statements WHERE statement LIKE '%respool.%' AND statement NOT LIKE '%pg_%'";
    assert_eq!(number(&db.sql().await, left).await, 0);
    member.stop().await;
}

#[tokio::test]
async fn with_no_pooler_a_client_listens() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    // Polling is the only other way to be woken, and from here on it finds nothing.
    let blind = "CREATE OR REPLACE FUNCTION respool.poll( \
                 _stream_ids integer[], _member_ids bigint[], _seen text) RETURNS text RETURN NULL";
    run(&sql, blind).await;
    let member = Member::start(&indexer(&orders, GroupConfig::default()).await);
    let polls = "SELECT count(*) FROM pg_stat_activity \
                 WHERE datname = current_database() AND query LIKE 'SELECT * FROM respool.poll%'";
    eventually(async || number(&sql, polls).await == 1).await;
    for n in 1..=3 {
        produce(&orders, [n]).await;
        member.sees(n as usize).await;
    }
    member.stop().await;
}

#[tokio::test]
#[ignore = "needs pgbouncer"]
async fn an_sqlx_transaction_produces_through_it() {
    let pooler = Pooler::start(FORGETFUL).await;
    let db = pooler.database().await;
    let orders = db.orders(StreamConfig::default()).await;
    let options = db.url.parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
    let mut connection = sqlx::PgConnection::connect_with(&options).await.unwrap();
    for n in 1..=2 {
        let mut transaction = connection.begin().await.unwrap();
        orders.produce(&n).within(&mut transaction).await.unwrap();
        transaction.commit().await.unwrap();
    }
    assert_eq!(stored(&orders).await, [1, 2]);
}

#[tokio::test]
#[ignore = "needs pgbouncer"]
async fn a_password_that_it_refuses_is_not_worth_another_try() {
    for method in ["md5", "scram-sha-256"] {
        let pooler = Pooler::start(&format!("auth_type = {method}\nauth_file = users")).await;
        let host = pooler.folder.path().display();
        let url = |login| format!("postgres://{login}@/postgres?host={host}&port=6432");
        Client::connect(&url("postgres:right")).await.unwrap();
        for login in ["postgres:wrong", "nobody:right"] {
            assert_eq!(failure(Client::connect(&url(login))).await.code(), Code::LoginFailed);
        }
    }
}
