//! Schedules as text.

use respool::{Missed, ScheduleStatus};

use crate::output::{Fields, label, or_dash, table};

fn next(status: &ScheduleStatus) -> String {
    status.next_at.map_or_else(|| "paused".to_owned(), |time| format!("{time:.0}"))
}

fn last(status: &ScheduleStatus) -> String {
    or_dash(status.last_at.map(|time| format!("{time:.0}")))
}

pub(crate) fn fields(status: &ScheduleStatus) -> Fields {
    let content = &status.content;
    let missed =
        |Missed { first, last, count, .. }: &Missed| format!("{count}, from {first} to {last}");
    Fields::default()
        .with("schedule", &status.name)
        .with("stream", &status.stream)
        .with("cron", format_args!("{} in {}", status.cron, status.zone))
        .with("next", next(status))
        .with("last", last(status))
        .with("catch up", label(status.catch_up))
        .with_each("missed", status.missed_spans.iter().map(missed))
        .with_each("key", &content.key)
        .with_each("subject", &content.subject)
        .with_each("version", content.version)
        .with_each("header", content.headers.iter().map(|(name, value)| format!("{name}: {value}")))
        .with("payload", String::from_utf8_lossy(&content.payload))
}

pub(crate) fn list(schedules: &[ScheduleStatus]) -> String {
    let row = |status: &ScheduleStatus| {
        [
            status.name.clone(),
            status.stream.clone(),
            status.cron.clone(),
            status.zone.clone(),
            next(status),
            last(status),
            status.missed.to_string(),
        ]
    };
    table(
        ["SCHEDULE", "STREAM", "CRON", "ZONE", "NEXT", "LAST", "MISSED"],
        schedules.iter().map(row),
    )
}
