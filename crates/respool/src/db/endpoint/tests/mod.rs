//! Every test supplies its own environment, so none depends on the machine's `PG*` variables.

#[cfg(unix)]
mod certificates;
#[cfg(unix)]
mod failover;
#[cfg(unix)]
mod fixture;
#[cfg(unix)]
mod logins;
#[cfg(unix)]
mod modes;
mod parsing;
#[cfg(unix)]
mod preparing;
#[cfg(unix)]
mod providers;
mod secrecy;

use super::{Endpoint, EndpointError, Environment};

fn environment(variables: &[(&str, &str)]) -> Environment {
    Environment {
        variables: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        home: None,
        user: Some("alice".to_owned()),
        default_host: "/sockets",
    }
}

fn parse(text: &str) -> Result<Endpoint, EndpointError> {
    Endpoint::parse_in(text, &environment(&[]))
}
