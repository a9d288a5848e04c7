//! Copying a stream into a topic. The position commits in Kafka, in the transaction of the records.

pub(in crate::links::kafka) mod position;
mod repeats;
mod writer;

use std::sync::{Mutex, OnceLock};

use futures_util::future::BoxFuture;

use self::position::{Note, position_name, stored_position};
use self::repeats::Repeats;
use self::writer::{Transaction, Writer};
use super::{Copied, Ending, Run, Turns};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{Mark, MessageId};
use crate::db::Store;
use crate::links::kafka::calls::{LinkState, ReadLinks, ResumeExport};
use crate::links::kafka::driver::{Edge, Topic};
use crate::links::kafka::link::Direction;
use crate::links::kafka::{Kafka, survey};
use crate::links::standby::router::Database;
use crate::log::calls::{Bounds, VerifyMark};
use crate::log::feed::Feed;
use crate::log::locate::locate;
use crate::log::position::Position;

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
            repeats: Repeats::find(&store, remote, stream, &topic, &link).await?,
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
        let remote = &self.run.kafka.remote;
        let may_be_behind = link.has_pending_page || link.term != link.stream_term;
        let (term, next_id, offsets) = match stored_position(remote, topic, link).await? {
            Some((Note { term, next_id, mark_id, mark_token, .. }, offsets)) => {
                if term == link.stream_term {
                    store.call(VerifyMark { mark: Mark { mark_id, mark_token, ..mark } }).await?;
                }
                (term, next_id, offsets)
            }
            // An export that had written nothing yet has no position either.
            None if may_be_behind && remote.offsets(topic, Edge::End).await? != link.offsets => {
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
}
