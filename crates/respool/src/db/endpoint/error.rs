//! Why an endpoint could not be understood or reached.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::{Config, NoTls};

/// `Display` gives the whole chain of causes, so there is no `source`. It never holds a password.
#[derive(Debug)]
pub(crate) enum EndpointError {
    /// The connection string or a `PG*` variable is wrong.
    Invalid(String),
    /// A certificate or key is unusable or was rejected, or the server offers no TLS.
    Tls(String),
    /// No suitable server answered, or one refused the login.
    Connect(tokio_postgres::Error),
}

impl EndpointError {
    pub(super) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid(reason.into())
    }

    /// Tells a failure of TLS itself, which will recur, from a network that broke under it.
    pub(super) fn from_driver(error: tokio_postgres::Error) -> Self {
        let Some(cause) = error.source() else { return Self::Connect(error) };
        // The driver has no type for the second.
        let is_tls =
            tls_cause(&error).is_some() || cause.to_string() == "server does not support TLS";
        if is_tls { Self::Tls(cause.to_string()) } else { Self::Connect(error) }
    }

    /// Reports a failure found outside the driver, such as a timeout, as one of the driver's.
    ///
    /// Its error type has no public constructor, so it is handed a stream that fails with `cause`.
    pub(super) async fn from_io(cause: io::Error) -> Self {
        match Config::new().user("none").connect_raw(Failing(Some(cause)), NoTls).await {
            Err(error) => Self::Connect(error),
            Ok(_) => unreachable!("a login needs an answer, and this stream gives none"),
        }
    }
}

pub(super) fn tls_cause(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

impl fmt::Display for EndpointError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(reason) => write!(f, "invalid connection string: {reason}"),
            Self::Tls(reason) => write!(f, "TLS failed: {reason}"),
            Self::Connect(error) => {
                if let Some(sent) = error.as_db_error() {
                    let parts = [Some(sent.message()), sent.detail(), sent.hint()];
                    let parts = parts.into_iter().flatten().map(|part| part.trim_end_matches('.'));
                    return write!(f, "PostgreSQL said: {}", Vec::from_iter(parts).join(". "));
                }
                write!(f, "{error}")?;
                std::iter::successors(error.source(), |&cause| cause.source())
                    .try_for_each(|cause| write!(f, ": {cause}"))
            }
        }
    }
}

impl Error for EndpointError {}

struct Failing(Option<io::Error>);

impl Failing {
    fn fail<T>(&mut self) -> Poll<io::Result<T>> {
        Poll::Ready(Err(self.0.take().unwrap_or_else(|| io::ErrorKind::NotConnected.into())))
    }
}

impl AsyncRead for Failing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        _: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.fail()
    }
}

impl AsyncWrite for Failing {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        _: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.fail()
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.fail()
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.fail()
    }
}
