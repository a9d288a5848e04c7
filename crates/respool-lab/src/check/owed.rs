//! The messages that a stream owes its groups: those that were acknowledged.
//!
//! They are known by payload alone, since a lost primary's ids are given out again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Effect, Findings, GroupRecord, Promise, StreamRecord};
use crate::ledger::{Entry, Event};

/// What the ledger says of one message. Times are its lines.
#[derive(Debug)]
struct Sent<'a> {
    key: &'a str,
    offered: usize,
    acknowledged: Option<usize>,
    is_disowned: bool,
    /// Each id under which anybody has seen it.
    ids: BTreeSet<u64>,
}

#[derive(Debug)]
struct Loss {
    /// The start of the backup to which the database went back, if it did.
    back_to: Option<usize>,
    line: usize,
}

#[derive(Debug)]
pub(super) struct Owed<'a> {
    stream: &'a StreamRecord,
    sent: HashMap<u64, Sent<'a>>,
    losses: Vec<Loss>,
    pub(super) payloads: BTreeSet<u64>,
}

impl<'a> Owed<'a> {
    pub(super) fn gather(
        ledger: &'a [Entry],
        stream: &'a StreamRecord,
        findings: &mut Findings<'_>,
    ) -> Self {
        let (sent, payloads) = Default::default();
        let mut owed = Self { stream, sent, losses: Vec::new(), payloads };
        let mut back_to = None;
        for (line, entry) in ledger.iter().enumerate() {
            match &entry.event {
                Event::BackingUp => back_to = Some(line),
                Event::PrimaryLost => owed.losses.push(Loss { back_to: back_to.take(), line }),
                event => owed.note(line, event),
            }
        }

        let retained: HashSet<_> = stream.retained.iter().map(|(_, payload)| payload).collect();
        for (payload, sent) in &owed.sent {
            findings.count("messages rolled back or refused", sent.is_disowned.into());
            let Some(acknowledged) = sent.acknowledged else { continue };
            findings.count("messages acknowledged", 1);
            let may_be_gone = owed.losses.iter().any(|loss| {
                loss.back_to.is_some_and(|start| acknowledged > start) && sent.offered < loss.line
            });
            if may_be_gone && !retained.contains(payload) {
                findings.count("messages newer than a restored backup", 1);
            } else {
                owed.payloads.insert(*payload);
            }
        }
        owed
    }

    fn note(&mut self, line: usize, event: &'a Event) {
        match event {
            Event::Offered { stream, payload, key } if *stream == self.stream.name => {
                let ids = BTreeSet::new();
                let sent = Sent { key, offered: line, acknowledged: None, is_disowned: false, ids };
                self.sent.insert(*payload, sent);
            }
            Event::Acknowledged { payload, id } => {
                if let Some(sent) = self.sent.get_mut(payload) {
                    sent.acknowledged = Some(line);
                    sent.ids.extend(id);
                }
            }
            Event::NotStored { payload } => {
                self.sent.entry(*payload).and_modify(|sent| sent.is_disowned = true);
            }
            Event::Started(call) => {
                self.sent.entry(call.payload).and_modify(|sent| _ = sent.ids.insert(call.id));
            }
            _ => {}
        }
    }

    pub(super) fn was_offered(&self, payload: u64) -> bool {
        self.sent.contains_key(&payload)
    }

    /// How many primaries were lost while its producer had no answer. Each may have stored and
    /// delivered it, with no way for the next to know when the producer sent it again.
    pub(super) fn losses_in_flight(&self, payload: u64) -> usize {
        let Some(sent) = self.sent.get(&payload) else { return 0 };
        let in_flight = sent.offered..sent.acknowledged.unwrap_or(usize::MAX);
        self.losses.iter().filter(|loss| in_flight.contains(&loss.line)).count()
    }

    /// Whether the group's record has a move that counted skips, and went past this message.
    pub(super) fn was_skipped(&self, payload: u64, group: &GroupRecord) -> bool {
        let Some(sent) = self.sent.get(&payload) else { return false };
        group.moves.iter().any(|recorded| {
            let impact = &recorded.record.impact;
            let shares = self.stream.shares.get(&recorded.stream);
            let own = shares.and_then(|&shares| super::share_of(sent.key, shares));
            impact.shares.iter().filter(|it| Some(it.share.get()) == own && it.skip > 0).any(|it| {
                // Delivery rows that it closed lie behind the position.
                let behind = impact.first_id.filter(|_| impact.deliveries.skipped > 0);
                let span = behind.unwrap_or(it.from).get()..it.to.get();
                sent.ids.iter().any(|id| span.contains(id))
            })
        })
    }

    /// A log that keeps everything has each message once, and none that was disowned.
    pub(super) fn check_log(&self, findings: &mut Findings<'_>) {
        let name = &self.stream.name;
        let mut ids = BTreeMap::<u64, BTreeSet<u64>>::new();
        for &(id, payload) in &self.stream.retained {
            ids.entry(payload).or_default().insert(id);
        }
        for payload in self.payloads.iter().filter(|payload| !ids.contains_key(payload)) {
            let detail = format!("{payload} was acknowledged, and is not in {name}");
            findings.broken(Promise::NothingLost, detail);
        }
        for (payload, ids) in ids {
            let wrong = match self.sent.get(&payload) {
                None => "nobody produced it",
                Some(sent) if sent.is_disowned => "it was rolled back or refused",
                _ if ids.len() > 1 => "it was produced once",
                _ => continue,
            };
            let detail = format!("{name} has {payload} as {ids:?}, and {wrong}");
            findings.broken(Promise::NothingInvented, detail);
        }
    }

    /// A group that nobody skips has handled each message at least once.
    pub(super) fn check_handled(
        &self,
        ledger: &[Entry],
        group: &GroupRecord,
        findings: &mut Findings<'_>,
    ) {
        let mut unhandled = self.payloads.clone();
        for entry in ledger {
            if let Event::Succeeded(call) = &entry.event
                && call.group == group.name
            {
                unhandled.remove(&call.payload);
            }
        }
        for payload in unhandled {
            findings.broken(Promise::NothingLost, format!("{} never got {payload}", group.name));
        }
    }

    /// A table that went back in time with its group, which nobody moves, has one row per message.
    pub(super) fn check_rows(&self, effects: &[Effect], findings: &mut Findings<'_>) {
        findings.count("transactional effects", effects.len() as u64);
        let mut rows: BTreeMap<_, _> = self.payloads.iter().map(|&payload| (payload, 0)).collect();
        for effect in effects {
            *rows.entry(effect.payload).or_default() += 1;
        }
        for (payload, rows) in rows.into_iter().filter(|&(_, rows)| rows != 1) {
            findings.broken(Promise::EffectsOnce, format!("{payload} has {rows} rows"));
        }
    }
}
