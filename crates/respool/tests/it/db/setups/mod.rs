//! Where people really run it: poolers, replicas, odd settings and servers in trouble.

mod disk;
mod hosts;
mod logical;
mod managed;
mod pooler;
mod settings;
mod synchronous;
mod tour;

use respool::{Code, Error, Stream};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use crate::support::tools::run;
use crate::support::{Db, eventually, soon};

/// The parts of an embedded server's URL.
struct Address {
    socket_dir: String,
    port: u16,
    database: String,
}

impl Address {
    fn of(url: &str) -> Self {
        let config: Config = url.parse().unwrap();
        let [Host::Unix(dir)] = config.get_hosts() else { panic!("{url} names no socket") };
        Self {
            socket_dir: dir.to_str().unwrap().to_owned(),
            port: config.get_ports()[0],
            database: config.get_dbname().unwrap().to_owned(),
        }
    }
}

/// Gives the database at `url` other defaults, and connects to it afresh.
async fn with_defaults(url: String, settings: &[&str]) -> Db {
    let (database, sql) = (Address::of(&url).database, Db::at(url.clone()).await.sql().await);
    for setting in settings {
        run(&sql, &format!("ALTER DATABASE {database} SET {setting}")).await;
    }
    Db::at(url).await
}

/// Changes a setting of the whole server, and waits until that has taken effect.
async fn reconfigure(sql: &tokio_postgres::Client, name: &str, value: &str) {
    run(sql, &format!("ALTER SYSTEM SET {name} = $${value}$$")).await;
    run(sql, "SELECT pg_reload_conf()").await;
    let is_set = "SELECT current_setting($1) = $2";
    eventually(async || sql.query_one(is_set, &[&name, &value]).await.unwrap().get(0)).await;
}

/// Produces as a service does: again and again, until it is acknowledged.
async fn insist(orders: &Stream<u64>, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        eventually(async || {
            let produced = orders.produce(&number).key("key").await;
            produced
                .inspect_err(|error| assert_eq!(error.code(), Code::Unavailable, "{error}"))
                .is_ok()
        })
        .await;
    }
}

async fn failure<T>(attempt: impl IntoFuture<Output = respool::Result<T>>) -> Error {
    soon(attempt).await.err().expect("it succeeded")
}
