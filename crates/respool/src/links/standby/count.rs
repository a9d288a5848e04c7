//! How many messages one mirror has copied of a stream, beside other mirrors and through lost answers.

use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;

#[derive(Debug, Default)]
pub(super) struct Count {
    pub(super) copied: u64,
    /// The standby's, as last seen.
    pub(super) head: Option<MessageId>,
    pub(super) is_passed_over: bool,
    /// Sent, not refused, and not yet seen on the standby.
    under_way: IdSet,
}

impl Count {
    pub(super) fn note_sent(&mut self, ids: &IdSet) {
        self.under_way = self.under_way.union(ids);
    }

    pub(super) fn note_refused(&mut self, ids: &IdSet) {
        self.under_way = self.under_way.without(ids);
    }

    pub(super) fn note_head(&mut self, head: MessageId) {
        let arrived = self.under_way.within(&IdSet::below(head));
        self.copied += arrived.len();
        self.under_way = self.under_way.without(&arrived);
        self.head = Some(head);
    }
}
