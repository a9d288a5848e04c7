//! Statements inside a caller's own transaction. None takes a lock that anybody waits for.

use super::{Store, errors};
use crate::base::error::Result;

/// A caller's open transaction: `tokio_postgres::Transaction`, or with the `sqlx` feature
/// `sqlx::Transaction<Postgres>` and the `sqlx::PgConnection` inside one. A connection that is in
/// none that sqlx has begun is refused.
///
/// It must be on the same database as the [`Client`](crate::Client).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an open transaction that respool can join",
    label = "pass `&mut tx`, where `tx` is a transaction of tokio-postgres 0.7 or sqlx 0.9",
    note = "sqlx needs respool's feature `sqlx`; for a pool's wrapper, pass `&mut *tx`"
)]
pub trait Transaction: sealed::Execute + Send {}

impl Transaction for tokio_postgres::Transaction<'_> {}
#[cfg(feature = "sqlx")]
impl Transaction for sqlx::Transaction<'_, sqlx::Postgres> {}
#[cfg(feature = "sqlx")]
impl Transaction for sqlx::PgConnection {}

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

mod sealed {
    use tokio_postgres::types::Type;

    use super::{Result, errors};

    pub trait Execute {
        /// Runs `sql` with a `text` and a `bytea` parameter.
        fn execute_for_respool(
            &mut self,
            sql: &str,
            text: &str,
            bytes: &[u8],
        ) -> impl Future<Output = Result<()>> + Send;
    }

    impl Execute for tokio_postgres::Transaction<'_> {
        async fn execute_for_respool(&mut self, sql: &str, text: &str, bytes: &[u8]) -> Result<()> {
            let done = self.query_typed(sql, &[(&text, Type::TEXT), (&bytes, Type::BYTEA)]).await;
            done.map(drop).map_err(|error| errors::driver(&error))
        }
    }

    #[cfg(feature = "sqlx")]
    impl Execute for sqlx::PgConnection {
        async fn execute_for_respool(&mut self, sql: &str, text: &str, bytes: &[u8]) -> Result<()> {
            if !sqlx::Connection::is_in_transaction(self) {
                return Err(errors::no_transaction());
            }
            // The statement is ours, with at most a checked schema name put into it.
            let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(text).bind(bytes);
            // Unnamed, since behind a pooler the next transaction may have another session.
            let Err(error) = query.persistent(false).execute(self).await else { return Ok(()) };
            let sent = error.as_database_error();
            let sent =
                sent.and_then(|sent| sent.try_downcast_ref::<sqlx::postgres::PgDatabaseError>());
            Err(match sent {
                Some(sent) => errors::ServerError {
                    is_fatal: sent.severity() != sqlx::postgres::PgSeverity::Error,
                    state: sent.code(),
                    message: sent.message(),
                    detail: sent.detail(),
                    hint: sent.hint(),
                }
                .into(),
                None => errors::lost_connection(&error),
            })
        }
    }

    #[cfg(feature = "sqlx")]
    impl Execute for sqlx::Transaction<'_, sqlx::Postgres> {
        async fn execute_for_respool(&mut self, sql: &str, text: &str, bytes: &[u8]) -> Result<()> {
            Execute::execute_for_respool(&mut **self, sql, text, bytes).await
        }
    }
}
