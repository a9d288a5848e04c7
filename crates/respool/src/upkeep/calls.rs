//! The steps of upkeep. Each is safe to run twice at once.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::checkup::Vitals;
use crate::base::error::Result;
use crate::base::millis;
use crate::db::Store;

#[derive(Deserialize)]
pub(crate) struct Agenda {
    /// Streams that can lose messages.
    pub(crate) expiring: Vec<String>,
    /// External groups, each with its stream first.
    pub(crate) external: Vec<(String, String)>,
}

impl Store {
    /// Whether it is `holder`'s turn.
    pub(crate) async fn take_upkeep(&self, holder: i64, lasting: Duration) -> Result<bool> {
        self.call("take_upkeep", json!({ "holder": holder, "for_ms": millis::of(lasting) })).await
    }

    pub(crate) async fn note_upkeep(&self) -> Result<()> {
        self.perform("note_upkeep", json!({})).await
    }

    /// From one snapshot. Takes no lock and drains nothing.
    pub(crate) async fn vitals(&self) -> Result<Vitals> {
        // Not through `run`, which overrides one of the settings that this reports.
        crate::db::read_json("vitals", &self.query("SELECT respool.vitals()::text", &[]).await?)
    }

    pub(crate) async fn upkeep_agenda(&self) -> Result<Agenda> {
        self.call("upkeep_agenda", json!({})).await
    }

    /// Raises a stream's floor, gives up the segments below it, and says how many messages went.
    pub(crate) async fn expire(&self, stream: &str) -> Result<u64> {
        let expired = self.call("expire", json!({ "stream": stream })).await?;
        self.perform("retire_segments", json!({ "stream": stream })).await?;
        Ok(expired)
    }

    /// Drops the segments that were given up and that nobody reads, and says how many.
    pub(crate) async fn drop_segments(&self) -> Result<u64> {
        let mut total = 0;
        while let dropped @ 1.. = self.call::<u64>("drop_segments", json!({})).await? {
            total += dropped;
        }
        Ok(total)
    }

    pub(crate) async fn merge_history(&self) -> Result<u64> {
        self.call("merge_history", json!({})).await
    }

    /// Deletes some old bookkeeping, and says whether there may be more.
    pub(crate) async fn prune(&self) -> Result<bool> {
        self.call("prune", json!({})).await
    }

    pub(crate) async fn prune_inbox(&self) -> Result<()> {
        self.perform("prune_inbox", json!({})).await
    }
}
