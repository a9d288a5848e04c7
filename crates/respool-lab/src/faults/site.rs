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

    pub(super) async fn execute(&self, script: &str) -> Result<()> {
        Ok(sql::connect(&self.server.url()).await?.batch_execute(script).await?)
    }
}
