//! What a producer reports through the `metrics` crate.

use metrics::{Counter, Histogram, Label};

use crate::base::meters::Labels;

#[derive(Debug)]
pub(super) struct ProducerMeters {
    pub(super) produced: Counter,
    pub(super) duplicates: Counter,
    pub(super) failures: Counter,
    pub(super) duration: Histogram,
}

impl ProducerMeters {
    pub(super) fn of(stream: &str) -> Self {
        let of = Labels(vec![Label::new("stream", stream.to_owned())]);
        Self {
            produced: of.counter("respool_produced_messages_total", "Messages stored."),
            duplicates: of.counter("respool_duplicate_messages_total", "Repeats dropped."),
            failures: of.counter("respool_append_failures_total", "Appends that failed."),
            duration: of.seconds("respool_append_duration_seconds", "Time until an append ends."),
        }
    }
}
