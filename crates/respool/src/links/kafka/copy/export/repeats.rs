//! Messages that a lost primary had too, under other ids, and has already exported.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use sha2::{Digest, Sha256};

use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::db::Store;
use crate::links::kafka::calls::{Doubted, LinkState};
use crate::links::kafka::copy::convert;
use crate::links::kafka::copy::merge::Reader;
use crate::links::kafka::driver::{Edge, Record, Topic};
use crate::links::kafka::map::offset_of;
use crate::links::kafka::remote::Remote;
use crate::log::message::Envelope;
use crate::log::scan::Scan;

/// How many idempotency keys a lost primary may have exported unknown to this one. They take about 70 MB.
const MAX_KEYS: usize = 3_000_000;

/// Long enough that no two keys share one.
type KeyDigest = [u8; 16];

fn digest_of(key: &[u8]) -> KeyDigest {
    let digest = Sha256::digest(key);
    std::array::from_fn(|n| digest[n])
}

#[derive(Default)]
pub(super) struct Repeats {
    /// Their producers may have tried again here, and their delays may have fired again.
    idempotency_keys: HashSet<KeyDigest>,
    /// They were in the inbox at the fork, so both databases have given them ids.
    drained_twice: IdSet,
}

impl Repeats {
    /// Reads what the lost primary exported last. The answer does not depend on how far the export
    /// has come since, so every attempt leaves out the same messages.
    pub(super) async fn find(
        store: &Store,
        remote: &Remote,
        stream: &str,
        topic: &Topic,
        link: &LinkState,
    ) -> Result<Self> {
        let mut repeats = Self::default();
        let age = link.forked_at.map(|time| link.time.duration_since(time).unsigned_abs());
        let may_repeat = link.awaits_recovery
            || link.in_doubt.is_some()
            || age.is_some_and(|age| age < link.config.idempotency_window);
        let (Some(from), Some(to), true) = (&link.blind_from, &link.blind_to, may_repeat) else {
            return Ok(repeats);
        };
        let mut candidates = Candidates::default();
        if let Some(doubted) = &link.in_doubt {
            candidates.read(store, stream, link.config.shares, doubted).await?;
        }

        let starts = remote.offsets(topic, Edge::Start).await?.into_iter().enumerate();
        let spans = starts.map(|(partition, start)| {
            start.max(offset_of(from, partition))..offset_of(to, partition)
        });
        let reader = Reader::open(remote, topic, spans.collect()).await?;
        loop {
            let batch = reader.next().await?;
            for (_, record) in batch.records {
                candidates.count(&record);
                repeats.note_key(record)?;
            }
            if batch.is_last {
                break;
            }
        }
        // Records from before the fork are among them too, and may look the same.
        let at_most = link.in_doubt.as_ref().map_or(0, |doubted| doubted.exported);
        repeats.drained_twice = candidates.found().first_ids(at_most);
        Ok(repeats)
    }

    fn note_key(&mut self, record: Record) -> Result<()> {
        let own = record.headers.into_iter().filter(|(name, _)| name == convert::IDEMPOTENCY_KEY);
        self.idempotency_keys.extend(own.filter_map(|(_, key)| Some(digest_of(&key?))));
        if self.idempotency_keys.len() > MAX_KEYS {
            return Err(Error::new(
                Code::LinkRefused,
                format!(
                    "the lost primary has exported over {MAX_KEYS} idempotency keys that this database \
                     does not know of, which is too many to keep their messages from being sent twice"
                ),
                "End the link, and export to a new topic.",
            ));
        }
        Ok(())
    }

    pub(super) fn contains(&self, message: &Envelope) -> bool {
        let is_known = |key: &str| self.idempotency_keys.contains(&digest_of(key.as_bytes()));
        self.drained_twice.contains(message.id)
            || (!self.idempotency_keys.is_empty()
                && message.record.idempotency_key().is_some_and(is_known))
    }
}

/// The messages in doubt, each known by a hash of all but its time.
#[derive(Default)]
struct Candidates {
    hasher: RandomState,
    in_order: Vec<(MessageId, u64)>,
    /// How many records of the lost primary have each hash.
    exported: HashMap<u64, u64>,
}

impl Candidates {
    fn hash(&self, record: &Record) -> u64 {
        self.hasher.hash_one((&record.key, &record.value, &record.headers))
    }

    async fn read(
        &mut self,
        store: &Store,
        stream: &str,
        shares: u16,
        doubted: &Doubted,
    ) -> Result<()> {
        let mut scan =
            Scan::new(store, stream, vec![doubted.ids.clone(); shares.into()], &[]).await?;
        while let Some((_, messages)) = scan.next().await? {
            for message in messages {
                let hash = self.hash(&convert::to_record(&message));
                self.in_order.push((message.id, hash));
                self.exported.insert(hash, 0);
            }
        }
        Ok(())
    }

    fn count(&mut self, record: &Record) {
        self.exported.entry(self.hash(record)).and_modify(|count| *count += 1);
    }

    /// Of equal messages, the earliest are those that were exported.
    fn found(mut self) -> IdSet {
        let mut ids = IdSet::default();
        for (id, hash) in self.in_order {
            if let Some(left) = self.exported.get_mut(&hash).filter(|left| **left > 0) {
                *left -= 1;
                ids.insert(id..id.next());
            }
        }
        ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_is_forgotten_and_one_too_many_is_refused() {
        let record = |key: &'static str| {
            let headers = vec![(convert::IDEMPOTENCY_KEY.to_owned(), Some(key.into()))];
            Record { time: None, key: None, value: None, headers }
        };
        let mut repeats = Repeats::default();
        repeats.note_key(record("first")).unwrap();
        repeats.idempotency_keys.extend((2..MAX_KEYS as u128).map(u128::to_le_bytes));
        repeats.note_key(record("last")).unwrap();
        for key in ["first", "last"] {
            assert!(repeats.idempotency_keys.contains(&digest_of(key.as_bytes())));
        }
        assert_eq!(repeats.note_key(record("more")).unwrap_err().code(), Code::LinkRefused);
    }
}
