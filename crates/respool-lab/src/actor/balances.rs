//! An effect that shows every loss and every repeat: sums, kept in the batch's own transaction.

use respool::{Batch, Failure, Raw};
use tokio::sync::Mutex;
use tokio_postgres::{Client, NoTls};

/// In the order of the accounts, so that two transactions cannot deadlock.
const ADD: &str = "
    INSERT INTO balances AS b (account, total)
    SELECT account, sum(amount) FROM unnest($1::text[], $2::bigint[]) AS given (account, amount)
    GROUP BY account ORDER BY account
    ON CONFLICT (account) DO UPDATE SET total = b.total + excluded.total";

pub(super) struct Balances {
    url: String,
    idle: Mutex<Vec<Client>>,
}

impl Balances {
    pub(super) fn new(url: &str) -> Self {
        Self { url: url.to_owned(), idle: Mutex::default() }
    }

    pub(super) async fn add(&self, batch: &Batch<Raw>) -> Result<(), Failure> {
        let accounts: Vec<_> = batch.iter().map(|entry| entry.key().unwrap_or_default()).collect();
        let amounts = batch.iter().map(|entry| serde_json::from_slice(entry.payload()));
        let amounts: Vec<i64> = amounts.collect::<Result<_, _>>()?;

        let mut connection = self.connection().await?;
        let mut transaction = connection.transaction().await?;
        transaction.execute(ADD, &[&accounts, &amounts]).await?;
        batch.commit_within(&mut transaction).await?;
        transaction.commit().await?;
        self.idle.lock().await.push(connection);
        Ok(())
    }

    async fn connection(&self) -> Result<Client, tokio_postgres::Error> {
        if let Some(connection) = self.idle.lock().await.pop() {
            return Ok(connection);
        }
        let (connection, io) = tokio_postgres::connect(&self.url, NoTls).await?;
        tokio::spawn(io);
        Ok(connection)
    }
}
