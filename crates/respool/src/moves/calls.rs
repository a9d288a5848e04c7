//! The steps of a move.

use jiff::Timestamp;
use serde::Deserialize;

use super::impact::{Impact, Move, MoveKind};
use super::planner::{Change, Facts};
use super::replay::NewReplay;
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, MoveId};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::db::call::calls;
use crate::group::status::GroupStatus;
use crate::links::hooks::Transfer;
use crate::log::calls::{Measure, Span};

/// A group since its latest move.
#[derive(Deserialize)]
pub(crate) struct Observed {
    pub(crate) status: GroupStatus,
    pub(crate) latest_move: MoveId,
    /// The stop under which that move was applied.
    pub(crate) move_token: Option<i64>,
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

calls! {
    Capture<'a> = capture(#[serde(flatten)] name: &'a GroupName, undoes: Option<MoveId>) -> Facts;
    /// Each share's lowest id that reached a handler at or after `time`.
    LowestSince<'a> = lowest_since(
        #[serde(flatten)] name: &'a GroupName,
        time: Timestamp,
    ) -> Vec<Option<MessageId>>, reads;
    StopGroup<'a> = stop_group(
        #[serde(flatten)] name: &'a GroupName,
        token: i64,
        for_ms: u64,
        if_stopped: bool,
    );
    /// Extends the stop and names the members that hold on. With `fence`, it cuts them off.
    ExtendStop<'a> = extend_stop(
        #[serde(flatten)] name: &'a GroupName,
        token: i64,
        for_ms: u64,
        fence: bool,
    ) -> Vec<String>;
    SetBarrier<'a> = set_barrier(#[serde(flatten)] name: &'a GroupName, token: i64, id: Option<MessageId>);
    LiftStop = lift_stop(token: i64);
    /// Applies a planned move under the stop `token`, if `latest_move` and `mark` still hold.
    ApplyMove<'a> = apply_move(
        #[serde(flatten)] name: &'a GroupName,
        token: i64,
        latest_move: MoveId,
        mark: Mark,
        kind: MoveKind,
        client: String,
        reason: Option<&'a str>,
        undoes: Option<MoveId>,
        impact: &'a Impact,
        shares: &'a [Change],
        pause: bool,
        transfer: Option<&'a Transfer>,
        replay: Option<&'a NewReplay>,
    ) -> MoveId;
    MeasureSelected<'a> = measure_selected(
        #[serde(flatten)] name: &'a GroupName,
        spans: &'a [Span<'a>],
        key: Option<&'a str>,
        subjects: &'a [String],
    ) -> Vec<Measure>, reads;
    TimesOf<'a> = times_of(stream: &'a str, ids: &'a [Option<MessageId>]) -> [Option<Timestamp>; 2], reads;
    FindNamed<'a> = find_named(#[serde(flatten)] name: &'a GroupName, ids: &'a IdSet) -> Vec<IdSet>, reads;
    /// Each group's part in the latest plan that has moved any of them.
    LatestPlan<'a> = latest_plan(groups: &'a [GroupName]) -> Vec<Option<MoveId>>, reads;
    /// Gives the latest move, once the group is known to be one that may change.
    EnterSubjects<'a> = enter_subjects(#[serde(flatten)] name: &'a GroupName) -> MoveId;
    PreviewSubjects<'a> = preview_subjects(
        #[serde(flatten)] name: &'a GroupName,
        subjects: &'a [String],
    ) -> Impact, reads;
    StoreSubjects<'a> = apply_subjects(
        #[serde(flatten)] name: &'a GroupName,
        token: i64,
        latest_move: MoveId,
        subjects: &'a [String],
        client: String,
        reason: Option<&'a str>,
    ) -> MoveId;
    History<'a> = history(
        #[serde(flatten)] name: &'a GroupName,
        up_to: Option<i64>,
        limit: i32,
    ) -> Vec<Move>;
    Observe<'a> = observe(#[serde(flatten)] name: &'a GroupName) -> Observed;
}

impl Store {
    pub(crate) async fn capture(&self, name: &GroupName, undoes: Option<MoveId>) -> Result<Facts> {
        self.drain(Some(&name.stream)).await?;
        self.call(Capture { name, undoes }).await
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
        self.call(History { name, up_to, limit }).await
    }

    pub(crate) async fn observe(&self, name: &GroupName) -> Result<Observed> {
        self.drain(Some(&name.stream)).await?;
        self.call(Observe { name }).await
    }
}
