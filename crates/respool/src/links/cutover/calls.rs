//! Windows, and what a move between their streams has to know.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::translate::ShareMap;
use super::window::{WindowMode, WindowState, WindowStatus};
use crate::base::code::Code;
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::base::millis;
use crate::db::Store;
use crate::db::call::calls;
use crate::log::labels::check_version;
use crate::moves::effects::EffectState;

/// How to open a window.
#[derive(Debug, Default)]
pub(crate) struct Opening {
    pub(crate) new: String,
    pub(crate) backfill: bool,
    pub(crate) unpaired: bool,
    pub(crate) convert: Option<String>,
    pub(crate) convert_back: Option<String>,
    pub(crate) version: Option<u32>,
    pub(crate) version_back: Option<u32>,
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

calls! {
    GroupsToHoldBack<'a> = groups_to_hold_back(stream: &'a str) -> Vec<String>, reads;
    BeginWindow<'a> = open_window(
        stream: &'a str,
        new: &'a str,
        backfill: bool,
        unpaired: bool,
        convert: Option<&'a str>,
        convert_back: Option<&'a str>,
        version: Option<u32>,
        version_back: Option<u32>,
    );
    /// Copies one page of history, and says how many messages are left.
    Backfill<'a> = backfill(stream: &'a str) -> u64;
    /// Copies one page that the old stream has missed, and says how many messages are left.
    Reopen<'a> = reopen(stream: &'a str) -> u64;
    ReadWindowStatus<'a> = window_status(stream: &'a str, recent_ms: u64) -> WindowStatus, reads;
    /// Why `step` (closing, aborting or retire) would be refused.
    WindowBlocker<'a> = window_blocker(
        stream: &'a str,
        step: &'a str,
        force: bool,
        recent_ms: u64,
    ) -> Option<String>, reads;
    /// Makes the stream that is given up refuse producers, or take them again, and names it.
    SealWindow<'a> = seal_window(
        stream: &'a str,
        state: WindowState,
        force: bool,
        recent_ms: u64,
    ) -> String;
    EndPublication<'a> = end_publication(stream: &'a str, state: WindowState, quiet_ms: u64);
    /// Hands over a page of the old stream's delayed messages, and says whether there were any.
    HandDelaysToNew<'a> = hand_delays_to_new(stream: &'a str) -> bool;
    RetireStream<'a> = retire(stream: &'a str, accept_loss: bool);
    /// `None` if the stream is in no window.
    FindDestination<'a> = transfer_facts(to: &'a str) -> Option<Destination>, reads;
    IdsByShare<'a> = ids_by_share(
        stream: &'a str,
        ids: &'a IdSet,
    ) -> HashMap<Share, Vec<MessageId>>, reads;
}

impl Store {
    pub(crate) async fn open_window(&self, stream: &str, opening: &Opening) -> Result<()> {
        let mut versions = opening.version.into_iter().chain(opening.version_back);
        versions.try_for_each(|version| check_version(version, Code::InvalidSetting))?;
        // For the nearest match, and so that what is committed counts as the new stream's.
        self.drain(Some(&opening.new)).await?;
        self.drain(Some(stream)).await?;
        let begin = BeginWindow {
            stream,
            new: &opening.new,
            backfill: opening.backfill,
            unpaired: opening.unpaired,
            convert: opening.convert.as_deref(),
            convert_back: opening.convert_back.as_deref(),
            version: opening.version,
            version_back: opening.version_back,
        };
        self.call(begin).await
    }

    pub(crate) async fn window_status(
        &self,
        stream: &str,
        recent: Duration,
    ) -> Result<WindowStatus> {
        self.drain(Some(stream)).await?;
        self.call(ReadWindowStatus { stream, recent_ms: millis::of(recent) }).await
    }

    pub(crate) async fn seal_window(
        &self,
        stream: &str,
        state: WindowState,
        force: bool,
        recent: Duration,
    ) -> Result<String> {
        self.drain(Some(stream)).await?;
        self.call(SealWindow { stream, state, force, recent_ms: millis::of(recent) }).await
    }

    pub(crate) async fn end_publication(
        &self,
        stream: &str,
        state: WindowState,
        quiet: Duration,
    ) -> Result<()> {
        self.drain(Some(stream)).await?;
        self.call(EndPublication { stream, state, quiet_ms: millis::of(quiet) }).await
    }

    pub(crate) async fn shares_of(&self, stream: &str, ids: &IdSet) -> Result<ShareMap> {
        let by_share = self.call(IdsByShare { stream, ids }).await?;
        Ok(by_share
            .into_iter()
            .flat_map(|(share, ids)| ids.into_iter().map(move |id| (id, share)))
            .collect())
    }
}
