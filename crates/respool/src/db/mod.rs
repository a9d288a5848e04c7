//! The only code that speaks SQL.
//!
//! Every statement is one round trip with no session state, so it passes a transaction pooler, and
//! whatever takes a lock runs in a procedure that commits before it answers.

pub(crate) mod endpoint;
pub(crate) mod errors;
pub(crate) mod pool;
pub(crate) mod schema;
pub(crate) mod transaction;

use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use self::endpoint::Endpoint;
use self::pool::{Pool, QueryError};
use self::schema::Schema;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::{GroupName, nearest};

pub(crate) const SQL: &str = sql_files!["delegation", "grants", "replication", "run"];

pub(crate) type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub(crate) const RUN: &str = "CALL respool.run($1, $2, NULL)";

/// One schema of one database. Clones share their connections.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) schema: Schema,
    pub(crate) pool: Pool,
}

impl Store {
    /// Connects to nothing yet.
    pub(crate) fn new(url: &str, schema: Schema, max_connections: usize) -> Result<Self> {
        let endpoint = Arc::new(Endpoint::parse(url).map_err(|error| errors::connect(error, ""))?);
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
    ) -> Result<Vec<Row>, QueryError> {
        self.pool.query(&self.schema.qualify(sql), parameters).await
    }

    /// Calls an SQL function in a transaction of its own. `arguments` names its parameters.
    pub(crate) async fn call<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: Value,
    ) -> Result<R> {
        match self.call_plainly(function, &arguments).await {
            Ok(result) => Ok(result),
            Err(error) => {
                let name = |key| arguments.get(key).and_then(Value::as_str).unwrap_or_default();
                Err(self.suggest(error, name("stream"), name("group")).await)
            }
        }
    }

    pub(crate) async fn call_plainly<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: &Value,
    ) -> Result<R> {
        let rows = self.query(RUN, &[(&function, Type::TEXT), (arguments, Type::JSONB)]).await?;
        read_json(function, &rows)
    }

    /// [`call`](Self::call) for a function whose first two parameters name a group.
    pub(crate) async fn call_on<R: DeserializeOwned>(
        &self,
        name: &GroupName,
        function: &str,
        mut arguments: Value,
    ) -> Result<R> {
        arguments["stream"] = json!(name.stream);
        arguments["group"] = json!(name.group);
        self.call(function, arguments).await
    }

    /// [`call`](Self::call) for a function whose result is of no interest.
    pub(crate) async fn perform(&self, function: &str, arguments: Value) -> Result<()> {
        self.call::<IgnoredAny>(function, arguments).await.map(drop)
    }

    /// Adds the nearest match to an error about an unknown name.
    pub(crate) async fn suggest(&self, error: Error, stream: &str, group: &str) -> Error {
        let (wanted, function, arguments) = match error.code() {
            Code::UnknownStream => (stream, "stream_names", json!({})),
            Code::UnknownGroup => (group, "group_names", json!({ "stream": stream })),
            _ => return error,
        };
        let known: Vec<String> = self.call_plainly(function, &arguments).await.unwrap_or_default();
        match nearest(wanted, &known) {
            Some(name) => {
                let next_step = format!("Did you mean \"{name}\"? {}", error.next_step());
                Error::new(error.code(), error.cause(), next_step)
            }
            None => error,
        }
    }
}

/// Reads an answer that is one JSON text, with NULL as JSON's null.
pub(crate) fn read_json<R: DeserializeOwned>(function: &str, rows: &[Row]) -> Result<R> {
    let text: Option<&str> = column(rows.first(), 0)?;
    serde_json::from_str(text.unwrap_or("null")).map_err(|error| {
        Error::damaged(format!("the answer of {function} cannot be read: {error}"))
    })
}

pub(crate) fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
    row: Option<&'a Row>,
    n: usize,
) -> Result<T> {
    let row = row.ok_or_else(|| Error::damaged("the database sent no row where one is due"))?;
    row.try_get(n).map_err(|error| errors::driver(&error))
}
