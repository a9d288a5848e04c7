//! Copying a stream into a topic. The position commits in Kafka, in the transaction of the records.
//!
//! Each transaction takes three steps: the records are sent, the database notes where they lie, and
//! Kafka commits them. Whichever step a process dies in, the next run fences it, and reads from Kafka
//! how far it got.

use std::collections::HashSet;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::merge::Reader;
use super::{Copied, Ending, Run, SIGN_OF_LIFE_EVERY, Turns, begin_again, convert};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{Mark, MessageId};
use crate::base::mutex::lock;
use crate::db::Store;
use crate::links::kafka::calls::{
    ConfirmExport, ExportedBefore, KeepLink, LinkState, ReadLinks, ResumeExport,
};
use crate::links::kafka::driver::{Edge, Record, Sink, Topic};
use crate::links::kafka::link::Direction;
use crate::links::kafka::map::{self, offset_of};
use crate::links::kafka::remote::{Blocking, Remote};
use crate::links::kafka::{Kafka, survey};
use crate::links::standby::router::Database;
use crate::log::calls::{Bounds, VerifyMark};
use crate::log::feed::{Feed, Page};
use crate::log::locate::locate;
use crate::log::message::Envelope;
use crate::log::position::Position;

/// How the transactional id begins, which is also the name of the Kafka group that holds the position.
pub(in crate::links::kafka) const POSITION_PREFIX: &str = "respool-export-";
const TRANSACTION_BYTES: usize = 24 << 20;
/// Stubs have no bytes, and still a place in the map.
const TRANSACTION_IDS: u64 = 200_000;
/// Readers see nothing of a transaction that is open.
const TRANSACTION_TIME: Duration = Duration::from_secs(1);
/// Kafka forgets a position that nobody has committed for a week.
const RENEW_EVERY: Duration = Duration::from_mins(10);
/// How many idempotency keys of a lost primary's last records are remembered.
const MAX_LOST_KEYS: usize = 500_000;

/// An export about to run. Await it to copy until it is told to end.
///
/// It goes on by itself after passing faults and failovers. If the future is dropped or the process dies,
/// the next run goes on where this one was.
#[derive(Debug)]
#[must_use = "nothing is exported until this is awaited"]
pub struct Export {
    exporter: Exporter,
    ending: Ending,
}

impl Export {
    pub(in crate::links::kafka) fn new(kafka: Kafka, stream: &str, topic: &str) -> Self {
        let run = Run::new(kafka, Direction::Export, stream, topic);
        let exporter = Exporter {
            run,
            from: None,
            partitions: None,
            skipped: Vec::new(),
            goal: None,
            suspects: Mutex::default(),
        };
        Self { exporter, ending: Ending::default() }
    }

    /// Ends once the topic has all that the stream holds now.
    pub fn once(mut self) -> Self {
        (self.ending.once, self.exporter.goal) = (true, Some(OnceLock::new()));
        self
    }

    /// Ends cleanly when `signal` completes.
    pub fn until(mut self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        self.ending.signal = Box::pin(signal);
        self
    }

    /// Where a new export begins; never used again. Default: the earliest message.
    pub fn start(mut self, position: Position) -> Self {
        self.exporter.from = Some(position);
        self
    }

    /// How many partitions the topic gets if it has to be created. Default: as many as the stream has shares.
    pub fn partitions(mut self, count: u16) -> Self {
        self.exporter.partitions = Some(count);
        self
    }

    /// Goes on although messages have expired before they were copied. The link counts them as lost.
    pub fn accept_gap(mut self) -> Self {
        self.exporter.run.accepts_gap = true;
        self
    }

    /// Passes over one message, such as one that has halted it. The link counts it as lost.
    pub fn skip(mut self, id: MessageId) -> Self {
        self.exporter.skipped.push(id);
        self
    }
}

impl IntoFuture for Export {
    type Output = Result<Copied>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { exporter, ending } = self;
        Box::pin(
            async move { exporter.run.drive(ending, |database| exporter.attempt(database)).await },
        )
    }
}

/// What commits with each transaction.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::links::kafka) struct Note {
    link: String,
    term: u32,
    pub(in crate::links::kafka) next_id: MessageId,
    mark_id: Option<i64>,
    mark_token: Option<i64>,
}

/// The same in every copy of the stream, so that an export from a new primary fences that from the old one.
fn position_name(link: &LinkState) -> String {
    format!("{POSITION_PREFIX}{}-{}", link.stream_uid, link.topic)
}

/// The position that Kafka holds, with the offsets after the records of that moment.
pub(in crate::links::kafka) async fn stored_position(
    remote: &Remote,
    topic: &Topic,
    link: &LinkState,
) -> Result<Option<(Note, Vec<u64>)>> {
    let committed = remote.committed(&position_name(link), topic).await?;
    let note = committed
        .iter()
        .flatten()
        .next()
        .and_then(|first| serde_json::from_slice(&first.note).ok());
    let offsets = committed.iter().map(|one| one.as_ref().map_or(0, |one| one.offset)).collect();
    Ok(note
        .filter(|note: &Note| note.link == link.uid || !link.has_own_start)
        .map(|note| (note, offsets)))
}

#[derive(Debug)]
struct Exporter {
    run: Run,
    from: Option<Position>,
    partitions: Option<u16>,
    skipped: Vec<MessageId>,
    /// For a run that does not follow: where the stream ended at first.
    goal: Option<OnceLock<MessageId>>,
    /// Kafka refuses whole batches. It has refused a message below this id, which halving finds.
    suspects: Mutex<Option<MessageId>>,
}

impl Exporter {
    async fn attempt(&self, Database { store, poller, .. }: Database) -> Result<()> {
        let (run, remote, stream) = (&self.run, &self.run.kafka.remote, self.run.stream.as_str());
        let bounds = store.bounds(stream).await?;
        let (topic, link) = self.begin(&store, &bounds).await?;
        let sink = remote.sink(&topic, &position_name(&link)).await?;
        let link = self.resume(&store, &topic, &link, bounds.mark).await?;
        survey::look(&store, remote, stream, &link).await?;

        let mut writer = Writer {
            exporter: self,
            store: &store,
            topic: &topic,
            link: &link,
            sink: &sink,
            turns: Turns::of(&link),
            next_id: link.end_id,
            offsets: link.offsets.clone(),
            mark: bounds.mark,
            lost_keys: self.lost_keys(&topic, &link).await?,
            open: Transaction::at(link.end_id),
        };
        let copy = async {
            writer.pass_expired()?;
            // So that Kafka holds a position of this term before any page is pending.
            writer.commit().await?;
            let goal =
                self.goal.as_ref().map(|goal| bounds.head.min(*goal.get_or_init(|| bounds.head)));
            let cursors = vec![Some(writer.next_id); bounds.shares.into()];
            let wake_ups = Some(poller.subscribe(bounds.mark.stream_id));
            let feed =
                Feed::start(store.clone(), stream.into(), bounds.mark, cursors, &[], wake_ups);
            writer.copy(feed, goal.unwrap_or(MessageId::END)).await
        };
        let result = run.surveying(&store, &link, copy).await;
        sink.close().await;
        result
    }

    async fn begin(&self, store: &Store, bounds: &Bounds) -> Result<(Topic, LinkState)> {
        let (run, remote, stream) = (&self.run, &self.run.kafka.remote, self.run.stream.as_str());
        let links = store.call(ReadLinks { stream }).await?;
        let is_new = links.iter().all(|link| link.direction != Direction::Export);
        let from = match self.from.filter(|_| is_new) {
            Some(position) => Some(locate(store, stream, bounds, position).await?),
            None => None,
        };
        let topic = match remote.find_topic(&run.topic).await? {
            Some(topic) => topic,
            None if is_new => {
                remote.create_topic(&run.topic, self.partitions.unwrap_or(bounds.shares)).await?
            }
            None => remote.topic(&run.topic).await?,
        };
        let link =
            run.begin(store, &topic, &remote.offsets(&topic, Edge::End).await?, from).await?;
        Ok((topic, link))
    }

    /// Brings the link in line with the position that Kafka holds. The sink has fenced whoever came before.
    async fn resume(
        &self,
        store: &Store,
        topic: &Topic,
        link: &LinkState,
        mark: Mark,
    ) -> Result<LinkState> {
        let (term, next_id, offsets) = match stored_position(&self.run.kafka.remote, topic, link)
            .await?
        {
            Some((Note { term, next_id, mark_id, mark_token, .. }, offsets)) => {
                if term == link.stream_term {
                    store.call(VerifyMark { mark: Mark { mark_id, mark_token, ..mark } }).await?;
                }
                (term, next_id, offsets)
            }
            None if link.has_pending_page || link.term != link.stream_term => {
                let cause = format!(
                    "Kafka no longer holds the export's position, and topic \"{}\" may have messages from id {} on",
                    link.topic, link.end_id
                );
                let next_step = "Find the topic's last message. Then end the link, and start a new export after that.";
                return Err(Error::new(Code::LinkOvertaken, cause, next_step));
            }
            None => (link.term, link.end_id, link.offsets.clone()),
        };
        let (stream, turn) = (self.run.stream.as_str(), Turns::of(link).take());
        store.call(ResumeExport { stream, turn, term, next_id, offsets: &offsets }).await
    }

    /// The idempotency keys of the records that a lost primary exported last. Their producers may have
    /// tried again here, and their delays may have fired again.
    async fn lost_keys(&self, topic: &Topic, link: &LinkState) -> Result<HashSet<Bytes>> {
        let (remote, mut keys) = (&self.run.kafka.remote, HashSet::new());
        let age = link.forked_at.map(|time| link.time.duration_since(time).unsigned_abs());
        let may_repeat =
            link.awaits_recovery || age.is_some_and(|age| age < link.config.idempotency_window);
        let (Some(from), Some(to), true) = (&link.blind_from, &link.blind_to, may_repeat) else {
            return Ok(keys);
        };
        let starts = remote.offsets(topic, Edge::Start).await?.into_iter().enumerate();
        let spans = starts.map(|(partition, start)| {
            start.max(offset_of(from, partition))..offset_of(to, partition)
        });
        let reader = Reader::open(remote, topic, spans.collect()).await?;
        loop {
            let batch = reader.next().await?;
            let headers = batch.records.into_iter().flat_map(|(_, record)| record.headers);
            keys.extend(
                headers
                    .filter(|(name, _)| name == convert::IDEMPOTENCY_KEY)
                    .filter_map(|(_, key)| key),
            );
            if batch.is_last || keys.len() >= MAX_LOST_KEYS {
                return Ok(keys);
            }
        }
    }
}

/// What has been sent since the last commit.
struct Transaction {
    /// The ids of its records, which follow each other but for stubs and what is passed over.
    ids: IdSet,
    end_id: MessageId,
    bytes: usize,
    lost: u64,
    began: Instant,
}

impl Transaction {
    fn at(end_id: MessageId) -> Self {
        Self { ids: IdSet::default(), end_id, bytes: 0, lost: 0, began: Instant::now() }
    }
}

/// One attempt's transactions.
struct Writer<'a> {
    exporter: &'a Exporter,
    store: &'a Store,
    topic: &'a Topic,
    link: &'a LinkState,
    sink: &'a Blocking<Box<dyn Sink>>,
    turns: Turns,
    /// As of the last commit.
    next_id: MessageId,
    offsets: Vec<u64>,
    mark: Mark,
    lost_keys: HashSet<Bytes>,
    open: Transaction,
}

impl Writer<'_> {
    fn pass_expired(&mut self) -> Result<()> {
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

    async fn copy(&mut self, mut feed: Feed, goal: MessageId) -> Result<()> {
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
            let is_known = |key: &str| self.lost_keys.contains(key.as_bytes());
            if self.exporter.skipped.contains(&message.id) {
                self.open.lost += 1;
            } else if !exported_before.contains(message.id)
                && (self.lost_keys.is_empty()
                    || !message.record.idempotency_key().is_some_and(is_known))
            {
                self.open.ids.insert(message.id..message.id.next());
                self.open.bytes += message.size();
                records.push(convert::to_record(message));
            }
        }
        self.open.end_id = end_id;
        self.sink.run(move |sink| sink.send(&records)).await
    }

    async fn commit(&mut self) -> Result<()> {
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
