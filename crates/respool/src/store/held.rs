//! A group's held messages.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::Store;
use super::groups::client_name;
use crate::model::error::Result;
use crate::model::held::{HeldCount, HeldFilter, HeldMessage};
use crate::model::ids::MessageId;
use crate::model::impact::MoveKind;
use crate::model::message::Envelope;
use crate::model::names::GroupName;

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
