//! A reconcile as text.

use respool::{GroupReconciled, ReconcileReport};

use crate::output::{self, table};

pub(crate) fn render(report: &ReconcileReport) -> String {
    let known =
        |count: Option<u64>| count.map_or_else(|| "unknown".to_owned(), |count| count.to_string());
    let streams = report.streams.iter().map(|stream| {
        let last_copy = output::or_dash(stream.fork.copied_at);
        let fork = format!("id:{}", stream.fork.fork_id);
        [stream.stream.clone(), fork, last_copy, known(stream.stranded), known(stream.unrecovered)]
    });
    let group = |group: &GroupReconciled| {
        [
            group.stream.clone(),
            group.group.clone(),
            group.repeated.to_string(),
            group.missed.to_string(),
            output::bounds(group.uncertain),
            group.suppressed.to_string(),
        ]
    };
    format!(
        "Reconciling {}\n\n{}\n\n{}",
        report.database,
        table(["STREAM", "FORK", "LAST COPY", "STRANDED", "UNRECOVERED"], streams),
        table(
            ["STREAM", "GROUP", "REPEATED", "MISSED", "UNCERTAIN", "SUPPRESSED"],
            report.groups.iter().map(group)
        ),
    )
}
