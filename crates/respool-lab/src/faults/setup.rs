//! The servers, streams and groups of a round.

use std::time::Duration;

use respool::{
    CatchUp, Draft, Effects, GroupConfig, Policy, PolicyEntry, Position, Restart, StreamConfig,
    StreamKind,
};
use respool_broker::Broker;

use super::script::Plot;
use super::site::Site;
use crate::check::Style;
use crate::{Result, profiles};

/// Mirrored, cut over and failed over. Its retention, if it has one, waits for its groups.
pub(super) const ORDERS: &str = "orders";
/// Stays in the first database. Its retention overtakes its group.
pub(super) const TICKS: &str = "ticks";
/// A queue, which goes where the orders go.
pub(super) const JOBS: &str = "jobs";
/// Compacted, with subjects, versions, a schedule and erasures. It goes where the orders go.
pub(super) const PROFILES: &str = profiles::STREAM;
/// Exported to a topic of the same name. It has no group, and goes where the orders go.
pub(super) const CLICKS: &str = "clicks";
/// Imported from that topic, so it must get each click once. It goes where the orders go.
pub(super) const ECHOES: &str = "echoes";

/// Never moved but by a cut-over or a failover, so its ledger shows the whole log.
pub(super) const ARCHIVE: &str = "archive";
/// Concurrent, with retries and dead letters.
pub(super) const INDEXER: &str = "indexer";
/// Commits in its handlers' transactions.
pub(super) const ACCOUNTS: &str = "accounts";
pub(super) const TICKER: &str = "ticker";
/// Sees some of the profiles. One of its members has old code.
pub(super) const EUROPE: &str = "europe";

/// One-way, a message at a time. The only one-way group that operators skip.
pub(super) const MAILER: &str = "mailer";
/// One-way and concurrent, with slow calls, retries and dead letters.
pub(super) const PAGER: &str = "pager";
/// One-way, in SQL.
pub(super) const TEXTER: &str = "texter";
/// One-way, by `consume --exec`.
pub(super) const PRINTER: &str = "printer";
/// One-way and like the pager, on the queue, with more members than shares.
pub(super) const WORKER: &str = "worker";
/// One-way, on the far side of Kafka.
const ECHOER: &str = "echoer";

pub(super) const LEASE: Duration = Duration::from_secs(1);

pub(super) fn groups(plot: Plot, stream: &str) -> &'static [&'static str] {
    match (stream, plot) {
        (TICKS, _) => &[TICKER],
        (JOBS, _) => &[WORKER],
        (CLICKS, _) => &[],
        (ECHOES, _) => &[ECHOER],
        (PROFILES, _) => &[EUROPE],
        (_, Plot::Failovers) => &[ARCHIVE, MAILER, PAGER, TEXTER, PRINTER],
        (_, Plot::Restores) => &[ARCHIVE, ACCOUNTS, MAILER, PAGER, TEXTER, PRINTER],
        _ => &[ARCHIVE, INDEXER, ACCOUNTS, MAILER, PAGER, TEXTER, PRINTER],
    }
}

pub(super) fn style_of(group: &str) -> Style {
    match group {
        ARCHIVE | TICKER | EUROPE => Style::Plain,
        INDEXER => Style::Flaky,
        ACCOUNTS => Style::Transactional,
        _ => Style::OneWay,
    }
}

pub(super) fn policy(restart: Restart) -> Policy {
    Policy::new(restart, "the fault run").margin(LEASE)
}

pub(super) struct Setup {
    pub(super) plot: Plot,
    /// One, or two if the plot needs a standby.
    pub(super) sites: Vec<Site>,
    primary: usize,
    pub(super) broker: Option<Broker>,
}

impl Setup {
    /// With everything registered, and copied once.
    pub(super) async fn prepare(plot: Plot, with_kafka: bool) -> Result<Self> {
        let broker = (with_kafka && !plot.has_one_history()).then(Broker::start).transpose()?;
        let mut setup = Self { plot, sites: vec![Site::start().await?], primary: 0, broker };
        setup.register().await?;
        if plot.has_standby() {
            setup.sites.push(Site::start().await?);
            setup.mirror_once().await?;
        }
        Ok(setup)
    }

    pub(super) fn streams(&self) -> &'static [&'static str] {
        match self.broker {
            _ if self.plot.has_one_history() => &[ORDERS, TICKS],
            None => &[ORDERS, JOBS, PROFILES],
            Some(_) => &[ORDERS, JOBS, PROFILES, CLICKS, ECHOES],
        }
    }

    /// The streams that have a standby, if there is one.
    pub(super) fn mirrored(&self) -> Vec<&'static str> {
        self.streams().iter().copied().filter(|&stream| stream != TICKS).collect()
    }

    /// Each group, after its stream.
    pub(super) fn all_groups(&self) -> Vec<(&'static str, &'static str)> {
        let of = |stream| groups(self.plot, stream).iter().map(move |&group| (stream, group));
        self.streams().iter().copied().flat_map(of).collect()
    }

    pub(super) fn urls(&self) -> Vec<&str> {
        self.sites.iter().map(|site| site.url.as_str()).collect()
    }

    /// The site on which the orders are, or are about to be.
    pub(super) fn primary(&self) -> &Site {
        &self.sites[self.primary]
    }

    /// The other site, or else the same.
    pub(super) fn standby(&self) -> &Site {
        &self.sites[(self.primary + 1) % self.sites.len()]
    }

    pub(super) fn home_of(&self, stream: &str) -> &Site {
        if stream == TICKS { &self.sites[0] } else { self.primary() }
    }

    pub(super) fn swap_roles(&mut self) {
        self.primary = (self.primary + 1) % self.sites.len();
    }

    pub(super) async fn mirror_once(&self) -> respool::Result<()> {
        let mirror = self.primary().client.mirror(&self.standby().client);
        mirror.streams(self.mirrored()).once().await.map(drop)
    }

    async fn register(&self) -> Result<()> {
        let client = &self.primary().client;
        let mut policies = Vec::new();
        for &name in self.streams() {
            let stream = client.stream::<u64>(name);
            stream.register(self.config_of(name)).await?;
            if name == PROFILES {
                let tick = Draft::owned(0).subject(profiles::CLOCK);
                stream
                    .schedule(profiles::CLOCK, "* * * * * *", tick)
                    .catch_up(CatchUp::All)
                    .await?;
            }
            if ![TICKS, JOBS].contains(&name) {
                policies.push(PolicyEntry::new(name, None, policy(Restart::Early)));
            }
        }

        let config = GroupConfig::default().start(Position::Earliest).lease(LEASE);
        let config = config.backoff(Duration::from_millis(50)).outage_after(0);
        for (stream, group) in self.all_groups() {
            let is_one_way = style_of(group) == Style::OneWay;
            let effects = if is_one_way { Effects::OneWay } else { Effects::default() };
            let config = config
                .clone()
                .effects(effects)
                .subjects((group == EUROPE).then_some(profiles::PATTERN));
            client.stream::<u64>(stream).group(group).register(config).await?;
            // Neither policy may repeat an effect. A group with none waits for the operator.
            let restart = match group {
                MAILER | TEXTER | PRINTER => Restart::SuppressEffects,
                PAGER | ECHOER => Restart::Early,
                _ => continue,
            };
            policies.push(PolicyEntry::new(stream, Some(group), policy(restart)));
        }
        Ok(client.set_policies(policies).await?)
    }

    fn config_of(&self, stream: &str) -> StreamConfig {
        let seconds = Duration::from_secs;
        let config = StreamConfig::default().shares(4);
        // The size limit keeps expiry busy.
        let short = config.clone().retention_bytes(32 << 10);
        match stream {
            JOBS => config.kind(StreamKind::Queue).shares(2),
            PROFILES => config.compact(true).undo_window(seconds(1)),
            TICKS => short.retention(seconds(1)).allow_drop_past_committed(true),
            _ if self.plot.has_one_history() => short.retention(seconds(5)).undo_window(seconds(3)),
            _ => config,
        }
    }
}
