//! A driver's blocking calls as futures, and its faults as errors.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::driver::{self, Cluster, Committed, Edge, Fault, Member, Sink, Source, Topic};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::mutex::lock;
use crate::moves::StopOptions;

/// How long a question waits for partitions or a group that are between two brokers.
const PATIENCE: Duration = Duration::from_secs(15);
const ASK_EVERY: Duration = Duration::from_millis(50);

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let (code, cause) = match fault {
            Fault::Passing(cause) => {
                let next_step =
                    "Check the brokers and the client properties, or try again shortly.";
                return Self::new(Code::Unavailable, format!("Kafka: {cause}"), next_step);
            }
            Fault::RecordRefused(cause) => (Code::NotCopied, cause),
            Fault::GroupIsLive => (Code::GroupIsLive, "a member has joined the group".to_owned()),
            Fault::Lasting(cause) => (Code::Kafka, cause),
        };
        Self::new(code, format!("Kafka: {cause}"), code.remedy())
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> driver::Result<T> + Send + 'static,
) -> Result<T> {
    let ended = |error| Fault::Lasting(format!("its client has failed: {error}"));
    Ok(tokio::task::spawn_blocking(work).await.map_err(ended)??)
}

#[derive(Debug, Clone)]
pub(super) struct Remote(Arc<dyn Cluster>);

impl Remote {
    pub(super) fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self(cluster)
    }

    pub(super) fn brokers(&self) -> &str {
        self.0.brokers()
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl Fn(&dyn Cluster) -> driver::Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let (cluster, question) = (Arc::clone(&self.0), question.clone());
            match blocking(move || question(&*cluster)).await {
                Err(error) if error.is_transient() && began.elapsed() < PATIENCE => {
                    sleep(ASK_EVERY).await
                }
                answer => return answer,
            }
        }
    }

    pub(super) async fn find_topic(&self, name: &str) -> Result<Option<Topic>> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=249).contains(&name.len()) || !name.chars().all(is_allowed) {
            let next_step = "Use up to 249 ASCII letters, digits and . _ -";
            return Err(Error::new(
                Code::InvalidName,
                "that cannot be the name of a topic",
                next_step,
            ));
        }
        let name = name.to_owned();
        self.ask(move |cluster| cluster.topic(&name)).await
    }

    pub(super) async fn topic(&self, name: &str) -> Result<Topic> {
        self.find_topic(name).await?.ok_or_else(|| {
            let cause = format!("Kafka at {} has no topic \"{name}\"", self.brokers());
            Error::new(Code::UnknownTopic, cause, Code::UnknownTopic.remedy())
        })
    }

    /// The topic `name`, if it is still the one with `id`.
    pub(super) async fn same_topic(&self, name: &str, id: &str) -> Result<Topic> {
        let topic = self.topic(name).await?;
        if topic.id != id {
            let cause = format!(
                "topic \"{name}\" is not the one that was linked: it has been made again, or this is another cluster"
            );
            return Err(Error::new(Code::TopicReplaced, cause, Code::TopicReplaced.remedy()));
        }
        Ok(topic)
    }

    pub(super) async fn create_topic(&self, name: &str, partitions: u16) -> Result<Topic> {
        let name = name.to_owned();
        self.ask(move |cluster| {
            cluster.create_topic(&name, partitions)?;
            cluster.topic(&name)?.ok_or(Fault::Passing("the new topic is not there yet".to_owned()))
        })
        .await
    }

    pub(super) async fn offsets(&self, topic: &Topic, edge: Edge) -> Result<Vec<u64>> {
        let topic = topic.clone();
        self.ask(move |cluster| cluster.offsets(&topic, edge)).await
    }

    pub(super) async fn groups(&self) -> Result<Vec<String>> {
        self.ask(|cluster| cluster.groups()).await
    }

    pub(super) async fn members(&self, group: &str) -> Result<Vec<Member>> {
        let group = group.to_owned();
        self.ask(move |cluster| cluster.members(&group)).await
    }

    /// Returns once the group has no member for which `matters` holds, or fails with their names.
    pub(super) async fn await_empty(
        &self,
        group: &str,
        stop_options: &StopOptions,
        matters: impl Fn(&Member) -> bool,
    ) -> Result<()> {
        let names = |_| async {
            let members = self.members(group).await?.into_iter().filter(&matters);
            Ok(members.map(|member| member.name).collect())
        };
        match stop_options.wait_out(names).await? {
            live if live.is_empty() => Ok(()),
            live => Err(Error::new(
                Code::GroupIsLive,
                format!("Kafka group \"{group}\" has live members: {}", live.join(", ")),
                "Kafka has no fence, so stop them first, or have the move wait for that.",
            )),
        }
    }

    pub(super) async fn committed(
        &self,
        group: &str,
        topic: &Topic,
    ) -> Result<Vec<Option<Committed>>> {
        let (group, topic) = (group.to_owned(), topic.clone());
        self.ask(move |cluster| cluster.committed(&group, &topic)).await
    }

    /// The group's next offset on each partition for which it has one.
    pub(super) async fn positions(&self, group: &str, topic: &Topic) -> Result<Vec<Option<u64>>> {
        let committed = self.committed(group, topic).await?;
        Ok(committed.into_iter().map(|one| Some(one?.offset)).collect())
    }

    /// Stores a group's positions, and reads them back.
    pub(super) async fn place(
        &self,
        group: &str,
        topic: &Topic,
        offsets: &[Option<u64>],
    ) -> Result<()> {
        let given = (group.to_owned(), topic.clone(), offsets.to_vec());
        self.ask(move |cluster| cluster.commit(&given.0, &given.1, &given.2)).await?;
        let stored = self.positions(group, topic).await?;
        // A member that has joined since has begun from these offsets.
        if offsets.iter().zip(&stored).all(|(given, stored)| given.is_none() || given == stored)
            || !self.members(group).await?.is_empty()
        {
            return Ok(());
        }
        Err(Error::new(
            Code::ReadBackFailed,
            format!("Kafka group \"{group}\" does not stand where it was put"),
            "Find the consumer that commits for it without being a member, stop it, and move the group again.",
        ))
    }

    pub(super) async fn source(
        &self,
        topic: &Topic,
        from: &[Option<u64>],
    ) -> Result<Box<dyn Source>> {
        let (cluster, topic, from) = (Arc::clone(&self.0), topic.clone(), from.to_vec());
        blocking(move || cluster.source(&topic, &from)).await
    }

    pub(super) async fn sink(&self, topic: &Topic, name: &str) -> Result<Blocking<Box<dyn Sink>>> {
        let (cluster, topic, name) = (Arc::clone(&self.0), topic.clone(), name.to_owned());
        Ok(Blocking::new(blocking(move || cluster.sink(&topic, &name)).await?))
    }
}

/// A value whose methods block, as does dropping it.
pub(super) struct Blocking<T: Send + 'static>(Option<Arc<Mutex<T>>>);

impl<T: Send + 'static> Blocking<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Some(Arc::new(Mutex::new(value))))
    }

    pub(super) async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T) -> driver::Result<R> + Send + 'static,
    ) -> Result<R> {
        let value = self.0.clone().expect("it is only taken at the end");
        blocking(move || work(&mut lock(&value))).await
    }

    /// Drops it, and waits for that.
    pub(super) async fn close(mut self) {
        let value = self.0.take();
        tokio::task::spawn_blocking(|| drop(value)).await.ok();
    }
}

impl<T: Send + 'static> Drop for Blocking<T> {
    fn drop(&mut self) {
        if let (Some(value), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(|| drop(value));
        }
    }
}
