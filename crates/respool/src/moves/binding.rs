//! What a plan fixes at its preview, and is held to when it is applied.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::calls::LowestSince;
use super::planner::{Facts, Request};
use super::replay::Selection;
use crate::base::error::Result;
use crate::base::ids::{Mark, MessageId, MoveId};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::links::hooks::Placement;

/// What ties a plan to the group as it was previewed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) group_id: i32,
    pub(crate) group_created: Timestamp,
    #[serde(rename = "era")]
    pub(crate) latest_move: MoveId,
    pub(crate) mark: Mark,
    pub(crate) request: Request,
    pub(crate) as_of: Option<AsOf>,
    pub(crate) crossing: Option<Crossing>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<Scope>,
    /// The target in words, and what was noticed in finding it.
    pub(crate) target: String,
    pub(crate) notes: Vec<String>,
}

impl Binding {
    pub(crate) fn new(facts: &Facts, request: Request, target: String, notes: Vec<String>) -> Self {
        let Facts { group_id, group_created, latest_move, mark, .. } = *facts;
        Self {
            group_id,
            group_created,
            latest_move,
            mark,
            request,
            as_of: None,
            crossing: None,
            scope: None,
            target,
            notes,
        }
    }
}

/// What a move concerns that changes no position.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scope {
    /// The messages that the request names.
    Named,
    Replay(Selection),
    /// What is left of the replay that the request undoes.
    RestOfReplay,
}

/// What can put an `as-of:` target out of date: a retry or a redrive of a message below it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AsOf {
    pub(crate) time: Timestamp,
    /// Each share's newest such message.
    pub(crate) rows: Vec<Option<MessageId>>,
}

impl AsOf {
    /// One of those messages that has run since the preview, if any has.
    pub(crate) async fn missed(
        &self,
        store: &Store,
        name: &GroupName,
    ) -> Result<Option<MessageId>> {
        let lowest =
            store.call(LowestSince { name, time: self.time }).await?.into_iter().zip(&self.rows);
        Ok(lowest.filter_map(|(id, &row)| id.filter(|&id| Some(id) <= row)).min())
    }
}

/// Where a cut-over takes a group.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Crossing {
    pub(crate) stream: String,
    pub(crate) place: Placement,
    /// In an unpaired window: the id there, which says nothing about ids here.
    pub(crate) id: MessageId,
}
