//! One round: traffic, moves and the script under faults, then calm, then the evidence.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use nix::sys::signal::Signal;
use respool::{Policy, PolicyEntry, Restart};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::cast::{Cast, Kind};
use super::fault::Fault;
use super::ground::{
    self, ACCOUNTS, ARCHIVE, INDEXER, LEASE, MAILER, NEW_ORDERS, ORDER_GROUPS, ORDERS, Site,
    TICKER, TICKS,
};
use super::script::{self, Act};
use super::{Options, gather};
use crate::Result;
use crate::check::Evidence;

/// How long the script may stand still under faults, and how long groups have to catch up.
const PATIENCE: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Round<'a> {
    options: &'a Options,
    rng: Rng,
    // Before the sites, so that the processes end before their servers do.
    cast: Cast,
    sites: [Site; 2],
    /// The site on which the orders are, or are about to be.
    primary: usize,
    /// The other one has been lost, and has not returned.
    is_alone: bool,
    pub(super) faults: BTreeMap<Fault, u64>,
}

impl<'a> Round<'a> {
    pub(super) async fn prepare(options: &'a Options, seed: u64, folder: &Path) -> Result<Self> {
        let sites = ground::prepare().await?;
        for site in &sites {
            for plant in &options.plant {
                site.execute(plant.sql()).await?;
            }
        }

        let mut cast = Cast::new(folder, seed)?;
        let [first, second] = sites.each_ref().map(|site| site.url.as_str());
        let both = &[first, second];
        for way in ["singles", "batches", "transactions"] {
            cast.add(Kind::Producer, format!("produce {ORDERS} {way}"), both);
        }
        cast.add(
            Kind::Member,
            format!("consume {ORDERS} {ARCHIVE} --batch 100 --work-ms 50"),
            both,
        );
        for _ in 0..2 {
            for member in [
                format!("{INDEXER} --flaky --concurrency 4 --work-ms 2"),
                format!("{MAILER} --work-ms 1"),
                format!("{ACCOUNTS} --batch 40 --transactional --work-ms 40"),
            ] {
                cast.add(Kind::Member, format!("consume {ORDERS} {member}"), both);
            }
        }
        for _ in 0..2 {
            cast.add(Kind::Mover, format!("move {ORDERS} {INDEXER} {MAILER} {ACCOUNTS}"), both);
        }
        cast.add(Kind::Mirror, format!("mirror {ORDERS}"), both);
        cast.add(Kind::Mirror, format!("mirror {ORDERS}"), &[second, first]);
        cast.add(Kind::Producer, format!("produce {TICKS} batches"), &[first]);
        // A little slower than its producer, so that retention catches up with it.
        cast.add(Kind::Member, format!("consume {TICKS} {TICKER} --work-ms 30"), &[first]);

        let (rng, faults) = (Rng::with_seed(seed), BTreeMap::new());
        Ok(Self { options, rng, cast, sites, primary: 0, is_alone: false, faults })
    }

    /// Returns once the script is through, and at least the wanted number of faults has struck.
    pub(super) async fn play(&mut self) -> Result<()> {
        let mut acts = VecDeque::from(script::write(&mut self.rng));
        if self.options.moves_only {
            acts.clear();
        }
        let faults_an_act = self.options.faults / (acts.len() as u64 + 1);
        let (mut next_act_at, mut last_act) = (faults_an_act, Instant::now());
        loop {
            self.let_work().await?;
            let struck: u64 = self.faults.values().sum();
            if !self.cast.has(Kind::Step) {
                if acts.is_empty() && struck >= self.options.faults {
                    return Ok(());
                }
                last_act = Instant::now();
                if struck >= next_act_at
                    && let Some(act) = acts.pop_front()
                {
                    next_act_at += faults_an_act;
                    self.begin(act).await?;
                }
            } else if last_act.elapsed() > PATIENCE {
                let step = self.cast.parts.iter().find(|part| part.kind == Kind::Step);
                return Err(format!("`{}` never got done", step.map_or("", |s| &s.role)).into());
            }
            self.strike().await?;
        }
    }

    async fn strike(&mut self) -> Result<()> {
        let kinds =
            if self.options.only.is_empty() { Fault::value_variants() } else { &self.options.only };
        let fault = kinds[self.rng.usize(..kinds.len())];
        let on_primary = self.rng.u8(..3) > 0 || self.is_alone;
        let site = &self.sites[if on_primary { self.primary } else { 1 - self.primary }];
        if fault.strike(&mut self.cast, site, &mut self.rng).await? {
            *self.faults.entry(fault).or_default() += 1;
        }
        Ok(())
    }

    /// Spaces faults by the work done between them, so that a slow machine gets through too.
    async fn let_work(&mut self) -> Result<()> {
        let goal = self.cast.ledger_bytes()? + self.rng.u64(1..150_000);
        let began = Instant::now();
        while self.cast.ledger_bytes()? < goal && began.elapsed() < LEASE * 5 {
            self.pass(LOOK_EVERY).await?;
        }
        Ok(())
    }

    async fn pass(&mut self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.cast.supervise()?;
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    async fn begin(&mut self, act: Act) -> Result<()> {
        let role = match act {
            Act::CutOver(role) => role,
            Act::PlannedFailover => {
                self.primary = 1 - self.primary;
                "hand-over".to_owned()
            }
            Act::UnplannedFailover => {
                self.lose_primary().await?;
                "promote".to_owned()
            }
            Act::Recovery => {
                block_in_place(|| self.sites[1 - self.primary].server.restart())?;
                self.is_alone = false;
                "recover".to_owned()
            }
        };
        let urls = [1 - self.primary, self.primary].map(|n| self.sites[n].url.as_str());
        self.cast.add(Kind::Step, role, &urls);
        Ok(())
    }

    async fn lose_primary(&mut self) -> Result<()> {
        // Retention ends here, so that the log from the fork on can be read afterwards.
        let [primary, standby] = [self.primary, 1 - self.primary].map(|n| &self.sites[n].client);
        let orders = primary.stream::<u64>(NEW_ORDERS);
        let policy = Policy::new(Restart::Early, "the fault run").margin(LEASE);
        gather::insist(async || {
            orders.configure(|config| config.retention(None).retention_bytes(None)).await?;
            primary.set_policies([PolicyEntry::new(NEW_ORDERS, None, policy.clone())]).await?;
            primary.mirror(standby).streams([ORDERS]).once().await
        })
        .await?;

        // The link fails first, so that messages and commits are left behind.
        for part in self.cast.parts.iter_mut().filter(|part| part.kind == Kind::Mirror) {
            part.freeze(Signal::SIGSTOP, Instant::now() + LEASE * 3);
        }
        let head_start = Duration::from_millis(self.rng.u64(..2000));
        self.pass(head_start).await?;
        block_in_place(|| self.sites[self.primary].server.crash())?;
        self.cast.remove(Kind::Mover);
        (self.primary, self.is_alone) = (1 - self.primary, true);
        Ok(())
    }

    /// Ends the traffic and the moves, and waits until every group has caught up.
    pub(super) async fn settle(&mut self) -> Result<()> {
        self.cast.remove(Kind::Producer);
        self.cast.remove(Kind::Mover);
        // A request that a trap holds back may still produce or move.
        self.pass(LEASE * 3).await?;
        let began = Instant::now();
        let orders = ORDER_GROUPS.map(|group| (self.primary, ORDERS, group));
        for (site, stream, group) in orders.into_iter().chain([(0, TICKS, TICKER)]) {
            while !gather::is_idle(&self.sites[site].client, stream, group).await {
                if began.elapsed() > PATIENCE {
                    return Err(format!("group {group} never caught up").into());
                }
                self.pass(LOOK_EVERY).await?;
            }
        }
        self.cast.parts.clear();
        Ok(())
    }

    /// Keeps both databases and their logs, for whoever looks into a violation.
    pub(super) fn dump(&self, folder: &Path) -> Result<()> {
        for (n, Site { server, .. }) in self.sites.iter().enumerate() {
            std::fs::copy(server.log_file(), folder.join(format!("server-{n}.log")))?;
            let file = std::fs::File::create(folder.join(format!("database-{n}.sql")))?;
            server.command("pg_dump").stdout(file).status()?;
        }
        Ok(())
    }

    pub(super) async fn evidence(&self, folder: &Path) -> Result<Evidence> {
        gather::evidence(&self.sites, self.primary, folder).await
    }
}
