//! A failover as text.

use std::time::Duration;

use respool::{FailoverReport, GroupLanding, Impact, Printable, ShareImpact, StreamFailover};

use super::policy;
use crate::output::{self, duration, label, or_dash, table};

pub(crate) fn render(report: &FailoverReport) -> String {
    let lead = if report.applied { "Done" } else { "Plan" };
    let mut text = format!(
        "{lead}: {} failover to {}\n\n{}",
        label(report.kind),
        report.database,
        table(["STREAM", "FROM", "FORK", "STALE", "OWNER"], report.streams.iter().map(stream_row)),
    );
    if !report.groups.is_empty() {
        let header = [
            "STREAM",
            "GROUP",
            "POLICY",
            "OWNER",
            "LANDS AT",
            "REPEAT",
            "UNCERTAIN",
            "SKIP",
            "EFFECTS OFF",
        ];
        text = format!("{text}\n\n{}", table(header, report.groups.iter().map(landing)));
    }

    let notes = notes(report);
    if notes.is_empty() { text } else { format!("{text}\n\n{}", notes.join("\n")) }
}

pub(crate) fn notes(report: &FailoverReport) -> Vec<String> {
    let of_streams =
        report.streams.iter().flat_map(|s| s.notes.iter().map(|note| (s.stream.clone(), note)));
    let of_groups = report.groups.iter().flat_map(|GroupLanding { plan, .. }| {
        plan.notes.iter().map(|note| (format!("{} {}", plan.stream, plan.group), note))
    });
    let unmirrored = (!report.unmirrored.is_empty())
        .then(|| format!("Not mirrored, and so left behind: {}", report.unmirrored.join(", ")));
    (of_streams.chain(of_groups))
        .map(|(subject, note)| format!("Note on {subject}: {}", Printable(note)))
        .chain(unmirrored)
        .collect()
}

pub(crate) fn stream_row(
    StreamFailover { stream, policy, fork, .. }: &StreamFailover,
) -> [String; 5] {
    [
        stream.clone(),
        or_dash(fork.primary.as_ref()),
        format!("id:{}", fork.fork_id),
        duration(Duration::from_millis(fork.staleness.as_millis() as u64 / 100 * 100)),
        or_dash(policy.as_ref().map(|policy| &policy.owner)),
    ]
}

/// Where a group's shares land. One with nothing to read may have an old position, which says
/// nothing of the group.
pub(crate) fn place(impact: &Impact) -> String {
    let has_work = |share: &&ShareImpact| {
        share.repeat + share.recovered > 0 || share.unread > share.skip + share.cancelled
    };
    let places = impact.shares.iter().filter(has_work).map(|share| share.to);
    match places.clone().min().zip(places.max()) {
        Some((lowest, highest)) if lowest < highest => format!("id:{lowest} to id:{highest}"),
        Some((id, _)) => format!("id:{id}"),
        None => "the head".to_owned(),
    }
}

fn landing(GroupLanding { plan, policy, .. }: &GroupLanding) -> [String; 9] {
    let impact = &plan.impact;
    [
        plan.stream.clone(),
        plan.group.clone(),
        or_dash(policy.as_ref().map(policy::describe)),
        or_dash(policy.as_ref().map(|policy| &policy.owner)),
        place(impact),
        impact.repeat.to_string(),
        or_dash(impact.uncertain.map(output::bounds)),
        impact.skip.to_string(),
        impact.effects_off.to_string(),
    ]
}
