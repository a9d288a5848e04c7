//! What a member asks of the database: leases, and commits under them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::base::error::Result;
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
    pub(crate) config: GroupConfig,
    pub(crate) share_count: u16,
    /// The shares that are this member's due. Others may still hold some of them.
    pub(crate) wanted: Vec<Share>,
    /// How many messages retention has ever taken from the group.
    pub(crate) lost: u64,
    /// A probe has failed since the group's last success.
    pub(crate) in_outage: bool,
    /// It gets no shares until a failover has promoted this copy and placed the group.
    pub(crate) awaits_failover: bool,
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

/// A share's oldest open rows.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct PendingRows {
    pub(crate) rows: Vec<PendingRow>,
    /// The first one that did not fit into `rows`.
    pub(crate) more_from: Option<MessageId>,
}

/// A waiting or retrying message.
#[derive(Debug, Deserialize)]
pub(crate) struct PendingRow {
    #[serde(flatten)]
    pub(crate) envelope: Envelope,
    pub(crate) attempts: u32,
    pub(crate) due_in_ms: u64,
    pub(crate) effect_only: bool,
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
}

fn without_large_record<S: Serializer>(envelope: &Envelope, out: S) -> Result<S::Ok, S::Error> {
    let Envelope { id, share, time, record } = envelope;
    let record = (envelope.size() <= MAX_SENT_BYTES).then_some(record);
    json!({ "id": id, "share": share, "time": time, "record": record }).serialize(out)
}

/// One share's part of a commit: a row of `respool.progress`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Progress {
    pub(crate) share: Share,
    pub(crate) epoch: i64,
    pub(crate) token: i64,
    pub(crate) seq: i64,
    pub(crate) latest_move: MoveId,
    pub(crate) position: MessageId,
    pub(crate) handled: IdSet,
    pub(crate) without_effects: IdSet,
    pub(crate) lowest: Option<MessageId>,
    pub(crate) count: u64,
    pub(crate) repeats: u64,
    pub(crate) succeeded_rows: Vec<MessageId>,
    pub(crate) uncertain: Vec<MessageId>,
    /// Not part of the row: ids whose calls were cut short, which the lease takes in.
    #[serde(skip_serializing_if = "IdSet::is_empty")]
    pub(crate) interrupted: IdSet,
    /// Nor is this: the `seq` of the latest commit in a handler's own transaction. If the database
    /// has lost that, it has lost the handler's rows too, and the position must not pass them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) follows: Option<i64>,
    pub(crate) ahead: IdSet,
    pub(crate) reach: IdSet,
}

#[derive(Debug, Serialize)]
pub(crate) struct Commit {
    pub(crate) group_id: i32,
    pub(crate) mark: Mark,
    /// In share order.
    pub(crate) shares: Vec<Progress>,
    pub(crate) rows: Vec<DeliveryRow>,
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
    /// Sending the same commit again changes nothing.
    CommitProgress<'a> = commit_progress(
        group_id: i32,
        member: &'a str,
        shares: &'a [Progress],
        rows: &'a [DeliveryRow],
        mark: Mark,
    );
    /// Whether a commit in a handler's transaction has landed. If not it never will, as its leases
    /// now have `token`.
    ResolveCommit<'a> = resolve_commit(group_id: i32, shares: &'a [Progress], token: i64) -> bool;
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
        commit: &Commit,
    ) -> Result<()> {
        let sql = "SELECT respool.commit_within($1::integer, convert_from($2, 'UTF8')::jsonb)";
        let (group_id, json) = (commit.group_id.to_string(), json!(commit).to_string());
        self.run_within(transaction, sql, &group_id, json.as_bytes()).await
    }
}
