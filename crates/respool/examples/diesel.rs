//! Committing a message together with rows that Diesel writes.

use diesel::result::{DatabaseErrorKind, Error};
use diesel::sql_types::{BigInt, Binary, Text};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl};
use respool::{Client, Delivery, DriverError, Failure, Transaction};

/// A connection inside `transaction`.
struct Diesel<'a>(&'a mut AsyncPgConnection);

impl Transaction for Diesel<'_> {
    async fn execute_for_respool(
        &mut self,
        sql: &str,
        text: &str,
        bytes: &[u8],
    ) -> respool::Result<()> {
        let query = diesel::sql_query(sql).bind::<Text, _>(text).bind::<Binary, _>(bytes);
        query.execute(self.0).await.map(drop).map_err(|error| describe(error).into())
    }
}

fn describe(error: Error) -> DriverError {
    let described = DriverError::new(error.to_string());
    match error {
        Error::DatabaseError(DatabaseErrorKind::UnableToSendCommand, _) => described,
        Error::DatabaseError(kind, sent) => {
            // Diesel keeps the SQLSTATE to itself.
            let state = matches!(kind, DatabaseErrorKind::SerializationFailure).then_some("40001");
            described.sent_by_server(state, sent.message(), sent.details(), sent.hint())
        }
        _ => described,
    }
}

async fn book(url: &str, cents: Delivery<i64>) -> Result<(), Failure> {
    let mut connection = AsyncPgConnection::establish(url).await?;
    let booked = connection.transaction(async |connection| {
        let insert = diesel::sql_query("INSERT INTO ledger VALUES ($1)");
        insert.bind::<BigInt, _>(cents.payload()).execute(connection).await?;
        cents.commit_within(&mut Diesel(connection)).await?;
        Ok::<_, Failure>(())
    });
    booked.await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = respool_embedded::Server::temporary()?;
    let url = server.url();
    let mut connection = AsyncPgConnection::establish(&url).await?;
    diesel::sql_query("CREATE TABLE ledger (cents bigint)").execute(&mut connection).await?;
    let payments = Client::connect(&url).await?.stream::<i64>("payments");
    payments.register(Default::default()).await?;
    payments.produce_batch(&[4200, 990]).await?;

    let ledger = payments.group("ledger");
    ledger.register(Default::default()).await?;
    ledger.consume(|cents| book(&url, cents)).until_idle().await?;
    assert_eq!(diesel::sql_query("SELECT FROM ledger").execute(&mut connection).await?, 2);
    Ok(())
}
