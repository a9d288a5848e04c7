//! A reconcile as text.

use respool::{GroupReconciled, ReconcileReport, StreamReconciled};

use crate::output::{self, table};

const UNKNOWN: &str = "unknown";

pub(crate) fn render(report: &ReconcileReport) -> String {
    let streams = ["STREAM", "TERM", "FORK", "LAST COPY", "STRANDED", "UNRECOVERED"];
    let groups =
        ["STREAM", "TERM", "GROUP", "REPEATED", "MISSED", "UNCERTAIN", "SUPPRESSED", "HELD"];
    let notes: String = report.streams.iter().flat_map(notes).collect();
    format!(
        "Reconciling {}\n\n{}\n\n{}{notes}",
        report.database,
        table(streams, report.streams.iter().map(stream_row)),
        table(groups, report.groups.iter().map(group_row)),
    )
}

fn notes(StreamReconciled { stream, expired, delayed, .. }: &StreamReconciled) -> Vec<String> {
    let counts = [
        (*expired, "more messages were stranded, and have expired there"),
        (*delayed, "delayed messages were stranded too"),
    ];
    let counts = counts.into_iter().filter(|&(count, _)| count > 0);
    counts.map(|(count, what)| format!("\nNote on {stream}: {count} {what}.")).collect()
}

fn stream_row(stream: &StreamReconciled) -> [String; 6] {
    let known = |count: Option<u64>| count.map_or(UNKNOWN.to_owned(), |count| count.to_string());
    [
        stream.stream.clone(),
        stream.fork.term.to_string(),
        format!("id:{}", stream.fork.fork_id),
        output::or_dash(stream.fork.copied_at),
        known(stream.stranded),
        known(stream.unrecovered),
    ]
}

fn group_row(group: &GroupReconciled) -> [String; 8] {
    let at_least = |count: u64| match count {
        _ if group.is_complete => count.to_string(),
        0 => UNKNOWN.to_owned(),
        _ => format!("{count} or more"),
    };
    [
        group.stream.clone(),
        group.term.to_string(),
        group.group.clone(),
        at_least(group.repeated),
        at_least(group.missed),
        if group.is_complete { output::bounds(group.uncertain) } else { UNKNOWN.to_owned() },
        group.suppressed.to_string(),
        group.held.to_string(),
    ]
}
