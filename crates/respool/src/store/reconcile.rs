//! What both sides of a fork did, and mending the difference.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio_postgres::types::Type;

use super::groups::client_name;
use super::{Parameters, Store, chunks, column};
use crate::model::copies::Fork;
use crate::model::error::Result;
use crate::model::ids::MessageId;
use crate::model::impact::Impact;
use crate::model::message::Envelope;
use crate::model::names::GroupName;
use crate::model::ranges::IdSet;

/// What an old primary has that the new one lacks.
#[derive(Debug, Deserialize)]
pub(crate) struct SetAside {
    pub(crate) stranded: u64,
    /// Each group's shares, by its uid.
    pub(crate) groups: HashMap<String, Vec<OldShare>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct OldShare {
    pub(crate) handled: IdSet,
    pub(crate) handled_stranded: u64,
    /// The most that may have run without being committed.
    pub(crate) in_flight: u64,
}

/// A new primary since its fork.
#[derive(Debug, Deserialize)]
pub(crate) struct Aftermath {
    pub(crate) stream: String,
    pub(crate) uid: String,
    pub(crate) fork: Fork,
    /// The stream that gets whatever this one gets.
    pub(crate) twin: Option<String>,
    /// It is the old stream of a window.
    pub(crate) is_old: bool,
    /// The new one, if that window is closed: it alone gets what was stranded.
    pub(crate) heir: Option<String>,
    /// The fork left this very copy behind, and a failback has since returned to it.
    pub(crate) is_old_primary: bool,
    pub(crate) groups: Vec<GroupAftermath>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct GroupAftermath {
    pub(crate) group: String,
    pub(crate) uid: String,
    /// The failover's move, and what the standby's retention took before it.
    pub(crate) placed: Impact,
    pub(crate) gap: Option<Impact>,
    pub(crate) shares: Vec<NewShare>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct NewShare {
    pub(crate) handled_before: IdSet,
    /// Handled since the failover, or still to be.
    pub(crate) delivered: IdSet,
    /// The part of that with effects off, unless it has been recovered.
    pub(crate) held_back: IdSet,
}

impl Store {
    pub(crate) async fn set_aside(&self, stream: &str, fork: &Fork) -> Result<SetAside> {
        self.drain(Some(stream)).await?;
        let arguments = json!({ "stream": stream, "term": fork.term, "fork_id": fork.fork_id });
        self.call("set_aside", arguments).await
    }

    /// Records that a reconcile has met the old primary, and what it found there.
    pub(crate) async fn note_stranded(&self, stream: &str, fork: &Fork, count: u64) -> Result<()> {
        let arguments = json!({ "stream": stream, "term": fork.term, "stranded": count });
        self.perform("note_stranded", arguments).await
    }

    /// The next stranded messages from `from` on, in id order. Empty at the end.
    pub(crate) async fn stranded(
        &self,
        stream: &str,
        fork: &Fork,
        from: MessageId,
    ) -> Result<Vec<Envelope>> {
        let parameters: &Parameters<'_> = &[
            (&stream, Type::TEXT),
            (&fork.term.cast_signed(), Type::INT4),
            (&from.get().cast_signed(), Type::INT8),
        ];
        let mut messages = Vec::new();
        for row in
            &self.query("SELECT * FROM respool.stranded_chunks($1, $2, $3)", parameters).await?
        {
            let horizon = MessageId::new(column::<i64>(Some(row), 7)?.unsigned_abs());
            let mut chunk = Vec::new();
            chunks::unpack(row, stream, &mut chunk)?;
            messages
                .extend(chunk.into_iter().filter(|message| (from..horizon).contains(&message.id)));
        }
        messages.sort_by_key(|message| message.id);
        Ok(messages)
    }

    /// `None` unless this is a primary that has come out of a failover.
    pub(crate) async fn aftermath(&self, stream: &str) -> Result<Option<Aftermath>> {
        self.call("aftermath", json!({ "stream": stream })).await
    }

    /// Appends the stranded messages of `span` once, and says how many were no duplicates.
    /// `handled` gives each stopped group's places (from 1) among them.
    pub(crate) async fn recover_stranded(
        &self,
        (here, twin): (&Aftermath, Option<&Aftermath>),
        span: std::ops::Range<MessageId>,
        messages: &[Envelope],
        token: i64,
        handled: &[(GroupName, IdSet)],
    ) -> Result<u64> {
        let records: String =
            messages.iter().map(|message| hex::encode(message.record.bytes())).collect();
        let groups: Vec<_> = handled
            .iter()
            .map(|(name, ids)| json!({ "stream": name.stream, "name": name.group, "handled": ids }))
            .collect();
        let arguments = json!({
            "stream": here.stream, "term": here.fork.term, "from": span.start, "to": span.end,
            "records": records, "twin_term": twin.map(|twin| twin.fork.term), "token": token,
            "groups": groups, "client": client_name(),
        });
        self.call("recover_stranded", arguments).await
    }

    /// Turns effects on for `ids` (a set a share) of a stopped group, and delivers `messages` again.
    pub(crate) async fn recover_effects(
        &self,
        name: &GroupName,
        fork: &Fork,
        token: i64,
        (ids, messages): (&[IdSet], &[Envelope]),
    ) -> Result<()> {
        let arguments = json!({
            "term": fork.term, "token": token, "ids": ids, "messages": messages, "client": client_name(),
        });
        self.call_on::<IgnoredAny>(name, "recover_effects", arguments).await.map(drop)
    }
}
