//! Plain connections, for what is not the library's business.

use tokio_postgres::{Client, Error, NoTls};

/// Its task ends when the client is dropped.
pub(crate) async fn connect(url: &str) -> Result<Client, Error> {
    let (client, io) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(io);
    Ok(client)
}
