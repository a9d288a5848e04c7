//! Roles, policies and promotion.

use serde::Deserialize;
use serde_json::json;

use crate::base::code::Code;
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::links::standby::copies::{FailoverKind, Fork, StreamCopy, StreamRole};
use crate::links::standby::policy::{Policy, PolicyEntry};
use crate::log::settings::StreamKind;

#[derive(Default, Deserialize)]
pub(crate) struct Copies {
    pub(crate) database_id: String,
    /// Both in the order of their names.
    pub(crate) copies: Vec<StreamCopy>,
    pub(crate) departures: Vec<Departure>,
    pub(crate) retired: Vec<Retired>,
}

impl Copies {
    pub(crate) fn copy(&self, stream: &str) -> Option<&StreamCopy> {
        let place = self.copies.binary_search_by(|copy| copy.stream.as_str().cmp(stream));
        self.copies.get(place.ok()?)
    }

    pub(crate) fn departure(&self, stream: &str) -> Option<&Departure> {
        self.departures.iter().find(|departure| departure.stream == stream)
    }

    /// The latest term that this database knows of the stream of which `other` is a copy.
    pub(crate) fn term_of(&self, other: &StreamCopy) -> Option<u32> {
        let held = self.copy(&other.stream).map(|copy| (&copy.uid, copy.term));
        let left = || self.departure(&other.stream).map(|went| (&went.uid, went.term));
        let retired = || {
            let found = self.retired.iter().find(|retired| retired.stream == other.stream);
            found.map(|retired| (&retired.uid, retired.term))
        };
        held.or_else(left)
            .or_else(retired)
            .filter(|(uid, _)| **uid == other.uid)
            .map(|(_, term)| term)
    }
}

/// A stream that was retired here after a failover, so that an old primary may still have it.
#[derive(Deserialize)]
pub(crate) struct Retired {
    pub(crate) stream: String,
    pub(crate) uid: String,
    pub(crate) term: u32,
}

/// What is left of a deleted copy of a stream that lives in another database.
#[derive(Deserialize)]
pub(crate) struct Departure {
    pub(crate) stream: String,
    pub(crate) uid: String,
    pub(crate) term: u32,
    pub(crate) moved_to: String,
}

/// One stream, as a failover finds it.
#[derive(Debug, Deserialize)]
pub(crate) struct Site {
    pub(crate) stream: String,
    pub(crate) kind: StreamKind,
    pub(crate) needs_promotion: bool,
    pub(crate) is_in_window: bool,
    /// Their own policies have placed some groups already.
    pub(crate) has_placed_groups: bool,
    /// It is taken to have gone back in time, though nothing shows that.
    pub(crate) is_unnoticed: bool,
    /// Below this id, an earlier fork may be the reason for a doubt.
    pub(crate) doubt_bound: MessageId,
    pub(crate) policy: Option<Policy>,
    /// The one that promoting would record, or else that of the current term.
    pub(crate) fork: Option<Fork>,
    /// The primary's streams, and this stream's external groups, that have no copy here.
    pub(crate) unmirrored: Vec<String>,
    pub(crate) external: Vec<String>,
    /// Its window's conversions that this database lacks.
    pub(crate) missing_functions: Vec<String>,
    /// Those that have yet to be placed.
    pub(crate) groups: Vec<GroupSite>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct GroupSite {
    pub(crate) group: String,
    pub(crate) policy: Option<Policy>,
    pub(crate) had_members: bool,
    pub(crate) transactional: bool,
    /// Its unread messages that the standby's own retention has removed.
    pub(crate) gap: u64,
    /// The repeats among those.
    pub(crate) cancelled: u64,
    /// Each share's ids that promoting will put in doubt.
    pub(crate) reach: Vec<IdSet>,
}

/// Where a policy puts a group.
#[derive(Debug, Deserialize)]
pub(crate) struct RestartPlace {
    /// One for each share, unless the group stays.
    #[serde(rename = "_targets")]
    pub(crate) targets: Option<Vec<MessageId>>,
    /// The oldest id of a margin that has expired; 0 if that is not known.
    #[serde(rename = "_expired_from")]
    pub(crate) expired_from: Option<MessageId>,
    #[serde(rename = "_ends_at_skip")]
    pub(crate) ends_at_skip: bool,
}

impl Store {
    /// All streams, or one. A database with no schema has none.
    pub(crate) async fn copies(&self, stream: Option<&str>) -> Result<Copies> {
        match self.call("copies", json!({ "streams": stream.map(|name| [name]) })).await {
            Err(error) if error.code() == Code::NotInstalled => Ok(Copies::default()),
            copies => copies,
        }
    }

    pub(crate) async fn copy_of(&self, stream: &str) -> Result<StreamCopy> {
        loop {
            match self.copies(Some(stream)).await?.copies.pop() {
                Some(copy) => return Ok(copy),
                // For its error, unless the stream has just been made.
                None => self.find_stream(stream).await?,
            };
        }
    }

    /// Gives this database's copy of the stream `uid` a new role, if it leads a term before `term`.
    /// `forks` are the successor's.
    pub(crate) async fn step_aside(
        &self,
        (stream, uid): (&str, &str),
        (term, forks): (u32, &[Fork]),
        role: StreamRole,
        successor: &Self,
    ) -> Result<()> {
        let arguments = json!({
            "stream": stream, "uid": uid, "term": term, "role": role,
            "moved_to": successor.label(), "forks": forks,
        });
        self.perform("step_aside", arguments).await
    }

    /// Makes `copy` a former primary, since `successor` knows of a `later` term and its forks.
    pub(crate) async fn fence(
        &self,
        copy: &StreamCopy,
        later: (u32, &[Fork]),
        successor: &Self,
    ) -> Result<()> {
        self.step_aside((&copy.stream, &copy.uid), later, StreamRole::Former, successor).await?;
        tracing::warn!(stream = copy.stream, database = self.label(), "fenced an outdated primary");
        Ok(())
    }

    /// Takes back the seal under which `copy` was read, and fails if there is a later one.
    pub(crate) async fn unseal(&self, copy: &StreamCopy) -> Result<()> {
        self.perform("unseal", json!({ "stream": copy.stream, "revision": copy.revision })).await
    }

    /// Fails for a standby or a former primary.
    pub(crate) async fn require_leader(&self, stream: &str) -> Result<()> {
        self.perform("require_leader", json!({ "stream": stream })).await
    }

    /// The members that hold a share in any of the stream's groups. With `fence`, cuts them off.
    pub(crate) async fn stream_holders(&self, stream: &str, fence: bool) -> Result<Vec<String>> {
        self.call("stream_holders", json!({ "stream": stream, "fence": fence })).await
    }

    /// The open transactions that have produced to the stream.
    pub(crate) async fn open_producers(&self, stream: &str) -> Result<Vec<String>> {
        self.call("open_producers", json!({ "stream": stream })).await
    }

    pub(crate) async fn set_policies(&self, entries: &[PolicyEntry]) -> Result<()> {
        self.find_subjects(entries).await?;
        self.perform("set_policies", json!({ "entries": entries })).await
    }

    /// Fails if setting them would.
    pub(crate) async fn try_policies(&self, entries: &[PolicyEntry]) -> Result<()> {
        self.find_subjects(entries).await?;
        self.perform("try_policies", json!({ "entries": entries })).await
    }

    /// For the nearest match to a wrong name, which one call for all could not give.
    async fn find_subjects(&self, entries: &[PolicyEntry]) -> Result<()> {
        for PolicyEntry { stream, group, .. } in entries {
            match group {
                Some(group) => {
                    self.perform("find_group", json!({ "stream": stream, "group": group })).await?
                }
                None => drop(self.find_stream(stream).await?),
            }
        }
        Ok(())
    }

    pub(crate) async fn policies(&self) -> Result<Vec<PolicyEntry>> {
        self.call("policies", json!({})).await
    }

    pub(crate) async fn failover_site(
        &self,
        stream: &str,
        kind: FailoverKind,
        lossless: bool,
    ) -> Result<Site> {
        self.call("failover_facts", json!({ "stream": stream, "kind": kind, "lossless": lossless }))
            .await
    }

    pub(crate) async fn restart_place(
        &self,
        name: &GroupName,
        policy: &Policy,
        fork: &Fork,
    ) -> Result<RestartPlace> {
        self.call_on(name, "restart_place", json!({ "policy": policy, "fork": fork })).await
    }

    /// Lets only the planned failover `handover` promote a standby, and returns its role.
    pub(crate) async fn expect_handover(&self, stream: &str, handover: i64) -> Result<StreamRole> {
        self.call("expect_handover", json!({ "stream": stream, "handover": handover })).await
    }

    /// Takes that back for `handover`, or for any. Says whether none may now promote the standby.
    pub(crate) async fn withdraw_handover(
        &self,
        stream: &str,
        handover: Option<i64>,
    ) -> Result<bool> {
        self.call("withdraw_handover", json!({ "stream": stream, "handover": handover })).await
    }

    pub(crate) async fn promote(
        &self,
        stream: &str,
        kind: FailoverKind,
        handover: Option<i64>,
        lossless: bool,
    ) -> Result<()> {
        let arguments =
            json!({ "stream": stream, "kind": kind, "handover": handover, "lossless": lossless });
        self.perform("promote", arguments).await
    }
}
