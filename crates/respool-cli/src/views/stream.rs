//! Streams as text.

use respool::{MirrorStatus, StreamConfig, StreamKind, StreamStatus, VersionStatus};

use crate::output::{Fields, bytes, duration, label, or_dash};

pub(crate) fn fields(status: &StreamStatus) -> Fields {
    let config = &status.config;
    let hold = status.held_back_by.as_ref().map(|hold| match (&hold.group, hold.undo_until) {
        (Some(group), Some(time)) => {
            format!("an undo for group {group}, at id {}, until {time:.0}", hold.id)
        }
        (Some(group), None) => format!("group {group}, which has not read id {}", hold.id),
        (None, _) if hold.reason.is_some() => {
            format!("{}, from id {}", or_dash(hold.reason.as_ref()), hold.id)
        }
        (None, _) if hold.topic.is_some() => {
            format!(
                "the export to topic {}, which has not copied id {}",
                or_dash(hold.topic.as_ref()),
                hold.id
            )
        }
        (None, _) => format!(
            "the mirror to {}, which has not copied id {}",
            or_dash(hold.mirror.as_ref()),
            hold.id
        ),
    });
    let mirror = |end: &MirrorStatus| {
        let seen = or_dash(end.last_seen.map(|time| format!("{time:.0}")));
        format!("{}, {} messages behind, last seen {seen}", end.database, end.lag)
    };
    Fields::default()
        .with("stream", &status.stream)
        .with("kind", label(config.kind))
        .with("role", format_args!("{}, term {}", label(status.role), status.term))
        .with_each("moved to", &status.moved_to)
        .with_each("cut-over with", &status.twin)
        .with_each("replaced by", &status.replaced_by)
        .with_each("mirrored to", status.mirrors.iter().map(mirror))
        .with_each("mirrored from", status.mirrored_from.iter().map(mirror))
        .with_each("kafka", status.kafka.iter().map(super::kafka::summary))
        .with_each("stranded here", Some(status.stranded).filter(|&count| count > 0))
        .with("shares", config.shares)
        .with("messages", status.messages)
        .with_each("left jobs", Some(status.left_jobs).filter(|&count| count > 0))
        .with_each("delayed", Some(status.delayed).filter(|&count| count > 0))
        .with("earliest", format_args!("id:{}  {}", status.earliest, or_dash(status.first_time)))
        .with("head", format_args!("id:{}  {}", status.head, or_dash(status.last_time)))
        .with("on disk", bytes(status.disk_bytes))
        .with("retention", retention(config))
        .with_each("compaction", config.compact.then_some("keeps each key's latest"))
        .with_each("held back by", hold)
        .with(
            "duplicates",
            format_args!("{} (window {})", status.duplicates, duration(config.idempotency_window)),
        )
        .with("undo window", duration(config.undo_window))
        .with("message limit", bytes(config.max_message_bytes as u64))
}

/// `fields`, and then who has yet to handle each payload version, unless all is version 1.
pub(crate) fn versions(fields: Fields, versions: &[VersionStatus]) -> Fields {
    let line = |status: &VersionStatus| {
        let VersionStatus { version, messages, delayed, unhandled, .. } = status;
        let owed: Vec<_> =
            unhandled.iter().map(|(group, count)| format!("{group} {count}")).collect();
        let owed = if owed.is_empty() { "none".to_owned() } else { owed.join(", ") };
        format!("{version}: {messages} retained, {delayed} delayed; yet to handle: {owed}")
    };
    let is_versioned = versions.iter().any(|status| status.version > 1);
    fields.with_each("version", versions.iter().filter(|_| is_versioned).map(line))
}

pub(crate) fn retention(config: &StreamConfig) -> String {
    let limits: Vec<_> = config
        .retention
        .map(duration)
        .into_iter()
        .chain(config.retention_bytes.map(bytes))
        .collect();
    match config.kind {
        _ if !limits.is_empty() && config.allow_drop_past_committed => {
            limits.join(" or ") + ", read or not"
        }
        StreamKind::Queue => "until finished".to_owned(),
        _ if limits.is_empty() => "forever".to_owned(),
        _ => limits.join(" or "),
    }
}
