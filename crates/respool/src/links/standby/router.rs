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
use crate::consume::poller::Pulse;
use crate::db::Store;

const SURVEY_EVERY: Duration = Duration::from_millis(500);
/// A database that takes longer counts as down until it answers.
const SILENT_AFTER: Duration = Duration::from_secs(10);

/// One database.
#[derive(Debug, Clone)]
pub(crate) struct Home {
    pub(crate) index: usize,
    pub(crate) store: Store,
    pub(crate) pulse: Pulse,
}

/// Clones share everything, and the tasks end with the last of them.
#[derive(Debug, Clone)]
pub(crate) struct Router {
    /// One or two.
    homes: Arc<[Home]>,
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
        let home = |(index, store): (usize, Store)| Home {
            index,
            pulse: Pulse::new(store.clone(), listen),
            store,
        };
        let homes: Arc<[Home]> = stores.into_iter().enumerate().map(home).collect();
        let router = Self { homes, routes: watch::Sender::default(), _tasks: Arc::default() };
        let [first, second] = &*router.homes else {
            router.first().store.check_schema().await?;
            return Ok(Self { _tasks: tasks.into(), ..router });
        };

        let meet = async |home: &Home| {
            if let Err(error) = home.store.check_schema().await {
                router.note_fault(home, error.clone());
                return Err(error);
            }
            router.survey(home).await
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
        for home in [first, second] {
            let (router, home) = (router.clone(), home.clone());
            // A task for each, so that a database that hangs does not hide the other's promotion.
            tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    match router.survey(&home).await {
                        Ok(found) => router.fence_outdated(&home, &found).await,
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
        self.homes.len() > 1
    }

    /// The database of the first URL.
    pub(crate) fn first(&self) -> &Home {
        &self.homes[0]
    }

    /// That of the second.
    pub(crate) fn second(&self) -> Option<&Home> {
        self.homes.get(1)
    }

    /// The databases in which streams live; at least one.
    pub(crate) fn in_use(&self) -> Vec<&Home> {
        let routes = self.routes.borrow();
        self.homes.iter().filter(|home| routes.is_in_use(home.index)).collect()
    }

    /// The databases that are down, and hold no stream as far as the other knows.
    pub(crate) fn unused_and_down(&self) -> Vec<(&Home, Error)> {
        let routes = self.routes.borrow();
        let unused = self.homes.iter().filter(|home| !routes.is_in_use(home.index));
        unused.filter_map(|home| Some((home, routes.fault(home.index)?.clone()))).collect()
    }

    pub(crate) fn home(&self, stream: &str) -> &Home {
        if !self.has_standby() {
            return self.first();
        }
        &self.homes[self.routes.borrow().index_of(stream)]
    }

    /// Whether `home` speaks for a stream that it has listed. It may be too new to have a route.
    pub(crate) fn lives_in(&self, stream: &str, home: &Home) -> bool {
        self.routes.borrow().known(stream).is_none_or(|index| index == home.index)
    }

    /// Completes once `stream` no longer lives in `home`.
    pub(crate) async fn moved(&self, stream: &str, home: &Home) {
        let mut changes = self.routes.subscribe();
        while self.home(stream).index == home.index && changes.changed().await.is_ok() {}
    }

    /// Asks each database [in use](Self::in_use). One that is silent does not keep the other waiting.
    pub(crate) async fn ask_each<T, F>(&self, ask: impl Fn(Store) -> F) -> Vec<(&Home, Result<T>)>
    where
        F: Future<Output = Result<T>>,
    {
        let homes = self.in_use();
        let is_alone = homes.len() == 1;
        let answers = homes.into_iter().map(|home| {
            let answer = ask(home.store.clone());
            async move {
                tokio::select! {
                    answer = answer => (home, answer),
                    fault = self.down(home), if !is_alone => (home, Err(fault)),
                }
            }
        });
        join_all(Vec::from_iter(answers)).await
    }

    /// Where to register `stream`. To create it, both databases must say that they do not have it.
    pub(crate) async fn place(&self, stream: &str) -> Result<&Home> {
        let [first, second] = &*self.homes else { return Ok(self.first()) };
        let known = self.routes.borrow().known(stream);
        if let Some(home) = known.map(|index| &self.homes[index])
            && home.store.find_stream(stream).await.is_ok()
        {
            return Ok(home);
        }

        let found = <[_; 2]>::from(tokio::join!(self.survey(first), self.survey(second)));
        let home = self.home(stream);
        let (here, there) = (&found[home.index], &found[1 - home.index]);
        if here.as_ref().is_ok_and(|here| here.copy(stream).is_some()) {
            return Ok(home);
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
        let other = &self.homes[1 - home.index].store;
        if there.copy(stream).is_some() {
            let (here, there) = (home.store.label(), other.label());
            return Err(Error::new(
                Code::CopiesConflict,
                format!("stream \"{stream}\" is not in {here}, but {there} has a copy of it"),
                "Check both URLs. Then promote that copy with `respool failover`, or delete it.",
            ));
        }
        if there.departure(stream).is_some_and(|went| went.moved_to != home.store.label()) {
            // For the error that names the third database to which it went.
            other.find_stream(stream).await?;
        }
        Ok(home)
    }

    /// Completes, with the reason, once `home` counts as down.
    async fn down(&self, home: &Home) -> Error {
        let mut changes = self.routes.subscribe();
        loop {
            if let Some(fault) = changes.borrow_and_update().fault(home.index) {
                return fault.clone();
            }
            // It cannot fail, as `self` holds the sender.
            changes.changed().await.ok();
        }
    }

    fn note_fault(&self, home: &Home, fault: Error) {
        self.routes.send_if_modified(|routes| routes.note_fault(home.index, fault));
    }

    async fn survey(&self, home: &Home) -> Result<Copies> {
        let mut asking = pin!(home.store.copies(None));
        let answer = match timeout(SILENT_AFTER, &mut asking).await {
            Ok(answer) => answer,
            Err(_) => {
                let cause = format!("{} does not answer", home.store.label());
                self.note_fault(home, Error::new(Code::Unavailable, cause, "Try again."));
                asking.await
            }
        };
        let found = answer.inspect_err(|error| self.note_fault(home, error.clone()))?;
        self.routes.send_if_modified(|routes| routes.learn(home.index, &found));
        Ok(found)
    }

    async fn fence_outdated(&self, home: &Home, found: &Copies) {
        let successor = &self.homes[1 - home.index].store;
        for copy in found.copies.iter().filter(|copy| copy.role.leads()) {
            let term = self.routes.borrow().term_elsewhere(home.index, &copy.stream, &copy.uid);
            let Some((term, forks)) = term.filter(|(term, _)| *term > copy.term) else { continue };
            // That takes an operator. This client keeps away from it all the same.
            if let Err(error) = home.store.fence(copy, (term, &forks), successor).await {
                tracing::debug!(%error, "cannot fence an outdated primary");
            }
        }
    }
}
