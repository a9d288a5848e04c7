//! Tries hosts, their addresses, and TLS or its absence, in libpq's order.
//!
//! The driver's own loop is not enough: its timeout stops at the TCP handshake, it has one password
//! for all hosts, and it never falls back between TLS and plain text.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::tls_cause;
use super::password::Login;
use super::tls::{Mode, Watched};
use super::{Connection, Endpoint, EndpointError, Host};
use crate::base::code::Code;
use crate::base::text::chain;
use crate::db::errors;

type Session = (Client, Connection);

/// The kind of server that `target_session_attrs` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Wanted {
    pub(super) const NAMES: &[(&str, Self)] = &[
        ("any", Self::Any),
        ("read-write", Self::ReadWrite),
        ("read-only", Self::ReadOnly),
        ("primary", Self::Primary),
        ("standby", Self::Standby),
        ("prefer-standby", Self::PreferStandby),
    ];

    /// A query, the answer it must give, and what to say if it gives another.
    fn probe(self) -> Option<(&'static str, &'static str, &'static str)> {
        const READ_ONLY: &str = "SHOW transaction_read_only";
        const IN_RECOVERY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
        match self {
            Self::Any => None,
            Self::ReadWrite => Some((READ_ONLY, "off", "the session is read-only")),
            Self::ReadOnly => Some((READ_ONLY, "on", "the session is not read-only")),
            Self::Primary => Some((IN_RECOVERY, "f", "the server is a standby")),
            Self::Standby | Self::PreferStandby => {
                Some((IN_RECOVERY, "t", "the server is not a standby"))
            }
        }
    }
}

pub(super) async fn connect(endpoint: &Endpoint) -> Result<Session, EndpointError> {
    let mut hosts: Vec<_> = endpoint.hosts.iter().collect();
    if endpoint.shuffle {
        fastrand::shuffle(&mut hosts);
    }
    let second_pass = (endpoint.wanted == Wanted::PreferStandby).then_some(Wanted::Any);

    let mut failures = Vec::new();
    for wanted in std::iter::once(endpoint.wanted).chain(second_pass) {
        failures.clear();
        for &host in &hosts {
            match try_host(endpoint, host, wanted).await {
                Ok(session) => return Ok(session),
                Err(error) if is_final(&error) => return Err(error),
                Err(error) => failures.push((host, error)),
            }
        }
    }
    match <[_; 1]>::try_from(failures) {
        Ok([(_, error)]) => Err(error),
        Err(failures) => {
            let each: Vec<_> = failures.iter().map(|(host, e)| format!("{host}: {e}")).collect();
            let summary = format!("no host would serve: {}", each.join("; "));
            Err(EndpointError::from_io(io::Error::other(summary)).await)
        }
    }
}

/// As in libpq, a rejected login or certificate ends the search. It is a mistake in the settings,
/// which another host's success would hide until the day of a failover.
fn is_final(error: &EndpointError) -> bool {
    match error {
        EndpointError::Invalid(_) | EndpointError::Tls(_) => true,
        EndpointError::Connect(error) => error
            .as_db_error()
            .is_some_and(|sent| errors::refusal(sent).code() != Code::Unavailable),
    }
}

async fn try_host(
    endpoint: &Endpoint,
    host: &Host,
    wanted: Wanted,
) -> Result<Session, EndpointError> {
    // A Unix socket never carries TLS, whatever the mode.
    let mode = if host.is_socket() { Mode::Disable } else { endpoint.tls.mode };
    let (mut config, connector) = read_files(endpoint, host, mode).await?;
    if let Some(password) = within_timeout(endpoint, ask_for_password(endpoint, host)).await? {
        config.password(password);
    }

    let mut failure = None;
    for address in within_timeout(endpoint, resolve(endpoint, host)).await? {
        let mut config = config.clone();
        if let Some(address) = address {
            config.hostaddr(address);
        }
        let attempt = async { vet(log_in(config, &connector, mode).await?, wanted).await };
        match within_timeout(endpoint, attempt).await {
            Ok(session) => return Ok(session),
            Err(error) if is_final(&error) => return Err(error),
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) => Err(error),
        None => Err(EndpointError::from_io(io::Error::other("the host has no address")).await),
    }
}

async fn read_files(
    endpoint: &Endpoint,
    host: &Host,
    mode: Mode,
) -> Result<(Config, MakeRustlsConnect), EndpointError> {
    let (endpoint, host) = (endpoint.clone(), host.clone());
    let read = tokio::task::spawn_blocking(move || {
        let Endpoint { mut driver, passfile, tls, database, user, .. } = endpoint;
        driver.host(&host.name).port(host.port).ssl_negotiation(tls.negotiation);
        if let Some(password) = passfile.and_then(|file| file.find(&host, &database, &user)) {
            driver.password(password);
        }
        Ok((driver, tls.load(mode != Mode::Disable)?))
    });
    match read.await {
        Ok(result) => result,
        Err(interrupted) => Err(EndpointError::from_io(interrupted.into()).await),
    }
}

async fn ask_for_password(
    endpoint: &Endpoint,
    host: &Host,
) -> Result<Option<String>, EndpointError> {
    let Some(source) = &endpoint.password_source else { return Ok(None) };
    let login = Login {
        host: host.name.clone(),
        port: host.port,
        user: endpoint.user.clone(),
        database: endpoint.database.clone(),
    };
    let reason = match source(login).await {
        Ok(password) => return Ok(Some(password)),
        Err(error) => format!("the password callback failed: {}", chain(&*error)),
    };
    Err(EndpointError::from_io(io::Error::other(reason)).await)
}

/// A Unix socket is the one entry `None`.
async fn resolve(endpoint: &Endpoint, host: &Host) -> Result<Vec<Option<IpAddr>>, EndpointError> {
    if host.is_socket() || host.address.is_some() {
        return Ok(vec![host.address]);
    }
    let mut addresses: Vec<_> = match tokio::net::lookup_host((&*host.name, host.port)).await {
        Ok(found) => found.map(|address| Some(address.ip())).collect(),
        Err(error) => return Err(EndpointError::from_io(error).await),
    };
    if endpoint.shuffle {
        fastrand::shuffle(&mut addresses);
    }
    Ok(addresses)
}

async fn within_timeout<T>(
    endpoint: &Endpoint,
    work: impl Future<Output = Result<T, EndpointError>>,
) -> Result<T, EndpointError> {
    let Some(limit) = endpoint.connect_timeout else { return work.await };
    if let Ok(result) = tokio::time::timeout(limit, work).await {
        return result;
    }
    let reason = format!("no answer within connect_timeout ({} s)", limit.as_secs());
    Err(EndpointError::from_io(io::Error::new(io::ErrorKind::TimedOut, reason)).await)
}

/// `allow` and `prefer` try the other transport when the first is rejected, because the server's
/// rules may admit only one. A handshake that merely failed is no reason to go without TLS: libpq
/// knows more algorithms, and would have encrypted.
async fn log_in(
    mut config: Config,
    connector: &MakeRustlsConnect,
    mode: Mode,
) -> Result<Session, EndpointError> {
    config.ssl_mode(match mode {
        Mode::Disable | Mode::Allow => SslMode::Disable,
        Mode::Prefer => SslMode::Prefer,
        Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
    });
    let started = Arc::new(AtomicBool::new(false));
    let watched = || Watched { inner: connector.clone(), started: Arc::clone(&started) };
    let tried_tls = || started.load(Ordering::Relaxed);
    let first = match config.connect(watched()).await {
        Ok(session) => return Ok(session),
        Err(error) => error,
    };
    let is_rejected = first.code().is_some_and(|code| code.code().starts_with("28"));
    config.ssl_mode(match mode {
        Mode::Allow if first.code().is_some() => SslMode::Require,
        Mode::Prefer if tried_tls() && (is_rejected || is_distrusted(&first)) => SslMode::Disable,
        _ => return Err(EndpointError::from_driver(first)),
    });
    config.connect(watched()).await.map_err(|second| {
        // "No rule for this transport" says less than whatever stopped the other one.
        let unwelcome = first.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        EndpointError::from_driver(if unwelcome && tried_tls() { second } else { first })
    })
}

/// Whether the root file does not vouch for the server, which libpq would find too.
fn is_distrusted(error: &tokio_postgres::Error) -> bool {
    use rustls::CertificateError::{BadSignature, Expired, ExpiredContext, UnknownIssuer};

    matches!(
        tls_cause(error),
        Some(rustls::Error::InvalidCertificate(
            UnknownIssuer | BadSignature | Expired | ExpiredContext { .. }
        ))
    )
}

/// Keeps the session if the server is of the kind wanted.
async fn vet((client, mut connection): Session, wanted: Wanted) -> Result<Session, EndpointError> {
    let Some((query, expected, complaint)) = wanted.probe() else {
        return Ok((client, connection));
    };
    let answer = tokio::select! {
        answer = client.simple_query(query) => answer.map_err(EndpointError::Connect)?,
        ended = &mut connection => {
            ended.map_err(EndpointError::Connect)?;
            return Err(EndpointError::from_io(io::ErrorKind::UnexpectedEof.into()).await);
        }
    };
    let suits = answer.iter().any(|message| {
        matches!(message, SimpleQueryMessage::Row(row) if row.try_get(0).ok() == Some(Some(expected)))
    });
    if suits {
        return Ok((client, connection));
    }
    // A proper goodbye keeps the server's log clean. Whether it arrives changes nothing here.
    drop(client);
    let _ = connection.await;
    Err(EndpointError::from_io(io::Error::other(format!("{complaint} (target_session_attrs)")))
        .await)
}
