//! One message per transaction, by one prepared statement.

use tokio_postgres::types::{Json, ToSql, Type};
use tokio_postgres::{Client, Statement};

use crate::Result;
use crate::bench::database::Database;
use crate::bench::orders::Order;

pub(crate) const PLAIN_TABLE: &str = "CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key text, payload bytea)";
const INSERT_AND_NOTIFY: &str = "
    WITH added AS (INSERT INTO plain (key, payload) VALUES ($1, $2) RETURNING id)
    SELECT pg_notify('plain', id::text) FROM added";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Call {
    Insert,
    InsertAndNotify,
    ProduceBytes,
    Produce,
    Pgq,
    Pgmq,
}

impl Call {
    /// Its text, and the type of its payload.
    fn statement(self) -> (&'static str, Type) {
        match self {
            Self::Insert => ("INSERT INTO plain (key, payload) VALUES ($1, $2)", Type::BYTEA),
            Self::InsertAndNotify => (INSERT_AND_NOTIFY, Type::BYTEA),
            Self::ProduceBytes => ("SELECT respool.produce_bytes('orders', $2, $1)", Type::BYTEA),
            Self::Produce => ("SELECT respool.produce('orders', $2, $1)", Type::JSONB),
            Self::Pgq => ("SELECT pgq.insert_event('orders', $1, $2)", Type::TEXT),
            Self::Pgmq => ("SELECT pgmq.send('orders', $2)", Type::JSONB),
        }
    }
}

pub(crate) struct Sender {
    connection: Client,
    statement: Statement,
}

impl Sender {
    pub(crate) async fn open(database: &Database<'_>, call: Call) -> Result<Self> {
        let (connection, (sql, payload)) = (database.connect().await?, call.statement());
        let statement = connection.prepare_typed(sql, &[Type::TEXT, payload]).await?;
        Ok(Self { connection, statement })
    }

    pub(crate) async fn send(&self, order: &Order) -> Result<()> {
        let payload: Box<dyn ToSql + Send + Sync> = match self.statement.params()[1] {
            Type::JSONB => Box::new(Json(order)),
            Type::TEXT => Box::new(serde_json::to_string(order)?),
            _ => Box::new(order.json()?),
        };
        Ok(self
            .connection
            .execute(&self.statement, &[&order.customer, &*payload])
            .await
            .map(drop)?)
    }
}
