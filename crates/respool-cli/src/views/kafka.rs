//! Links with Kafka, and Kafka's own groups, as text.

use respool::kafka::{Direction, GroupStatus, Link, LinkGroup, Observation, PartitionStatus, Side};
use respool::{Printable, Verdict};

use crate::fault::{self, Fault, Result};
use crate::output::{Fields, or_dash, table};

pub(crate) fn status(stream: &str, link: &Link) -> String {
    format!("{}\n\nNext: {}", checklist(stream, link), Printable(&next_step(stream, link)))
}

/// One line, for the stream's own status.
pub(crate) fn summary(link: &Link) -> String {
    let way = if link.direction == Direction::Import { "import from" } else { "export to" };
    let seen = or_dash(link.last_seen.map(|time| format!("{time:.0}")));
    let halted = if link.halted.is_some() { ", halted" } else { "" };
    format!("{way} topic {}, {} messages behind, last seen {seen}{halted}", link.topic, link.lag)
}

pub(crate) fn checklist(stream: &str, link: &Link) -> String {
    let (topic, time) = (&link.topic, |time: Option<jiff::Timestamp>| {
        or_dash(time.map(|time| format!("{time:.0}")))
    });
    let fields = match link.direction {
        Direction::Import => {
            Fields::default().with("import", format_args!("topic {topic} to stream {stream}"))
        }
        Direction::Export => {
            Fields::default().with("export", format_args!("stream {stream} to topic {topic}"))
        }
    };
    let fields = fields
        .with("brokers", &link.brokers)
        .with("lag", format_args!("{} messages", link.lag))
        .with("last seen", time(link.last_seen))
        .with_each("halted", &link.halted)
        .with_each("passed over", Some(link.lost).filter(|&count| count > 0))
        .with("groups as of", time(link.surveyed_at));
    let row = |one: &LinkGroup| {
        let in_kafka = Some(one.kafka_members.join(", ")).filter(|names| !names.is_empty());
        [one.group.clone(), one.reads.to_string(), one.members.to_string(), or_dash(in_kafka)]
    };
    match &link.groups[..] {
        [] => fields.to_string(),
        groups => format!(
            "{fields}\n\n{}",
            table(["GROUP", "READS", "MEMBERS HERE", "MEMBERS IN KAFKA"], groups.iter().map(row))
        ),
    }
}

pub(crate) fn next_step(stream: &str, link: &Link) -> String {
    let (direction, is_import) = (link.direction, link.direction == Direction::Import);
    if let Some(group) = link.groups_on(Side::Both).next() {
        let back = if is_import { "" } else { " --back" };
        format!(
            "Group {group} is live on both sides. Stop its consumers in Kafka, then: respool kafka move {stream} {group}{back}"
        )
    } else if link.halted.is_some() {
        format!("Mend what has halted the {direction}, and start it again.")
    } else if let Some(group) = link.groups_left().next() {
        let first = if is_import {
            "Stop the consumers of"
        } else {
            "Keep the export running, and the members of"
        };
        format!("{first} {group}, then: respool kafka move {stream} {group}")
    } else {
        let (old, new) = if is_import { ("topic", "stream") } else { ("stream", "topic") };
        format!(
            "No group is left. Stop producing to the {old}, let the {direction} catch up, and produce to the {new}. \
             Then: respool kafka unlink {stream}"
        )
    }
}

pub(crate) fn group(status: &GroupStatus) -> String {
    let fields = Fields::default()
        .with("group", format_args!("{} of Kafka topic {}", status.group, status.topic))
        .with("unread", format_args!("at most {}", status.unread))
        .with_each("member", &status.members);
    let row = |one: &PartitionStatus| {
        [
            one.partition.to_string(),
            or_dash(one.offset),
            one.start.to_string(),
            one.end.to_string(),
            one.unread.to_string(),
        ]
    };
    format!(
        "{fields}\n\n{}",
        table(["PARTITION", "OFFSET", "START", "END", "UNREAD"], status.partitions.iter().map(row))
    )
}

pub(crate) fn verdict(seen: &Observation) -> Result<String> {
    let Some(record) = &seen.latest_move else {
        return Ok("The group has never been moved.".to_owned());
    };
    let partitions = Vec::from_iter(seen.shares.iter().map(ToString::to_string)).join(", ");
    let (id, repeated, repeat) = (record.id, record.repeated, record.impact.repeat);
    let (cause, next_step) = match seen.verdict {
        Verdict::NotResumed => (
            format!("nothing has been committed on partitions {partitions} since move {id}"),
            if seen.status.members.is_empty() {
                "Start its consumers."
            } else {
                "See its consumers' logs."
            },
        ),
        Verdict::Overwritten => (
            format!(
                "move {id} looks overwritten: partitions {partitions} stand where they did before it, or further back than it put them"
            ),
            "Kafka has no fence. Stop whatever still held the old offsets, and move the group again.",
        ),
        _ => {
            return Ok(format!(
                "The group went on after move {id}, and is past {repeated} of its {repeat} repeats."
            ));
        }
    };
    Err(Fault::new(fault::NOT_RESUMED, cause, next_step))
}
