//! A member whose handler notes all that it sees, and misbehaves on request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use respool::{Batch, Delivery, Failure};
use tokio::time::sleep;

use super::Actor;
use crate::Result;
use crate::ledger::{Call, Event};

pub(super) const RECORD_EFFECTS: &str =
    "INSERT INTO effects (payload, repeat) SELECT * FROM unnest($1::bigint[], $2::boolean[])";
/// Longer than a lease, and than an operator waits before fencing.
const SLOW_CALL: Duration = Duration::from_millis(1200);

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    stream: String,
    group: String,
    /// How many handler calls run at once.
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,
    /// Handle up to N messages per call.
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Add a row for each message to `effects (payload, repeat)`, in the batch's own transaction.
    #[arg(long, requires = "batch")]
    transactional: bool,
    /// Fail some messages at their first attempt, and give up on a few.
    #[arg(long, conflicts_with = "batch")]
    flaky: bool,
    /// Note an effect for each message whose effects are on.
    #[arg(long, conflicts_with = "batch")]
    one_way: bool,
    /// At random, fail or give up before an effect, or take very long after it.
    #[arg(long, requires = "one_way")]
    erratic: bool,
    /// The newest payload version that it knows.
    #[arg(long, value_name = "VERSION")]
    knows: Option<u32>,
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
    /// A transaction has failed, and the member has to join anew.
    was_cut_off: AtomicBool,
}

pub(super) async fn run(actor: &Actor, options: &Options) {
    let member = Member { actor, options, was_cut_off: false.into() };
    actor.ledger.note(options.knows.map(|version| Event::Knows { version }));
    while !actor.end.is_cancelled() {
        match member.serve().await {
            Ok(()) if member.was_cut_off.swap(false, Ordering::Relaxed) => {}
            Ok(()) => break,
            Err(error) => actor.shrug(error).await,
        }
    }
}

impl Member<'_> {
    async fn serve(&self) -> respool::Result<()> {
        let Options { stream, group, batch, concurrency, until_idle, .. } = self.options;
        let (stream, group) = self.actor.find_group(stream, group).await?;
        let group = match self.options.knows {
            Some(version) => self.actor.client.stream(&stream).version(version).group(group.name()),
            None => group,
        };
        let member = match *batch {
            Some(size) => group.consume_batches(size, async |batch| {
                self.handle(&stream, &batch, Some(&batch)).await
            }),
            None => group.consume(async |delivery| self.handle(&stream, &[delivery], None).await),
        };
        let member = member
            .name(&self.actor.name)
            .concurrency(*concurrency)
            .until(self.actor.end.cancelled());
        if *until_idle { member.until_idle() } else { member }.await.map(drop)
    }

    async fn handle(
        &self,
        stream: &str,
        deliveries: &[Delivery<u64>],
        batch: Option<&Batch<u64>>,
    ) -> Result<(), Failure> {
        let calls =
            Vec::from_iter(deliveries.iter().map(|it| Call::of(stream, &self.options.group, it)));
        let note =
            |event: fn(Call) -> Event| self.actor.ledger.note(calls.iter().cloned().map(event));
        let Options { die_on, freeze_on, give_up_on, flaky, transactional, work_ms, .. } =
            *self.options;
        let holds = |id| deliveries.iter().any(|delivery| Some(delivery.id().get()) == id);
        let one_in = |n| flaky && calls[0].payload.is_multiple_of(n);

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

        if self.options.one_way && calls[0].effects {
            self.act(note).await?;
        }
        match batch.filter(|_| transactional) {
            None => {
                self.actor.freeze_if_asked()?;
                note(Event::Succeeded);
            }
            // A stop leaves no delivery row, so the checker can follow the group exactly.
            Some(batch) => {
                self.commit(batch, &calls, || note(Event::Succeeded)).await.map_err(|_| {
                    self.was_cut_off.store(true, Ordering::Relaxed);
                    Failure::stop()
                })?
            }
        }
        if work_ms > 0 {
            sleep(Duration::from_millis(work_ms)).await;
        }
        Ok(())
    }

    async fn act(&self, note: impl Fn(fn(Call) -> Event)) -> Result<(), Failure> {
        let one_in = |n| self.options.erratic && fastrand::u32(..n) == 0;
        if one_in(300) {
            note(Event::GaveUp);
            return Err(Failure::give_up("the provider refuses"));
        }
        if one_in(30) {
            note(Event::Failed);
            return Err("the provider is busy".into());
        }
        note(Event::Acted);
        if one_in(300) {
            sleep(SLOW_CALL).await;
        }
        Ok(())
    }

    async fn commit(
        &self,
        batch: &Batch<u64>,
        calls: &[Call],
        note_success: impl FnOnce(),
    ) -> Result<()> {
        let payloads: Vec<_> = calls.iter().map(|call| call.payload.cast_signed()).collect();
        let repeats: Vec<_> = calls.iter().map(|call| call.repeat).collect();
        let mut connection = self.actor.connection(&self.options.stream).await?;
        let mut transaction = connection.transaction().await?;
        transaction.execute(RECORD_EFFECTS, &[&payloads, &repeats]).await?;
        batch.commit_within(&mut transaction).await?;
        note_success();
        self.actor.freeze_if_asked()?;
        Ok(transaction.commit().await?)
    }
}
