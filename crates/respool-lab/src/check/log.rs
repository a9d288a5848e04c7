//! Rebuilds a stream's log, most of which retention has removed, and holds it against what its
//! producers were told.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::{Findings, Promise, StreamRecord};
use crate::ledger::{Entry, Event};

/// What a producer noted of one message. Times are lines of the ledger.
#[derive(Debug)]
struct Offer<'a> {
    key: &'a str,
    offered: usize,
    /// The same for messages that were sent together.
    sending: (&'a str, Timestamp),
    acknowledged: Option<usize>,
    is_disowned: bool,
}

#[derive(Debug)]
pub(super) struct Log<'a> {
    pub(super) stream: &'a StreamRecord,
    /// The payload of each id, as far as anybody has seen it.
    pub(super) payloads: BTreeMap<u64, u64>,
    offers: HashMap<u64, Offer<'a>>,
}

impl<'a> Log<'a> {
    pub(super) fn rebuild(
        ledger: &'a [Entry],
        stream: &'a StreamRecord,
        findings: &mut Findings<'_>,
    ) -> Self {
        let mut offers = HashMap::new();
        let mut sightings = BTreeSet::new();
        for (line, entry) in ledger.iter().enumerate() {
            match &entry.event {
                Event::Offered { stream: name, payload, key } if *name == stream.name => {
                    let (offered, sending) = (line, (&*entry.actor, entry.at));
                    let offer =
                        Offer { key, offered, sending, acknowledged: None, is_disowned: false };
                    offers.insert(*payload, offer);
                }
                Event::Acknowledged { payload, id } => {
                    if let Some(offer) = offers.get_mut(payload) {
                        offer.acknowledged = Some(line);
                        sightings.extend(id.map(|id| (id, *payload)));
                    }
                }
                Event::NotStored { payload } => {
                    offers.entry(*payload).and_modify(|offer| offer.is_disowned = true);
                }
                Event::Started(call) if stream.groups.iter().any(|g| g.name == call.group) => {
                    sightings.insert((call.id, call.payload));
                }
                _ => {}
            }
        }

        // From the fork on, the lost primary gave out the same ids to what is now stranded.
        if let Some(failover) = &stream.failover {
            sightings.retain(|(id, payload)| {
                *id < failover.fork_id || !failover.stranded.contains(payload)
            });
        }
        let mut payloads = BTreeMap::new();
        for (id, payload) in sightings.into_iter().chain(stream.retained.iter().copied()) {
            if let Some(other) = payloads.insert(id, payload).filter(|&other| other != payload) {
                let detail = format!("{} gave id {id} to {other} and to {payload}", stream.name);
                findings.broken(Promise::NothingInvented, detail);
            }
        }
        Self { stream, payloads, offers }
    }

    pub(super) fn key_of(&self, id: u64) -> Option<&str> {
        Some(self.offers.get(self.payloads.get(&id)?)?.key)
    }

    /// `stream` is the old one or its replacement.
    pub(super) fn share_of(&self, id: u64, stream: &str) -> Option<u16> {
        super::share_of(self.key_of(id)?, *self.stream.shares.get(stream)?)
    }

    /// Ids that nobody saw: a producer died before its answer, and a gap took the message.
    pub(super) fn unseen(&self) -> impl Iterator<Item = u64> {
        (1..self.stream.head).filter(|id| !self.payloads.contains_key(id))
    }

    pub(super) fn check(&self, findings: &mut Findings<'_>) {
        let name = &self.stream.name;
        let mut ids = HashMap::new();
        for (&id, &payload) in &self.payloads {
            let wrong = match (self.offers.get(&payload), ids.insert(payload, id)) {
                (None, _) => "nobody produced".to_owned(),
                (Some(offer), _) if offer.is_disowned => "was rolled back or refused".to_owned(),
                (_, Some(other)) => format!("is also id {other}"),
                _ if id >= self.stream.head => "lies past the head".to_owned(),
                _ => continue,
            };
            let detail = format!("id {id} of {name} is {payload}, which {wrong}");
            findings.broken(Promise::NothingInvented, detail);
        }

        let acknowledged = self.offers.iter().filter(|(_, offer)| offer.acknowledged.is_some());
        let missing = BTreeSet::from_iter(acknowledged.map(|(payload, _)| payload));
        let missing = Vec::from_iter(missing.into_iter().filter(|n| !ids.contains_key(n)));
        // A receipt for a duplicate has no id, so its message may be among the unseen.
        if missing.len() > self.unseen().count() {
            for payload in missing {
                let detail = format!("{payload} was acknowledged, and is not in {name}");
                findings.broken(Promise::NothingLost, detail);
            }
        }

        self.check_order(findings);
        if let Some(failover) = &self.stream.failover {
            let (count, listed) = (failover.stranded_count, failover.stranded.len() as u64);
            if count != listed {
                let detail = format!("reconcile counts {count} stranded, and lists {listed}");
                findings.broken(Promise::TrueCounts, detail);
            }
        }
    }

    /// A message that was acknowledged before another of its key was offered has the lower id.
    /// So has the earlier of two that one producer sent together.
    fn check_order(&self, findings: &mut Findings<'_>) {
        let stranded = self.stream.failover.as_ref().map(|failover| &failover.stranded);
        let mut latest: HashMap<&str, (u64, usize)> = HashMap::new();
        let mut sent_together = HashMap::new();
        for (&id, payload) in &self.payloads {
            let Some(offer) = self.offers.get(payload) else { continue };
            if stranded.is_some_and(|stranded| stranded.contains(payload)) {
                continue;
            }
            if sent_together.insert((offer.key, offer.sending), offer.offered) > Some(offer.offered)
            {
                let detail = format!("id {id} of {} was sent before a lower one", self.stream.name);
                findings.broken(Promise::KeyOrder, detail);
            }
            let (earlier_id, offered) = latest.entry(offer.key).or_insert((id, offer.offered));
            if offer.acknowledged.is_some_and(|acknowledged| acknowledged < *offered) {
                let detail = format!(
                    "id {id} of {} was acknowledged before id {earlier_id} was offered",
                    self.stream.name
                );
                findings.broken(Promise::KeyOrder, detail);
            }
            if offer.offered > *offered {
                (*earlier_id, *offered) = (id, offer.offered);
            }
        }
    }
}
