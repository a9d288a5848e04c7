//! Reaching a database: connections, typed calls, callers' transactions, installing and grants.
//!
//! Every statement is one round trip that needs no session state, so it passes a transaction pooler,
//! and whatever takes a lock runs in a procedure that commits before it answers.

pub(crate) mod call;
pub(crate) mod endpoint;
pub(crate) mod errors;
pub(crate) mod names;
pub(crate) mod pool;
mod prepared;
pub(crate) mod schema;
#[cfg(test)]
pub(crate) mod signature;
pub(crate) mod statement;
pub(crate) mod transaction;

use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql, Type};

use self::endpoint::Endpoint;
use self::pool::{Access, Pool, QueryError};
use self::schema::Schema;
use crate::base::error::{Error, Result};

pub(crate) type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// One schema of one database. Clones share their connections.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) schema: Schema,
    pub(crate) pool: Pool,
}

impl Store {
    /// Connects to nothing yet.
    pub(crate) fn new(endpoint: Endpoint, schema: Schema, max_connections: usize) -> Result<Self> {
        let endpoint = Arc::new(endpoint);
        Ok(Self { pool: Pool::new(Arc::clone(&endpoint), max_connections)?, endpoint, schema })
    }

    /// The same store on a connection that nothing has used.
    pub(crate) fn on_new_connection(&self) -> Result<Self> {
        Ok(Self { pool: Pool::new(Arc::clone(&self.endpoint), 1)?, ..self.clone() })
    }

    /// The host and the database, for people.
    pub(crate) fn label(&self) -> String {
        self.endpoint.label()
    }

    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
        access: Access,
    ) -> Result<Vec<Row>, QueryError> {
        self.pool.query(&self.schema.qualify(sql), parameters, access).await
    }
}

pub(crate) fn expect_row(row: Option<&Row>) -> Result<&Row> {
    row.ok_or_else(|| Error::damaged("the database sent no row where one is due"))
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: Option<&'a Row>, n: usize) -> Result<T> {
    expect_row(row)?.try_get(n).map_err(errors::driver)
}
