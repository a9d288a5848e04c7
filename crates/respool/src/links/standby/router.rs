//! Which of a client's databases each stream lives in.
//!
//! With two databases, each is asked about all its streams twice a second, and an outdated primary
//! is fenced.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::calls::failover::Copies;
use super::routes::Routes;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::consume::poller::Poller;
use crate::db::Store;
use crate::log::calls::FindStream;

const SURVEY_EVERY: Duration = Duration::from_millis(500);
/// A database that takes longer counts as down until it answers.
const SILENT_AFTER: Duration = Duration::from_secs(10);

/// One database.
#[derive(Debug, Clone)]
pub(crate) struct Database {
    pub(crate) index: usize,
    pub(crate) store: Store,
    pub(crate) poller: Poller,
}

/// Clones share everything, and the tasks end with the last of them.
#[derive(Debug, Clone)]
pub(crate) struct Router {
    /// One or two.
    databases: Arc<[Database]>,
    routes: watch::Sender<Routes>,
    _tasks: Arc<[AbortOnDropHandle<()>]>,
}

impl Router {
    /// Fails unless some database answers. `tasks` are kept running for as long as the router.
    pub(crate) async fn new(
        stores: Vec<Store>,
        listen: bool,
        mut tasks: Vec<AbortOnDropHandle<()>>,
    ) -> Result<Self> {
        let database = |(index, store): (usize, Store)| Database {
            index,
            poller: Poller::new(store.clone(), listen),
            store,
        };
        let databases: Arc<[Database]> = stores.into_iter().enumerate().map(database).collect();
        let router = Self { databases, routes: watch::Sender::default(), _tasks: Arc::default() };
        let [first, second] = &*router.databases else {
            router.first().store.check_schema().await?;
            return Ok(Self { _tasks: tasks.into(), ..router });
        };

        let meet = async |database: &Database| {
            if let Err(error) = database.store.check_schema().await {
                router.note_fault(database, error.clone());
                return Err(error);
            }
            router.survey(database).await
        };
        match tokio::join!(meet(first), meet(second)) {
            (Err(error), _) | (_, Err(error)) if !error.is_transient() => return Err(error),
            (Err(error), Err(_)) => return Err(error),
            // Now, since a command may end before the tasks below have had a turn.
            (Ok(in_first), Ok(in_second)) => {
                router.fence_outdated(first, &in_first).await;
                router.fence_outdated(second, &in_second).await;
            }
            _ => {}
        }
        for database in [first, second] {
            let (router, database) = (router.clone(), database.clone());
            // A task for each, so that a database that hangs does not hide the other's promotion.
            tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    match router.survey(&database).await {
                        Ok(found) => router.fence_outdated(&database, &found).await,
                        Err(error) => {
                            tracing::debug!(%error, "cannot ask a database for its streams")
                        }
                    }
                    sleep(SURVEY_EVERY).await;
                }
            })));
        }
        Ok(Self { _tasks: tasks.into(), ..router })
    }

    pub(crate) fn has_standby(&self) -> bool {
        self.databases.len() > 1
    }

    /// The database of the first URL.
    pub(crate) fn first(&self) -> &Database {
        &self.databases[0]
    }

    /// That of the second.
    pub(crate) fn second(&self) -> Option<&Database> {
        self.databases.get(1)
    }

    /// The databases in which streams live; at least one.
    pub(crate) fn in_use(&self) -> Vec<&Database> {
        let routes = self.routes.borrow();
        self.databases.iter().filter(|database| routes.is_in_use(database.index)).collect()
    }

    /// The databases that are down, and hold no stream as far as the other knows.
    pub(crate) fn unused_and_down(&self) -> Vec<(&Database, Error)> {
        let routes = self.routes.borrow();
        let unused = self.databases.iter().filter(|database| !routes.is_in_use(database.index));
        unused
            .filter_map(|database| Some((database, routes.fault(database.index)?.clone())))
            .collect()
    }

    pub(crate) fn database_of(&self, stream: &str) -> &Database {
        if !self.has_standby() {
            return self.first();
        }
        &self.databases[self.routes.borrow().index_of(stream)]
    }

    /// Whether `database` speaks for a stream that it has listed. It may be too new to have a route.
    pub(crate) fn lives_in(&self, stream: &str, database: &Database) -> bool {
        self.routes.borrow().known(stream).is_none_or(|index| index == database.index)
    }

    /// Completes once `stream` no longer lives in `database`.
    pub(crate) async fn moved(&self, stream: &str, database: &Database) {
        let mut changes = self.routes.subscribe();
        while self.database_of(stream).index == database.index && changes.changed().await.is_ok() {}
    }

    /// Asks each database [in use](Self::in_use). One that is silent does not keep the other waiting.
    pub(crate) async fn ask_each<T, F>(
        &self,
        ask: impl Fn(Store) -> F,
    ) -> Vec<(&Database, Result<T>)>
    where
        F: Future<Output = Result<T>>,
    {
        let databases = self.in_use();
        let is_alone = databases.len() == 1;
        let answers = databases.into_iter().map(|database| {
            let answer = ask(database.store.clone());
            async move {
                tokio::select! {
                    answer = answer => (database, answer),
                    fault = self.down(database), if !is_alone => (database, Err(fault)),
                }
            }
        });
        join_all(Vec::from_iter(answers)).await
    }

    /// The databases in which streams live, for people.
    pub(crate) fn label(&self) -> String {
        let labels: Vec<_> = self.in_use().iter().map(|database| database.store.label()).collect();
        labels.join(" and ")
    }

    /// The one database in which all of `streams` live, so that one transaction can change them.
    pub(crate) fn database_of_all<'a>(
        &self,
        mut streams: impl Iterator<Item = &'a str>,
    ) -> Result<&Database> {
        let Some(first) = streams.next() else { return Ok(self.first()) };
        let database = self.database_of(first);
        match streams.find(|other| self.database_of(other).index != database.index) {
            None => Ok(database),
            Some(other) => Err(Error::new(
                Code::InvalidSetting,
                format!(
                    "streams \"{first}\" and \"{other}\" live in different databases, which no transaction spans"
                ),
                "Change the streams of each database by themselves.",
            )),
        }
    }

    /// Where to register `stream`. To create it, both databases must say that they do not have it.
    pub(crate) async fn database_for_new(&self, stream: &str) -> Result<&Database> {
        let [first, second] = &*self.databases else { return Ok(self.first()) };
        let known = self.routes.borrow().known(stream);
        if let Some(database) = known.map(|index| &self.databases[index])
            && database.store.call(FindStream { stream }).await.is_ok()
        {
            return Ok(database);
        }

        let found = <[_; 2]>::from(tokio::join!(self.survey(first), self.survey(second)));
        let database = self.database_of(stream);
        let (here, there) = (&found[database.index], &found[1 - database.index]);
        if here.as_ref().is_ok_and(|here| here.copy(stream).is_some()) {
            return Ok(database);
        }
        let unknowable = |error: &Error| {
            if !error.is_transient() {
                return error.clone();
            }
            Error::new(
                Code::Unavailable,
                format!(
                    "stream \"{stream}\" may live in a database that is down: {}",
                    error.cause()
                ),
                "Try again once it is back. If it is lost for good, connect without its URL.",
            )
        };
        here.as_ref().map_err(unknowable)?;
        let there = there.as_ref().map_err(unknowable)?;
        let other = &self.databases[1 - database.index].store;
        if there.copy(stream).is_some() {
            let (here, there) = (database.store.label(), other.label());
            return Err(Error::new(
                Code::CopiesConflict,
                format!("stream \"{stream}\" is not in {here}, but {there} has a copy of it"),
                "Check both URLs. Then fail over to that copy, or delete it.",
            ));
        }
        if there.departure(stream).is_some_and(|went| went.moved_to != database.store.label()) {
            // For the error that names the third database to which it went.
            other.call(FindStream { stream }).await?;
        }
        Ok(database)
    }

    /// Completes, with the reason, once `database` counts as down.
    async fn down(&self, database: &Database) -> Error {
        let mut changes = self.routes.subscribe();
        loop {
            if let Some(fault) = changes.borrow_and_update().fault(database.index) {
                return fault.clone();
            }
            // It cannot fail, as `self` holds the sender.
            changes.changed().await.ok();
        }
    }

    fn note_fault(&self, database: &Database, fault: Error) {
        self.routes.send_if_modified(|routes| routes.note_fault(database.index, fault));
    }

    async fn survey(&self, database: &Database) -> Result<Copies> {
        let mut asking = pin!(database.store.copies(None));
        let answer = match timeout(SILENT_AFTER, &mut asking).await {
            Ok(answer) => answer,
            Err(_) => {
                let cause = format!("{} does not answer", database.store.label());
                self.note_fault(database, Error::new(Code::Unavailable, cause, "Try again."));
                asking.await
            }
        };
        let found = answer.inspect_err(|error| self.note_fault(database, error.clone()))?;
        self.routes.send_if_modified(|routes| routes.learn(database.index, &found));
        Ok(found)
    }

    async fn fence_outdated(&self, database: &Database, found: &Copies) {
        let successor = &self.databases[1 - database.index].store;
        for copy in found.copies.iter().filter(|copy| copy.role.leads()) {
            let term = self.routes.borrow().term_elsewhere(database.index, &copy.stream, &copy.uid);
            let Some((term, forks)) = term.filter(|(term, _)| *term > copy.term) else { continue };
            // That takes an operator. This client keeps away from it all the same.
            if let Err(error) = database.store.fence(copy, (term, &forks), successor).await {
                tracing::debug!(%error, "cannot fence an outdated primary");
            }
        }
    }
}
