//! Collects the warnings that one test's thread logs.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

pub(crate) struct Warnings {
    text: Arc<Mutex<String>>,
    _scope: DefaultGuard,
    /// With only one dispatcher, `tracing` lets whichever thread logs first speak for all.
    _second: Dispatch,
}

impl Warnings {
    pub(crate) fn collect() -> Self {
        let (text, _second) = (Arc::default(), Dispatch::new(NoSubscriber::new()));
        let _scope = tracing::subscriber::set_default(Collector(Arc::clone(&text)));
        Self { text, _scope, _second }
    }

    pub(crate) fn text(&self) -> String {
        self.text.lock().unwrap().clone()
    }
}

struct Collector(Arc<Mutex<String>>);

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = self.0.lock().unwrap();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            writeln!(text, "{field}={value:?}").unwrap();
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
