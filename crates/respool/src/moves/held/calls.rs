//! A group's held messages.

use jiff::Timestamp;
use serde::Deserialize;

use super::selection::{HeldCount, HeldFilter};
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::db::call::calls;
use crate::log::message::Envelope;
use crate::moves::impact::MoveKind;

#[derive(Deserialize)]
pub(crate) struct StoredHeld {
    #[serde(flatten)]
    pub(super) envelope: Envelope,
    pub(super) held_at: Timestamp,
}

calls! {
    ListHeld<'a> = list_held(
        #[serde(flatten)] name: &'a GroupName,
        filter: &'a HeldFilter,
        after: MessageId,
        limit: u32,
    ) -> Vec<StoredHeld>, reads;
    CountHeld<'a> = count_held(
        #[serde(flatten)] name: &'a GroupName,
        filter: &'a HeldFilter,
    ) -> HeldCount, reads;
    /// Releases or dismisses held messages under the stop `token`, and says how many.
    ResolveHeld<'a> = resolve_held(
        #[serde(flatten)] name: &'a GroupName,
        token: i64,
        filter: &'a HeldFilter,
        kind: MoveKind,
        client: String,
        reason: Option<&'a str>,
    ) -> u64;
}
