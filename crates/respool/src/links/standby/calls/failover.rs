//! Roles, policies and promotion.

use serde::Deserialize;

use crate::base::code::Code;
use crate::base::error::Result;
use crate::base::fields::{known_fields, known_fields_if_any};
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::db::call::{Calls, TryAll, calls};
use crate::links::standby::copies::{FailoverKind, Fork, StreamCopy, StreamRole};
use crate::links::standby::policy::{Policy, PolicyEntry};
use crate::log::calls::FindStream;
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
pub(crate) struct StreamFacts {
    pub(crate) stream: String,
    pub(crate) kind: StreamKind,
    pub(crate) needs_promotion: bool,
    pub(crate) is_in_window: bool,
    /// Delayed messages and schedules that have become due, and that the old primary may have fired.
    pub(crate) due: u64,
    /// Their own policies have placed some groups already.
    pub(crate) has_placed_groups: bool,
    /// It is taken to have gone back in time, though nothing shows that.
    pub(crate) is_unnoticed: bool,
    /// Below this id, an earlier fork may be the reason for a doubt.
    pub(crate) doubt_bound: MessageId,
    #[serde(default, deserialize_with = "known_fields_if_any")]
    pub(crate) policy: Option<Policy>,
    /// The one that promoting would record, or else that of the current term.
    pub(crate) fork: Option<Fork>,
    /// The primary's streams, and this stream's external groups, that have no copy here.
    pub(crate) unmirrored: Vec<String>,
    pub(crate) external: Vec<String>,
    /// Its window's conversions that this database lacks.
    pub(crate) missing_functions: Vec<String>,
    /// Those that have yet to be placed.
    pub(crate) groups: Vec<GroupFacts>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct PolicyRow {
    pub(crate) stream: String,
    pub(crate) group: Option<String>,
    #[serde(deserialize_with = "known_fields")]
    pub(crate) policy: Policy,
}

#[derive(Debug, Deserialize)]
pub(crate) struct GroupFacts {
    pub(crate) group: String,
    #[serde(default, deserialize_with = "known_fields_if_any")]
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

calls! {
    DescribeCopies<'a> = describe_copies(streams: Option<Vec<&'a str>>) -> Copies, reads;
    /// Gives the copy of the stream `uid` a new role, if it leads a term before `term`. `moved_to`
    /// and `forks` are its successor's.
    StepAside<'a> = step_aside(
        stream: &'a str,
        uid: &'a str,
        term: u32,
        role: StreamRole,
        moved_to: String,
        forks: &'a [Fork],
    );
    /// Takes back the seal that gave a stream its `revision`, and fails if there is a later one.
    Unseal<'a> = unseal(stream: &'a str, revision: &'a str);
    /// Fails for a standby or a former primary.
    RequireLeader<'a> = require_leader(stream: &'a str), reads;
    /// Frees the name of a stream that lives elsewhere, and says whether it was taken.
    ForgetDeparture<'a> = forget_departure(stream: &'a str) -> bool;
    /// The members that hold a share in any of the stream's groups. With `fence`, cuts them off.
    StreamHolders<'a> = stream_holders(stream: &'a str, fence: bool) -> Vec<String>;
    SetPolicies<'a> = set_policies(entries: &'a [PolicyEntry]);
    ListPolicies = list_policies() -> Vec<PolicyRow>, reads;
    FindFailoverFacts<'a> = failover_facts(
        stream: &'a str,
        kind: FailoverKind,
        lossless: bool,
    ) -> StreamFacts;
    FindRestartPlace<'a> = restart_place(
        #[serde(flatten)] name: &'a GroupName,
        policy: &'a Policy,
        fork: &'a Fork,
    ) -> RestartPlace, reads;
    /// Lets only the planned failover `handover` promote a standby, and returns its role.
    ExpectHandover<'a> = expect_handover(stream: &'a str, handover: i64) -> StreamRole;
    /// Takes that back for `handover`, or for any. Says whether none may now promote the standby.
    WithdrawHandover<'a> = withdraw_handover(stream: &'a str, handover: Option<i64>) -> bool;
    Promote<'a> = promote(
        stream: &'a str,
        kind: FailoverKind,
        handover: Option<i64>,
        lossless: bool,
    );
}

impl Store {
    /// All streams, or one. A database with no schema has none.
    pub(crate) async fn copies(&self, stream: Option<&str>) -> Result<Copies> {
        match self.call(DescribeCopies { streams: stream.map(|name| vec![name]) }).await {
            Err(error) if error.code() == Code::NotInstalled => Ok(Copies::default()),
            copies => copies,
        }
    }

    pub(crate) async fn copy_of(&self, stream: &str) -> Result<StreamCopy> {
        loop {
            match self.copies(Some(stream)).await?.copies.pop() {
                Some(copy) => return Ok(copy),
                // For its error, unless the stream has just been made.
                None => self.call(FindStream { stream }).await?,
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
        self.call(StepAside { stream, uid, term, role, moved_to: successor.label(), forks }).await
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

    pub(crate) async fn set_policies(&self, entries: &[PolicyEntry]) -> Result<()> {
        self.find_subjects(entries).await?;
        self.call(SetPolicies { entries }).await
    }

    /// Fails if setting them would.
    pub(crate) async fn try_policies(&self, entries: &[PolicyEntry]) -> Result<()> {
        self.find_subjects(entries).await?;
        let mut calls = Calls::default();
        calls.push(SetPolicies { entries });
        self.call(TryAll { calls: &calls }).await
    }

    /// For the nearest match to a wrong name, which one call for all could not give.
    async fn find_subjects(&self, entries: &[PolicyEntry]) -> Result<()> {
        for PolicyEntry { stream, group, .. } in entries {
            match group {
                Some(group) => drop(self.group_config(&GroupName::new(stream, group)).await?),
                None => drop(self.call(FindStream { stream }).await?),
            }
        }
        Ok(())
    }
}
