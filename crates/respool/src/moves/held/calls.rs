//! A group's held messages.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::selection::{HeldCount, HeldFilter, HeldMessage};
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::calls::client_name;
use crate::log::message::Envelope;
use crate::moves::impact::MoveKind;

impl Store {
    pub(crate) async fn list_held(
        &self,
        name: &GroupName,
        filter: &HeldFilter,
        after: Option<MessageId>,
        limit: u32,
    ) -> Result<Vec<HeldMessage>> {
        #[derive(Deserialize)]
        struct Stored {
            #[serde(flatten)]
            envelope: Envelope,
            held_at: Timestamp,
        }
        let after = after.map_or(0, MessageId::get);
        let arguments = json!({ "filter": filter, "after": after, "limit": limit });
        let page: Vec<Stored> = self.call_on(name, "list_held", arguments).await?;
        let open =
            |Stored { envelope, held_at }| HeldMessage { message: envelope.open_raw(), held_at };
        Ok(page.into_iter().map(open).collect())
    }

    pub(crate) async fn count_held(
        &self,
        name: &GroupName,
        filter: &HeldFilter,
    ) -> Result<HeldCount> {
        self.call_on(name, "count_held", json!({ "filter": filter })).await
    }

    /// Releases or dismisses held messages under the stop `token`, and says how many.
    pub(crate) async fn resolve_held(
        &self,
        name: &GroupName,
        token: i64,
        filter: &HeldFilter,
        kind: MoveKind,
        reason: Option<&str>,
    ) -> Result<u64> {
        let arguments = json!({
            "token": token, "filter": filter, "kind": kind, "client": client_name(), "reason": reason,
        });
        self.call_on(name, "resolve_held", arguments).await
    }
}
