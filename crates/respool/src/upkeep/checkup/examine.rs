//! Looking a client's databases over. It reads one snapshot of each in which streams live.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Checkup, Tolerance};
use crate::base::code::Code;
use crate::base::error::Result;
use crate::db::Store;
use crate::links::standby::router::Router;

/// A checkup about to begin. Clones share their connections, so one can be kept for many.
#[derive(Debug, Clone)]
#[must_use = "nothing is looked at until this is awaited"]
pub struct Examine {
    subject: Subject,
    tolerance: Tolerance,
}

#[derive(Debug, Clone)]
enum Subject {
    Client(Router),
    /// One or two databases that nobody has connected to yet.
    Stores(Vec<Store>),
}

impl Examine {
    pub(crate) fn of_client(router: Router) -> Self {
        Self { subject: Subject::Client(router), tolerance: Tolerance::default() }
    }

    pub(crate) fn of_stores(stores: Vec<Store>) -> Self {
        Self { subject: Subject::Stores(stores), tolerance: Tolerance::default() }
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
        let Self { subject, tolerance } = self;
        Box::pin(async move {
            match subject {
                Subject::Client(router) => examine_all(&router, tolerance).await,
                Subject::Stores(stores) => connect_and_examine(stores, tolerance).await,
            }
        })
    }
}

async fn connect_and_examine(stores: Vec<Store>, tolerance: Tolerance) -> Result<Checkup> {
    let mismatch = match Router::new(stores.clone(), false, Vec::new()).await {
        Ok(router) => return examine_all(&router, tolerance).await,
        Err(error) if error.code() == Code::SchemaMismatch => error,
        Err(error) => return Err(error),
    };
    for (index, store) in stores.iter().enumerate() {
        if store.check_schema().await.is_err_and(|error| error.code() == Code::SchemaMismatch) {
            let checkup = examine(store.clone(), tolerance).await?;
            return Ok(if index == 0 { checkup } else { checkup.of_standby_url() });
        }
    }
    Err(mismatch)
}

/// Each stream where it lives. A database that is down is a finding, if the other has streams.
async fn examine_all(router: &Router, tolerance: Tolerance) -> Result<Checkup> {
    let (mut parts, mut lost) = (Vec::new(), Vec::new());
    for (database, answer) in router.ask_each(|store| examine(store, tolerance)).await {
        match answer {
            Ok(mut part) => {
                part.retain_streams(|stream| router.lives_in(stream, database));
                parts.push(if database.index == 0 { part } else { part.of_standby_url() });
            }
            Err(error) => lost.push((database, error)),
        }
    }
    let Some(mut checkup) = parts.into_iter().reduce(Checkup::join) else {
        // Some database is always in use, so one has failed.
        return Err(lost.swap_remove(0).1);
    };
    for (database, error) in lost {
        checkup.note_down(&database.store.label(), &error, true);
    }
    for (database, error) in router.unused_and_down() {
        checkup.note_down(&database.store.label(), &error, false);
    }
    Ok(checkup)
}

async fn examine(store: Store, tolerance: Tolerance) -> Result<Checkup> {
    Ok(match store.schema_trouble().await? {
        Some(trouble) => Checkup::of_schema(store.label(), trouble),
        None => Checkup::of(store.label(), store.vitals().await?, tolerance),
    })
}
