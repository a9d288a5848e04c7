//! The steps of a move.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::impact::{Impact, Move};
use super::planner::{Change, Facts, Request};
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, MoveId, Share};
use crate::base::millis;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::calls::client_name;
use crate::group::status::GroupStatus;
use crate::links::cutover::calls::Transfer;

#[derive(Default, Deserialize)]
pub(crate) struct Measured {
    /// One for each span that was asked about.
    pub(crate) spans: Vec<Measure>,
    pub(crate) first_time: Option<Timestamp>,
    pub(crate) last_time: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(crate) struct Measure {
    pub(crate) count: u64,
    pub(crate) first_id: Option<MessageId>,
    pub(crate) last_id: Option<MessageId>,
}

/// A group since its latest move.
#[derive(Deserialize)]
pub(crate) struct Observed {
    pub(crate) status: GroupStatus,
    pub(crate) era: MoveId,
    /// The stop under which that move was applied.
    pub(crate) era_token: Option<i64>,
    pub(crate) floor: MessageId,
    pub(crate) shares: Vec<ObservedShare>,
}

#[derive(Deserialize)]
pub(crate) struct ObservedShare {
    /// The lowest position that has been committed since the move.
    pub(crate) lowest_position: Option<MessageId>,
    /// Messages that the position has passed since, with neither a success nor a delivery row.
    pub(crate) passed_over: u64,
}

impl Store {
    pub(crate) async fn capture(&self, name: &GroupName, undoes: Option<MoveId>) -> Result<Facts> {
        self.drain(Some(&name.stream)).await?;
        self.call_on(name, "capture", json!({ "undoes": undoes })).await
    }

    pub(crate) async fn measure(&self, stream: &str, spans: &[(Share, IdSet)]) -> Result<Measured> {
        if spans.is_empty() {
            return Ok(Measured::default());
        }
        let spans: Vec<_> =
            spans.iter().map(|(share, ids)| json!({ "share": share, "ids": ids })).collect();
        self.call("measure_spans", json!({ "stream": stream, "spans": spans })).await
    }

    /// How many messages lie in `sets`, which are one a share, in order.
    pub(crate) async fn count(&self, stream: &str, sets: Vec<IdSet>) -> Result<u64> {
        let spans: Vec<_> =
            (0..).map(Share::new).zip(sets).filter(|(_, ids)| !ids.is_empty()).collect();
        Ok(self.measure(stream, &spans).await?.spans.iter().map(|span| span.count).sum())
    }

    /// Fails if the append that `mark` names is no longer in the stream.
    pub(crate) async fn verify_mark(&self, mark: Mark) -> Result<()> {
        self.perform("verify_mark", json!({ "mark": mark })).await
    }

    /// Each share's lowest id that reached a handler at or after `time`.
    pub(crate) async fn lowest_since(
        &self,
        name: &GroupName,
        time: Timestamp,
    ) -> Result<Vec<Option<MessageId>>> {
        self.call_on(name, "lowest_since", json!({ "time": time })).await
    }

    pub(crate) async fn stop_group(
        &self,
        name: &GroupName,
        token: i64,
        lasting: Duration,
        if_stopped: bool,
    ) -> Result<()> {
        let arguments =
            json!({ "token": token, "for_ms": millis::of(lasting), "if_stopped": if_stopped });
        self.call_on::<IgnoredAny>(name, "stop_group", arguments).await.map(drop)
    }

    /// Extends the stop and names the members that hold on. With `fence`, it cuts them off.
    pub(crate) async fn hold_stop(
        &self,
        name: &GroupName,
        token: i64,
        lasting: Duration,
        fence: bool,
    ) -> Result<Vec<String>> {
        let arguments = json!({ "token": token, "for_ms": millis::of(lasting), "fence": fence });
        self.call_on(name, "hold_stop", arguments).await
    }

    pub(crate) async fn lift_stop(&self, token: i64) -> Result<()> {
        self.perform("lift_stop", json!({ "token": token })).await
    }

    /// Applies a move that was planned from `facts`, under the stop `token`.
    pub(crate) async fn apply_move(
        &self,
        name: &GroupName,
        token: i64,
        facts: &Facts,
        request: &Request,
        (impact, changes, transfer): (&Impact, &[Change], Option<&Transfer>),
        pause: bool,
    ) -> Result<MoveId> {
        let arguments = json!({
            "token": token, "era": facts.era, "mark": facts.mark, "kind": request.kind,
            "client": client_name(), "reason": request.reason, "undoes": request.undoes,
            "impact": impact, "shares": changes, "pause": pause, "transfer": transfer,
        });
        self.call_on(name, "apply_move", arguments).await
    }

    /// At most `limit` moves, from `up_to` or the latest down.
    pub(crate) async fn history(
        &self,
        name: &GroupName,
        up_to: Option<MoveId>,
        limit: u32,
    ) -> Result<Vec<Move>> {
        let up_to = up_to.map(|id| i64::try_from(id.get()).unwrap_or(i64::MAX));
        let limit = i32::try_from(limit).unwrap_or(i32::MAX);
        self.call_on(name, "history", json!({ "up_to": up_to, "limit": limit })).await
    }

    pub(crate) async fn observe(&self, name: &GroupName) -> Result<Observed> {
        self.drain(Some(&name.stream)).await?;
        self.call("observe", json!(name)).await
    }
}
