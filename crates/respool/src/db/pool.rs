//! Pooled connections.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Endpoint;
use super::prepared::Prepared;
use super::{Parameters, errors};
use crate::base::error::{Error, Result};

/// How long a read that nobody awaits may go on. Most end by themselves, and a cancel request costs
/// a connection.
const GRACE: Duration = Duration::from_secs(1);

/// Decides what becomes of a statement whose caller has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It is cancelled, or it would keep a backend for as long as it waits for a lock.
    Reads,
    /// It runs to its end. A cancelled commit would not wait for a synchronous standby.
    Writes,
}

macro_rules! access {
    (reads) => {
        $crate::db::pool::Access::Reads
    };
    () => {
        $crate::db::pool::Access::Writes
    };
}
pub(crate) use access;

/// A failed statement.
#[derive(Debug)]
pub(crate) struct QueryError {
    pub(crate) error: Error,
    /// The server may have committed before the failure, or may yet.
    pub(crate) may_have_committed: bool,
}

impl From<Error> for QueryError {
    fn from(error: Error) -> Self {
        Self { error, may_have_committed: false }
    }
}

impl From<QueryError> for Error {
    fn from(failure: QueryError) -> Self {
        failure.error
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Pool(managed::Pool<Dialer>);

impl Pool {
    pub(crate) fn new(endpoint: Arc<Endpoint>, size: usize) -> Result<Self> {
        let dialer = Dialer { endpoint, generation: AtomicU64::new(0) };
        // The session that was used last has its plans and its pages at hand.
        let pool =
            managed::Pool::builder(dialer).max_size(size).queue_mode(QueueMode::Lifo).build();
        pool.map(Self).map_err(|error| errors::lost_connection(&error))
    }

    /// Gives up every connection so far, those in use too: their server was demoted, and new ones
    /// may find its successor.
    pub(crate) fn start_afresh(&self) {
        self.0.manager().generation.fetch_add(1, Ordering::Relaxed);
        self.0.retain(|_, _| false);
    }

    async fn get(&self) -> Result<managed::Object<Dialer>> {
        self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => errors::lost_connection(&other),
        })
    }

    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
        access: Access,
    ) -> Result<Vec<Row>, QueryError> {
        let mut connection = self.get().await?;
        connection.reusable = false;
        let mut cancel =
            CancelOnDrop((access == Access::Reads).then(|| {
                (Arc::clone(&connection.session), Arc::clone(&self.0.manager().endpoint))
            }));
        let Connection { session, prepared, .. } = &mut *connection;
        let answer = prepared.query(&session.client, sql, parameters).await;
        cancel.0 = None;
        if connection.has_left_standby_behind() {
            connection.reusable = answer.is_ok();
            return Err(QueryError { error: errors::unreplicated(), may_have_committed: true });
        }
        let error = match answer {
            Ok(rows) => {
                connection.reusable = true;
                return Ok(rows);
            }
            Err(error) => error,
        };

        let sent =
            error.as_db_error().filter(|sent| sent.parsed_severity() == Some(Severity::Error));
        let state = sent.map(|sent| sent.code());
        if state == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
            self.start_afresh();
        } else {
            connection.reusable = state.is_some();
        }
        // A procedure goes on after its COMMIT, and these errors can strike anywhere.
        let anywhere = [
            SqlState::QUERY_CANCELED,
            SqlState::LOCK_NOT_AVAILABLE,
            SqlState::OUT_OF_MEMORY,
            SqlState::PROGRAM_LIMIT_EXCEEDED,
        ];
        let may_have_committed = state.is_none_or(|state| anywhere.contains(state));
        Err(QueryError { error: errors::driver(error), may_have_committed })
    }

    /// Runs several statements as one message.
    pub(crate) async fn run_script(&self, script: &str) -> Result<()> {
        let mut connection = self.get().await?;
        connection.reusable = false;
        let done = connection.session.client.batch_execute(script).await;
        done.map_err(errors::driver)?;
        connection.reusable = true;
        if connection.has_left_standby_behind() {
            return Err(errors::unreplicated());
        }
        Ok(())
    }
}

/// The session of a read that has not been answered.
struct CancelOnDrop(Option<(Arc<Session>, Arc<Endpoint>)>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let (Some((session, endpoint)), Ok(runtime)) = (self.0.take(), Handle::try_current())
        else {
            return;
        };
        // The session stays open meanwhile, since a pooler finds the backend by it.
        runtime.spawn(async move {
            let has_ended = async || timeout(GRACE, session.client.batch_execute("")).await.is_ok();
            if !has_ended().await {
                endpoint.cancel(session.client.cancel_token()).await;
                has_ended().await;
            }
        });
    }
}

#[derive(Debug)]
struct Dialer {
    endpoint: Arc<Endpoint>,
    /// Only connections of this generation are reused.
    generation: AtomicU64,
}

#[derive(Debug)]
struct Session {
    client: Client,
    _io: AbortOnDropHandle<()>,
}

#[derive(Debug)]
struct Connection {
    session: Arc<Session>,
    prepared: Prepared,
    /// False while a statement runs, so that a cancelled one never delays the next caller's.
    reusable: bool,
    generation: u64,
    /// Set by the session's task, which reads a statement's warnings before it passes the answer on.
    is_unreplicated: Arc<AtomicBool>,
}

impl Connection {
    /// Whether the last statement committed without waiting for a synchronous standby. That counts
    /// as a lost answer, and whatever asks after one waits for the standby again.
    fn has_left_standby_behind(&self) -> bool {
        self.is_unreplicated.swap(false, Ordering::AcqRel)
    }
}

impl managed::Manager for Dialer {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let (endpoint, generation) = (&self.endpoint, self.generation.load(Ordering::Relaxed));
        let (client, mut io) =
            endpoint.connect().await.map_err(|error| errors::connect(error, &endpoint.label()))?;
        let is_unreplicated = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&is_unreplicated);
        let io = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| io.poll_message(context)).await {
                match message {
                    AsyncMessage::Notice(notice) if errors::cancels_replication(&notice) => {
                        flag.store(true, Ordering::Release);
                    }
                    AsyncMessage::Notice(notice) => {
                        tracing::debug!(notice = notice.message(), "PostgreSQL sent a notice");
                    }
                    _ => {}
                }
            }
        }));
        let session = Arc::new(Session { client, _io: io });
        let prepared = Prepared::default();
        Ok(Connection { session, prepared, reusable: true, generation, is_unreplicated })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        let is_current = connection.generation == self.generation.load(Ordering::Relaxed);
        if is_current && connection.reusable && !connection.session.client.is_closed() {
            return Ok(());
        }
        Err(RecycleError::message("outdated, closed, or left in the middle of a statement"))
    }
}
