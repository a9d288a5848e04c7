//! Two servers behind proxies, and the streams and groups of a round.

use std::time::Duration;

use respool::{Client, Effects, GroupConfig, Policy, PolicyEntry, Position, Restart, StreamConfig};
use respool_embedded::Server;
use tokio::task::block_in_place;

use super::proxy::Proxy;
use crate::{Result, sql};

/// Mirrored, cut over to [`NEW_ORDERS`] and failed over. Its retention waits for its groups.
pub(super) const ORDERS: &str = "orders";
pub(super) const NEW_ORDERS: &str = "orders.v2";
/// Stays in the first database. Its retention overtakes its group.
pub(super) const TICKS: &str = "ticks";

/// Never moved but by a cut-over or a failover, so its ledger shows the whole log.
pub(super) const ARCHIVE: &str = "archive";
/// Concurrent, with retries and dead letters.
pub(super) const INDEXER: &str = "indexer";
/// With one-way effects.
pub(super) const MAILER: &str = "mailer";
/// Commits in its handlers' transactions.
pub(super) const ACCOUNTS: &str = "accounts";
pub(super) const ORDER_GROUPS: [&str; 4] = [ARCHIVE, INDEXER, MAILER, ACCOUNTS];
pub(super) const TICKER: &str = "ticker";

pub(super) const LEASE: Duration = Duration::from_secs(1);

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
    async fn start() -> Result<Self> {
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
        Ok(site)
    }

    pub(super) async fn execute(&self, script: &str) -> Result<()> {
        Ok(sql::connect(&self.server.url()).await?.batch_execute(script).await?)
    }
}

/// The primary and its standby, with everything registered and copied once.
pub(super) async fn prepare() -> Result<[Site; 2]> {
    let (primary, standby) = (Site::start().await?, Site::start().await?);
    let seconds = Duration::from_secs;

    // The size limit makes segments small, so that many are made and dropped.
    let config = StreamConfig::default().shares(4).retention_bytes(32 << 10);
    let orders = primary.client.stream::<u64>(ORDERS);
    orders.register(config.clone().retention(seconds(5)).undo_window(seconds(3))).await?;
    let group = GroupConfig::default().start(Position::Earliest).lease(LEASE);
    let group = group.backoff(Duration::from_millis(50)).outage_after(0);
    for name in ORDER_GROUPS {
        let effects = if name == MAILER { Effects::OneWay } else { Effects::default() };
        orders.group(name).register(group.clone().effects(effects)).await?;
    }

    let ticks = primary.client.stream::<u64>(TICKS);
    ticks.register(config.retention(seconds(1)).allow_drop_past_committed(true)).await?;
    ticks.group(TICKER).register(group).await?;

    let policy = |restart| Policy::new(restart, "the fault run").margin(seconds(1));
    let stream = PolicyEntry::new(ORDERS, None, policy(Restart::Early));
    let mailer = PolicyEntry::new(ORDERS, Some(MAILER), policy(Restart::SuppressEffects));
    primary.client.set_policies([stream, mailer]).await?;
    primary.client.mirror(&standby.client).streams([ORDERS]).once().await?;
    Ok([primary, standby])
}
