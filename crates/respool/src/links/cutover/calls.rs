//! Windows, and what a move between their streams has to know.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::translate::ShareMap;
use super::window::{WindowMode, WindowState, WindowStatus};
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::base::millis;
use crate::db::Store;
use crate::moves::effects::EffectState;

/// How to open a window.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Opening {
    pub(crate) new: String,
    pub(crate) backfill: bool,
    pub(crate) unpaired: bool,
    pub(crate) convert: Option<String>,
    pub(crate) convert_back: Option<String>,
}

/// The stream that a group is about to move to, and its window.
#[derive(Debug, Deserialize)]
pub(crate) struct Destination {
    pub(crate) mode: WindowMode,
    pub(crate) state: WindowState,
    /// If it is the new stream: the old one's head when the window opened.
    pub(crate) start_id: Option<MessageId>,
    pub(crate) shares: u16,
    pub(crate) floor: MessageId,
    pub(crate) head: MessageId,
    pub(crate) first_time: Option<Timestamp>,
    /// It is the old stream, and holds placeholders for what was produced to the new one.
    pub(crate) has_no_way_back: bool,
    /// A failover of either stream is not over.
    pub(crate) awaits_recovery: bool,
}

/// A group's whole place in the stream that it moves to.
#[derive(Debug, Serialize)]
pub(crate) struct Transfer {
    pub(crate) stream: String,
    pub(crate) shares: Vec<TransferShare>,
}

#[derive(Debug, Serialize)]
pub(crate) struct TransferShare {
    pub(crate) share: Share,
    pub(crate) to: MessageId,
    pub(crate) passed: IdSet,
    pub(crate) handled: IdSet,
    pub(crate) effects_off: IdSet,
    #[serde(flatten)]
    pub(crate) effects: EffectState,
}

impl Store {
    pub(crate) async fn open_window(&self, old: &str, opening: &Opening) -> Result<()> {
        // For the nearest match, and so that what is committed counts as the new stream's.
        self.drain(Some(&opening.new)).await?;
        self.drain(Some(old)).await?;
        let mut arguments = json!(opening);
        arguments["stream"] = json!(old);
        self.perform("open_window", arguments).await
    }

    /// Copies one page of history, and says how many messages are left.
    pub(crate) async fn backfill(&self, old: &str) -> Result<u64> {
        self.call("backfill", json!({ "stream": old })).await
    }

    /// Copies one page that the old stream has missed, and says how many messages are left.
    pub(crate) async fn reopen(&self, old: &str) -> Result<u64> {
        self.call("reopen", json!({ "stream": old })).await
    }

    pub(crate) async fn window_status(&self, old: &str, recent: Duration) -> Result<WindowStatus> {
        self.drain(Some(old)).await?;
        self.call("window_status", json!({ "stream": old, "recent_ms": millis::of(recent) })).await
    }

    /// Why `step` (closing, aborting or retire) would be refused.
    pub(crate) async fn window_blocker(
        &self,
        old: &str,
        step: &str,
        force: bool,
        recent: Duration,
    ) -> Result<Option<String>> {
        let arguments =
            json!({ "stream": old, "step": step, "force": force, "recent_ms": millis::of(recent) });
        self.call("window_blocker", arguments).await
    }

    /// Makes the stream that is given up refuse producers, or take them again, and names it.
    pub(crate) async fn seal_window(
        &self,
        old: &str,
        state: WindowState,
        force: bool,
        recent: Duration,
    ) -> Result<String> {
        self.drain(Some(old)).await?;
        let arguments = json!({ "stream": old, "state": state, "force": force, "recent_ms": millis::of(recent) });
        self.call("seal_window", arguments).await
    }

    pub(crate) async fn end_publication(
        &self,
        old: &str,
        state: WindowState,
        quiet: Duration,
    ) -> Result<()> {
        self.drain(Some(old)).await?;
        self.perform(
            "end_publication",
            json!({ "stream": old, "state": state, "quiet_ms": millis::of(quiet) }),
        )
        .await
    }

    pub(crate) async fn retire(&self, old: &str, accept_loss: bool) -> Result<()> {
        self.perform("retire", json!({ "stream": old, "accept_loss": accept_loss })).await
    }

    pub(crate) async fn note_read(&self, stream_id: i32) -> Result<()> {
        self.perform("note_read", json!({ "stream_id": stream_id })).await
    }

    /// `None` if the stream is in no window.
    pub(crate) async fn destination(&self, stream: &str) -> Result<Option<Destination>> {
        self.call("transfer_facts", json!({ "to": stream })).await
    }

    pub(crate) async fn shares_of(&self, stream: &str, ids: &IdSet) -> Result<ShareMap> {
        let by_share: HashMap<Share, Vec<MessageId>> =
            self.call("ids_by_share", json!({ "stream": stream, "ids": ids })).await?;
        Ok(by_share
            .into_iter()
            .flat_map(|(share, ids)| ids.into_iter().map(move |id| (id, share)))
            .collect())
    }

    /// The first retained message at or after `time`, or the head.
    pub(crate) async fn id_by_time(&self, stream: &str, time: Timestamp) -> Result<MessageId> {
        self.call("id_by_time", json!({ "stream": stream, "time": time })).await
    }

    pub(crate) async fn time_by_id(
        &self,
        stream: &str,
        id: MessageId,
    ) -> Result<Option<Timestamp>> {
        self.call("time_by_id", json!({ "stream": stream, "id": id })).await
    }
}
