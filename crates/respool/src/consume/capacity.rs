//! What a member has for all its streams together: its options, its slots for calls and its counts.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::Consumed;
use crate::base::error::{Error, Result};
use crate::base::millis;
use crate::base::mutex::lock;
use crate::log::position::Position;

#[derive(Debug, Clone)]
pub(super) struct Options {
    pub(super) concurrency: usize,
    pub(super) timeout: Duration,
    pub(super) name: Option<String>,
    pub(super) version: Option<String>,
    pub(super) until_idle: bool,
    pub(super) until_position: Option<Position>,
    pub(super) max_messages: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            concurrency: 1,
            timeout: Duration::from_secs(600),
            name: None,
            version: None,
            until_idle: false,
            until_position: None,
            max_messages: None,
        }
    }
}

/// The right to make handler calls.
pub(super) type Slots<'c> = SemaphorePermit<'c>;

#[derive(Debug)]
pub(super) struct Capacity {
    pub(super) options: Options,
    /// Fair, so that a busy stream starves no other.
    slots: Semaphore,
    pub(super) consumed: Mutex<Consumed>,
    /// How many messages are in a call.
    running: AtomicU64,
    pub(super) end: CancellationToken,
    /// An outage is over, or more of the quota is free.
    pub(super) may_go_on: Notify,
}

impl Capacity {
    pub(super) fn new(options: Options) -> Result<Self> {
        if !(1..=10_000).contains(&options.concurrency) {
            return Err(Error::invalid_setting("concurrency is between 1 and 10,000"));
        }
        millis::check("a handler's timeout", options.timeout, Duration::from_millis(1))?;
        let (slots, end) = (Semaphore::new(options.concurrency), CancellationToken::new());
        if options.max_messages == Some(0) {
            end.cancel();
        }
        let (consumed, running, may_go_on) = Default::default();
        Ok(Self { options, slots, consumed, running, end, may_go_on })
    }

    /// How many more messages may start, were all those in a call to succeed.
    pub(super) fn quota(&self) -> usize {
        self.options.max_messages.map_or(usize::MAX, |max| {
            let spent = lock(&self.consumed).handled + self.running();
            usize::try_from(max.saturating_sub(spent)).unwrap_or(usize::MAX)
        })
    }

    pub(super) fn running(&self) -> u64 {
        self.running.load(Ordering::Relaxed)
    }

    pub(super) fn note_start(&self, messages: usize) {
        self.running.fetch_add(messages as u64, Ordering::Relaxed);
    }

    pub(super) fn note_return(&self, messages: usize, succeeded: usize) {
        self.running.fetch_sub(messages as u64, Ordering::Relaxed);
        let mut consumed = lock(&self.consumed);
        consumed.handled += succeeded as u64;
        match self.options.max_messages {
            Some(max) if consumed.handled >= max => self.end.cancel(),
            Some(_) => self.may_go_on.notify_waiters(),
            None => {}
        }
    }

    pub(super) fn free_slot(&self) -> Option<Slots<'_>> {
        self.slots.try_acquire().ok()
    }

    /// Up to `count` of the slots that are free just now.
    pub(super) fn free_slots(&self, count: usize) -> Option<Slots<'_>> {
        let count = u32::try_from(count.min(self.slots.available_permits())).ok()?;
        self.slots.try_acquire_many(count).ok()
    }
}

/// A place in the line for slots.
#[derive(Default)]
pub(super) struct SlotLine<'c> {
    waiting: Option<BoxFuture<'c, Option<Slots<'c>>>>,
    granted: Option<Slots<'c>>,
}

impl<'c> SlotLine<'c> {
    /// `count` slots if they can be had now. Otherwise it joins the line.
    pub(super) fn take(&mut self, capacity: &'c Capacity, count: usize) -> Option<Slots<'c>> {
        // A slot that its own call has just freed is then asked for in the same exchange.
        if self.waiting.is_some() {
            self.turn().now_or_never();
        }
        if self.granted.is_some() || self.waiting.is_some() {
            return self.granted.take();
        }
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        let slots = capacity.slots.try_acquire_many(count).ok();
        if slots.is_none() {
            self.waiting = Some(capacity.slots.acquire_many(count).map(Result::ok).boxed());
        }
        slots
    }

    /// Completes when its turn has come; never, if it is not in the line. Cancel safe.
    pub(super) async fn turn(&mut self) {
        self.granted = super::or_never(self.waiting.as_mut()).await;
        self.waiting = None;
    }

    pub(super) fn leave(&mut self) {
        *self = Self::default();
    }
}
