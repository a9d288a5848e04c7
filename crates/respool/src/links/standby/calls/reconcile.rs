//! What both sides of a fork did, and mending the difference.

use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_postgres::types::Type;

use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::db::{Parameters, Store, column};
use crate::group::calls::client_name;
use crate::links::standby::copies::Fork;
use crate::log::chunks;
use crate::log::message::Envelope;
use crate::moves::impact::Impact;

/// What an old primary has that the new one lacks.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SetAside {
    pub(crate) stranded: u64,
    /// More that it had, and that its retention removed before it was fenced.
    #[serde(default)]
    pub(crate) expired: u64,
    /// It was the primary, and has all its commits.
    pub(crate) is_whole: bool,
    /// Each group's shares, by its name.
    pub(crate) groups: HashMap<String, Vec<OldShare>>,
    /// Its record of earlier forks, which only the new primary's SQL reads.
    forks: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OldShare {
    pub(crate) handled: IdSet,
    pub(crate) done: IdSet,
    pub(crate) interrupted: IdSet,
    /// How many of the handled ones are stranded, and how many are interrupted.
    pub(crate) handled_stranded: u64,
    pub(crate) in_flight: u64,
}

/// One fork of a new primary.
#[derive(Debug, Deserialize)]
pub(crate) struct Aftermath {
    pub(crate) stream: String,
    pub(crate) uid: String,
    pub(crate) fork: Fork,
    /// How many failovers have come after it. The two streams of a window agree on that.
    pub(crate) age: u32,
    /// The stream that gets whatever this one gets.
    pub(crate) twin: Option<String>,
    /// It is the old stream of a window.
    pub(crate) is_old: bool,
    /// The new one, if that window is closed: it alone gets what was stranded.
    pub(crate) heir: Option<String>,
    /// The fork left this very copy behind, and a later failover has returned to it.
    pub(crate) is_old_primary: bool,
}

/// A group since a failover placed it.
#[derive(Debug, Deserialize)]
pub(crate) struct GroupAftermath {
    pub(crate) group: String,
    pub(crate) transactional: bool,
    /// The failover's move, and what the standby's retention took before it.
    pub(crate) placed: Impact,
    pub(crate) gap: Option<Impact>,
    pub(crate) shares: Vec<NewShare>,
    /// The stream that it lives on now, and its effects on the shares there.
    pub(crate) home: String,
    pub(crate) home_shares: Vec<HomeShare>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct NewShare {
    pub(crate) handled_before: IdSet,
    /// Handled since the failover, or still to be.
    pub(crate) delivered: IdSet,
}

#[derive(Debug, Deserialize)]
pub(crate) struct HomeShare {
    /// Doubted ids whose effects are kept back, and that are not known to be done.
    pub(crate) suppressed: IdSet,
    pub(crate) held: IdSet,
}

/// What a group had done with a page of stranded messages, by their places (from 1) in it.
#[derive(Debug, Serialize)]
pub(crate) struct OldDeeds {
    pub(crate) handled: IdSet,
    pub(crate) done: IdSet,
    pub(crate) interrupted: IdSet,
}

/// Stranded messages on their way into the new primary.
pub(crate) struct StrandedPage<'a> {
    /// Their ids on the old primary.
    pub(crate) span: Range<MessageId>,
    pub(crate) messages: &'a [Envelope],
    pub(crate) groups: HashMap<&'a str, OldDeeds>,
    /// The term in which a recovery of this fork's messages first began.
    pub(crate) begun_in: Option<u32>,
    /// Where earlier primaries have appended them.
    pub(crate) earlier: Vec<RecoveredPage>,
}

/// Where a page of stranded messages ends, on the primary whose term began at `forked_at`.
#[derive(Serialize, Deserialize)]
pub(crate) struct RecoveredPage {
    forked_at: Timestamp,
    end_id: MessageId,
}

#[derive(Deserialize)]
pub(crate) struct PageOutcome {
    /// How many of the messages were no duplicates.
    pub(crate) appended: u64,
    /// `None` if it was there already.
    pub(crate) page: Option<RecoveredPage>,
}

impl Store {
    pub(crate) async fn set_aside(&self, stream: &str, fork: &Fork) -> Result<SetAside> {
        self.drain(Some(stream)).await?;
        let arguments =
            json!({ "stream": stream, "term": fork.term, "fork_id": fork.fork_id, "at": fork.at });
        self.call("set_aside", arguments).await
    }

    /// Has a window's old stream stand in for its new one, of which the successor has no message.
    pub(crate) async fn leave_to_old_stream(&self, new: &str, is_absent: bool) -> Result<()> {
        self.drain(Some(new)).await?;
        self.perform("leave_to_old_stream", json!({ "stream": new, "is_absent": is_absent })).await
    }

    /// Records that a reconcile has met the old primary, and what it found there.
    pub(crate) async fn note_stranded(&self, stream: &str, fork: &Fork, count: u64) -> Result<()> {
        let arguments = json!({ "stream": stream, "term": fork.term, "stranded": count });
        self.perform("note_stranded", arguments).await
    }

    /// Tells the old primary how far the recovery of `fork` is, and with `term` that it goes on in
    /// that term. Returns the term in which it first began.
    pub(crate) async fn note_recovery(
        &self,
        stream: &str,
        fork: &Fork,
        term: Option<u32>,
    ) -> Result<Option<u32>> {
        let arguments = json!({
            "stream": stream, "term": fork.term, "recovered": fork.recovered(), "begun_in": term,
        });
        self.call("note_recovery", arguments).await
    }

    /// Tells the old primary where the page from `fork.recovered_to` on has been appended.
    pub(crate) async fn note_recovered_page(
        &self,
        stream: &str,
        fork: &Fork,
        page: &RecoveredPage,
    ) -> Result<()> {
        let arguments =
            json!({ "stream": stream, "term": fork.term, "from": fork.recovered_to, "page": page });
        self.perform("note_recovered_page", arguments).await
    }

    pub(crate) async fn recovered_pages(
        &self,
        stream: &str,
        fork: &Fork,
    ) -> Result<Vec<RecoveredPage>> {
        let arguments = json!({ "stream": stream, "term": fork.term, "from": fork.recovered_to });
        self.call("recovered_pages", arguments).await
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

    /// Oldest first. Empty unless this is a primary that has come out of a failover.
    pub(crate) async fn forks_to_reconcile(&self, stream: &str) -> Result<Vec<Aftermath>> {
        self.call("forks_to_reconcile", json!({ "stream": stream })).await
    }

    pub(crate) async fn groups_since_fork(
        &self,
        here: &Aftermath,
        there: Option<&SetAside>,
    ) -> Result<Vec<GroupAftermath>> {
        let arguments = json!({ "stream": here.stream, "term": here.fork.term, "report": there });
        self.call("groups_since_fork", arguments).await
    }

    /// Takes in what the old primary's groups had done, under the stop `token`.
    pub(crate) async fn apply_report(
        &self,
        here: &Aftermath,
        there: &SetAside,
        token: i64,
    ) -> Result<()> {
        let arguments = json!({ "stream": here.stream, "term": here.fork.term, "report": there, "token": token });
        self.perform("apply_report", arguments).await
    }

    /// Releases what no old primary has run, or with `allow_effects` all that is doubted. Says how
    /// many messages that gives their effects, counted once for each group.
    pub(crate) async fn recover_effects(
        &self,
        here: &Aftermath,
        token: i64,
        allow_effects: bool,
    ) -> Result<u64> {
        let arguments = json!({
            "stream": here.stream, "term": here.fork.term, "token": token,
            "allow_effects": allow_effects, "client": client_name(),
        });
        self.call("recover_effects", arguments).await
    }

    /// Appends a page once.
    pub(crate) async fn recover_stranded(
        &self,
        (here, twin): (&Aftermath, Option<&Aftermath>),
        page: &StrandedPage<'_>,
        token: i64,
    ) -> Result<PageOutcome> {
        let records: String =
            page.messages.iter().map(|message| hex::encode(message.record.bytes())).collect();
        let arguments = json!({
            "stream": here.stream, "term": here.fork.term, "from": page.span.start, "to": page.span.end,
            "records": records, "twin_term": twin.map(|twin| twin.fork.term), "token": token,
            "groups": page.groups, "begun_in": page.begun_in, "earlier": page.earlier,
            "client": client_name(),
        });
        self.call("recover_stranded", arguments).await
    }

    pub(crate) async fn give_up_fork(&self, here: &Aftermath) -> Result<()> {
        self.perform("give_up_fork", json!({ "stream": here.stream, "term": here.fork.term })).await
    }
}
