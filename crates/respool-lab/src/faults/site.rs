//! One server behind its proxy.

use respool::Client;
use respool_embedded::Server;
use respool_proxy::Proxy;
use tokio::task::block_in_place;

use crate::{Result, cents, sql};

const EFFECTS: &str = "
    CREATE TABLE effects (
        payload bigint NOT NULL, repeat boolean NOT NULL,
        at timestamptz NOT NULL DEFAULT clock_timestamp())";

/// A sequence, so that a command counts even if it is rolled back.
const COUNT_DDL: &str = "
    CREATE SEQUENCE ddl_commands;
    CREATE FUNCTION count_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
    AS $$ BEGIN PERFORM nextval('public.ddl_commands'); END $$;
    CREATE EVENT TRIGGER count_ddl ON ddl_command_start EXECUTE FUNCTION count_ddl()";

pub(super) struct Site {
    pub(super) server: Server,
    pub(super) proxy: Proxy,
    /// Leads through the proxy.
    pub(super) url: String,
    /// Goes past it, and does no upkeep.
    pub(super) client: Client,
}

impl Site {
    pub(super) async fn start() -> Result<Self> {
        let builder = Server::builder().listen_tcp().setting("max_connections", 300);
        // A crash here ends processes and not the machine, so a sync would only slow it down.
        let server = block_in_place(|| builder.setting("fsync", "off").start())?;
        let direct = server.tcp_url().ok_or("the server has no TCP port")?;
        let port = direct.parse::<tokio_postgres::Config>()?.get_ports()[0];
        let proxy = Proxy::before(port).await?;
        let login = direct.split_once('@').map_or("", |(login, _)| login);
        let url = format!("{login}@{}/postgres?sslmode=disable", proxy.address);
        let client = Client::builder().upkeep_every(None).connect(&server.url()).await?;
        let site = Self { server, proxy, url, client };
        site.execute(EFFECTS).await?;
        site.execute(cents::FUNCTIONS).await?;
        Ok(site)
    }

    pub(super) async fn watch_for_ddl(&self) -> Result<()> {
        self.execute(COUNT_DDL).await
    }

    pub(super) async fn has_seen_ddl(&self) -> Result<bool> {
        let sql = sql::connect(&self.server.url()).await?;
        Ok(sql.query_one("SELECT is_called FROM ddl_commands", &[]).await?.get(0))
    }

    pub(super) async fn execute(&self, script: &str) -> Result<()> {
        Ok(sql::connect(&self.server.url()).await?.batch_execute(script).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn ddl_is_seen_even_if_it_is_rolled_back() {
        let site = Site::start().await.unwrap();
        site.watch_for_ddl().await.unwrap();
        assert!(!site.has_seen_ddl().await.unwrap());
        site.execute("BEGIN; CREATE TABLE segment (); ROLLBACK").await.unwrap();
        assert!(site.has_seen_ddl().await.unwrap());
    }
}
