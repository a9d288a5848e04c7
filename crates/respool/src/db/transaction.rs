//! Statements inside a caller's own transaction. None takes a lock that anybody waits for.

use tokio_postgres::types::Type;

use super::Store;
use super::errors::{self, OURS, ServerError};
use crate::base::code::Code;
use crate::base::error::{Error, Result};

/// A caller's open transaction: `tokio_postgres::Transaction`, or with the `sqlx` feature
/// `sqlx::Transaction<Postgres>` and the `sqlx::PgConnection` inside one. A connection that is in
/// none that sqlx has begun is refused.
///
/// It must be on the same database as the [`Client`](crate::Client).
///
/// For another driver, implement this on a wrapper. It must run the statement inside the open
/// transaction, or nothing ties the messages to your own rows. With Diesel:
///
/// ```
#[doc = include_str!("../../examples/diesel.rs")]
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an open transaction that respool can join",
    label = "pass `&mut tx`, where `tx` is a transaction of tokio-postgres 0.7 or sqlx 0.9",
    note = "sqlx needs respool's feature `sqlx`; for a pool's wrapper, pass `&mut *tx`",
    note = "for another driver, implement `respool::Transaction` on a wrapper"
)]
pub trait Transaction: Send {
    /// Runs `sql` with `text` as `$1` and `bytes` as `$2`, of the types `text` and `bytea`, and
    /// ignores its rows. Make the error from a [`DriverError`].
    fn execute_for_respool(
        &mut self,
        sql: &str,
        text: &str,
        bytes: &[u8],
    ) -> impl Future<Output = Result<()>> + Send;
}

/// The error of a driver that you [bring yourself](Transaction). It converts into an [`Error`].
#[derive(Debug)]
#[must_use]
pub struct DriverError {
    source: Box<dyn std::error::Error + Send + Sync>,
    sent: Option<Sent>,
}

#[derive(Debug)]
struct Sent {
    sqlstate: Option<String>,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl DriverError {
    /// Without [`sent_by_server`](Self::sent_by_server), it counts as a lost connection.
    pub fn new(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { source: source.into(), sent: None }
    }

    /// Gives those fields of the server's error that the driver shows. respool knows its own
    /// refusals by `detail`.
    pub fn sent_by_server(
        self,
        sqlstate: Option<&str>,
        message: &str,
        detail: Option<&str>,
        hint: Option<&str>,
    ) -> Self {
        let [sqlstate, detail, hint] = [sqlstate, detail, hint].map(|text| text.map(str::to_owned));
        Self { sent: Some(Sent { sqlstate, message: message.to_owned(), detail, hint }), ..self }
    }
}

impl From<DriverError> for Error {
    fn from(DriverError { source, sent }: DriverError) -> Self {
        let Some(Sent { sqlstate, message, detail, hint }) = &sent else {
            return errors::lost_connection(source.as_ref()).with_source(source);
        };
        let (detail, hint) = (detail.as_deref(), hint.as_deref());
        let error = match sqlstate.as_deref().or(detail.and_then(Code::from_name).map(|_| OURS)) {
            Some(state) => ServerError { is_fatal: false, state, message, detail, hint }.into(),
            None => {
                let cause = format!("PostgreSQL said: {message}");
                Self::new(Code::Database, cause, "See the server's log.")
            }
        };
        error.with_source(source)
    }
}

impl Transaction for tokio_postgres::Transaction<'_> {
    async fn execute_for_respool(&mut self, sql: &str, text: &str, bytes: &[u8]) -> Result<()> {
        let done = self.query_typed(sql, &[(&text, Type::TEXT), (&bytes, Type::BYTEA)]).await;
        done.map(drop).map_err(errors::driver)
    }
}

#[cfg(feature = "sqlx")]
impl Transaction for sqlx::PgConnection {
    async fn execute_for_respool(&mut self, sql: &str, text: &str, bytes: &[u8]) -> Result<()> {
        if !sqlx::Connection::is_in_transaction(self) {
            return Err(errors::no_transaction());
        }
        // The statement is ours, with at most a checked schema name put into it.
        let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(text).bind(bytes);
        // Unnamed, since behind a pooler the next transaction may have another session.
        let Err(error) = query.persistent(false).execute(self).await else { return Ok(()) };
        let sent = error.as_database_error();
        let sent = sent.and_then(|sent| sent.try_downcast_ref::<sqlx::postgres::PgDatabaseError>());
        let ours = match sent {
            Some(sent) => ServerError {
                is_fatal: sent.severity() != sqlx::postgres::PgSeverity::Error,
                state: sent.code(),
                message: sent.message(),
                detail: sent.detail(),
                hint: sent.hint(),
            }
            .into(),
            None => errors::lost_connection(&error),
        };
        Err(ours.with_source(error))
    }
}

#[cfg(feature = "sqlx")]
impl Transaction for sqlx::Transaction<'_, sqlx::Postgres> {
    async fn execute_for_respool(&mut self, sql: &str, text: &str, bytes: &[u8]) -> Result<()> {
        Transaction::execute_for_respool(&mut **self, sql, text, bytes).await
    }
}

impl Store {
    /// Runs `sql`, which has a `text` and a `bytea` parameter, in a caller's transaction.
    pub(crate) async fn run_within(
        &self,
        transaction: &mut impl Transaction,
        sql: &str,
        text: &str,
        bytes: &[u8],
    ) -> Result<()> {
        transaction.execute_for_respool(&self.schema.qualify(sql), text, bytes).await
    }
}
