//! Preparing the statements that a connection repeats, if its session is its own.
//!
//! Behind a transaction pooler, a statement's name could mean another client's statement. A pooler
//! makes up the process id that it announces at login, so that it can route cancel requests. A
//! session is therefore taken for the connection's own only if that id is its backend's.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{Client, Error, Row, Statement};

use super::Parameters;

/// Preparing costs a round trip, which a short-lived client would never win back.
const USES_BEFORE_PREPARING: u32 = 3;

/// One connection's statements. Their texts are constants, so there are few.
#[derive(Debug, Default)]
pub(super) struct Prepared {
    /// Found out when it first matters.
    is_own_session: Option<bool>,
    by_text: HashMap<String, Known>,
}

#[derive(Debug, Default)]
struct Known {
    uses: u32,
    statement: Option<Statement>,
}

impl Prepared {
    /// `None` if `sql` is to be sent as text.
    async fn statement(
        &mut self,
        client: &Client,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Option<Statement>, Error> {
        let Some(known) = self.by_text.get_mut(sql) else {
            self.by_text.insert(sql.to_owned(), Known { uses: 1, statement: None });
            return Ok(None);
        };
        if known.uses < USES_BEFORE_PREPARING {
            known.uses += 1;
            return Ok(None);
        }
        if self.is_own_session.is_none() {
            self.is_own_session = Some(is_own_session(client).await?);
        }
        if known.statement.is_none() && self.is_own_session == Some(true) {
            let types: Vec<_> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
            known.statement = Some(client.prepare_typed(sql, &types).await?);
        }
        Ok(known.statement.clone())
    }

    pub(super) async fn query(
        &mut self,
        client: &Client,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, Error> {
        if let Some(statement) = self.statement(client, sql, parameters).await? {
            let values: Vec<_> = parameters.iter().map(|(value, _)| *value).collect();
            match client.query(&statement, &values).await {
                Err(error) if is_outdated(&error) => drop(self.by_text.remove(sql)),
                answer => return answer,
            }
        }
        client.query_typed(sql, parameters).await
    }
}

/// The statement is gone, or an upgrade has changed its result. The server says so before it runs anything.
fn is_outdated(error: &Error) -> bool {
    error.as_db_error().is_some_and(|sent| {
        matches!(sent.routine(), Some("FetchPreparedStatement" | "RevalidateCachedQuery"))
            && sent.where_().is_none()
    })
}

async fn is_own_session(client: &Client) -> Result<bool, Error> {
    let backend = client.query_typed_one("SELECT pg_catalog.pg_backend_pid()", &[]).await?;
    // The driver reveals the announced id only in a cancel request, which ends in that and a key.
    let mut request = Vec::new();
    client.cancel_token().cancel_query_raw(Recorder(&mut request), NoHandshake).await?;
    let backend = backend.try_get::<_, i32>(0)?.to_be_bytes();
    Ok(request.last_chunk::<8>().is_some_and(|tail| tail.starts_with(&backend)))
}

/// Stands in for a server: it agrees to TLS, and keeps what it is sent.
struct Recorder<'a>(&'a mut Vec<u8>);

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        answer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        answer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

struct NoHandshake;

impl<'a> TlsConnect<Recorder<'a>> for NoHandshake {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, recorder: Recorder<'a>) -> Self::Future {
        ready(Ok(recorder))
    }
}
