//! What a member asks of the database: leases, and commits under them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, MoveId, Share};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::settings::GroupConfig;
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
    pub(crate) era: MoveId,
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
    pub(crate) settled_ahead: IdSet,
    pub(crate) halted_at: Option<MessageId>,
    has_open_rows: bool,
    /// The claim leaves it empty: see [`Store::open_rows`].
    #[serde(skip)]
    pub(crate) open: OpenRows,
    /// How often in a row a holder has died with no progress.
    pub(crate) takeovers: u32,
    /// The message that was running alone at the latest `deaths` of them.
    pub(crate) suspect: Option<MessageId>,
    pub(crate) deaths: u32,
}

/// A share's oldest open rows.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct OpenRows {
    pub(crate) rows: Vec<OpenRow>,
    /// The first one that did not fit into `rows`.
    pub(crate) more_from: Option<MessageId>,
}

/// A waiting or retrying message.
#[derive(Debug, Deserialize)]
pub(crate) struct OpenRow {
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
    pub(crate) era: MoveId,
    pub(crate) position: MessageId,
    pub(crate) handled: IdSet,
    pub(crate) muted: IdSet,
    pub(crate) lowest: Option<MessageId>,
    pub(crate) count: u64,
    pub(crate) repeats: u64,
    pub(crate) settled: Vec<MessageId>,
    pub(crate) uncertain: Vec<MessageId>,
    /// Not part of the row: ids whose calls were cut short, which the lease takes in.
    #[serde(skip_serializing_if = "IdSet::is_empty")]
    pub(crate) interrupted: IdSet,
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
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Memory {
    pub(crate) group_id: i32,
    pub(crate) mark: Mark,
    pub(crate) commit: Option<Progress>,
}

impl Store {
    /// If the database has lost commits, a group with one-way effects then waits for a failover.
    pub(crate) async fn has_forked(&self, stream: &str, memory: &Memory) -> Result<bool> {
        let mut arguments = json!(memory);
        arguments["stream"] = json!(stream);
        self.call("has_forked", arguments).await
    }

    /// Hands back the member's shares and takes those that are now its due. It promises to run at
    /// most `in_flight` messages of a share beyond its last commit.
    pub(crate) async fn claim(
        &self,
        name: &GroupName,
        member: &Identity,
        in_flight: usize,
    ) -> Result<Claim> {
        let arguments = json!({
            "member_id": member.id, "name": member.name, "version": member.version,
            "started_at": member.started_at, "in_flight": in_flight,
        });
        self.call_on(name, "claim", arguments).await
    }

    /// At most `max_rows` of a lease's open rows, which may pass `max_bytes` by one message.
    pub(crate) async fn open_rows(
        &self,
        group_id: i32,
        lease: &Lease,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<OpenRows> {
        if !lease.has_open_rows {
            return Ok(OpenRows::default());
        }
        let arguments = json!({
            "group_id": group_id, "share": lease.share, "epoch": lease.epoch, "token": lease.token,
            "before": lease.halted_at, "max_rows": max_rows, "max_bytes": max_bytes,
        });
        self.call("open_rows", arguments).await
    }

    pub(crate) async fn leave(
        &self,
        group_id: i32,
        member: &Identity,
        cleanly: bool,
    ) -> Result<()> {
        self.perform(
            "leave",
            json!({ "group_id": group_id, "member_id": member.id, "cleanly": cleanly }),
        )
        .await
    }

    /// Sending the same commit again changes nothing.
    pub(crate) async fn commit(&self, member: &Identity, commit: &Commit) -> Result<()> {
        let mut arguments = json!(commit);
        arguments["member"] = json!(member.name);
        self.perform("commit_progress", arguments).await
    }

    /// Whether a commit in a handler's transaction has landed. If not it never will, as its
    /// leases now have `new_token`.
    pub(crate) async fn settle_commit(&self, commit: &Commit, new_token: i64) -> Result<bool> {
        let arguments =
            json!({ "group_id": commit.group_id, "shares": commit.shares, "token": new_token });
        self.call("settle_commit", arguments).await
    }

    /// Says which message is about to run alone; `None` ends the hunt for a fatal one.
    pub(crate) async fn step(
        &self,
        group_id: i32,
        member: &Identity,
        next: Option<(Share, MessageId)>,
    ) -> Result<()> {
        let (share, id) = next.unzip();
        let arguments = json!({
            "group_id": group_id, "member_id": member.id, "share": share, "id": id,
            "hunt_over": next.is_none(),
        });
        self.perform("step", arguments).await
    }
}
