//! Carrying sets of ids from one stream's shares to another's.
//!
//! The two streams of a window have the same ids on different shares. A set belongs to one share,
//! and its ranges also span ids of others, which mean nothing there. Where all shares' sets agree,
//! an id is in or out whichever share it is on. Only where they differ must each id be looked up.

use std::collections::HashMap;

use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};

/// The share of each stored message among some ids.
pub(crate) type ShareMap = HashMap<MessageId, Share>;

/// One set a share, on its way to other shares.
#[derive(Debug)]
pub(crate) struct Translation {
    sources: Vec<IdSet>,
    /// The ids on which the shares differ.
    pub(crate) in_doubt: IdSet,
    pub(crate) targets: Vec<IdSet>,
}

impl Translation {
    /// `empty` gives ids of which each source share is known to have none.
    pub(crate) fn new(sources: Vec<IdSet>, empty: &[IdSet], target_shares: u16) -> Self {
        let shares = || sources.iter().zip(empty);
        let on_any =
            shares().fold(IdSet::default(), |all, (ids, empty)| all.union(&ids.without(empty)));
        let on_all =
            shares().fold(on_any.clone(), |all, (ids, empty)| all.within(&ids.union(empty)));
        let in_doubt = on_any.without(&on_all);
        Self { in_doubt, targets: vec![on_all; usize::from(target_shares)], sources }
    }

    /// Decides on the ids in doubt within `part`, given their shares on both sides.
    pub(crate) fn look_up(&mut self, part: &IdSet, from: &ShareMap, to: &ShareMap) {
        let mut found = vec![IdSet::default(); self.targets.len()];
        for range in self.in_doubt.within(part).ranges() {
            // For each share: where its next range would begin, and whether it goes on from the last.
            let mut runs = vec![(range.start, true); found.len()];
            for id in (range.start.get()..range.end.get()).map(MessageId::new) {
                // One that has expired is taken as in: that errs towards calling it a repeat.
                let is_in =
                    from.get(&id).is_none_or(|share| self.sources[share.index()].contains(id));
                // One that the other stream lacks may yet be backfilled, to any share.
                let shares =
                    to.get(&id).map_or(0..found.len(), |share| share.index()..share.index() + 1);
                for n in shares {
                    if is_in {
                        found[n].insert(runs[n].0..id.next());
                    }
                    runs[n] = (id.next(), is_in);
                }
            }
            for (ids, (start, goes_on)) in found.iter_mut().zip(runs) {
                if goes_on {
                    ids.insert(start..range.end);
                }
            }
        }
        self.targets.iter_mut().zip(found).for_each(|(ids, found)| *ids = ids.union(&found));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_message_is_in_its_new_share_s_set_if_it_was_in_its_old_one_s(
            shares in prop::collection::vec((0..3_u16, 0..5_u16), 40),
            spans in prop::collection::vec(prop::collection::vec((0..40_u64, 0..25_u64), 0..4), 3),
            split in 0..40_u64,
        ) {
            let id = MessageId::new;
            let set = |spans: &Vec<(u64, u64)>| spans.iter().map(|&(a, n)| id(a)..id((a + n).min(40))).collect();
            let sources: Vec<IdSet> = spans.iter().map(set).collect();
            let side = |pick: fn(&(u16, u16)) -> u16| -> ShareMap {
                (0..).map(id).zip(shares.iter().map(|both| Share::new(pick(both)))).collect()
            };
            let (from, to) = (side(|both| both.0), side(|both| both.1));
            let empty: Vec<IdSet> = (0..3)
                .map(|n| (0..split).map(id).filter(|m| from[m].get() != n).map(|m| m..m.next()).collect())
                .collect();

            let mut translation = Translation::new(sources.clone(), &empty, 5);
            for part in [IdSet::span(id(0), id(split)), IdSet::span(id(split), id(40))] {
                translation.look_up(&part, &from, &to);
            }
            for message in (0..40).map(id) {
                let was_in = sources[from[&message].index()].contains(message);
                prop_assert_eq!(translation.targets[to[&message].index()].contains(message), was_in);
            }
        }
    }
}
