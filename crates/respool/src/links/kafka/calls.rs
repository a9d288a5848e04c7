//! The database's side of links with Kafka, of crossings, and of the record of Kafka's own groups.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::link::{Direction, Link};
use super::map::Page;
use crate::base::error::Result;
use crate::base::fields::known_fields;
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId, MoveId, Share};
use crate::base::names::GroupName;
use crate::db::call::calls;
use crate::db::statement::{columns, statements};
use crate::db::{Store, expect_row};
use crate::group::settings::GroupConfig;
use crate::log::settings::StreamConfig;
use crate::log::{chunks, labels};
use crate::moves::impact::{Impact, Move, MoveKind};
use crate::moves::planner::Facts;

/// A link's row, which the migration explains, with what matters of its stream.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct LinkState {
    pub(super) uid: String,
    pub(super) direction: Direction,
    pub(super) topic: String,
    pub(super) topic_id: String,
    pub(super) first_id: MessageId,
    pub(super) end_id: MessageId,
    pub(super) offsets: Vec<u64>,
    pub(super) reached: Option<Vec<u64>>,
    pub(super) has_own_start: bool,
    pub(super) turn: Option<i64>,
    pub(super) term: u32,
    pub(super) doubt_to: Option<Vec<u64>>,
    pub(super) blind_from: Option<Vec<u64>>,
    pub(super) blind_to: Option<Vec<u64>>,
    pub(super) overshot_terms: Vec<u32>,
    pub(super) has_pending_page: bool,
    /// Whoever copies has lately given a sign of life.
    pub(super) is_running: bool,

    pub(super) stream_uid: String,
    pub(super) stream_term: u32,
    #[serde(deserialize_with = "known_fields")]
    pub(super) config: StreamConfig,
    pub(super) floor: MessageId,
    pub(super) last_time: Option<Timestamp>,
    /// The database's clock.
    pub(super) time: Timestamp,
    pub(super) forked_at: Option<Timestamp>,
    pub(super) awaits_recovery: bool,
    pub(super) in_doubt: Option<Doubted>,
}

/// Messages after a fork that the lost primary may have exported under other ids.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Doubted {
    pub(super) ids: IdSet,
    /// How many messages it had exported past the fork.
    pub(super) exported: u64,
}

/// One of Kafka's groups on a linked topic.
#[derive(Serialize)]
pub(crate) struct Sighting {
    pub(super) group: String,
    pub(super) members: Vec<String>,
    pub(super) offsets: Vec<Option<u64>>,
}

#[derive(Deserialize)]
pub(crate) struct MapStart {
    /// Before this id, every record lies below the offsets that were asked about.
    #[serde(rename = "_end_id")]
    pub(super) end_id: MessageId,
    /// The ids before it that the map has.
    #[serde(rename = "_ids")]
    pub(super) ids: IdSet,
    /// The offsets at which the map begins.
    #[serde(rename = "_begins")]
    pub(super) begins: Vec<u64>,
}

/// A group that is about to cross.
#[derive(Deserialize)]
pub(crate) struct Captured {
    pub(super) facts: Facts,
    /// It has been given nothing here, and nobody has moved it.
    pub(super) is_fresh: bool,
    /// Where the Kafka group stood at its latest crossing.
    pub(super) crossed_at: Option<Vec<u64>>,
}

/// What a crossing stores for one share.
#[derive(Debug, Serialize)]
pub(crate) struct ShareChange {
    pub(super) share: Share,
    pub(super) from: MessageId,
    pub(super) to: MessageId,
    pub(super) passed: IdSet,
    pub(super) close: IdSet,
    /// What the group has handled in Kafka.
    pub(super) consumed: IdSet,
    /// What it may have run on a lost primary.
    pub(super) uncertain: IdSet,
}

/// A move of one of Kafka's own groups.
#[derive(Deserialize)]
pub(crate) struct Recorded {
    pub(super) record: Move,
    pub(super) is_applied: bool,
    /// It was never confirmed, and its operator is taken to be dead.
    pub(super) is_abandoned: bool,
    /// A crossing has placed the group anew.
    pub(super) has_crossed_since: bool,
    /// Each partition's offsets that the group had consumed before it.
    pub(super) handled: Vec<IdSet>,
}

/// What the linked streams know of a Kafka group.
#[derive(Default, Deserialize)]
pub(crate) struct Namesake {
    #[serde(rename = "_is_one_way")]
    pub(super) is_one_way: bool,
    /// The stream to which it has crossed.
    #[serde(rename = "_reads")]
    pub(super) reads: Option<String>,
    /// The same, if it can still come back from there.
    #[serde(rename = "_reads_linked")]
    pub(super) reads_linked: Option<String>,
}

calls! {
    ReadLinks<'a> = link_states(stream: &'a str) -> Vec<LinkState>, reads;
    DescribeLinks<'a> = kafka_status(stream: &'a str) -> Vec<Link>, reads;
    BeginLink<'a> = begin_link(
        stream: &'a str,
        direction: Direction,
        brokers: &'a str,
        topic: &'a str,
        topic_id: &'a str,
        offsets: &'a [u64],
        from: Option<MessageId>,
        runner: i64,
        is_new: bool,
    ) -> LinkState;
    KeepLink<'a> = keep_link(stream: &'a str, direction: Direction, turn: i64);
    NoteHalt<'a> = note_halt(stream: &'a str, direction: Direction, runner: Option<i64>, cause: &'a str);
    EndLink<'a> = end_link(stream: &'a str, uid: &'a str);
    /// Gives the groups that are live on both sides.
    NoteSurvey<'a> = note_survey(
        stream: &'a str,
        uid: &'a str,
        sightings: &'a [Sighting],
        ends: &'a [u64],
        age_ms: u64,
    ) -> Vec<String>;

    ResumeImport<'a> = resume_import(stream: &'a str, turn: i64, starts: &'a [u64], ends: &'a [u64]) -> LinkState;
    ResumeExport<'a> = resume_export(
        stream: &'a str,
        turn: i64,
        term: u32,
        next_id: MessageId,
        offsets: &'a [u64],
    ) -> LinkState;
    ConfirmExport<'a> = confirm_export(stream: &'a str, turn: i64, end_id: MessageId, offsets: &'a [u64], lost: u64);
    /// The recovered messages that are in Kafka already.
    ExportedBefore<'a> = exported_before(stream: &'a str) -> IdSet;

    ReadMap<'a> = read_map(stream: &'a str, direction: Direction, from: MessageId) -> Vec<Page>, reads;
    MapBelow<'a> = map_below(stream: &'a str, direction: Direction, offsets: &'a [u64]) -> MapStart, reads;

    KnownKafkaLinks<'a> = known_kafka_links(stream: &'a str) -> Value, reads;
    ExportKafkaLinks<'a> = export_kafka_links(stream: &'a str, known: Value) -> Value, reads;
    /// Says whether the standby now has the links whole.
    ImportKafkaLinks<'a> = import_kafka_links(stream: &'a str, uid: &'a str, term: u32, news: Value) -> bool;

    CaptureCrossing<'a> = capture_crossing(#[serde(flatten)] name: &'a GroupName, direction: Direction) -> Option<Captured>;
    WithinLostReach<'a> = within_lost_reach(#[serde(flatten)] name: &'a GroupName, direction: Direction) -> IdSet, reads;
    VisibleByShare<'a> = visible_by_share(
        stream: &'a str,
        ids: &'a IdSet,
        subjects: &'a [String],
    ) -> HashMap<Share, Vec<MessageId>>, reads;
    AddAwaitedGroup<'a> = add_awaited_group(
        #[serde(flatten)] name: &'a GroupName,
        settings: &'a GroupConfig,
        topic: &'a str,
        client: String,
    );
    /// `topic` is where the group goes, or `None` if it comes here.
    ApplyCrossing<'a> = apply_crossing(
        #[serde(flatten)] name: &'a GroupName,
        token: i64,
        latest_move: MoveId,
        mark: Mark,
        client: String,
        reason: Option<&'a str>,
        impact: &'a Impact,
        shares: &'a [ShareChange],
        topic: Option<&'a str>,
        pause: bool,
    ) -> MoveId;

    KafkaHistory<'a> = kafka_history(
        topic_id: &'a str,
        group: &'a str,
        up_to: Option<i64>,
        limit: i32,
    ) -> Vec<Recorded>, reads;
    BeginKafkaMove<'a> = begin_kafka_move(
        topic_id: &'a str,
        group: &'a str,
        id: MoveId,
        kind: MoveKind,
        client: String,
        reason: Option<&'a str>,
        undoes: Option<MoveId>,
        impact: &'a Impact,
        handled: &'a [IdSet],
    );
    EndKafkaMove<'a> = end_kafka_move(topic_id: &'a str, group: &'a str, id: MoveId, is_applied: bool);
    FindNamesake<'a> = kafka_namesake(topic_id: &'a str, group: &'a str) -> Namesake, reads;
}

columns! {
    Imported<'r> { _is_stored: bool }
}

statements! {
    CALL AppendImported<'a> = append_imported(
        name: &'a str,
        turn: i64,
        shares: &'a [i32],
        starts: &'a [i32],
        ends: &'a [i32],
        offsets: &'a [i32],
        bodies: &'a [&'a [u8]],
        digests: &'a [&'a [u8]],
        labels: &'a [Option<String>],
        times: &'a [Timestamp],
        may_shift: bool,
        places: &'a [u8],
        next_offsets: &'a [i64],
        reached: &'a [i64],
        skipped: i64,
        stop_token: Option<i64>,
    ) -> Imported;
    CALL PrepareExport<'a> = prepare_export(stream: &'a str, turn: i64, places: &'a [u8]);
}

/// Records as messages, with all that commits together with them.
pub(super) struct Append<'a> {
    pub(super) chunks: &'a [chunks::NewChunk],
    /// One for each message, in the order of their ids.
    pub(super) times: &'a [Timestamp],
    pub(super) may_shift: bool,
    pub(super) places: &'a [u8],
    pub(super) offsets: &'a [u64],
    pub(super) reached: &'a [u64],
    pub(super) skipped: u32,
    pub(super) stop_token: Option<i64>,
}

impl Store {
    /// `false` if nothing was stored, as the stream cannot take those times.
    pub(super) async fn prepare_export(
        &self,
        stream: &str,
        turn: i64,
        places: &[u8],
    ) -> Result<()> {
        self.run(PrepareExport { stream, turn, places }).await?;
        Ok(())
    }

    pub(super) async fn append_imported(
        &self,
        stream: &str,
        turn: i64,
        append: Append<'_>,
    ) -> Result<bool> {
        let Append { chunks, times, .. } = append;
        let (ends, offsets) =
            chunks::flatten(chunks.iter().map(|chunk| chunk.offsets.iter().copied()));
        let times_of = |chunk: &chunks::NewChunk| -> Vec<_> {
            chunk.offsets.iter().map(|offset| times[(chunk.start + offset) as usize]).collect()
        };
        let labels_of =
            |chunk: &chunks::NewChunk| chunk.has_labels.then(|| labels::of_chunk(&chunk.body))?;
        let signed =
            |offsets: &[u64]| -> Vec<_> { offsets.iter().map(|n| n.cast_signed()).collect() };
        let statement = AppendImported {
            name: stream,
            turn,
            shares: &Vec::from_iter(chunks.iter().map(|chunk| chunk.share)),
            starts: &Vec::from_iter(chunks.iter().map(|chunk| chunk.start)),
            ends: &ends,
            offsets: &offsets,
            bodies: &Vec::from_iter(chunks.iter().map(|chunk| chunk.body.as_slice())),
            digests: &Vec::from_iter(chunks.iter().map(|chunk| &chunk.digest[..])),
            labels: &Vec::from_iter(chunks.iter().map(labels_of)),
            times: &Vec::from_iter(chunks.iter().flat_map(times_of)),
            may_shift: append.may_shift,
            places: append.places,
            next_offsets: &signed(append.offsets),
            reached: &signed(append.reached),
            skipped: append.skipped.into(),
            stop_token: append.stop_token,
        };
        let rows = self.run(statement).await?;
        Imported(expect_row(rows.first())?)._is_stored()
    }
}
