//! Appending to one stream, through changed settings, duplicates and lost connections.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Receipt;
use super::crowding::Crowding;
use super::meters::ProducerMeters;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, Share, unique_token};
use crate::base::mutex::lock;
use crate::base::retry::{FOREVER, retrying};
use crate::db::Store;
use crate::log::calls::{FindStream, ResolveAppend, StoredStream};
use crate::log::packed::{Delay, Entry, Packed};
use crate::log::settings::{StreamConfig, StreamKind};
use crate::log::statements::{Append, AppendError, Appended};

/// How long after sending an append its fate can be asked. The database remembers twice as long.
const FIND_OUT_WITHIN: Duration = Duration::from_secs(60);
/// How often an append that surely did not happen is sent again.
const RESENDS: u32 = 3;

/// More messages than this pay for their turn at the stream lock.
const MOST_FOR_THE_INBOX: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Commit {
    /// With whatever other callers produce at the time.
    Shared,
    /// Alone, and with consecutive ids.
    Own,
}

enum Attempt {
    Answered(Appended),
    /// It surely did not happen, and may if it is sent again.
    Interrupted(Error),
}

#[derive(Debug)]
pub(super) struct Appender {
    store: Store,
    stream: Arc<str>,
    settings: Mutex<Arc<StoredStream>>,
    /// Picks the share for messages with no key.
    turn: AtomicUsize,
    crowding: Mutex<Crowding>,
    meters: ProducerMeters,
}

impl Appender {
    pub(super) async fn open(store: Store, stream: Arc<str>) -> Result<Self> {
        let settings = Mutex::new(Arc::new(store.call(FindStream { stream: &stream }).await?));
        // Short-lived producers would otherwise all begin with share 0.
        let turn = AtomicUsize::new(unique_token() as u16 as usize);
        let (meters, crowding) = (ProducerMeters::of(&stream), Mutex::default());
        Ok(Self { store, stream, settings, turn, crowding, meters })
    }

    /// Appends all `parts` in one commit, and returns a receipt for each.
    pub(super) async fn append(&self, parts: &[&Packed], commit: Commit) -> Result<Vec<Receipt>> {
        let (meters, began) = (&self.meters, Instant::now());
        let result = self.store_all(parts, commit).await;
        meters.duration.record(began.elapsed());
        let receipts = result.inspect_err(|_| meters.failures.increment(1))?;
        meters.produced.increment(receipts.iter().map(|receipt| receipt.produced).sum());
        meters.duplicates.increment(receipts.iter().map(|receipt| receipt.duplicates).sum());
        Ok(receipts)
    }

    async fn store_all(&self, parts: &[&Packed], commit: Commit) -> Result<Vec<Receipt>> {
        let mut receipts = vec![Receipt::default(); parts.len()];
        let mut entries: Vec<(usize, Entry<'_>)> = (parts.iter().enumerate())
            .flat_map(|(part, packed)| packed.entries().map(move |entry| (part, entry)))
            .collect();
        let (delay_parts, delays): (Vec<usize>, Vec<&Delay>) = (parts.iter().enumerate())
            .flat_map(|(part, packed)| packed.delays().iter().map(move |delay| (part, delay)))
            .unzip();
        let total = entries.len();
        if total == 0 && delays.is_empty() {
            return Ok(receipts);
        }

        let mut resends = 0;
        let (first_id, duplicate_delays) = loop {
            let settings = self.settings_that_admit(parts).await?;
            match self.send(&settings, &entries, &delays, total - entries.len(), commit).await {
                Ok(Attempt::Answered(Appended::Stored { first_id, duplicate_delays })) => {
                    break (first_id, duplicate_delays);
                }
                Ok(Attempt::Answered(Appended::Duplicates(indexes))) => {
                    let mut index = 0..;
                    entries.retain(|&(part, _)| {
                        let is_duplicate =
                            index.next().is_some_and(|n| indexes.binary_search(&n).is_ok());
                        receipts[part].duplicates += u64::from(is_duplicate);
                        !is_duplicate
                    });
                }
                Ok(Attempt::Interrupted(_)) if resends < RESENDS => resends += 1,
                Ok(Attempt::Interrupted(last)) => {
                    let cause = format!(
                        "the batch was interrupted every time, and is not stored: {}",
                        last.cause()
                    );
                    return Err(Error::new(Code::Unavailable, cause, "Try again."));
                }
                Err(error) if error.code() == Code::StreamChanged && resends < RESENDS => {
                    resends += 1;
                    self.refresh().await?;
                }
                Err(error) => return Err(error),
            }
        };

        for (id, &(part, _)) in (first_id.get()..).zip(&entries) {
            receipts[part].produced += 1;
            if first_id.get() > 0 {
                receipts[part].first_id.get_or_insert(MessageId::new(id));
            }
        }
        for (index, part) in delay_parts.into_iter().enumerate() {
            let receipt = &mut receipts[part];
            if duplicate_delays.binary_search(&index).is_ok() {
                receipt.duplicates += 1;
            } else {
                receipt.produced += 1;
                receipt.delayed += 1;
            }
        }
        Ok(receipts)
    }

    /// The stream's limit, as last seen.
    pub(super) fn max_message_bytes(&self) -> usize {
        lock(&self.settings).config.max_message_bytes
    }

    async fn settings_that_admit(&self, parts: &[&Packed]) -> Result<Arc<StoredStream>> {
        let admitting = |settings: Arc<StoredStream>| {
            let limit = settings.config.max_message_bytes;
            parts.iter().try_for_each(|part| part.check_payloads(limit)).map(|()| settings)
        };
        let known = Arc::clone(&lock(&self.settings));
        match admitting(known) {
            Ok(settings) => Ok(settings),
            // The limit may have been raised.
            Err(_) => admitting(self.refresh().await?),
        }
    }

    async fn refresh(&self) -> Result<Arc<StoredStream>> {
        let settings = Arc::new(self.store.call(FindStream { stream: &self.stream }).await?);
        *lock(&self.settings) = Arc::clone(&settings);
        Ok(settings)
    }

    async fn send(
        &self,
        settings: &StoredStream,
        entries: &[(usize, Entry<'_>)],
        delays: &[&Delay],
        dropped: usize,
        commit: Commit,
    ) -> Result<Attempt> {
        let keys: Vec<_> = entries.iter().map(|(_, entry)| entry.idempotency_key()).collect();
        let append = Append {
            stream: &self.stream,
            settings,
            request: unique_token(),
            messages: &self.assign_shares(&settings.config, entries),
            idempotency_keys: &keys,
            delays,
            dropped,
        };
        let sent = Instant::now();
        let needs_lock = commit == Commit::Own
            || entries.len() > MOST_FOR_THE_INBOX
            || dropped > 0
            || !delays.is_empty()
            || keys.iter().any(Option::is_some);
        let lost = match self.submit(&append, needs_lock).await {
            Ok(appended) => return Ok(Attempt::Answered(appended)),
            Err(AppendError { error, may_have_committed: false }) => return Err(error),
            Err(AppendError { error, .. }) => error,
        };

        let find_out = retrying(FOREVER, || {
            self.store.call(ResolveAppend { stream: &self.stream, request: append.request })
        });
        match timeout(FIND_OUT_WITHIN.saturating_sub(sent.elapsed()), find_out).await {
            Ok(Ok(Some(answer))) => {
                Ok(Attempt::Answered(Appended::stored(answer.first_id, &answer.duplicate_delays)))
            }
            Ok(Ok(None)) if lost.is_transient() => Ok(Attempt::Interrupted(lost)),
            Ok(Ok(None)) => Err(lost),
            _ => Err(Error::new(
                Code::OutcomeUnknown,
                format!("the batch may or may not be stored: {}", lost.cause()),
                "Produce it again; with idempotency keys, a repeat is dropped.",
            )),
        }
    }

    /// Takes the way through the inbox if that is open and the lock is crowded.
    async fn submit(&self, append: &Append<'_>, needs_lock: bool) -> Result<Appended, AppendError> {
        if !needs_lock && lock(&self.crowding).is_crowded(Instant::now()) {
            match self.store.enqueue(append).await {
                // Under a strict default isolation, a seal shows here only as a conflict.
                Err(failure) if !failure.may_have_committed && failure.error.is_transient() => {}
                answer => return answer,
            }
        }
        let (appended, wait) = self.store.append(append).await?;
        lock(&self.crowding).note_wait(wait, Instant::now());
        Ok(appended)
    }

    fn assign_shares<'a>(
        &self,
        config: &StreamConfig,
        entries: &[(usize, Entry<'a>)],
    ) -> Vec<(Share, &'a [u8])> {
        // A queue's members compete for work, so even one batch is spread over all of them.
        let stride = usize::from(config.kind == StreamKind::Queue);
        let turn = self.turn.fetch_add((stride * entries.len()).max(1), Ordering::Relaxed);
        (entries.iter().enumerate())
            .map(|(n, (_, entry))| {
                let in_turn = turn.wrapping_add(n * stride) % usize::from(config.shares);
                let by_key = entry.key_hash.map(|hash| hash.share(config.shares));
                (by_key.unwrap_or(Share::new(in_turn as u16)), entry.record)
            })
            .collect()
    }
}
