//! What some calls add to a group's place, wherever its positions stand.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::job::{Facts, Flags};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::log::message::Envelope;

/// One share's part: most of a row of `respool.progress`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Tally {
    pub(super) share: Share,
    pub(super) handled: IdSet,
    without_effects: IdSet,
    lowest: Option<MessageId>,
    pub(super) count: u64,
    pub(super) repeats: u64,
    uncertain: Vec<MessageId>,
    /// Not part of the row: ids whose calls were cut short, which the lease takes in.
    #[serde(skip_serializing_if = "IdSet::is_empty")]
    interrupted: IdSet,
}

impl Tally {
    pub(super) fn new(share: Share) -> Self {
        let (handled, without_effects, uncertain, interrupted) = Default::default();
        let (lowest, count, repeats) = (None, 0, 0);
        Self { share, handled, without_effects, lowest, count, repeats, uncertain, interrupted }
    }

    /// Notes that a handler has run on a message, for `as-of:`.
    pub(super) fn ran(&mut self, id: MessageId) {
        self.lowest = Some(self.lowest.map_or(id, |lowest| lowest.min(id)));
    }

    pub(super) fn interrupt(&mut self, id: MessageId) {
        self.interrupted.insert(id..id.next());
    }

    /// The ids from `from` up to `id` are other shares'. Taking them in keeps the ranges few.
    pub(super) fn succeed(&mut self, from: MessageId, id: MessageId, flags: Flags) {
        self.count += 1;
        self.repeats += u64::from(flags.repeat && !flags.effect_only);
        self.handled.insert(from..id.next());
        if !flags.effects {
            self.without_effects.insert(from..id.next());
        }
        if flags.uncertain {
            self.uncertain.push(id);
        }
    }
}

/// Those of several shares. It is sent as a list, in share order.
#[derive(Debug, Default)]
pub(crate) struct Tallies(BTreeMap<Share, Tally>);

impl Tallies {
    pub(super) fn of(&mut self, share: Share) -> &mut Tally {
        self.0.entry(share).or_insert_with(|| Tally::new(share))
    }

    pub(super) fn succeed(&mut self, envelope: &Envelope, facts: &Facts) {
        let tally = self.of(envelope.share);
        tally.ran(envelope.id);
        tally.succeed(facts.from_id, envelope.id, facts.flags);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Tally> {
        self.0.values()
    }
}

impl Serialize for Tallies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
