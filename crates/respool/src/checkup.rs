//! Looking a database over. It reads one snapshot, and changes nothing.

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::model::checkup::{Checkup, Tolerance};
use crate::model::error::Result;
use crate::store::Store;

/// A checkup about to begin. Clones share their connections, so one can be kept for many.
#[derive(Debug, Clone)]
#[must_use = "nothing is looked at until this is awaited"]
pub struct Examine {
    store: Store,
    tolerance: Tolerance,
}

impl Examine {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, tolerance: Tolerance::default() }
    }

    /// How long a group, a mirror, an inbox or the upkeep may stand still. Default: 5 minutes.
    pub fn stalled_after(mut self, time: Duration) -> Self {
        self.tolerance.stalled_after = time;
        self
    }

    /// How long a pause or a cut-over may last, and a loss counts as news. Default: 1 day.
    pub fn forgotten_after(mut self, time: Duration) -> Self {
        self.tolerance.forgotten_after = time;
        self
    }
}

impl IntoFuture for Examine {
    type Output = Result<Checkup>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { store, tolerance } = self;
        Box::pin(async move {
            Ok(match store.schema_trouble().await? {
                Some(trouble) => Checkup::of_schema(store.label(), trouble),
                None => Checkup::of(store.label(), store.vitals().await?, tolerance),
            })
        })
    }
}
