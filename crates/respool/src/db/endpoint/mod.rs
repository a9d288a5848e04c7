//! Turns a connection string into connections, with the meaning libpq gives it.
//!
//! Parsing fixes everything that the string and the environment decide. Certificates and the
//! password file are read for each connection, so that rotating them needs no restart.
//!
//! No message repeats any part of a string that failed to parse: in a malformed string, any part
//! may be the password.

mod dial;
mod environment;
mod error;
mod hosts;
mod parameters;
mod passfile;
pub(crate) mod password;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;
mod verify;

use std::fmt;
use std::time::Duration;

use tokio_postgres::config::ChannelBinding;
use tokio_postgres::{CancelToken, Client, Config, Socket};

use self::dial::Wanted;
use self::environment::Environment;
pub(crate) use self::error::EndpointError;
use self::hosts::Host;
use self::parameters::Parameters;
use self::passfile::Passfile;
use self::password::PasswordSource;
use self::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

// An idle connection to a dead peer ends after 15 s + 3 × 5 s. Keepalives are not sent while data
// awaits acknowledgement, so the user timeout sets the same bound for a busy one.
const KEEPALIVES_IDLE: Duration = Duration::from_secs(15);
const KEEPALIVES_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVES_COUNT: u32 = 3;
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(30);

/// The half of a connection that does the I/O. Its client works only while it is polled.
pub(crate) type Connection = tokio_postgres::Connection<Socket, tls::Stream>;

/// Where a database is and how to log in to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    /// Never empty.
    hosts: Vec<Host>,
    user: String,
    database: String,
    /// What is the same for every host. It names no host and no TLS mode.
    driver: Config,
    /// Set only when no password was given.
    passfile: Option<Passfile>,
    /// Takes the place of any other password.
    pub(crate) password_source: Option<PasswordSource>,
    tls: Tls,
    wanted: Wanted,
    shuffle: bool,
    connect_timeout: Option<Duration>,
}

impl Endpoint {
    /// Reads a URL or a `key=value` string, with the `PG*` variables as defaults.
    pub(crate) fn parse(text: &str) -> Result<Self, EndpointError> {
        Self::parse_in(text, &Environment::of_process())
    }

    fn parse_in(text: &str, environment: &Environment) -> Result<Self, EndpointError> {
        let parameters = Parameters::gather(syntax::split(text)?, environment)?;
        let user = parameters.text("user").or(environment.user.as_deref()).ok_or_else(|| {
            EndpointError::invalid("the current user has no name; set user or PGUSER")
        })?;
        let database = parameters.text("dbname").unwrap_or(user);

        let mut driver = driver_config(&parameters)?;
        driver.user(user).dbname(database);
        let mut passfile = None;
        if let Some(password) = parameters.text("password") {
            driver.password(password);
        } else {
            let path = parameters.path("passfile").or_else(|| environment.in_home(".pgpass"));
            passfile = path.map(Passfile::new);
        }

        let hosts = hosts::list(&parameters, environment)?;
        // libpq's default, `any`, would stay on a standby that happens to be listed first.
        let by_default = if hosts.len() > 1 { Wanted::ReadWrite } else { Wanted::Any };
        Ok(Self {
            hosts,
            user: user.to_owned(),
            database: database.to_owned(),
            driver,
            passfile,
            password_source: None,
            tls: Tls::new(&parameters, environment)?,
            wanted: parameters.choice("target_session_attrs", Wanted::NAMES)?.unwrap_or(by_default),
            shuffle: parameters
                .choice("load_balance_hosts", &[("disable", false), ("random", true)])?
                .unwrap_or(false),
            connect_timeout: parameters.duration(
                "connect_timeout",
                Duration::from_secs,
                CONNECT_TIMEOUT,
            )?,
        })
    }

    /// Names the database for people, as in `db.example.com:5432/orders`.
    pub(crate) fn label(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        format!("{}/{}", hosts.join(","), self.database)
    }

    /// Whether [`connect`](Self::connect) passes over a server that is read-only.
    pub(crate) fn wants_writes(&self) -> bool {
        self.wanted == Wanted::ReadWrite
    }

    /// Logs in to the first host that answers and suits `target_session_attrs`.
    pub(crate) async fn connect(&self) -> Result<(Client, Connection), EndpointError> {
        // The handshake's future is large, and would otherwise swell that of every caller.
        Box::pin(dial::connect(self)).await
    }

    /// Asks the server to cancel a session's statement. PostgreSQL does not say whether it has.
    pub(crate) async fn cancel(&self, session: CancelToken) {
        let (tls, may_encrypt) = (self.tls.clone(), !self.hosts.iter().all(Host::is_socket));
        if let Ok(Ok(connector)) = tokio::task::spawn_blocking(move || tls.load(may_encrypt)).await
        {
            let _ = tokio::time::timeout(CONNECT_TIMEOUT, session.cancel_query(connector)).await;
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("label", &self.label())
            .field("user", &self.user)
            .field("sslmode", &self.tls.mode)
            .finish_non_exhaustive()
    }
}

/// The settings that the driver carries out by itself.
fn driver_config(parameters: &Parameters) -> Result<Config, EndpointError> {
    let mut config = Config::new();
    let name = parameters.text("application_name").or(parameters.text("fallback_application_name"));
    config.application_name(name.unwrap_or("respool"));
    if let Some(options) = parameters.text("options") {
        config.options(options);
    }

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    // There is no GSSAPI here, so only the modes that can do without it are accepted.
    parameters.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;

    config.keepalives(parameters.number("keepalives")? != Some(0));
    let seconds = |name, default| parameters.duration(name, Duration::from_secs, default);
    if let Some(idle) = seconds("keepalives_idle", KEEPALIVES_IDLE)? {
        config.keepalives_idle(idle);
    }
    if let Some(interval) = seconds("keepalives_interval", KEEPALIVES_INTERVAL)? {
        config.keepalives_interval(interval);
    }
    if let count @ 1.. = parameters.number("keepalives_count")?.unwrap_or(KEEPALIVES_COUNT) {
        config.keepalives_retries(count);
    }
    if let Some(timeout) =
        parameters.duration("tcp_user_timeout", Duration::from_millis, TCP_USER_TIMEOUT)?
    {
        config.tcp_user_timeout(timeout);
    }
    Ok(config)
}
