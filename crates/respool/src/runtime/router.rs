//! Which of a client's databases each stream lives in.
//!
//! With two databases, each is asked about all its streams twice a second. A stream's route only
//! ever moves to a later term, so an old primary that comes back is never used again; it is fenced.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Pulse;
use crate::model::code::Code;
use crate::model::copies::{StreamCopy, StreamRole};
use crate::model::error::Result;
use crate::store::Store;

const SURVEY_EVERY: Duration = Duration::from_millis(500);

/// One database.
#[derive(Debug, Clone)]
pub(crate) struct Home {
    pub(crate) index: usize,
    pub(crate) store: Store,
    pub(crate) pulse: Pulse,
}

#[derive(Debug, Clone, PartialEq)]
struct Route {
    index: usize,
    uid: String,
    term: u32,
    /// The term's primary has been fenced, so its successor is in the other database.
    is_over: bool,
}

impl Route {
    fn told_by(copy: &StreamCopy, index: usize) -> Self {
        let index = if copy.role.leads() { index } else { 1 - index };
        Self {
            index,
            uid: copy.uid.clone(),
            term: copy.term,
            is_over: copy.role == StreamRole::Former,
        }
    }

    /// Of two that disagree within one term, the first URL wins.
    fn rank(&self) -> impl Ord + use<> {
        (self.term, self.is_over, std::cmp::Reverse(self.index))
    }
}

type Routes = watch::Sender<HashMap<String, Route>>;

/// Clones share everything, and the tasks end with the last of them.
#[derive(Debug, Clone)]
pub(crate) struct Router {
    /// One or two.
    homes: Arc<[Home]>,
    routes: Routes,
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
        let routes = Routes::default();
        let [first, second] = &*homes else {
            homes[0].store.check_schema().await?;
            return Ok(Self { homes, routes, _tasks: tasks.into() });
        };

        let meet = async |home: &Home| {
            home.store.check_schema().await?;
            survey(&homes, home.index, &routes).await
        };
        match tokio::join!(meet(first), meet(second)) {
            (Err(error), _) | (_, Err(error)) if !error.is_transient() => return Err(error),
            (Err(error), Err(_)) => return Err(error),
            _ => {}
        }
        for index in 0..homes.len() {
            let (homes, routes) = (Arc::clone(&homes), routes.clone());
            // A task for each, so that a database that hangs does not hide the other's promotion.
            tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    if let Err(error) = survey(&homes, index, &routes).await {
                        tracing::debug!(%error, "cannot ask a database for its streams");
                    }
                    sleep(SURVEY_EVERY).await;
                }
            })));
        }
        Ok(Self { homes, routes, _tasks: tasks.into() })
    }

    pub(crate) fn has_standby(&self) -> bool {
        self.homes.len() > 1
    }

    /// The database of the first URL.
    pub(crate) fn first(&self) -> &Home {
        &self.homes[0]
    }

    /// The database of the latest promotion of any stream.
    pub(crate) fn latest(&self) -> &Home {
        let routes = self.routes.borrow();
        &self.homes[routes.values().max_by_key(|route| route.rank()).map_or(0, |route| route.index)]
    }

    pub(crate) fn home(&self, stream: &str) -> &Home {
        if !self.has_standby() {
            return self.first();
        }
        let index = self.routes.borrow().get(stream).map(|route| route.index);
        index.map_or_else(|| self.latest(), |index| &self.homes[index])
    }

    /// Completes once `stream` no longer lives in `home`.
    pub(crate) async fn moved(&self, stream: &str, home: &Home) {
        let mut changes = self.routes.subscribe();
        while self.home(stream).index == home.index && changes.changed().await.is_ok() {}
    }
}

async fn survey(homes: &[Home], index: usize, routes: &Routes) -> Result<()> {
    let store = &homes[index].store;
    for copy in store.copies(None).await?.copies {
        let told = Route::told_by(&copy, index);
        let mut known = told.clone();
        routes.send_if_modified(|routes| match routes.get(&copy.stream) {
            Some(route) if *route == told || route.rank() > told.rank() => {
                known.clone_from(route);
                false
            }
            _ => {
                routes.insert(copy.stream.clone(), told);
                true
            }
        });
        if copy.role.leads()
            && known.term > copy.term
            && known.uid == copy.uid
            && known.index != index
        {
            let (stream, successor) = (copy.stream.as_str(), &homes[known.index].store);
            match store
                .step_aside((stream, &copy.uid), known.term, StreamRole::Former, successor)
                .await
            {
                Ok(()) => {
                    tracing::warn!(stream, database = store.label(), "fenced an outdated primary")
                }
                // That takes an operator. This client keeps away from it all the same.
                Err(error) if error.code() == Code::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}
