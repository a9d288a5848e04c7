//! Copying a topic into a stream. The offsets commit in the transaction that appends the messages.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::Instant;

use super::merge::{Batch, FOR_EVER, Reader};
use super::pack::{Cursor, Packed, Packer};
use super::{Copied, Ending, Run, SIGN_OF_LIFE_EVERY, Turns, begin_again};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::db::Store;
use crate::links::kafka::calls::{Append, KeepLink, LinkState, ResumeImport};
use crate::links::kafka::driver::{Edge, Place, Topic};
use crate::links::kafka::link::Direction;
use crate::links::kafka::map::{is_below, offset_of};
use crate::links::kafka::{Kafka, survey};
use crate::links::standby::router::Database;
use crate::moves::{Stop, StopOptions};

/// An import about to run. Await it to copy until it is told to end.
///
/// It goes on by itself after passing faults. If the future is dropped or the process dies, the next run
/// goes on where this one was.
#[derive(Debug)]
#[must_use = "nothing is imported until this is awaited"]
pub struct Import {
    importer: Importer,
    ending: Ending,
}

impl Import {
    pub(in crate::links::kafka) fn new(kafka: Kafka, topic: &str, stream: &str) -> Self {
        let run = Run::new(kafka, Direction::Import, stream, topic);
        Self {
            importer: Importer { run, skipped: Vec::new(), goal: None },
            ending: Ending::default(),
        }
    }

    /// Ends once the stream has all that the topic holds now.
    pub fn once(mut self) -> Self {
        (self.ending.once, self.importer.goal) = (true, Some(OnceLock::new()));
        self
    }

    /// Ends cleanly when `signal` completes.
    pub fn until(mut self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        self.ending.signal = Box::pin(signal);
        self
    }

    /// Goes on although records have expired before they were copied. The link counts them as lost.
    pub fn accept_gap(mut self) -> Self {
        self.importer.run.accepts_gap = true;
        self
    }

    /// Passes over one record, such as one that has halted it. The link counts it as lost.
    pub fn skip(mut self, partition: u16, offset: u64) -> Self {
        self.importer.skipped.push(Place { partition, offset });
        self
    }
}

impl IntoFuture for Import {
    type Output = Result<Copied>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { importer, ending } = self;
        Box::pin(
            async move { importer.run.drive(ending, |database| importer.attempt(database)).await },
        )
    }
}

#[derive(Debug)]
struct Importer {
    run: Run,
    skipped: Vec<Place>,
    /// For a run that does not follow: where the topic ended at first.
    goal: Option<OnceLock<Vec<u64>>>,
}

impl Importer {
    async fn attempt(&self, Database { store, .. }: Database) -> Result<()> {
        let (run, remote, stream) = (&self.run, &self.run.kafka.remote, self.run.stream.as_str());
        let topic = remote.topic(&run.topic).await?;
        let starts = remote.offsets(&topic, Edge::Start).await?;
        let link = run.begin(&store, &topic, &starts, None).await?;
        // Only now, as until then an earlier import may have gone on.
        let ends = remote.offsets(&topic, Edge::End).await?;
        self.check_topic(&link, &starts, &ends)?;
        let resume =
            ResumeImport { stream, turn: Turns::of(&link).take(), starts: &starts, ends: &ends };
        let link = store.call(resume).await?;
        // Before the first message, so that a group which Kafka has is not given it here.
        survey::look(&store, remote, stream, &link).await?;

        let mut writer = Writer::new(self, &store, &topic, &link);
        let copy = async {
            if let Some(bound) =
                link.doubt_to.as_ref().filter(|bound| is_below(&writer.cursor.reached, bound))
            {
                writer.copy_in_doubt(bound).await?;
            }
            match &self.goal {
                Some(goal) => writer.copy(goal.get_or_init(|| ends.clone()), None).await,
                None => writer.copy(&vec![FOR_EVER; ends.len()], None).await,
            }
        };
        run.surveying(&store, &link, copy).await
    }

    fn check_topic(&self, link: &LinkState, starts: &[u64], ends: &[u64]) -> Result<()> {
        let (topic, reached) = (&link.topic, link.reached.as_deref().unwrap_or_default());
        let mut gaps = Vec::new();
        for (partition, (&start, &end)) in starts.iter().zip(ends).enumerate() {
            let next = offset_of(reached, partition);
            if end < next {
                let cause = format!(
                    "partition {partition} of topic \"{topic}\" ends at offset {end}, though it was imported up to {next}"
                );
                return Err(Error::new(Code::TopicReplaced, cause, Code::TopicReplaced.remedy()));
            }
            gaps.extend(
                (next < start)
                    .then(|| format!("offsets {next} to {} of partition {partition}", start - 1)),
            );
        }
        if gaps.is_empty() || self.run.accepts_gap {
            return Ok(());
        }
        let cause = format!(
            "records of topic \"{topic}\" expired before they were imported: {}",
            gaps.join(", ")
        );
        Err(Error::new(Code::LinkOvertaken, cause, Code::LinkOvertaken.remedy()))
    }
}

/// One attempt's appends.
struct Writer<'a> {
    importer: &'a Importer,
    store: &'a Store,
    topic: &'a Topic,
    packer: Packer<'a>,
    turns: Turns,
    cursor: Cursor,
    last_step: Instant,
}

impl<'a> Writer<'a> {
    fn new(
        importer: &'a Importer,
        store: &'a Store,
        topic: &'a Topic,
        link: &'a LinkState,
    ) -> Self {
        let (began, skipped) = (Instant::now(), &importer.skipped);
        Self {
            importer,
            store,
            topic,
            packer: Packer { link, began, skipped, notes_every_time: false },
            turns: Turns::of(link),
            cursor: Cursor {
                offsets: link.offsets.clone(),
                reached: link.reached.clone().unwrap_or_default(),
                last_time: link.last_time.unwrap_or(Timestamp::UNIX_EPOCH),
            },
            last_step: began,
        }
    }

    /// Copies what a lost primary may have imported. A member learns what is uncertain only when it
    /// claims its shares, so the groups are stopped meanwhile.
    async fn copy_in_doubt(&mut self, bound: &[u64]) -> Result<()> {
        let (mut stop, stream) = (Stop::new(self.store), &self.importer.run.stream);
        let copy = async {
            stop.begin_for_stream(stream, &StopOptions { fence: true, ..StopOptions::default() })
                .await?;
            stop.keep_alive_during(self.copy(bound, Some(stop.token))).await
        };
        let result = copy.await;
        stop.lift().await?;
        result.map_err(|error| match error.code() {
            Code::MoveInProgress => begin_again(error.cause()),
            _ => error,
        })
    }

    async fn copy(&mut self, until: &[u64], stop_token: Option<i64>) -> Result<()> {
        let run = &self.importer.run;
        let spans = self
            .cursor
            .reached
            .iter()
            .enumerate()
            .map(|(partition, &next)| next..offset_of(until, partition));
        let reader = Reader::open(&run.kafka.remote, self.topic, spans.collect()).await?;
        let prepare = async |packer: Packer<'_>, from: Cursor| {
            reader.next().await.map(|batch| (packer.pack(&from, &batch), batch))
        };
        let (mut packed, mut batch) = prepare(self.packer, self.cursor.clone()).await?;
        while !batch.is_last && !run.shutdown.is_cancelled() {
            let next = prepare(self.packer, packed.after.clone());
            let (appended, next) = tokio::join!(self.append(packed, &batch, stop_token), next);
            (packed, batch) = appended.and(next)?;
        }
        self.append(packed, &batch, stop_token).await
    }

    async fn append(
        &mut self,
        mut packed: Packed,
        batch: &Batch,
        stop_token: Option<i64>,
    ) -> Result<()> {
        let (run, stream) = (&self.importer.run, self.importer.run.stream.as_str());
        let has_news = batch.reached != self.cursor.reached;
        if !has_news && self.last_step.elapsed() < SIGN_OF_LIFE_EVERY {
            return Ok(());
        }
        // After the reading, since a topic that is made again has other records at the same offsets.
        if run.kafka.remote.same_topic(&self.topic.name, &self.topic.id).await? != *self.topic {
            return Err(begin_again("the topic has more partitions"));
        }
        self.last_step = Instant::now();
        if !has_news {
            return self
                .store
                .call(KeepLink { stream, direction: run.direction, turn: self.turns.take() })
                .await;
        }
        loop {
            if packed.notes_every_time != self.packer.notes_every_time {
                packed = self.packer.pack(&self.cursor, batch);
            }
            let append = Append {
                chunks: &packed.chunks,
                times: &packed.times,
                may_shift: packed.notes_every_time,
                places: &packed.places,
                offsets: &packed.after.offsets,
                reached: &packed.after.reached,
                skipped: packed.skipped,
                stop_token,
            };
            if self.store.append_imported(stream, self.turns.take(), append).await? {
                run.count(packed.times.len());
                self.cursor = packed.after;
                return packed.refusal.map_or(Ok(()), Err);
            }
            self.packer.notes_every_time = true;
        }
    }
}
