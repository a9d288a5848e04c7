//! An application's own connections, for the transactions in which it produces and commits.

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use tokio_postgres::{Client, Error};

use crate::sql;

pub(super) type Lent<'a> = MappedMutexGuard<'a, Client>;

/// Keeps one connection, to the latest URL, and lends it to one task at a time.
#[derive(Default)]
pub(super) struct Connections(Mutex<Option<(String, Client)>>);

impl Connections {
    pub(super) async fn to(&self, url: &str) -> Result<Lent<'_>, Error> {
        let mut kept = self.0.lock().await;
        let client = match kept.take() {
            Some((kept_url, client)) if kept_url == url && !client.is_closed() => client,
            _ => sql::connect(url).await?,
        };
        Ok(MutexGuard::map(kept, |kept| &mut kept.insert((url.to_owned(), client)).1))
    }
}
