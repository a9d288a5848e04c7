//! What producers and members report through the `metrics` crate.
//!
//! Handles are registered once, and touched once for each commit or failure, never for each
//! message. With no recorder installed they do nothing.

use metrics::{Counter, Histogram, Label, Unit};

use super::names::GroupName;

#[derive(Debug)]
pub(crate) struct ProducerMeters {
    pub(crate) produced: Counter,
    pub(crate) duplicates: Counter,
    pub(crate) failures: Counter,
    pub(crate) duration: Histogram,
}

impl ProducerMeters {
    pub(crate) fn of(stream: &str) -> Self {
        let of = Subject(vec![Label::new("stream", stream.to_owned())]);
        Self {
            produced: of.counter("respool_produced_messages_total", "Messages stored."),
            duplicates: of.counter("respool_duplicate_messages_total", "Repeats dropped."),
            failures: of.counter("respool_append_failures_total", "Appends that failed."),
            duration: of.seconds("respool_append_duration_seconds", "Time until an append ends."),
        }
    }
}

#[derive(Debug)]
pub(crate) struct MemberMeters {
    pub(crate) handled: Counter,
    pub(crate) repeated: Counter,
    pub(crate) failures: Counter,
    pub(crate) dead: Counter,
    pub(crate) claims: Counter,
    pub(crate) leases_lost: Counter,
    pub(crate) handler_duration: Histogram,
    pub(crate) commit_duration: Histogram,
}

impl MemberMeters {
    pub(crate) fn of(name: &GroupName) -> Self {
        let labels = [("stream", &name.stream), ("group", &name.group)];
        let of = Subject(labels.map(|(label, name)| Label::new(label, name.to_string())).into());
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

struct Subject(Vec<Label>);

impl Subject {
    fn counter(&self, name: &'static str, help: &'static str) -> Counter {
        metrics::describe_counter!(name, help);
        metrics::counter!(name, self.0.clone())
    }

    fn seconds(&self, name: &'static str, help: &'static str) -> Histogram {
        metrics::describe_histogram!(name, Unit::Seconds, help);
        metrics::histogram!(name, self.0.clone())
    }
}
