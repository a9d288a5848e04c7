//! Pooled connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Endpoint;
use super::{Parameters, errors};
use crate::model::error::{Error, Result};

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
pub(super) struct Pool(managed::Pool<Dialer>);

impl Pool {
    pub(super) fn new(endpoint: Arc<Endpoint>, size: usize) -> Result<Self> {
        let dialer = Dialer { endpoint, generation: AtomicU64::new(0) };
        // The session that was used last has its plans and its pages at hand.
        let pool =
            managed::Pool::builder(dialer).max_size(size).queue_mode(QueueMode::Lifo).build();
        pool.map(Self).map_err(|error| errors::lost_connection(&error))
    }

    /// Gives up every connection so far, those in use too: their server was demoted, and new ones
    /// may find its successor.
    pub(super) fn start_afresh(&self) {
        self.0.manager().generation.fetch_add(1, Ordering::Relaxed);
        self.0.retain(|_, _| false);
    }

    async fn get(&self) -> Result<managed::Object<Dialer>> {
        self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => errors::lost_connection(&other),
        })
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        let mut connection = self.get().await?;
        connection.reusable = false;
        let mut missed = None;
        let error = loop {
            let error = match connection.client.query_typed(sql, parameters).await {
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
    pub(super) async fn run_script(&self, script: &str) -> Result<()> {
        let mut connection = self.get().await?;
        connection.reusable = false;
        connection.client.batch_execute(script).await.map_err(|error| errors::driver(&error))?;
        connection.reusable = true;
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
    _io: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl managed::Manager for Dialer {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let (endpoint, generation) = (&self.endpoint, self.generation.load(Ordering::Relaxed));
        let (client, io) =
            endpoint.connect().await.map_err(|error| errors::connect(error, &endpoint.label()))?;
        Ok(Connection {
            client,
            reusable: true,
            generation,
            _io: AbortOnDropHandle::new(tokio::spawn(io)),
        })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        let is_current = connection.generation == self.generation.load(Ordering::Relaxed);
        if is_current && connection.reusable && !connection.client.is_closed() {
            return Ok(());
        }
        Err(RecycleError::message("outdated, closed, or left in the middle of a statement"))
    }
}
