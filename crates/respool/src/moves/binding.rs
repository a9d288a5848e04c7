//! What a plan fixes at its preview, and is held to when it is applied.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::error::Result;
use crate::model::ids::{Mark, MessageId, MoveId};
use crate::model::names::GroupName;
use crate::model::planner::{Facts, Request};
use crate::model::window::Placement;
use crate::store::Store;

/// What ties a plan to the group as it was previewed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Binding {
    pub(super) group_id: i32,
    pub(super) group_created: Timestamp,
    pub(super) era: MoveId,
    pub(super) mark: Mark,
    pub(super) request: Request,
    pub(super) as_of: Option<AsOf>,
    pub(super) crossing: Option<Crossing>,
    /// The target in words, and what was noticed in finding it.
    pub(super) target: String,
    pub(super) notes: Vec<String>,
}

impl Binding {
    pub(super) fn new(facts: &Facts, request: Request, target: String, notes: Vec<String>) -> Self {
        let Facts { group_id, group_created, era, mark, .. } = *facts;
        Self {
            group_id,
            group_created,
            era,
            mark,
            request,
            as_of: None,
            crossing: None,
            target,
            notes,
        }
    }
}

/// What can put an `as-of:` target out of date: a retry or a redrive of a message below it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct AsOf {
    pub(super) time: Timestamp,
    /// Each share's newest such message.
    pub(super) rows: Vec<Option<MessageId>>,
}

impl AsOf {
    /// One of those messages that has run since the preview, if any has.
    pub(super) async fn missed(
        &self,
        store: &Store,
        name: &GroupName,
    ) -> Result<Option<MessageId>> {
        let lowest = store.lowest_since(name, self.time).await?.into_iter().zip(&self.rows);
        Ok(lowest.filter_map(|(id, &row)| id.filter(|&id| Some(id) <= row)).min())
    }
}

/// Where a cut-over takes a group.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Crossing {
    pub(super) stream: String,
    pub(super) place: Placement,
    /// In an unpaired window: the id there, which says nothing about ids here.
    pub(super) id: MessageId,
}
