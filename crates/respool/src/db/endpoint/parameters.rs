//! The parameters that exist, their defaults in the environment, and their values by type.
//!
//! An unknown name is an error, because ignoring `sslmod=verify-full` would quietly weaken TLS.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use super::syntax::Pairs;
use super::{EndpointError, Environment};

/// Each with the variable that supplies its default.
const SUPPORTED: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// libpq's, and too weighty to ignore: they choose the server or restrict whom to trust.
const UNSUPPORTED: &[(&str, Option<&str>)] = &[
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslpassword", None),
];

/// Found in providers' URLs or meant for other clients, and harmless to drop.
const IGNORED: &[&str] = &[
    "client_encoding",
    "connection_limit",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "pgbouncer",
    "pool_max_conns",
    "pool_min_conns",
    "pool_mode",
    "pool_timeout",
    "prepareThreshold",
    "schema",
    "socket_timeout",
    "sslcompression",
    "statement-cache-capacity",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
    "workaround",
];

/// Deliberately not `Debug`: it holds the password.
pub(super) struct Parameters(HashMap<&'static str, Value>);

struct Value {
    text: String,
    /// The parameter or variable to name in a complaint.
    origin: &'static str,
}

impl Parameters {
    pub(super) fn gather(pairs: Pairs, environment: &Environment) -> Result<Self, EndpointError> {
        let known = || SUPPORTED.iter().chain(UNSUPPORTED).copied();
        let mut values = HashMap::new();
        for (given, text) in pairs {
            if let Some((name, _)) = known().find(|&(name, _)| name == given) {
                values.insert(name, Value { text, origin: name });
            } else if !IGNORED.contains(&given.as_str()) {
                return Err(unknown(&given));
            }
        }
        for (name, variable) in known() {
            if !values.contains_key(name)
                && let Some(origin) = variable
                && let Some(text) = environment.variables.get(OsStr::new(origin))
                && !text.is_empty()
            {
                let text = text
                    .to_str()
                    .ok_or_else(|| EndpointError::Invalid(format!("{origin} is not UTF-8")))?;
                values.insert(name, Value { text: text.to_owned(), origin });
            }
        }
        for (name, _) in known() {
            if let Some(value) = values.get(name) {
                value.check(name)?;
            }
        }
        Ok(Self(values))
    }

    /// As in libpq, an empty value hides the variable and selects the built-in default.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.text.as_str()).filter(|text| !text.is_empty())
    }

    pub(super) fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.text(name).map(|text| text.split(',').collect()).unwrap_or_default()
    }

    pub(super) fn choice<T: Copy>(
        &self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, EndpointError> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        if let Some(&(_, choice)) = choices.iter().find(|&&(word, _)| word == value.text) {
            return Ok(Some(choice));
        }
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        Err(self.must_be(name, &format!("one of {}", words.join(", "))))
    }

    /// As in libpq, a negative number counts as zero.
    pub(super) fn number(&self, name: &str) -> Result<Option<u32>, EndpointError> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let number: i32 = text.trim().parse().map_err(|_| self.must_be(name, "a whole number"))?;
        Ok(Some(u32::try_from(number).unwrap_or(0)))
    }

    /// `None` when the value is zero, which lifts the limit.
    pub(super) fn duration(
        &self,
        name: &str,
        unit: fn(u64) -> Duration,
        default: Duration,
    ) -> Result<Option<Duration>, EndpointError> {
        let duration = self.number(name)?.map_or(default, |number| unit(number.into()));
        Ok((!duration.is_zero()).then_some(duration))
    }

    pub(super) fn must_be(&self, name: &str, expected: &str) -> EndpointError {
        let origin = self.0.get(name).map_or(name, |value| value.origin);
        EndpointError::Invalid(format!("{origin} must be {expected}"))
    }
}

impl Value {
    fn check(&self, name: &str) -> Result<(), EndpointError> {
        // `user= password=x` and `dbname=postgres://u:x@h` parse, but put the password in a value
        // that labels and the server's errors repeat.
        let swallows_password = !matches!(name, "password" | "options")
            && (self.text.to_ascii_lowercase().contains("password=") || self.text.contains("://"));
        let fault = if UNSUPPORTED.iter().any(|&(unsupported, _)| unsupported == name) {
            "is not supported"
        } else if self.text.contains('\0') {
            "holds a zero byte"
        } else if swallows_password {
            "holds a URL or a password; check for an empty value or a wrong separator"
        } else {
            return Ok(());
        };
        Err(EndpointError::Invalid(format!("{} {fault}", self.origin)))
    }
}

/// The name is not repeated, since it may be the tail of an unquoted password.
fn unknown(given: &str) -> EndpointError {
    let given = given.to_ascii_lowercase();
    let nearest = SUPPORTED
        .iter()
        .map(|&(name, _)| (strsim::damerau_levenshtein(name, &given), name))
        .filter(|&(distance, name)| distance <= name.len() / 3)
        .min();
    EndpointError::Invalid(match nearest {
        Some((_, name)) => format!("unknown parameter; did you mean {name}?"),
        None => {
            let names: Vec<_> = SUPPORTED.iter().map(|&(name, _)| name).collect();
            format!("unknown parameter; the known ones are {}", names.join(", "))
        }
    })
}
