//! A message that is owed a handler call, and what the group knows about it.

use std::sync::Arc;

use serde::Deserialize;
use tokio::time::Instant;

use super::calls::{DeliveryRow, RowState};
use super::lanes::LaneId;
use crate::base::ids::MessageId;
use crate::group::settings::Ordering;
use crate::log::message::Envelope;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct Flags {
    pub(super) repeat: bool,
    pub(super) effects: bool,
    pub(super) uncertain: bool,
    pub(super) effect_only: bool,
}

impl Flags {
    pub(super) const PLAIN: Self =
        Self { repeat: false, effects: true, uncertain: false, effect_only: false };
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Facts {
    #[serde(flatten)]
    pub(super) flags: Flags,
    /// Failures that count towards the group's limit.
    #[serde(rename = "attempts")]
    pub(super) failures: u32,
    pub(super) last_error: Option<Arc<str>>,
    /// No other message of its share lies from here up to it.
    pub(super) from_id: MessageId,
}

#[derive(Debug)]
pub(super) struct Job {
    pub(super) envelope: Envelope,
    pub(super) facts: Facts,
    pub(super) lane: LaneId,
    pub(super) has_row: bool,
    /// It must not run until it is woken, at or after this time.
    pub(super) due: Option<Instant>,
    /// Halves whenever a batch that it was in fails.
    pub(super) batch_limit: usize,
}

impl Job {
    pub(super) fn new(envelope: Envelope, facts: Facts, ordering: Ordering) -> Self {
        let lane = LaneId::of(&envelope, false, ordering);
        Self { envelope, facts, lane, has_row: false, due: None, batch_limit: usize::MAX }
    }

    /// Notes that it may have had its effect without a success, and says whether that is news.
    pub(super) fn interrupt(&mut self) -> bool {
        self.facts.flags.effects && !std::mem::replace(&mut self.facts.flags.uncertain, true)
    }

    pub(super) fn row(&self, state: RowState) -> DeliveryRow {
        DeliveryRow {
            envelope: self.envelope.clone(),
            state,
            attempts: self.facts.failures,
            errors: Vec::new(),
            was_probe: false,
            due_in_ms: None,
            awaits_version: None,
        }
    }
}
