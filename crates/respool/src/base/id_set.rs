//! Sets of message ids, kept as ranges.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::ids::MessageId;

/// Sorted, half-open ranges that neither touch nor overlap. Its text is an `int8multirange`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct IdSet(Vec<Range<MessageId>>);

impl IdSet {
    /// The ids from `from` up to but not including `to`; none if `to` comes first.
    pub(crate) fn span(from: MessageId, to: MessageId) -> Self {
        let mut set = Self::default();
        set.insert(from..to);
        set
    }

    pub(crate) fn below(id: MessageId) -> Self {
        Self::span(MessageId::new(0), id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many ids it holds. For a span that counts the messages of every share.
    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|range| range.end.get() - range.start.get()).sum()
    }

    pub(crate) fn ranges(&self) -> impl ExactSizeIterator<Item = Range<MessageId>> {
        self.0.iter().cloned()
    }

    /// Its lowest `count` ids.
    pub(crate) fn first_ids(&self, mut count: u64) -> Self {
        let take = |range: Range<MessageId>| {
            let taken = count.min(range.end.get() - range.start.get());
            count -= taken;
            (taken > 0).then(|| range.start..MessageId::new(range.start.get() + taken))
        };
        self.ranges().map_while(take).collect()
    }

    pub(crate) fn first(&self) -> Option<MessageId> {
        self.0.first().map(|range| range.start)
    }

    pub(crate) fn last(&self) -> Option<MessageId> {
        self.0.last().map(|range| MessageId::new(range.end.get() - 1))
    }

    pub(crate) fn contains(&self, id: MessageId) -> bool {
        let at = self.0.partition_point(|range| range.end <= id);
        self.0.get(at).is_some_and(|range| range.start <= id)
    }

    pub(crate) fn insert(&mut self, new: Range<MessageId>) {
        if new.is_empty() {
            return;
        }
        // The usual case: a position moves on.
        if let Some(last) = self.0.last_mut().filter(|last| last.end == new.start) {
            last.end = new.end;
            return;
        }
        let first = self.0.partition_point(|range| range.end < new.start);
        let end = self.0.partition_point(|range| range.start <= new.end);
        let merged = self.0[first..end]
            .iter()
            .fold(new, |all, range| all.start.min(range.start)..all.end.max(range.end));
        self.0.splice(first..end, [merged]);
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        let mut ranges: Vec<_> = self.0.iter().chain(&other.0).cloned().collect();
        ranges.sort_by_key(|range| range.start);
        ranges.into_iter().collect()
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for range in &self.0 {
            let mut start = range.start;
            let first = other.0.partition_point(|hole| hole.end <= start);
            for hole in other.0[first..].iter().take_while(|hole| hole.start < range.end) {
                rest.insert(start..hole.start);
                start = hole.end;
            }
            rest.insert(start..range.end);
        }
        rest
    }

    pub(crate) fn within(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    fn parse(text: &str) -> Option<Self> {
        let ranges = text.strip_prefix('{')?.strip_suffix('}')?.split_terminator(')');
        ranges
            .map(|range| {
                let (start, end) =
                    range.trim_start_matches(',').strip_prefix('[')?.split_once(',')?;
                Some(MessageId::new(start.parse().ok()?)..MessageId::new(end.parse().ok()?))
            })
            .collect()
    }
}

impl FromIterator<Range<MessageId>> for IdSet {
    fn from_iter<I: IntoIterator<Item = Range<MessageId>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (n, range) in self.0.iter().enumerate() {
            write!(f, "{}[{},{})", if n == 0 { "" } else { "," }, range.start, range.end)?;
        }
        f.write_str("}")
    }
}

impl Serialize for IdSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for IdSet {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(source)?).ok_or_else(|| de::Error::custom("not id ranges"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sets() -> impl Strategy<Value = (IdSet, BTreeSet<u64>)> {
        prop::collection::vec((0..40_u64, 0..8_u64), 0..8).prop_map(|spans| {
            let ranges = spans.iter().map(|&(start, length)| start..start + length);
            let ids = ranges.clone().map(|r| MessageId::new(r.start)..MessageId::new(r.end));
            (ids.collect(), ranges.flatten().collect())
        })
    }

    fn members(set: &IdSet) -> BTreeSet<u64> {
        assert!(set.0.windows(2).all(|pair| pair[0].end < pair[1].start), "{set} is not merged");
        (0..50).filter(|&id| set.contains(MessageId::new(id))).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_a_plain_set((a, plain_a) in sets(), (b, plain_b) in sets()) {
            prop_assert_eq!(a.len(), plain_a.len() as u64);
            prop_assert_eq!(members(&a.union(&b)), &plain_a | &plain_b);
            prop_assert_eq!(members(&a.without(&b)), &plain_a - &plain_b);
            prop_assert_eq!(members(&a.within(&b)), &plain_a & &plain_b);
            prop_assert_eq!(IdSet::parse(&a.to_string()), Some(a));
        }
    }
}
