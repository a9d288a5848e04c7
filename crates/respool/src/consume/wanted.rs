//! Which of a stream's messages a reader without a group asks for.

use super::calls::ReadableBounds;
use crate::base::ids::{KeyHash, MessageId};
use crate::log::message::Envelope;

#[derive(Debug, Default)]
pub(super) struct Wanted {
    pub(super) key: Option<String>,
    pub(super) subjects: Vec<String>,
}

impl Wanted {
    /// Where to read each share that can have any.
    pub(super) fn cursors(
        &self,
        bounds: &ReadableBounds,
        from: MessageId,
    ) -> Vec<Option<MessageId>> {
        let share = self.key.as_deref().map(|key| KeyHash::of(key).share(bounds.stream.shares));
        let is_read = |n: usize| share.is_none_or(|share| share.index() == n);
        let lowest = bounds.readable_from.iter().enumerate();
        lowest.map(|(n, &lowest)| is_read(n).then_some(from.max(lowest))).collect()
    }

    pub(super) fn has_key_of(&self, message: &Envelope) -> bool {
        self.key.is_none() || message.record.key() == self.key.as_deref()
    }
}
