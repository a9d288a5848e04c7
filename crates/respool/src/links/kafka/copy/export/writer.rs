//! An export's transactions.
//!
//! Each transaction takes three steps: the records are sent, the database notes where they lie, and
//! Kafka commits them. Whichever step a process dies in, the next run fences it, and reads from Kafka
//! how far it got.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Exporter;
use super::position::Note;
use super::repeats::Repeats;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId};
use crate::base::mutex::lock;
use crate::db::Store;
use crate::links::kafka::calls::{ConfirmExport, ExportedBefore, KeepLink, LinkState};
use crate::links::kafka::copy::{SIGN_OF_LIFE_EVERY, Turns, begin_again, convert};
use crate::links::kafka::driver::{Record, Sink, Topic};
use crate::links::kafka::map;
use crate::links::kafka::remote::Blocking;
use crate::log::feed::{Feed, Page};
use crate::log::message::Envelope;

const TRANSACTION_BYTES: usize = 24 << 20;
/// Stubs have no bytes, and still a place in the map.
const TRANSACTION_IDS: u64 = 200_000;
/// Readers see nothing of a transaction that is open.
const TRANSACTION_TIME: Duration = Duration::from_secs(1);
/// Kafka forgets a position that nobody has committed for a week.
const RENEW_EVERY: Duration = Duration::from_mins(10);

/// What has been sent since the last commit.
pub(super) struct Transaction {
    /// The ids of its records, which follow each other but for stubs and what is passed over.
    ids: IdSet,
    end_id: MessageId,
    bytes: usize,
    lost: u64,
    began: Instant,
}

impl Transaction {
    pub(super) fn at(end_id: MessageId) -> Self {
        Self { ids: IdSet::default(), end_id, bytes: 0, lost: 0, began: Instant::now() }
    }
}

/// One attempt's transactions.
pub(super) struct Writer<'a> {
    pub(super) exporter: &'a Exporter,
    pub(super) store: &'a Store,
    pub(super) topic: &'a Topic,
    pub(super) link: &'a LinkState,
    pub(super) sink: &'a Blocking<Box<dyn Sink>>,
    pub(super) turns: Turns,
    /// As of the last commit.
    pub(super) next_id: MessageId,
    pub(super) offsets: Vec<u64>,
    pub(super) mark: Mark,
    pub(super) repeats: Repeats,
    pub(super) open: Transaction,
}

impl Writer<'_> {
    pub(super) fn pass_expired(&mut self) -> Result<()> {
        let (floor, stream) = (self.link.floor, &self.exporter.run.stream);
        if self.next_id >= floor {
            return Ok(());
        } else if !self.exporter.run.accepts_gap {
            let (first, last) = (self.next_id, floor.get() - 1);
            let cause = format!(
                "messages {first} to {last} of stream \"{stream}\" expired before they were exported"
            );
            return Err(Error::new(Code::LinkOvertaken, cause, Code::LinkOvertaken.remedy()));
        }
        self.open =
            Transaction { lost: floor.get() - self.next_id.get(), ..Transaction::at(floor) };
        Ok(())
    }

    pub(super) async fn copy(&mut self, mut feed: Feed, goal: MessageId) -> Result<()> {
        let run = &self.exporter.run;
        while self.next_id < goal {
            let page = match run
                .shutdown
                .run_until_cancelled(timeout(SIGN_OF_LIFE_EVERY, feed.next()))
                .await
            {
                None => return self.commit().await,
                Some(Err(_)) => {
                    self.idle().await?;
                    continue;
                }
                Some(Ok(Some(Ok(page)))) => page,
                // The next attempt finds out what has become of the stream.
                Some(Ok(Some(Err(error))))
                    if matches!(error.code(), Code::TargetExpired | Code::Forked) =>
                {
                    return Err(begin_again(error.cause()));
                }
                Some(Ok(Some(Err(error)))) => return Err(error),
                Some(Ok(None)) => return Err(begin_again("the stream's feed has ended")),
            };
            if let Err(error) = self.take(page, goal).await {
                return Err(self.narrow_down(error));
            }
        }
        Ok(())
    }

    async fn idle(&mut self) -> Result<()> {
        let run = &self.exporter.run;
        if self.open.end_id > self.next_id || self.open.began.elapsed() >= RENEW_EVERY {
            return self.commit().await.map_err(|error| self.narrow_down(error));
        }
        self.store
            .call(KeepLink {
                stream: &run.stream,
                direction: run.direction,
                turn: self.turns.take(),
            })
            .await
    }

    async fn take(&mut self, page: Page, goal: MessageId) -> Result<()> {
        let (mut messages, end_id) = (page.messages.as_slice(), page.horizon.min(goal));
        self.mark = page.mark;
        // After the fetch, since a recovery commits this together with its messages.
        let exported_before = match self.link.overshot_terms[..] {
            [] => IdSet::default(),
            _ => self.store.call(ExportedBefore { stream: &self.exporter.run.stream }).await?,
        };
        while self.open.end_id < end_id {
            let limit = self.next_limit();
            let part_end = limit.min(end_id);
            let part;
            (part, messages) =
                messages.split_at(messages.partition_point(|message| message.id < part_end));
            self.send(part, part_end, &exported_before).await?;
            let is_full = part_end == limit
                || self.open.bytes >= TRANSACTION_BYTES
                || self.open.began.elapsed() >= TRANSACTION_TIME;
            if is_full || (part_end == end_id && (page.at_head || end_id == goal)) {
                self.commit().await?;
            }
        }
        Ok(())
    }

    /// The id at which the open transaction has to end.
    fn next_limit(&self) -> MessageId {
        let suspects = lock(&self.exporter.suspects)
            .map_or(0, |end| end.get().saturating_sub(self.next_id.get()));
        let ids = if suspects == 0 { TRANSACTION_IDS } else { suspects.div_ceil(2) };
        MessageId::new(self.next_id.get() + ids)
    }

    fn narrow_down(&self, error: Error) -> Error {
        if error.code() != Code::NotCopied {
            return error;
        }
        if let (Some(id), 1) = (self.open.ids.first(), self.open.ids.len()) {
            let (stream, topic) = (&self.exporter.run.stream, &self.topic.name);
            let cause = format!(
                "topic \"{topic}\" refuses message {id} of stream \"{stream}\" ({})",
                error.cause()
            );
            return Error::new(
                Code::NotCopied,
                cause,
                "Change the topic's settings, or tell the export to skip that message.",
            );
        }
        *lock(&self.exporter.suspects) = Some(self.open.end_id);
        begin_again(error.cause())
    }

    async fn send(
        &mut self,
        messages: &[Envelope],
        end_id: MessageId,
        exported_before: &IdSet,
    ) -> Result<()> {
        if self.open.end_id == self.next_id {
            self.open.began = Instant::now();
        }
        let mut records: Vec<Record> = Vec::with_capacity(messages.len());
        for message in messages {
            if self.exporter.skipped.contains(&message.id) {
                self.open.lost += 1;
            } else if !exported_before.contains(message.id) && !self.repeats.contains(message) {
                self.open.ids.insert(message.id..message.id.next());
                self.open.bytes += message.size();
                records.push(convert::to_record(message));
            }
        }
        self.open.end_id = end_id;
        self.sink.run(move |sink| sink.send(&records)).await
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        let (run, stream) = (&self.exporter.run, self.exporter.run.stream.as_str());
        let places = self.sink.run(|sink| sink.flush()).await?;
        if !places.is_empty() {
            run.kafka.remote.same_topic(&self.topic.name, &self.topic.id).await?;
            let (mut page, mut places) = (Vec::new(), places.iter().copied());
            for id in (self.next_id.get()..self.open.end_id.get()).map(MessageId::new) {
                let place = self.open.ids.contains(id).then(|| places.next()).flatten();
                place.into_iter().for_each(|place| map::advance(&mut self.offsets, place));
                map::write(&mut page, place);
            }
            self.store.prepare_export(stream, self.turns.take(), &page).await?;
        }

        let Transaction { end_id, lost, .. } = self.open;
        let (Mark { mark_id, mark_token, .. }, offsets) = (self.mark, self.offsets.clone());
        let note = Note {
            link: self.link.uid.clone(),
            term: self.link.term,
            next_id: end_id,
            mark_id,
            mark_token,
        };
        self.sink
            .run(move |sink| sink.commit(&offsets, &serde_json::json!(note).to_string()))
            .await?;
        run.count(places.len());
        (self.next_id, self.open) = (end_id, Transaction::at(end_id));
        self.store
            .call(ConfirmExport {
                stream,
                turn: self.turns.take(),
                end_id,
                offsets: &self.offsets,
                lost,
            })
            .await
    }
}
