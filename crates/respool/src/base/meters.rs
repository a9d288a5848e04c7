//! Registering counters and histograms with the `metrics` crate.
//!
//! Handles are registered once, and touched once for each commit or failure, never for each
//! message. With no recorder installed they do nothing.

use metrics::{Counter, Histogram, Label, Unit};

pub(crate) struct Labels(pub(crate) Vec<Label>);

impl Labels {
    pub(crate) fn counter(&self, name: &'static str, help: &'static str) -> Counter {
        metrics::describe_counter!(name, help);
        metrics::counter!(name, self.0.clone())
    }

    pub(crate) fn seconds(&self, name: &'static str, help: &'static str) -> Histogram {
        metrics::describe_histogram!(name, Unit::Seconds, help);
        metrics::histogram!(name, self.0.clone())
    }
}
