//! How a stream's links with Kafka stand, as far as its database knows.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::calls::{DescribeLinks, EndLink, LinkState, ReadLinks};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::db::Store;

/// Which way a link copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    /// From the topic into the stream.
    Import,
    /// From the stream into the topic.
    Export,
}

impl Direction {
    /// Where its groups are bound for.
    pub fn destination(self) -> Side {
        match self {
            Self::Import => Side::Respool,
            Self::Export => Side::Kafka,
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Where a group is live.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// It reads the topic.
    Kafka,
    /// It reads the stream.
    Respool,
    /// It reads both, and so gets messages twice.
    Both,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An import or an export at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Link {
    /// Which way it copies.
    pub direction: Direction,
    /// The brokers that it was last given.
    pub brokers: String,
    /// The topic's name.
    pub topic: String,
    /// How many messages it has yet to copy. For an import, that is a difference between offsets at the
    /// latest survey, and so a bound.
    pub lag: u64,
    /// For an export: the stream has delayed messages or schedules, which are copied only when they are due.
    pub awaits_delayed: bool,
    /// How many records or messages somebody has let it pass over.
    pub lost: u64,
    /// The last sign of life from the process that copies.
    pub last_seen: Option<Timestamp>,
    /// The error with which that process ended.
    pub halted: Option<String>,
    /// When Kafka's groups were last looked at.
    pub surveyed_at: Option<Timestamp>,
    /// The groups on either side, in the order of their names.
    pub groups: Vec<LinkGroup>,
}

/// A group of a linked stream or topic.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkGroup {
    /// Its name, on both sides.
    pub group: String,
    /// Where it is live.
    pub reads: Side,
    /// How many members it has on the stream, if only to wait.
    pub members: u64,
    /// Its members on the topic.
    pub kafka_members: Vec<String>,
}

impl Link {
    /// The groups that are live on `side`.
    pub fn groups_on(&self, side: Side) -> impl Iterator<Item = &str> {
        self.groups.iter().filter(move |one| one.reads == side).map(|one| one.group.as_str())
    }

    /// The groups that have yet to cross, or are live on both sides.
    pub fn groups_left(&self) -> impl Iterator<Item = &str> {
        let left = self.groups.iter().filter(|one| one.reads != self.direction.destination());
        left.map(|one| one.group.as_str())
    }

    /// Why it is too early to end it, if it is.
    pub fn refusal_to_end(&self) -> Option<Error> {
        let Self { direction, topic, lag, .. } = self;
        let left: Vec<_> = self.groups_left().collect();
        let (cause, next_step) = if !left.is_empty() {
            let cause =
                format!("these groups have not crossed the {direction}: {}", left.join(", "));
            (cause, "Move or delete them first, or force it.")
        } else if *lag > 0 {
            let cause = format!("the {direction} with topic \"{topic}\" has {lag} messages to go");
            (cause, "Stop the producers and let it finish, or force it.")
        } else if self.awaits_delayed {
            let cause =
                format!("delayed messages or schedules would never reach topic \"{topic}\"");
            (cause, "Wait for them or cancel them, or force it.")
        } else {
            return None;
        };
        Some(Error::new(Code::LinkRefused, cause, next_step))
    }
}

/// The handle on a stream's links with Kafka. It needs no connection to Kafka.
#[derive(Debug, Clone)]
pub struct Links {
    store: Store,
    stream: Arc<str>,
}

impl Links {
    pub(crate) fn new(store: Store, stream: Arc<str>) -> Self {
        Self { store, stream }
    }

    /// Its import and its export, as far as it has them.
    pub async fn list(&self) -> Result<Vec<Link>> {
        self.store.drain(Some(&self.stream)).await?;
        self.store.call(DescribeLinks { stream: &self.stream }).await
    }

    /// The link with `topic`, or with `None` its only one.
    pub async fn find(&self, topic: Option<&str>) -> Result<Link> {
        choose(&self.stream, self.list().await?, topic, |link| &link.topic)
    }

    /// Ends the link with `topic`, and forgets its map, so that no group can cross any more. It is
    /// refused while messages or groups remain.
    pub async fn end(&self, topic: &str) -> Result<()> {
        self.find(Some(topic)).await?.refusal_to_end().map_or(Ok(()), Err)?;
        self.end_by_force(topic).await
    }

    /// [`end`](Self::end), whatever remains.
    pub async fn end_by_force(&self, topic: &str) -> Result<()> {
        let link = find_state(&self.store, &self.stream, Some(topic)).await?;
        self.store.call(EndLink { stream: &self.stream, uid: &link.uid }).await
    }
}

pub(super) async fn find_state(
    store: &Store,
    stream: &str,
    topic: Option<&str>,
) -> Result<LinkState> {
    choose(stream, store.call(ReadLinks { stream }).await?, topic, |link| &link.topic)
}

fn choose<T>(
    stream: &str,
    mut links: Vec<T>,
    topic: Option<&str>,
    topic_of: fn(&T) -> &str,
) -> Result<T> {
    links.retain(|link| topic.is_none_or(|topic| topic == topic_of(link)));
    match (links.pop(), links.pop()) {
        (Some(link), None) => Ok(link),
        (Some(one), Some(other)) => Err(Error::new(
            Code::InvalidSetting,
            format!(
                "stream \"{stream}\" is linked with topics \"{}\" and \"{}\"",
                topic_of(&other),
                topic_of(&one)
            ),
            "Name the topic.",
        )),
        (None, _) => {
            let with = topic.map_or("Kafka".to_owned(), |topic| format!("topic \"{topic}\""));
            let cause = format!("stream \"{stream}\" has no link with {with}");
            Err(Error::new(
                Code::NoLink,
                cause,
                "Check the names, or begin an import or an export.",
            ))
        }
    }
}
