//! One round: traffic, moves and the script under faults, then calm, then the evidence.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use respool::{PolicyEntry, Restart};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::backup::Backup;
use super::cast::{Cast, Kind};
use super::fault::Fault;
use super::script::{Act, Plot};
use super::setup::{self, LEASE, ORDERS, Setup};
use super::site::Site;
use super::{Options, gather, operator, roles};
use crate::Result;
use crate::check::{Evidence, Style};
use crate::ledger::Event;

/// How long the script may stand still under faults, and how long groups have to catch up. It is
/// there to find what hangs, so it leaves room for a debug build on two busy cores.
const PATIENCE: Duration = Duration::from_mins(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The most by which the ledger grows between two faults.
const BYTES_A_FAULT: u64 = 150_000;
/// How many faults there are to a burst, besides the bursts before each loss.
const FAULTS_A_BURST: u8 = 30;

pub(super) struct Round<'a> {
    options: &'a Options,
    rng: Rng,
    // Before the setup, so that the processes end before their servers do.
    cast: Cast,
    setup: Setup,
    /// The other site has been lost, and has not returned.
    is_alone: bool,
    pub(super) faults: BTreeMap<Fault, u64>,
}

impl<'a> Round<'a> {
    pub(super) async fn prepare(options: &'a Options, seed: u64, folder: &Path) -> Result<Self> {
        let setup = Setup::prepare(options.plot_of(seed), options.kafka).await?;
        for site in &setup.sites {
            for plant in &options.plant {
                site.execute(&plant.sql()).await?;
            }
            site.watch_for_ddl().await?;
        }
        let mut cast = Cast::new(folder, seed)?;
        roles::fill(&mut cast, &setup, options.clients);
        let (rng, faults) = (Rng::with_seed(seed), BTreeMap::new());
        Ok(Self { options, rng, cast, setup, is_alone: false, faults })
    }

    /// Returns once the script is through, and at least the wanted number of faults has struck.
    pub(super) async fn play(&mut self) -> Result<()> {
        let mut acts = VecDeque::from(self.setup.plot.write(&mut self.rng));
        if self.setup.broker.is_some() {
            // Late, so that the links are at work, and before what leads up to the last loss.
            let at = acts.iter().rposition(|act| matches!(act, Act::BreakLink | Act::BackUp(_)));
            acts.insert(at.unwrap_or(0), Act::RestartBroker);
        }
        let faults_an_act = self.options.faults / (acts.len() as u64 + 1);
        let (mut next_act_at, mut last_act) = (faults_an_act, Instant::now());
        loop {
            self.let_work().await?;
            self.let_step_finish(last_act.elapsed() / 2).await?;
            if !self.cast.has(Kind::Step) {
                if acts.is_empty() && self.struck() >= self.options.faults {
                    return Ok(());
                }
                last_act = Instant::now();
                // A loss does not wait, or most of the traffic would be lost with it.
                let is_due = self.struck() >= next_act_at
                    || matches!(acts.front(), Some(Act::UnplannedFailover | Act::GoBack(_)));
                if is_due && let Some(act) = acts.pop_front() {
                    next_act_at += faults_an_act;
                    self.begin(act).await?;
                    last_act = Instant::now();
                }
            } else if last_act.elapsed() > PATIENCE {
                let step = self.cast.parts.iter().find(|part| part.kind == Kind::Step);
                return Err(format!("`{}` never got done", step.map_or("", |s| &s.role)).into());
            }
            self.strike().await?;
            if self.rng.u8(..FAULTS_A_BURST) == 0 {
                self.cast.burst();
            }
        }
    }

    fn struck(&self) -> u64 {
        self.faults.values().sum()
    }

    async fn strike(&mut self) -> Result<()> {
        let kinds =
            if self.options.only.is_empty() { Fault::value_variants() } else { &self.options.only };
        let fault = kinds[self.rng.usize(..kinds.len())];
        let on_primary = self.rng.u8(..3) > 0 || self.is_alone;
        let site = if on_primary { self.setup.primary() } else { self.setup.standby() };
        if fault.strike(&mut self.cast, site, &mut self.rng).await? {
            *self.faults.entry(fault).or_default() += 1;
        }
        Ok(())
    }

    /// Spaces faults by the work done between them, so that a slow machine gets through too.
    async fn let_work(&mut self) -> Result<()> {
        let goal = self.cast.ledger_bytes()? + self.rng.u64(1..BYTES_A_FAULT);
        let began = Instant::now();
        while self.cast.ledger_bytes()? < goal && began.elapsed() < LEASE * 5 {
            self.pass(LOOK_EVERY).await?;
        }
        Ok(())
    }

    /// A step needs a spell without faults, and the slower the machine, the longer. So the spells
    /// grow with the time that it has taken.
    async fn let_step_finish(&mut self, spell: Duration) -> Result<()> {
        let began = Instant::now();
        while self.cast.has(Kind::Step) && began.elapsed() < spell {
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

    /// Sends a burst, and returns while the groups are likely to be in the middle of it.
    async fn burst(&mut self) -> Result<()> {
        self.cast.burst();
        let head_start = Duration::from_millis(self.rng.u64(100..600));
        self.pass(head_start).await
    }

    async fn begin(&mut self, act: Act) -> Result<()> {
        let role = match act {
            Act::Step(role) => role,
            Act::PlannedFailover => {
                self.count("failovers: planned");
                self.setup.swap_roles();
                "hand-over".to_owned()
            }
            Act::BreakLink => return self.break_link().await,
            Act::UnplannedFailover => {
                self.lose_primary()?;
                "promote".to_owned()
            }
            Act::Return => {
                self.is_alone = false;
                return Ok(block_in_place(|| self.setup.standby().server.restart())?);
            }
            Act::RestartBroker => return self.restart_broker(),
            Act::Recovery => "recover".to_owned(),
            Act::BackUp(backup) => {
                self.burst().await?;
                self.cast.ledger.note([Event::BackingUp]);
                return block_in_place(|| backup.take(&self.setup.primary().server));
            }
            Act::GoBack(backup) => {
                self.go_back(backup)?;
                "resume".to_owned()
            }
        };
        let urls = [self.setup.standby(), self.setup.primary()].map(|site| site.url.as_str());
        self.cast.add(Kind::Step, role, &urls[..self.setup.sites.len()]);
        Ok(())
    }

    fn count(&self, what: &str) {
        self.cast.ledger.note([Event::counted(what, 1)]);
    }

    fn restart_broker(&mut self) -> Result<()> {
        if let Some(broker) = &mut self.setup.broker {
            broker.kill();
            block_in_place(|| broker.resume())?;
            self.count("Kafka brokers killed");
        }
        Ok(())
    }

    async fn break_link(&mut self) -> Result<()> {
        gather::insist(async || {
            // Retention ends here, so that the log from the fork on can be read afterwards.
            let client = &self.setup.primary().client;
            if let Some(new) = client.stream::<u64>(ORDERS).status().await?.replaced_by {
                let orders = client.stream::<u64>(&new);
                orders.configure(|config| config.retention(None).retention_bytes(None)).await?;
                let policy = PolicyEntry::new(&new, None, setup::policy(Restart::Early));
                client.set_policies([policy]).await?;
            }
            self.setup.mirror_once().await
        })
        .await?;
        self.burst().await?;
        self.cast.freeze_mirrors(Instant::now() + PATIENCE);
        Ok(())
    }

    /// Half of the losses take the members along, so that no witness is left.
    fn note_loss(&mut self) {
        self.cast.ledger.note([Event::PrimaryLost]);
        if self.rng.bool() {
            self.cast.kill_members();
        }
    }

    fn lose_primary(&mut self) -> Result<()> {
        block_in_place(|| self.setup.primary().server.crash())?;
        self.note_loss();
        self.count("failovers: unplanned");
        // They wake with a copy in hand, before the promotion or after it.
        self.cast.freeze_mirrors(Instant::now() + LEASE.mul_f64(self.rng.f64() * 3.0));
        if self.setup.plot == Plot::Cutover {
            self.cast.remove(Kind::Mover);
        }
        self.setup.swap_roles();
        self.is_alone = true;
        Ok(())
    }

    fn go_back(&mut self, backup: Backup) -> Result<()> {
        block_in_place(|| backup.lose_primary(self.setup.primary()))?;
        self.note_loss();
        block_in_place(|| backup.take_over(self.setup.primary()))?;
        self.count(match backup {
            Backup::Replica => "failovers: to a lagging replica",
            Backup::Dump => "failovers: to a restored dump",
        });
        Ok(())
    }

    /// Ends the traffic and the moves, and clears up until every group has caught up.
    pub(super) async fn wind_down(&mut self, folder: &Path) -> Result<()> {
        self.cast.remove(Kind::Producer);
        self.cast.remove(Kind::Mover);
        self.cast.parts.retain(|part| !part.role.starts_with(roles::OLD_CODE));
        // A request that a trap holds back may still produce or move, a frozen member act, and a
        // delay end.
        self.pass(LEASE * 4).await?;
        self.finish_links().await?;
        let began = Instant::now();
        for (stream, group) in self.setup.all_groups() {
            while let Some(obstacle) = self.tend(stream, group, folder).await {
                if began.elapsed() > PATIENCE {
                    return Err(format!("group {group} never caught up: {obstacle}").into());
                }
                self.pass(LOOK_EVERY).await?;
            }
        }
        self.cast.parts.clear();
        Ok(())
    }

    async fn finish_links(&mut self) -> Result<()> {
        self.cast.remove(Kind::Link);
        for link in roles::links(&self.setup) {
            self.cast.add(Kind::Step, format!("{link} --once"), &self.setup.urls());
            self.let_step_finish(PATIENCE).await?;
            if self.cast.has(Kind::Step) {
                return Err(format!("`{link}` never caught up").into());
            }
        }
        Ok(())
    }

    /// Does what a group needs from an operator, and says why it is not finished, if it is not.
    async fn tend(&self, stream: &str, group: &str, folder: &Path) -> Option<String> {
        let client = &self.setup.home_of(stream).client;
        let status = match operator::status(client, stream, group).await {
            Ok(status) => status,
            Err(error) => return Some(error.to_string()),
        };
        if status.is_idle() {
            if setup::style_of(group) != Style::OneWay || status.dead + status.held == 0 {
                return None;
            }
            if let Err(error) = operator::clear_up(client, &status, folder, &self.cast.ledger).await
            {
                return Some(error.to_string());
            }
        }
        Some(format!("{status:?}"))
    }

    /// Keeps the databases and their logs, for whoever looks into a violation.
    pub(super) fn dump(&self, folder: &Path) -> Result<()> {
        for (n, Site { server, .. }) in self.setup.sites.iter().enumerate() {
            std::fs::copy(server.log_file(), folder.join(format!("server-{n}.log")))?;
            let file = std::fs::File::create(folder.join(format!("database-{n}.sql")))?;
            server.command("pg_dump").stdout(file).status()?;
        }
        Ok(())
    }

    pub(super) async fn evidence(&self, folder: &Path) -> Result<Evidence> {
        for site in &self.setup.sites {
            if site.has_seen_ddl().await? {
                return Err("something ran DDL after the migration".into());
            }
        }
        gather::evidence(&self.setup, folder, self.struck()).await
    }
}
