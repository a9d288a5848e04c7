//! A member whose handler notes all that it sees, and misbehaves on request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use respool::{Batch, Delivery, Failure};
use tokio::time::sleep;

use super::Actor;
use crate::Result;
use crate::ledger::{Call, Event};

const RECORD_EFFECTS: &str =
    "INSERT INTO effects (payload, repeat) SELECT * FROM unnest($1::bigint[], $2::boolean[])";

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    stream: String,
    group: String,
    /// How many handler calls run at once.
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,
    /// Handle up to N messages a call.
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Add a row for each message to `effects (payload, repeat)`, in the batch's own transaction.
    #[arg(long, requires = "batch")]
    transactional: bool,
    /// Fail some messages at their first attempt, and give up on a few.
    #[arg(long, conflicts_with = "batch")]
    flaky: bool,
    /// How long each call takes.
    #[arg(long, value_name = "MS", default_value_t = 0)]
    work_ms: u64,
    /// Send itself SIGKILL while it handles this message.
    #[arg(long, value_name = "ID")]
    die_on: Option<u64>,
    /// Send itself SIGSTOP while it handles this message. After SIGUSR1 it does so at the next.
    #[arg(long, value_name = "ID")]
    freeze_on: Option<u64>,
    /// Give up on this message.
    #[arg(long, value_name = "ID")]
    give_up_on: Option<u64>,
    /// End once the group has nothing left to do.
    #[arg(long)]
    until_idle: bool,
}

struct Member<'a> {
    actor: &'a Actor,
    options: &'a Options,
    freezes_next: Arc<AtomicBool>,
    /// A transaction has failed, and the member has to join anew.
    was_cut_off: AtomicBool,
}

pub(super) async fn run(actor: &Actor, options: &Options) -> Result<()> {
    let member = Member { actor, options, freezes_next: Arc::default(), was_cut_off: false.into() };
    signal_hook::flag::register(Signal::SIGUSR1 as i32, Arc::clone(&member.freezes_next))?;
    while !actor.end.is_cancelled() {
        match member.serve().await {
            Ok(()) if member.was_cut_off.swap(false, Ordering::Relaxed) => {}
            Ok(()) => break,
            Err(error) => actor.shrug(error).await,
        }
    }
    Ok(())
}

impl Member<'_> {
    async fn serve(&self) -> respool::Result<()> {
        let Options { stream, group, batch, concurrency, until_idle, .. } = self.options;
        let (_, group) = self.actor.find_group(stream, group).await?;
        let member = match *batch {
            Some(size) => {
                group.consume_batches(size, async |batch| self.handle(&batch, Some(&batch)).await)
            }
            None => group.consume(async |delivery| self.handle(&[delivery], None).await),
        };
        let member = member
            .name(&self.actor.name)
            .concurrency(*concurrency)
            .until(self.actor.end.cancelled());
        if *until_idle { member.until_idle() } else { member }.await.map(drop)
    }

    async fn handle(
        &self,
        deliveries: &[Delivery<u64>],
        batch: Option<&Batch<u64>>,
    ) -> Result<(), Failure> {
        let note = |event: fn(Call) -> Event| {
            let calls = deliveries.iter().map(|delivery| Call::of(&self.options.group, delivery));
            self.actor.ledger.note(calls.map(event));
        };
        let Options { die_on, freeze_on, give_up_on, flaky, transactional, work_ms, .. } =
            *self.options;
        let holds = |id| deliveries.iter().any(|delivery| Some(delivery.id().get()) == id);
        let one_in = |n| flaky && deliveries[0].payload().is_multiple_of(n);

        note(Event::Started);
        if holds(die_on) {
            raise(Signal::SIGKILL)?;
        }
        if holds(freeze_on) {
            raise(Signal::SIGSTOP)?;
        }
        if holds(give_up_on) || one_in(101) {
            note(Event::GaveUp);
            return Err(Failure::give_up("told to give up on this message"));
        }
        if one_in(17) && deliveries[0].attempt() == 1 {
            note(Event::Failed);
            return Err("told to fail this attempt".into());
        }

        match batch.filter(|_| transactional) {
            None => {
                self.freeze_if_asked()?;
                note(Event::Succeeded);
            }
            // A stop leaves no delivery row, so the checker can follow the group exactly.
            Some(batch) => self.commit(batch, || note(Event::Succeeded)).await.map_err(|_| {
                self.was_cut_off.store(true, Ordering::Relaxed);
                Failure::stop()
            })?,
        }
        if work_ms > 0 {
            sleep(Duration::from_millis(work_ms)).await;
        }
        Ok(())
    }

    async fn commit(&self, batch: &Batch<u64>, note_success: impl FnOnce()) -> Result<()> {
        let payloads: Vec<_> = batch.iter().map(|entry| entry.payload().cast_signed()).collect();
        let repeats: Vec<_> = batch.iter().map(Delivery::is_repeat).collect();
        let mut connection = self.actor.connection().await?;
        let mut transaction = connection.transaction().await?;
        transaction.execute(RECORD_EFFECTS, &[&payloads, &repeats]).await?;
        batch.commit_within(&mut transaction).await?;
        note_success();
        self.freeze_if_asked()?;
        Ok(transaction.commit().await?)
    }

    fn freeze_if_asked(&self) -> nix::Result<()> {
        match self.freezes_next.swap(false, Ordering::Relaxed) {
            true => raise(Signal::SIGSTOP),
            false => Ok(()),
        }
    }
}
