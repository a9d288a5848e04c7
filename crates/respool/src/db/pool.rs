//! Pooled connections.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Endpoint;
use super::{Parameters, errors};
use crate::base::error::{Error, Result};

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
    ) -> Result<Vec<Row>, QueryError> {
        let mut connection = self.get().await?;
        connection.reusable = false;
        let mut missed = None;
        let error = loop {
            let answer = connection.client.query_typed(sql, parameters).await;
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
            let Some(sent) = error.as_db_error() else { break error };
            if !errors::misses_segment(sent.code().code(), sent.message()) {
                break error;
            }
            // A new snapshot cannot name a segment that retention has dropped.
            if missed.replace(sent.clone()).as_ref() == Some(sent) {
                return Err(Error::damaged(format!("a segment is lost: {}", sent.message())).into());
            }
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
        Err(QueryError { error: errors::driver(&error), may_have_committed })
    }

    /// Runs several statements as one message.
    pub(crate) async fn run_script(&self, script: &str) -> Result<()> {
        let mut connection = self.get().await?;
        connection.reusable = false;
        connection.client.batch_execute(script).await.map_err(|error| errors::driver(&error))?;
        connection.reusable = true;
        if connection.has_left_standby_behind() {
            return Err(errors::unreplicated());
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Dialer {
    endpoint: Arc<Endpoint>,
    /// Only connections of this generation are reused.
    generation: AtomicU64,
}

#[derive(Debug)]
struct Connection {
    client: Client,
    /// False while a statement runs, so that a cancelled one never delays the next caller's.
    reusable: bool,
    generation: u64,
    /// Set by `_io`, which reads a statement's warnings before it passes the answer on.
    is_unreplicated: Arc<AtomicBool>,
    _io: AbortOnDropHandle<()>,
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
        Ok(Connection { client, reusable: true, generation, is_unreplicated, _io: io })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        let is_current = connection.generation == self.generation.load(Ordering::Relaxed);
        if is_current && connection.reusable && !connection.client.is_closed() {
            return Ok(());
        }
        Err(RecycleError::message("outdated, closed, or left in the middle of a statement"))
    }
}
