//! Printing a group's messages, so that exactly those that got out are committed.
//!
//! A batch succeeds or fails as a whole, but the output can end in the middle of one. Such a batch
//! is failed, which costs no attempt and makes the library halve it. The parts that had got out
//! then succeed without being printed again, and the first that had not ends the member.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use respool::{Batch, Delivery, Failure, MessageId, Raw};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::outlet::{Cut, Outlet};
use super::tally::Tally;
use crate::fault::{Fault, Result};
use crate::output::Lines;

/// So many lines go out one at a time, since `head` reads all that it finds and drops the rest.
const SINGLE_LINES: usize = 100;
const HALVING_LASTS: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Printer {
    tally: Arc<Tally>,
    writer: Arc<Mutex<Writer>>,
    stage: watch::Sender<Stage>,
    is_ending: AtomicBool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    Writing,
    /// The output has ended, and some of what got out has not succeeded yet.
    Halving,
    Ended,
}

#[derive(Debug)]
struct Writer {
    outlet: Outlet,
    as_json: bool,
    single_lines_left: usize,
    /// Once the output has ended: what got out of the last batch, and has not succeeded yet.
    owed: Option<BTreeSet<MessageId>>,
}

impl Printer {
    pub(super) fn new(as_json: bool, tally: Arc<Tally>) -> Result<Self> {
        let writer = Writer {
            outlet: Outlet::open()?,
            as_json,
            single_lines_left: SINGLE_LINES,
            owed: None,
        };
        Ok(Self {
            tally,
            writer: Arc::new(Mutex::new(writer)),
            stage: watch::Sender::default(),
            is_ending: AtomicBool::new(false),
        })
    }

    pub(super) async fn print(&self, batch: Batch<Raw>) -> Result<(), Failure> {
        let stage = *self.stage.borrow();
        match stage {
            Stage::Idle if !self.is_ending.load(Ordering::Relaxed) => {
                self.stage.send_replace(Stage::Writing);
            }
            Stage::Halving => {}
            _ => return Err(Failure::stop()),
        }
        let mut writer = Arc::clone(&self.writer).lock_owned().await;
        let tally = Arc::clone(&self.tally);
        let printed = tokio::task::spawn_blocking(move || {
            let outcome = writer.handle(&batch, &tally);
            let stage = match &writer.owed {
                None => Stage::Idle,
                Some(owed) if owed.is_empty() => Stage::Ended,
                Some(_) => Stage::Halving,
            };
            (outcome, stage)
        });
        let (outcome, stage) = printed
            .await
            .unwrap_or_else(|error| (Err(self.tally.stop(io::Error::other(error))), Stage::Ended));
        self.stage.send_replace(stage);
        outcome
    }

    /// Completes when the member should end. After `signal` that is only once all that got out has
    /// succeeded: a Ctrl-C also ends the reader, and an ending member would not try the halves.
    pub(super) async fn until(&self, signal: impl Future<Output = ()>) {
        let mut stage = self.stage.subscribe();
        tokio::select! {
            () = signal => self.is_ending.store(true, Ordering::Relaxed),
            _ = stage.wait_for(|stage| matches!(stage, Stage::Halving | Stage::Ended)) => {}
        }
        stage.wait_for(|stage| *stage != Stage::Writing).await.ok();
        // The halves never come if the shares have passed on meanwhile.
        timeout(HALVING_LASTS, stage.wait_for(|stage| *stage != Stage::Halving)).await.ok();
    }
}

impl Writer {
    fn handle(&mut self, batch: &[Delivery<Raw>], tally: &Tally) -> Result<(), Failure> {
        if self.owed.is_none()
            && let Err((count, fault)) = self.write(batch, tally)
        {
            drop(tally.stop(fault));
            self.owed = Some(batch[..count].iter().map(|delivery| delivery.id()).collect());
        }
        if let Some(owed) = &mut self.owed {
            match batch.iter().filter(|delivery| owed.contains(&delivery.id())).count() {
                0 => {
                    owed.clear();
                    return Err(Failure::stop());
                }
                count if count < batch.len() => return Err("only a part got out".into()),
                _ => batch.iter().for_each(|delivery| _ = owed.remove(&delivery.id())),
            }
        }
        tally.count_suppressed(batch);
        Ok(())
    }

    /// If not all of them get out, it says how many did.
    fn write(&mut self, batch: &[Delivery<Raw>], tally: &Tally) -> Result<(), (usize, Fault)> {
        let (mut lines, mut refusal) = (Lines::new(self.as_json), None);
        // Where the line of each ends. That of one that is not printed is empty.
        let mut ends = Vec::with_capacity(batch.len());
        for delivery in batch {
            if !tally.suppresses(delivery)
                && let Err(fault) = lines.add_delivery(delivery)
            {
                refusal = Some(fault);
                break;
            }
            ends.push(lines.bytes().len());
        }

        let (bytes, mut sent) = (lines.bytes(), 0);
        let within = |bytes| ends.partition_point(|&end| end <= bytes);
        while sent < bytes.len() {
            let end = if self.single_lines_left > 0 { ends[within(sent)] } else { bytes.len() };
            self.single_lines_left = self.single_lines_left.saturating_sub(1);
            if let Err(Cut { taken, error }) = self.outlet.send(&bytes[sent..end]) {
                return Err((within(sent + taken), error.into()));
            }
            sent = end;
        }
        refusal.map_or(Ok(()), |fault| Err((ends.len(), fault)))
    }
}
