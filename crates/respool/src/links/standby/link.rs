//! Copying one stream from its primary to a standby.
//!
//! The standby's head is the only record of how far the copy is, so a crash repeats nothing. Places
//! are stored only once the messages that they refer to are there.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::calls::failover::StreamHolders;
use super::calls::mirror::{ForgetMirror, NoteCopied, ReadKnownPlaces, Shipment};
use super::calls::reconcile::SetAside;
use super::copies::{Fork, StreamCopy, StreamRole};
use super::count::Count;
use super::erasures;
use super::old_primary::fence_those;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId};
use crate::base::mutex::lock;
use crate::db::Store;
use crate::links::kafka::calls::{ExportKafkaLinks, ImportKafkaLinks, KnownKafkaLinks};
use crate::log::calls::FindStream;
use crate::moves::StopOptions;

const SHIPMENT_BYTES: i32 = 4 << 20;
/// How long the members of an outdated primary have to commit before they are cut off.
const LAST_COMMITS: Duration = Duration::from_secs(5);

/// The id that follows some messages, and the mark of their last append.
type Tip = (MessageId, Mark);

pub(super) struct Link<'a> {
    primary: &'a Store,
    standby: &'a Store,
    standby_id: String,
    pub(super) source: StreamCopy,
    /// The standby's head, the oldest id that it needs, and the mark of its last append.
    pub(super) head: MessageId,
    floor: MessageId,
    mark: Mark,
    count: Arc<Mutex<Count>>,
}

impl<'a> Link<'a> {
    /// `None` if the stream is no primary where it would be copied from, so mirrors never loop.
    pub(super) async fn open(
        primary: &'a Store,
        standby: &'a Store,
        stream: &str,
    ) -> Result<Option<Self>> {
        // In this order: whoever sees a planned promotion then also sees its seal.
        let mut there = standby.copies(Some(stream)).await?;
        let mut here = primary.copies(Some(stream)).await?;
        if here.departure(stream).is_some() {
            return Ok(None);
        }
        fence_those(primary, &here, standby, &there).await?;
        let source = match here.copies.pop() {
            Some(source) => source,
            None => primary.copy_of(stream).await?,
        };
        let is_outdated = there.term_of(&source).is_some_and(|term| term > source.term);
        if !source.role.leads() || (source.role == StreamRole::Sealed && is_outdated) {
            return Ok(None);
        }
        if is_outdated && there.departure(stream).is_some() {
            // For the error that says where it went.
            standby.call(FindStream { stream }).await?;
        }
        if let Some(target) = there.copies.pop() {
            check_pair(&source, &target, standby)?;
            if let Some(fork) = source.fork_after(target.term) {
                leave_behind(standby, (stream, &source.uid), fork, primary).await?;
            }
        } else {
            standby.install_if_missing().await?;
            there = standby.copies(Some(stream)).await?;
            // A copy that was deleted there may have got further than the new one begins.
            primary.call(ForgetMirror { stream, standby: &standby.label() }).await?;
        }
        primary.link(stream, standby, &there.database_id).await?;

        let mut link = Self {
            primary,
            standby,
            standby_id: there.database_id,
            head: source.head,
            floor: source.floor,
            mark: source.mark,
            source,
            count: Arc::default(),
        };
        link.find_head().await?;
        Ok(Some(link))
    }

    /// Keeps `count` up to date from now on.
    pub(super) fn counting(self, count: Arc<Mutex<Count>>) -> Self {
        lock(&count).note_head(self.head);
        Self { count, ..self }
    }

    async fn find_head(&mut self) -> Result<()> {
        let target = self.standby.copy_of(&self.source.stream).await?;
        (self.head, self.floor) = (target.head, target.floor);
        self.mark = Mark { stream_id: self.source.mark.stream_id, ..target.mark };
        lock(&self.count).note_head(self.head);
        Ok(())
    }

    /// Copies what lies before the standby's oldest message, down to `floor`: what a backfill has
    /// added, or what the standby let expire while it was a former primary.
    async fn copy_history(&mut self, floor: MessageId) -> Result<()> {
        while floor < self.floor
            && let Some(shipment) = self.primary.export_history(&self.source, self.floor).await?
        {
            let (lowered, is_stored) =
                self.standby.import_chunks(&self.source, &shipment, true).await?;
            if is_stored {
                lock(&self.count).copied += self.floor.get().saturating_sub(lowered.get());
            }
            // If it was refused, the standby's own retention has begun, and it wants nothing older.
            self.floor = if lowered < self.floor { lowered } else { floor };
        }
        Ok(())
    }

    /// Copies messages until the standby has reached `goal`, or has all that there are.
    pub(super) async fn copy_messages(&mut self, goal: MessageId) -> Result<()> {
        loop {
            let error = match self.ship(goal).await {
                Err(error) if error.code() == Code::MirrorOvertaken => error,
                shipped => return shipped,
            };
            // Another mirror may have copied them, and so let them expire.
            let known = self.head;
            self.find_head().await?;
            if self.head == known {
                // This copy can never go on, so nothing is kept for it.
                self.primary
                    .call(ForgetMirror {
                        stream: &self.source.stream,
                        standby: &self.standby.label(),
                    })
                    .await?;
                return Err(error);
            }
        }
    }

    async fn ship(&mut self, goal: MessageId) -> Result<()> {
        loop {
            let mut reached = (self.head, self.mark);
            let shipped = self.ship_in_order(goal, &mut reached).await;
            (self.head, self.mark) = reached;
            if shipped? {
                return Ok(());
            }
            self.find_head().await?;
            if self.head >= goal {
                return Ok(());
            }
        }
    }

    /// Sends each shipment while the standby stores the one before, and keeps `reached` up to date.
    /// False if one did not fit the standby's head: it was too early, or another mirror was faster.
    async fn ship_in_order(&self, goal: MessageId, reached: &mut Tip) -> Result<bool> {
        let exports = stream::try_unfold(Some(*reached), |from| self.export(from, goal));
        let mut imports = exports.map(|shipment| self.import(shipment)).buffered(2).boxed();
        while let Some(stored) = imports.try_next().await? {
            let Some(stored) = stored else {
                // The one behind it cannot fit either.
                lock(&self.count).note_refused(&IdSet::span(reached.0, MessageId::END));
                return Ok(false);
            };
            lock(&self.count).note_head(stored.0);
            *reached = stored;
        }
        Ok(true)
    }

    /// The shipment at `from`, and where the next begins if one is needed.
    async fn export(
        &self,
        from: Option<Tip>,
        goal: MessageId,
    ) -> Result<Option<(Shipment, Option<Tip>)>> {
        let Some((from, mark)) = from else { return Ok(None) };
        let exported = self.primary.export_chunks(&self.source, mark, from, SHIPMENT_BYTES).await?;
        let Some(shipment) = exported else { return Ok(None) };
        if shipment.has_import {
            self.copy_kafka_links().await?;
        }
        let next = (shipment.end < goal).then_some((shipment.end, shipment.mark));
        Ok(Some((shipment, next)))
    }

    /// A failed export comes here too, so that it is reported after the shipments before it.
    async fn import(&self, shipment: Result<Shipment>) -> Result<Option<Tip>> {
        let shipment = shipment?;
        let ids = IdSet::span(shipment.start, shipment.end);
        lock(&self.count).note_sent(&ids);
        let (head, is_stored) = self.standby.import_chunks(&self.source, &shipment, false).await?;
        if !is_stored {
            lock(&self.count).note_refused(&ids);
        }
        Ok((head == shipment.end).then_some((head, shipment.mark)))
    }

    /// So that the standby never holds an imported message without its offset.
    async fn copy_kafka_links(&self) -> Result<()> {
        let StreamCopy { stream, uid, term, .. } = &self.source;
        loop {
            let known = self.standby.call(KnownKafkaLinks { stream }).await?;
            let news = self.primary.call(ExportKafkaLinks { stream, known }).await?;
            if self.standby.call(ImportKafkaLinks { stream, uid, term: *term, news }).await? {
                return Ok(());
            }
        }
    }

    /// Makes the standby a whole copy of the primary as that stands now.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        let stream = self.source.stream.clone();
        let at_first = self.standby.call(ReadKnownPlaces { stream: &stream }).await?;
        let mut known = at_first.clone();
        // A slow link would lose to a faster mirror every time, so that one's work counts too.
        while !known.are_newer_than(&at_first) {
            let exported = Instant::now();
            let places = self.primary.export_places(&stream, &known).await?;
            self.copy_messages(places.head).await?;
            self.copy_history(places.floor).await?;
            if self.head < places.head {
                return Err(Error::new(
                    Code::StreamChanged,
                    format!("stream \"{stream}\" changed while it was being copied"),
                    "Start the mirror again.",
                ));
            }
            let is_whole =
                self.standby.import_places(&stream, &known, places, exported.elapsed()).await?;
            self.primary
                .call(NoteCopied {
                    stream: &stream,
                    standby_id: &self.standby_id,
                    copied_to: self.head,
                    erasures_done: erasures::finish_on_standby(self.standby, &stream).await?,
                })
                .await?;
            if is_whole {
                break;
            }
            known = self.standby.call(ReadKnownPlaces { stream: &stream }).await?;
        }
        Ok(())
    }
}

/// Fails unless `target` can be made to follow `source`.
pub(super) fn check_pair(source: &StreamCopy, target: &StreamCopy, standby: &Store) -> Result<()> {
    let (stream, there) = (&source.stream, standby.label());
    let (code, cause, next_step) = if target.uid != source.uid {
        (
            Code::CopiesConflict,
            format!(
                "\"{stream}\" in {there} is another stream: made there, or deleted and made again here"
            ),
            "If nothing needs it, delete it there, and mirror afresh.",
        )
    } else if target.term > source.term {
        (
            Code::StreamMoved,
            format!(
                "stream \"{stream}\" has been promoted in {there}, so this primary is outdated"
            ),
            "Reconcile there, and mirror the other way.",
        )
    } else if target.term == source.term && target.role != StreamRole::Standby {
        (
            Code::CopiesConflict,
            format!("stream \"{stream}\" is no standby in {there}"),
            "Check that the two URLs name different databases, and that neither is a restored copy.",
        )
    } else {
        return Ok(());
    };
    Err(Error::new(code, cause, next_step))
}

/// Fences the copy that `fork` has left behind in `old`, and keeps what only that copy has.
pub(super) async fn leave_behind(
    old: &Store,
    (stream, uid): (&str, &str),
    fork: &Fork,
    successor: &Store,
) -> Result<SetAside> {
    let copy = old.copy_of(stream).await?;
    if copy.uid != uid {
        let cause = format!("\"{stream}\" in {} is another stream", old.label());
        return Err(Error::new(
            Code::CopiesConflict,
            cause,
            "Name the database that was its primary.",
        ));
    }
    if copy.term < fork.term {
        let later = (fork.term, std::slice::from_ref(fork));
        old.step_aside((stream, uid), later, StreamRole::Former, successor).await?;
        let stop_options =
            StopOptions { wait: LAST_COMMITS, fence: true, ..StopOptions::default() };
        for stream in copy.twin.iter().map(String::as_str).chain([stream]) {
            if old.copy_of(stream).await?.role != StreamRole::Primary {
                stop_options
                    .await_members(|fence| old.call(StreamHolders { stream, fence }))
                    .await?;
            }
            StopOptions::default().await_producers(old, stream).await?;
        }
    }
    if let Some(twin) = &copy.twin {
        leave_unknown_window(old, [stream, twin], successor).await?;
    }
    erasures::exchange(old, successor, stream).await?;
    let aside = old.set_aside(stream, fork).await?;
    // Now, while this stream's groups are still here to say what they did with the twin's messages.
    if let Some(twin) = &copy.twin {
        let (there, here) = tokio::try_join!(old.copy_of(twin), successor.copies(Some(twin)))?;
        let mut here =
            here.copies.iter().filter(|here| here.uid == there.uid && !there.role.leads());
        if let Some(fork) = here.find_map(|here| here.fork_after(there.term)) {
            erasures::exchange(old, successor, twin).await?;
            old.set_aside(twin, fork).await?;
        }
    }
    Ok(aside)
}

/// Keeps the messages of a window's new stream within reach if the successor never got any.
async fn leave_unknown_window(old: &Store, streams: [&str; 2], successor: &Store) -> Result<()> {
    for stream in streams {
        let (there, here) = tokio::try_join!(old.copy_of(stream), successor.copies(Some(stream)))?;
        let here = here.copies.iter().find(|here| here.uid == there.uid);
        let was_empty = |here: &StreamCopy| {
            here.fork_after(there.term).is_some_and(|fork| fork.fork_id == MessageId::new(1))
        };
        if there.begun_at.is_some() && here.is_none_or(was_empty) {
            old.leave_to_old_stream(stream, here.is_none()).await?;
        }
    }
    Ok(())
}
