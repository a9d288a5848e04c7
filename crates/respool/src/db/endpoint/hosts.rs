//! Lines up the `host`, `hostaddr` and `port` lists into the servers to try.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::{EndpointError, Environment, Parameters};

const DEFAULT_PORT: u16 = 5432;

#[derive(Clone, Debug)]
pub(super) struct Host {
    /// A host name, an address, or the directory of a Unix socket.
    pub(super) name: String,
    /// Where to connect without a lookup. The certificate must still match `name`.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
    is_default: bool,
}

impl Host {
    pub(super) fn is_socket(&self) -> bool {
        cfg!(unix) && self.name.starts_with('/') && self.address.is_none()
    }

    /// The password file calls the default socket `localhost`.
    pub(super) fn passfile_name(&self) -> &str {
        if self.is_default { "localhost" } else { &self.name }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_socket() {
            f.write_str(self.name.trim_end_matches('/'))
        } else if self.name.contains(':') {
            write!(f, "[{}]:{}", self.name, self.port)
        } else {
            write!(f, "{}:{}", self.name, self.port)
        }
    }
}

/// Returns at least one host.
pub(super) fn list(
    parameters: &Parameters,
    environment: &Environment,
) -> Result<Vec<Host>, EndpointError> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|name| parameters.list(name));
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(parameters.must_be("hostaddr", "a list with one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(parameters.must_be("port", "one port, or a list with one for each host"));
    }

    let host = |index| {
        let port = match entry(&ports, if ports.len() == 1 { 0 } else { index }) {
            None => DEFAULT_PORT,
            Some(port) => port
                .parse()
                .ok()
                .filter(|&port| port != 0)
                .ok_or_else(|| parameters.must_be("port", "a number from 1 to 65535"))?,
        };
        let address: Option<IpAddr> = entry(&addresses, index)
            .map(|text| text.parse().map_err(|_| parameters.must_be("hostaddr", "an IP address")))
            .transpose()?;
        let name = match (entry(&names, index), address) {
            (Some(name), _) if is_host(name) => name.to_owned(),
            (Some(_), _) => {
                return Err(parameters.must_be("host", "a name, an address or an absolute path"));
            }
            (None, Some(address)) => address.to_string(),
            (None, None) => environment.default_host.to_owned(),
        };
        Ok(Host { is_default: name == environment.default_host, name, address, port })
    };
    (0..count).map(host).collect()
}

/// An empty entry asks for the default.
fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).map(|entry| entry.trim()).filter(|entry| !entry.is_empty())
}

fn is_host(name: &str) -> bool {
    name.starts_with('/')
        || name.parse::<Ipv6Addr>().is_ok()
        || name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
}
