//! A member as a process of its own, to be killed, frozen and moved from outside.
//!
//! It ends cleanly when its standard input closes, so it does not outlive whoever started it.

mod balances;
mod ledger;

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use respool::{Batch, Client, Delivery, Failure, Raw};
use tokio::sync::oneshot;

use self::balances::Balances;
use self::ledger::{Event, Ledger};
use crate::Result;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    stream: String,
    group: String,
    /// The database.
    #[arg(long, env = "RESPOOL_URL", hide_env_values = true)]
    url: String,
    /// Its name in the group and in the ledger.
    #[arg(long)]
    name: String,
    /// The file to which it appends. Actors that share one are in one order there.
    #[arg(long, value_name = "FILE")]
    ledger: PathBuf,
    /// How many handler calls run at once.
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,
    /// Handle up to N messages a call.
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Add each payload to its key's row of `balances (account, total)`, exactly once.
    #[arg(long, requires = "batch")]
    balances: bool,
    /// How long each call takes.
    #[arg(long, value_name = "MS", default_value_t = 0)]
    work_ms: u64,
    /// Send itself SIGKILL while it handles this message.
    #[arg(long, value_name = "ID")]
    die_on: Option<u64>,
    /// Send itself SIGSTOP while it handles this message.
    #[arg(long, value_name = "ID")]
    freeze_on: Option<u64>,
    /// Give up on this message.
    #[arg(long, value_name = "ID")]
    give_up_on: Option<u64>,
    /// End once the group has nothing left to do.
    #[arg(long)]
    until_idle: bool,
}

struct Actor {
    ledger: Ledger,
    balances: Option<Balances>,
    options: Options,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let client = Client::connect(&options.url).await?;
    let group = client.stream::<Raw>(&options.stream).group(&options.group);
    let actor = &Actor {
        ledger: Ledger::open(&options.ledger, &options.name)?,
        balances: options.balances.then(|| Balances::new(&options.url)),
        options,
    };

    let Options { name, batch, concurrency, until_idle, .. } = &actor.options;
    let member = match *batch {
        Some(size) => {
            group.consume_batches(size, async |batch| actor.handle(&batch, Some(&batch)).await)
        }
        None => group.consume(async |delivery| actor.handle(&[delivery], None).await),
    };
    let member = member.name(name).concurrency(*concurrency).until(input_closed());
    if *until_idle { member.until_idle() } else { member }.await?;
    Ok(())
}

impl Actor {
    async fn handle(
        &self,
        deliveries: &[Delivery<Raw>],
        batch: Option<&Batch<Raw>>,
    ) -> Result<(), Failure> {
        self.ledger.note(Event::Started, deliveries);
        let outcome = self.work(deliveries, batch).await;
        let event = if outcome.is_ok() { Event::Succeeded } else { Event::Failed };
        self.ledger.note(event, deliveries);
        outcome
    }

    async fn work(
        &self,
        deliveries: &[Delivery<Raw>],
        batch: Option<&Batch<Raw>>,
    ) -> Result<(), Failure> {
        let Options { die_on, freeze_on, give_up_on, work_ms, .. } = self.options;
        let holds = |id| deliveries.iter().any(|delivery| Some(delivery.id().get()) == id);
        if holds(die_on) {
            raise(Signal::SIGKILL)?;
        }
        if holds(freeze_on) {
            raise(Signal::SIGSTOP)?;
        }
        if holds(give_up_on) {
            return Err(Failure::give_up("told to give up on this message"));
        }
        if let Some((balances, batch)) = self.balances.as_ref().zip(batch) {
            balances.add(batch).await?;
        }
        if work_ms > 0 {
            tokio::time::sleep(Duration::from_millis(work_ms)).await;
        }
        Ok(())
    }
}

/// A thread of its own, since the runtime's shutdown would wait for a read that it had started.
fn input_closed() -> impl Future + Send {
    let (closed, signal) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
        drop(closed);
    });
    signal
}
