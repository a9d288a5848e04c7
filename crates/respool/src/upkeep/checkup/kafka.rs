//! The rules for a stream that is linked with Kafka.

use super::{Clock, Finding, FindingKind, Severity, StreamVitals};
use crate::base::text::ShellWord;
use crate::links::kafka::{Direction, Link, Side};
use crate::links::standby::copies::StreamRole;

pub(super) fn findings(stream: &StreamVitals, clock: Clock) -> impl Iterator<Item = Finding> {
    let links = stream.kafka.iter().filter(|_| stream.role == StreamRole::Primary);
    links.flat_map(move |link| {
        let on_both =
            link.groups_on(Side::Both).map(|group| on_both_sides(&stream.stream, link, group));
        on_both.chain(stopped(&stream.stream, link, clock))
    })
}

fn stopped(stream: &str, link: &Link, clock: Clock) -> Option<Finding> {
    let (severity, state) = match (&link.halted, link.last_seen) {
        (Some(cause), _) => (Severity::Critical, format!("has halted: {cause}")),
        (None, Some(seen)) if clock.is_stalled(seen) => {
            (Severity::Warning, format!("has not run for {}", clock.age(seen)))
        }
        _ => return None,
    };
    let (stream, topic) = (ShellWord(stream), ShellWord(&link.topic));
    let (way, names) = match link.direction {
        Direction::Import => ("import from", format!("{topic} {stream}")),
        Direction::Export => ("export to", format!("{stream} {topic}")),
    };
    let finding = Finding::new(
        FindingKind::KafkaLinkStopped,
        severity,
        format!("The {way} topic {} {state}.", link.topic),
        "Start it, and keep it running. If it is no longer needed, end it with `respool kafka unlink`.",
    );
    Some(finding.run(format!(
        "respool kafka {} {names} --brokers {}",
        link.direction,
        ShellWord(&link.brokers)
    )))
}

fn on_both_sides(stream: &str, link: &Link, group: &str) -> Finding {
    let finding = Finding::new(
        FindingKind::LiveOnBothSides,
        Severity::Critical,
        format!("It is live here and on topic {}, and so gets messages twice.", link.topic),
        "Stop its consumers in Kafka, and count what they have read as done. A running link pauses a one-way group here.",
    );
    let back = if link.direction == Direction::Export { " --back" } else { "" };
    let (stream, name, topic) = (ShellWord(stream), ShellWord(group), ShellWord(&link.topic));
    finding.run(format!("respool kafka move {stream} {name} --topic {topic}{back}")).of_group(group)
}
