//! What a member reports through the `metrics` crate.

use metrics::{Counter, Histogram, Label};

use crate::base::meters::Labels;
use crate::base::names::GroupName;

#[derive(Debug)]
pub(super) struct MemberMeters {
    pub(super) handled: Counter,
    pub(super) repeated: Counter,
    pub(super) failures: Counter,
    pub(super) dead: Counter,
    pub(super) claims: Counter,
    pub(super) leases_lost: Counter,
    pub(super) handler_duration: Histogram,
    pub(super) commit_duration: Histogram,
}

impl MemberMeters {
    pub(super) fn of(name: &GroupName) -> Self {
        let labels = [("stream", &name.stream), ("group", &name.group)];
        let of = Labels(labels.map(|(label, name)| Label::new(label, name.to_string())).into());
        Self {
            handled: of.counter("respool_handled_messages_total", "Successes committed."),
            repeated: of.counter("respool_repeated_messages_total", "Repeats committed."),
            failures: of.counter("respool_handler_failures_total", "Attempts that failed."),
            dead: of.counter("respool_dead_messages_total", "Messages that ended dead."),
            claims: of.counter("respool_claims_total", "Times that shares were claimed."),
            leases_lost: of
                .counter("respool_leases_lost_total", "Times that shares were taken away."),
            handler_duration: of
                .seconds("respool_handler_duration_seconds", "Time in a handler call."),
            commit_duration: of
                .seconds("respool_commit_duration_seconds", "Time until a commit ends."),
        }
    }
}
