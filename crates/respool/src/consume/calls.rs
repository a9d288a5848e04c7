//! What a member asks of the database: leases, and commits under them.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::job::Facts;
use super::tally::{Tallies, Tally};
use crate::base::error::Result;
use crate::base::fields::known_fields;
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, MoveId, Share};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::db::call::calls;
use crate::db::transaction::Transaction;
use crate::group::settings::GroupConfig;
use crate::log::calls::Bounds;
use crate::log::message::Envelope;

/// A larger message is left out of its delivery row, and the database copies it from the log. Many
/// of them would not fit into one JSON value.
const MAX_SENT_BYTES: usize = 16 << 10;

/// Who a member is.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) version: Option<String>,
    pub(crate) started_at: Timestamp,
}

/// All that a member needs to work on its shares.
#[derive(Debug, Deserialize)]
pub(crate) struct Claim {
    pub(crate) group_id: i32,
    pub(crate) generation: i64,
    pub(crate) latest_move: MoveId,
    #[serde(deserialize_with = "known_fields")]
    pub(crate) config: GroupConfig,
    /// New each time that the member joins.
    pub(crate) member_token: i64,
    pub(crate) member_count: u32,
    pub(crate) is_queue: bool,
    /// The group is paused, is being moved, or may not run here.
    pub(crate) is_halted: bool,
    /// A move waits for the group to reach this id, and nothing from there on may run.
    pub(crate) barrier: Option<MessageId>,
    /// It is to lease messages one by one, and has no shares.
    pub(crate) takes_jobs: bool,
    pub(crate) share_count: u16,
    /// The shares that are this member's due. Others may still hold some of them.
    pub(crate) wanted: Vec<Share>,
    /// How many messages retention has ever taken from the group.
    pub(crate) lost: u64,
    /// A probe has failed since the group's last success.
    pub(crate) in_outage: bool,
    /// It gets no shares until a failover has promoted this copy and placed the group.
    pub(crate) awaits_failover: bool,
    /// It gets no work until this queue has finished its jobs.
    pub(crate) awaits_queue: Option<String>,
    /// Some jobs are leased to it.
    pub(crate) has_jobs: bool,
    #[serde(flatten)]
    pub(crate) mark: Mark,
    pub(crate) leases: Vec<Lease>,
}

/// A share that a member holds, and the group's place on it.
#[derive(Debug, Deserialize)]
pub(crate) struct Lease {
    pub(crate) share: Share,
    pub(crate) epoch: i64,
    pub(crate) token: i64,
    pub(crate) position: MessageId,
    pub(crate) handled: IdSet,
    pub(crate) effects_off: IdSet,
    pub(crate) uncertain: IdSet,
    /// Messages that the position has yet to pass, and that are not to run.
    pub(crate) not_to_run: IdSet,
    pub(crate) halted_at: Option<MessageId>,
    /// Messages that are in a call from before this lease. Each has a pending row.
    pub(crate) taken: Vec<TakenMessage>,
    pub(crate) has_pending_rows: bool,
    /// The claim leaves it empty: see [`LoadPendingRows`].
    #[serde(skip)]
    pub(crate) pending: PendingRows,
    /// How often in a row a holder has died with no progress.
    pub(crate) takeovers: u32,
    /// The message that was running alone at the latest `deaths` of them.
    pub(crate) suspect: Option<MessageId>,
    pub(crate) deaths: u32,
}

#[derive(Debug, Deserialize)]
pub(crate) struct TakenMessage {
    pub(crate) id: MessageId,
    pub(crate) key: Option<String>,
}

/// What has become of a [`TakenMessage`].
#[derive(Debug, Deserialize)]
pub(crate) struct EndedJob {
    pub(crate) id: MessageId,
    /// Set if it is owed again.
    pub(crate) row: Option<PendingRow>,
    pub(crate) is_dead: bool,
    pub(crate) is_uncertain: bool,
}

/// A share's oldest open rows.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct PendingRows {
    pub(crate) rows: Vec<PendingRow>,
    /// The first one that did not fit into `rows`.
    pub(crate) more_from: Option<MessageId>,
    /// In place of the claim's, since a replay may have added rows in between.
    pub(crate) effects_off: Option<IdSet>,
}

/// A waiting or retrying message.
#[derive(Debug, Deserialize)]
pub(crate) struct PendingRow {
    #[serde(flatten)]
    pub(crate) envelope: Envelope,
    pub(crate) attempts: u32,
    pub(crate) due_in_ms: u64,
    pub(crate) effect_only: bool,
    pub(crate) last_error: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RowState {
    Waiting,
    Retrying,
    Dead,
}

/// A delivery row to write.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct DeliveryRow {
    #[serde(flatten, serialize_with = "without_large_record")]
    pub(crate) envelope: Envelope,
    pub(crate) state: RowState,
    pub(crate) attempts: u32,
    /// Added to its history.
    pub(crate) errors: Vec<String>,
    /// Its latest error was a probe's, and did not count.
    pub(crate) was_probe: bool,
    pub(crate) due_in_ms: Option<u64>,
    pub(crate) awaits_version: Option<u32>,
}

fn without_large_record<S: Serializer>(envelope: &Envelope, out: S) -> Result<S::Ok, S::Error> {
    let Envelope { id, share, time, record } = envelope;
    let record = (envelope.size() <= MAX_SENT_BYTES).then_some(record);
    json!({ "id": id, "share": share, "time": time, "record": record }).serialize(out)
}

/// One share's part of a commit: a row of `respool.progress`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Progress {
    #[serde(flatten)]
    pub(crate) tally: Tally,
    pub(crate) epoch: i64,
    pub(crate) token: i64,
    pub(crate) seq: i64,
    pub(crate) latest_move: MoveId,
    pub(crate) position: MessageId,
    pub(crate) succeeded_rows: Vec<MessageId>,
    /// The new successes at or after `position`.
    pub(crate) ahead: IdSet,
    pub(crate) reach: IdSet,
}

/// The messages that a member has in hand as it lets go of their shares.
#[derive(Debug, Serialize)]
pub(crate) struct Carried {
    pub(crate) member_id: i64,
    pub(crate) token: i64,
    pub(crate) messages: Vec<CarriedMessage>,
}

#[derive(Debug, Serialize)]
pub(crate) struct CarriedMessage {
    pub(crate) id: MessageId,
    pub(crate) share: Share,
    pub(crate) key: Option<String>,
    pub(crate) called_ms_ago: u64,
}

/// What has become of some messages that were leased one by one.
#[derive(Debug, Serialize)]
pub(crate) struct FinishedJobs {
    pub(crate) jobs: Vec<FinishedJob>,
    pub(crate) shares: Tallies,
    pub(crate) rows: Vec<DeliveryRow>,
    pub(crate) receipts: Vec<i64>,
    pub(crate) mark: Mark,
    /// All have succeeded with no flag and no receipt, so that `jobs` says it all.
    #[serde(skip)]
    pub(crate) are_plain_successes: bool,
}

impl FinishedJobs {
    pub(crate) fn only_plain_success(&self) -> Option<&FinishedJob> {
        self.jobs.first().filter(|_| self.jobs.len() == 1 && self.are_plain_successes)
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct FinishedJob {
    pub(crate) id: MessageId,
    pub(crate) token: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) batch_limit: Option<usize>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct TakenJobs {
    pub(crate) jobs: Vec<TakenJob>,
    pub(crate) mark: Option<Mark>,
    /// When there may be more, even if nobody produces or finishes any.
    pub(crate) ask_in_ms: Option<u64>,
    /// The rate limit allows no more for this long.
    pub(crate) paced_ms: Option<u64>,
    /// The inbox holds more.
    pub(crate) undrained: bool,
    /// Only given if there were too few jobs.
    pub(crate) member_count: u32,
}

#[derive(Debug, Deserialize)]
pub(crate) struct TakenJob {
    #[serde(flatten)]
    pub(crate) envelope: Envelope,
    #[serde(flatten)]
    pub(crate) facts: Facts,
    /// How many members have died with it in hand.
    pub(crate) deaths: u32,
}

/// A part of a group's rate limit.
#[derive(Debug, Deserialize)]
pub(crate) struct Starts {
    pub(crate) granted: usize,
    /// How long it is until there is more.
    pub(crate) wait_ms: u64,
}

/// The latest that a member has read and committed, by which it can tell that commits were lost.
#[derive(Debug, Clone)]
pub(crate) struct Memory {
    pub(crate) group_id: i32,
    pub(crate) mark: Mark,
    pub(crate) commit: Option<Progress>,
}

/// What a reader needs before its first fetch.
#[derive(Debug, Deserialize)]
pub(crate) struct ReadableBounds {
    #[serde(flatten)]
    pub(crate) stream: Bounds,
    /// The lowest id of each share that may be read.
    pub(crate) readable_from: Vec<MessageId>,
    pub(crate) finished_ahead: FinishedAhead,
}

/// What a table in memory has to know besides the new messages.
#[derive(Debug, Deserialize)]
pub(crate) struct TableFacts {
    pub(crate) floor: MessageId,
    /// How many have been finished.
    pub(crate) erasures: u64,
}

/// What is gone from each share of a queue although an earlier message is still unfinished.
#[derive(Debug, Deserialize)]
pub(crate) struct FinishedAhead(Vec<IdSet>);

impl FinishedAhead {
    pub(crate) fn contains(&self, message: &Envelope) -> bool {
        self.0.get(usize::from(message.share.get())).is_some_and(|ids| ids.contains(message.id))
    }
}

calls! {
    /// Hands back the member's shares and takes those that are now its due. It promises to run at
    /// most `in_flight` messages of a share beyond its last commit.
    ClaimShares<'a> = claim(
        #[serde(flatten)] name: &'a GroupName,
        member_id: i64,
        member: &'a str,
        version: Option<&'a str>,
        started_at: Timestamp,
        in_flight: usize,
        is_quick: bool,
        max_version: Option<u32>,
    ) -> Claim;
    /// At most `max_rows` of a lease's pending rows, which may pass `max_bytes` by one message.
    LoadPendingRows = pending_rows(
        group_id: i32,
        share: Share,
        epoch: i64,
        token: i64,
        before: Option<MessageId>,
        max_rows: usize,
        max_bytes: usize,
    ) -> PendingRows;
    /// Extends the members' leases, and returns those that are still members.
    Renew<'a> = renew(member_ids: &'a [i64], backing_off: &'a [i64]) -> Vec<i64>;
    Leave = leave(group_id: i32, member_id: i64, cleanly: bool);
    /// The member wants no more work, and has only its jobs left to finish.
    BeginLeaving = begin_leaving(group_id: i32, member_id: i64);
    /// Sending the same commit again changes nothing.
    CommitProgress<'a> = commit_progress(
        group_id: i32,
        member: &'a str,
        shares: &'a [Progress],
        rows: &'a [DeliveryRow],
        mark: Mark,
        receipts: &'a [i64],
        carried: Option<&'a Carried>,
    );
    /// Only for [`Store::commit_within`].
    PledgeReceipt<'a> = pledge_receipt(
        group_id: i32,
        member_id: i64,
        member_token: i64,
        token: i64,
        shares: &'a Tallies,
        mark: Mark,
    );
    /// Whether a commit in a handler's transaction has landed. If not it never will.
    ResolveReceipt = resolve_receipt(group_id: i32, token: i64) -> bool;
    /// Hands in jobs, and takes up to `wanted` under `token`. Those that the member took under a
    /// `void` token are given back.
    ExchangeJobs<'a> = exchange_jobs(
        group_id: i32,
        member_id: i64,
        member_token: i64,
        generation: i64,
        finished: Option<&'a FinishedJobs>,
        void: &'a IdSet,
        token: i64,
        wanted: usize,
        is_batch: bool,
    ) -> TakenJobs;
    /// Fails with `forked` if the member has a job under a token below `below` that it does not know of.
    CheckJobs<'a> = check_jobs(
        group_id: i32,
        member_id: i64,
        below: i64,
        void: &'a IdSet,
        known: &'a [MessageId],
    ), reads;
    /// A cheaper exchange of one success for one job. `None` if it cannot hand that one in.
    SwapJob = swap_job(
        group_id: i32,
        member_id: i64,
        member_token: i64,
        generation: i64,
        id: MessageId,
        held_under: i64,
        token: i64,
    ) -> Option<TakenJobs>;
    FindEndedJobs<'a> = ended_jobs(group_id: i32, ids: &'a [MessageId]) -> Vec<EndedJob>, reads;
    AskForStarts = ask_for_starts(group_id: i32, wanted: usize) -> Starts;
    /// Says which message is about to run alone, or that the hunt for a fatal one is over.
    NoteRunning = note_running(
        group_id: i32,
        member_id: i64,
        share: Option<Share>,
        id: Option<MessageId>,
        hunt_over: bool,
    );
    /// If the database has lost commits, a group with one-way effects then waits for a failover.
    HasForked<'a> = has_forked(
        stream: &'a str,
        group_id: i32,
        mark: Mark,
        commit: Option<&'a Progress>,
    ) -> bool;
    ReaderBounds<'a> = reader_bounds(stream: &'a str) -> ReadableBounds, reads;
    ReadTableFacts<'a> = table_facts(stream: &'a str) -> TableFacts, reads;
    NoteRead = note_read(stream_id: i32);
}

impl Store {
    pub(crate) async fn reader_bounds(&self, stream: &str) -> Result<ReadableBounds> {
        self.drain(Some(stream)).await?;
        self.call(ReaderBounds { stream }).await
    }

    pub(crate) async fn commit_within(
        &self,
        transaction: &mut impl Transaction,
        pledge: PledgeReceipt<'_>,
    ) -> Result<()> {
        let sql = "SELECT respool.commit_within($1::integer, convert_from($2, 'UTF8')::jsonb)";
        let (group_id, json) = (pledge.group_id.to_string(), json!(pledge).to_string());
        self.run_within(transaction, sql, &group_id, json.as_bytes()).await
    }
}
