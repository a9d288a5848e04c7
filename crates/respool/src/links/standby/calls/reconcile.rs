//! What both sides of a fork did, and mending the difference.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::db::Store;
use crate::db::call::calls;
use crate::db::statement::{columns, statements};
use crate::links::standby::copies::Fork;
use crate::log::chunks;
use crate::log::chunks::ChunkColumns;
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
    /// Delayed messages that no mirror had copied.
    #[serde(default)]
    pub(crate) delayed: u64,
    /// Each group's subjects and when they last changed, its newest message's time, and its record
    /// of earlier forks. Only the new primary's SQL reads them.
    #[serde(default)]
    pub(crate) subjects: Value,
    #[serde(default)]
    subjects_changed: Value,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    last_time: Option<Value>,
    forks: Value,
    /// What it had imported from Kafka, also for SQL alone.
    #[serde(default)]
    import: Value,
}

/// Null says that it had no message, which a report without the field does not.
fn even_null<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(source).map(Some)
}

/// A page of an old primary's changes to delayed messages, in a form that only SQL reads.
#[derive(Deserialize)]
pub(crate) struct StrandedDelays {
    pub(crate) rows: Value,
    /// `None` if the page is empty.
    pub(crate) last: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OldShare {
    pub(crate) handled: IdSet,
    pub(crate) done: IdSet,
    pub(crate) interrupted: IdSet,
    /// How many of the handled ones are stranded, and how many are interrupted.
    pub(crate) handled_stranded: u64,
    pub(crate) in_flight: u64,
    /// How many stranded messages are hidden from the group.
    #[serde(default)]
    pub(crate) hidden_stranded: u64,
}

/// One fork of a new primary.
#[derive(Debug, Deserialize)]
pub(crate) struct ForkFacts {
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
pub(crate) struct GroupSinceFork {
    pub(crate) group: String,
    pub(crate) subjects: Vec<String>,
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

/// What a group had done with a page of stranded messages, by their indexes (from 1) in it.
#[derive(Debug, Serialize)]
pub(crate) struct OldProgress {
    pub(crate) handled: IdSet,
    pub(crate) done: IdSet,
    pub(crate) interrupted: IdSet,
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
    #[serde(default)]
    pub(crate) superseded: u64,
    #[serde(default)]
    pub(crate) redelivered: u64,
    /// `None` if it was there already.
    pub(crate) page: Option<RecoveredPage>,
}

calls! {
    SetCopyAside<'a> = set_aside(
        stream: &'a str,
        term: u32,
        fork_id: MessageId,
        delay_changes: i64,
        at: Timestamp,
    ) -> SetAside;
    IndexIfCompacted<'a> = index_if_compacted(stream: &'a str) -> bool;
    LeaveToOldStream<'a> = leave_to_old_stream(stream: &'a str, is_absent: bool);
    /// Records that a reconcile has met the old primary, and what it found there.
    NoteStranded<'a> = note_stranded(stream: &'a str, term: u32, stranded: u64);
    NoteRecovery<'a> = note_recovery(
        stream: &'a str,
        term: u32,
        recovered: u64,
        begun_in: Option<u32>,
    ) -> Option<u32>;
    /// Tells the old primary where the page from `from` on has been appended.
    NoteRecoveredPage<'a> = note_recovered_page(
        stream: &'a str,
        term: u32,
        from: MessageId,
        page: &'a RecoveredPage,
    );
    RecoveredPages<'a> = recovered_pages(
        stream: &'a str,
        term: u32,
        from: MessageId,
    ) -> Vec<RecoveredPage>, reads;
    /// Oldest first. Empty unless this is a primary that has come out of a failover.
    ForksToReconcile<'a> = forks_to_reconcile(stream: &'a str) -> Vec<ForkFacts>, reads;
    GroupsSinceFork<'a> = groups_since_fork(
        stream: &'a str,
        term: u32,
        report: Option<&'a SetAside>,
    ) -> Vec<GroupSinceFork>, reads;
    /// Takes in what the old primary's groups had done, under the stop `token`.
    ApplyReport<'a> = apply_report(stream: &'a str, term: u32, report: &'a SetAside, token: i64);
    /// Releases what no old primary has run, or with `allow_effects` all that is doubted. Says how
    /// many messages that gives their effects, counted once for each group.
    RecoverEffects<'a> = recover_effects(
        stream: &'a str,
        term: u32,
        token: i64,
        allow_effects: bool,
        client: String,
    ) -> u64;
    /// Appends once the stranded messages that had the ids `from` up to `to`. `records` is hex.
    RecoverStranded<'a> = recover_stranded(
        stream: &'a str,
        term: u32,
        from: MessageId,
        to: MessageId,
        records: String,
        token: i64,
        groups: HashMap<&'a str, OldProgress>,
        subjects: &'a Value,
        twin_term: Option<u32>,
        begun_in: Option<u32>,
        earlier: Vec<RecoveredPage>,
        client: String,
    ) -> PageOutcome;
    /// Forgets the changes up to `recovered`, and gives the next.
    NextStrandedDelays<'a> = next_stranded_delays(
        stream: &'a str,
        term: u32,
        recovered: i64,
    ) -> StrandedDelays;
    /// Says how many delayed messages and schedules were new. Doing it again changes nothing.
    RecoverDelays<'a> = recover_delays(stream: &'a str, rows: Value) -> u64;
    GiveUpFork<'a> = give_up_fork(stream: &'a str, term: u32);
}

columns! {
    HorizonColumn<'r> { horizon: i64 }
}

statements! {
    SELECT StrandedChunks<'a> = stranded_chunks(stream: &'a str, term: i32, from: i64) -> ChunkColumns + HorizonColumn, reads;
}

impl Store {
    pub(crate) async fn set_aside(&self, stream: &str, fork: &Fork) -> Result<SetAside> {
        self.drain(Some(stream)).await?;
        let Fork { term, fork_id, at, .. } = *fork;
        let delay_changes = fork.delay_changes.unwrap_or(0);
        self.call(SetCopyAside { stream, term, fork_id, delay_changes, at }).await
    }

    /// Has a window's old stream stand in for its new one, of which the successor has no message.
    pub(crate) async fn leave_to_old_stream(&self, stream: &str, is_absent: bool) -> Result<()> {
        self.drain(Some(stream)).await?;
        self.call(LeaveToOldStream { stream, is_absent }).await
    }

    /// Tells the old primary how far the recovery of `fork` is, and with `term` that it goes on in
    /// that term. Returns the term in which it first began.
    pub(crate) async fn note_recovery(
        &self,
        stream: &str,
        fork: &Fork,
        term: Option<u32>,
    ) -> Result<Option<u32>> {
        self.call(NoteRecovery {
            stream,
            term: fork.term,
            recovered: fork.recovered(),
            begun_in: term,
        })
        .await
    }

    /// The next stranded messages from `from` on, in id order. Empty at the end.
    pub(crate) async fn stranded(
        &self,
        stream: &str,
        fork: &Fork,
        from: MessageId,
    ) -> Result<Vec<Envelope>> {
        let page = StrandedChunks {
            stream,
            term: fork.term.cast_signed(),
            from: from.get().cast_signed(),
        };
        let mut messages = Vec::new();
        for row in &self.run(page).await? {
            let horizon = MessageId::new(HorizonColumn(row).horizon()?.unsigned_abs());
            let mut chunk = Vec::new();
            chunks::unpack(row, stream, &mut chunk)?;
            messages
                .extend(chunk.into_iter().filter(|message| (from..horizon).contains(&message.id)));
        }
        messages.sort_by_key(|message| message.id);
        Ok(messages)
    }
}
