//! The servers that tests share.

use std::ops::Deref;
use std::sync::LazyLock;

use respool::Client;
use respool_embedded::Server;
use tokio_postgres::NoTls;

use super::files::{restore, succeed};

pub(crate) static SERVER: LazyLock<Shared> = LazyLock::new(Shared::start);
/// For standbys.
pub(crate) static OTHER_SERVER: LazyLock<Shared> = LazyLock::new(Shared::start);

/// Hundreds of short-lived databases need no syncing, no replicas and no visits from autovacuum.
const SETTINGS: [(&str, &str); 5] = [
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("wal_level", "minimal"),
    ("max_wal_senders", "0"),
    ("autovacuum_naptime", "1d"),
];

pub(crate) struct Shared {
    server: Server,
    /// A database with the schema, since copying that is quicker than installing it.
    template: String,
}

impl Shared {
    pub(crate) fn start() -> Self {
        let builder = Server::builder().listen_tcp();
        let builder = SETTINGS.iter().fold(builder, |b, (name, value)| b.setting(name, value));
        let server = builder.start().unwrap();
        let url = restore(&server, Client::builder().migration_sql().unwrap().as_bytes());
        // Or each copy would tidy its catalogs for itself.
        succeed(server.command("vacuumdb").args(["--freeze", "--dbname", &url]));
        let config: tokio_postgres::Config = url.parse().unwrap();
        Self { server, template: config.get_dbname().unwrap().to_owned() }
    }

    /// The URL of a new database that has the schema.
    pub(crate) async fn installed(&self) -> String {
        let name = format!("copy_{}", fastrand::u64(..));
        let url = self.url().replacen("///postgres", &format!("///{name}"), 1);
        let copy = format!("CREATE DATABASE {name} TEMPLATE {}", self.template);
        connect(&self.url()).await.batch_execute(&copy).await.unwrap();
        let tell_apart = "UPDATE respool.identity SET id = gen_random_uuid()";
        connect(&url).await.batch_execute(tell_apart).await.unwrap();
        url
    }
}

impl Deref for Shared {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

pub(crate) async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
