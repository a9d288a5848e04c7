//! Turns the drivers' errors into ours.

use tokio_postgres::error::{DbError, Severity};

use super::endpoint::EndpointError;
use crate::base::code::Code;
use crate::base::error::Error;
use crate::base::text::chain;

/// The SQLSTATE of `respool.fail`.
pub(super) const OURS: &str = "RS000";

const REFUSED_LOGIN: (Code, &str) =
    (Code::LoginFailed, "Check the user, password and database in the URL.");

/// An error that the server sent, in the form that every driver can give.
pub(crate) struct ServerError<'a> {
    /// It has ended the session, or kept one from beginning.
    pub(crate) is_fatal: bool,
    pub(crate) state: &'a str,
    pub(crate) message: &'a str,
    pub(crate) detail: Option<&'a str>,
    pub(crate) hint: Option<&'a str>,
}

impl<'a> From<&'a DbError> for ServerError<'a> {
    fn from(sent: &'a DbError) -> Self {
        Self {
            is_fatal: matches!(sent.severity(), "FATAL" | "PANIC")
                || matches!(sent.parsed_severity(), Some(Severity::Fatal | Severity::Panic)),
            state: sent.code().code(),
            message: sent.message(),
            detail: sent.detail(),
            hint: sent.hint(),
        }
    }
}

impl From<ServerError<'_>> for Error {
    fn from(sent: ServerError<'_>) -> Self {
        let state = sent.state;
        sent.translate().with_sqlstate(Some(state))
    }
}

impl ServerError<'_> {
    fn translate(self) -> Error {
        let Self { is_fatal, state, message, detail, hint } = self;
        if state == OURS {
            let code = detail.and_then(Code::from_name).unwrap_or(Code::Database);
            return Error::new(code, message, hint.unwrap_or_default().to_owned());
        }
        let (code, next_step) = match (state, state.get(..2).unwrap_or_default()) {
            ("3F000", _) => return not_installed(),
            // A schema that was made by hand and is still empty.
            ("42883", _) if message.starts_with("procedure ") => return not_installed(),
            ("42501", _) => (
                Code::PermissionDenied,
                "Have the schema's owner give this role the producer, consumer or operator grant, \
                 as in SELECT respool.grant('consumer', 'ROLE').",
            ),
            ("3D000", _) | (_, "28") => REFUSED_LOGIN,
            ("08P01" | "XX000", _) if is_fatal && is_refused_login(message) => REFUSED_LOGIN,
            // How the poolers of Supabase and Neon, and pgcat, say that they are full or have no server.
            ("XX000", _) | (_, "58") if is_fatal => (Code::Unavailable, "Try again."),
            ("25006", _) => (Code::Unavailable, "Point the URL at the primary, or wait for it."),
            ("53100", _) => (Code::Unavailable, "Free some of the server's disk, then try again."),
            ("55P03" | "25P03" | "25P04", _) | (_, "08" | "40" | "53" | "57") => {
                (Code::Unavailable, "Try again.")
            }
            // What a caller's text, time or number can cause. The rest of that class would be our fault.
            ("22003" | "22007" | "22008" | "22009" | "22021" | "22P02" | "22P05", _) => {
                (Code::InvalidSetting, "Check the names, times and numbers that were given.")
            }
            _ => (Code::Database, "See the server's log."),
        };
        Error::new(code, format!("PostgreSQL said: {message} (SQLSTATE {state})"), next_step)
    }
}

/// Poolers give a refused login the same SQLSTATE as a passing fault.
fn is_refused_login(message: &str) -> bool {
    const WORDS: [&str; 5] = [
        "authentication failed",
        "no such user",
        "no such database",
        "user not found",
        "wrong password",
    ];
    let message = message.to_lowercase();
    WORDS.iter().any(|words| message.contains(words))
}

/// The warning that a commit's wait for a synchronous standby was cancelled. It has no SQLSTATE of
/// its own and its text may be translated, so it is known by its source too.
pub(crate) fn cancels_replication(notice: &DbError) -> bool {
    notice.parsed_severity() == Some(Severity::Warning)
        && (notice.routine() == Some("SyncRepWaitForLSN")
            || notice.message().contains("wait for synchronous replication"))
}

pub(crate) fn unreplicated() -> Error {
    Error::new(
        Code::Unavailable,
        "a commit's wait for a synchronous standby was cancelled",
        "Bring the standby back. Look before you repeat a change, as the primary may have it.",
    )
}

#[cfg(feature = "sqlx")]
pub(crate) fn no_transaction() -> Error {
    Error::new(
        Code::InvalidSetting,
        "the connection is in no transaction, so this would commit apart from your own work",
        "Begin one with sqlx's `begin`, not with a statement, and pass it.",
    )
}

fn not_installed() -> Error {
    Error::new(
        Code::NotInstalled,
        "this database has no respool schema, and so no streams",
        "Check the URL, or create a stream.",
    )
}

pub(crate) fn lost_connection(error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = format!("the connection to the database failed: {}", chain(error));
    Error::new(Code::Unavailable, cause, "Try again.")
}

pub(crate) fn driver(error: tokio_postgres::Error) -> Error {
    let is_io = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
    let ours = match error.as_db_error() {
        Some(sent) => ServerError::from(sent).into(),
        None if is_io || error.is_closed() => lost_connection(&error),
        None => Error::damaged(format!("a value cannot pass the driver: {}", chain(&error))),
    };
    ours.with_source(error)
}

/// What a server said in place of beginning a session.
pub(crate) fn refusal(sent: &DbError) -> Error {
    ServerError { is_fatal: true, ..sent.into() }.into()
}

pub(crate) fn connect(error: EndpointError, label: &str) -> Error {
    let cause = format!("cannot connect to {label}: {error}");
    match error {
        EndpointError::Invalid(_) => Error::new(
            Code::InvalidUrl,
            error.to_string(),
            "Write it as postgres://user:password@host:5432/database.",
        ),
        EndpointError::Tls(_) => {
            Error::new(Code::LoginFailed, cause, "Check sslmode and sslrootcert.")
        }
        EndpointError::Connect(inner) => {
            let ours = match inner.as_db_error().map(refusal) {
                Some(refusal) => Error::new(refusal.code(), cause, refusal.next_step().to_owned())
                    .with_sqlstate(refusal.sqlstate()),
                None => Error::new(
                    Code::Unavailable,
                    cause,
                    "Check that the server runs and the URL is right.",
                ),
            };
            ours.with_source(inner)
        }
    }
}
