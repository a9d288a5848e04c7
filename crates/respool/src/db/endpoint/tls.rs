//! Turns the `ssl*` parameters and the files they name into a TLS connector.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};
use tokio_postgres::Socket;
use tokio_postgres::config::SslNegotiation;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verify::{Trust, Verifier};
use super::{EndpointError, Environment, Parameters};

pub(super) type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;
type Handshake = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;

/// From weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub(super) const NAMES: &[(&str, Self)] = &[
        ("disable", Self::Disable),
        ("allow", Self::Allow),
        ("prefer", Self::Prefer),
        ("require", Self::Require),
        ("verify-ca", Self::VerifyCa),
        ("verify-full", Self::VerifyFull),
    ];
}

#[derive(Clone, Debug)]
pub(super) struct Tls {
    pub(super) mode: Mode,
    pub(super) negotiation: SslNegotiation,
    system_roots: bool,
    roots: File,
    revoked: File,
    certificate: File,
    key: File,
    send_name: bool,
    only_tls13: bool,
}

/// A file that was named must exist, where libpq would go on without it: a mistyped path must not
/// turn verification off.
#[derive(Clone, Debug)]
struct File {
    named: Option<PathBuf>,
    default: Option<PathBuf>,
}

impl File {
    fn locate(&self) -> Option<&Path> {
        self.named.as_deref().or_else(|| self.default.as_deref().filter(|path| path.exists()))
    }
}

impl Tls {
    pub(super) fn new(
        parameters: &Parameters,
        environment: &Environment,
    ) -> Result<Self, EndpointError> {
        let system_roots = parameters.text("sslrootcert") == Some("system");
        let default = if system_roots { Mode::VerifyFull } else { Mode::Prefer };
        let mode = parameters.choice("sslmode", Mode::NAMES)?.unwrap_or(default);
        // Anyone can get a public authority's certificate for some name, so the name must count.
        if system_roots && mode != Mode::VerifyFull {
            return Err(parameters.must_be("sslmode", "verify-full with sslrootcert=system"));
        }

        let ways = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        let negotiation =
            parameters.choice("sslnegotiation", &ways)?.unwrap_or(SslNegotiation::Postgres);
        if negotiation == SslNegotiation::Direct && mode < Mode::Require {
            return Err(
                parameters.must_be("sslmode", "at least require with sslnegotiation=direct")
            );
        }

        let versions =
            [("TLSv1", false), ("TLSv1.1", false), ("TLSv1.2", false), ("TLSv1.3", true)];
        let file = |name, default| File {
            named: parameters.path(name),
            default: environment.in_home(".postgresql").map(|folder| folder.join(default)),
        };
        Ok(Self {
            mode,
            negotiation,
            system_roots,
            roots: file("sslrootcert", "root.crt"),
            revoked: file("sslcrl", "root.crl"),
            certificate: file("sslcert", "postgresql.crt"),
            key: file("sslkey", "postgresql.key"),
            send_name: parameters.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            only_tls13: parameters.choice("ssl_min_protocol_version", &versions)?.unwrap_or(false),
        })
    }

    /// Blocks on the files, which are left unread unless the connection `may_encrypt`.
    pub(super) fn load(&self, may_encrypt: bool) -> Result<MakeRustlsConnect, EndpointError> {
        // Named outright, because the process's default provider belongs to the application.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let (trust, identity) = if may_encrypt {
            (self.trust(&provider)?, self.identity(&provider)?)
        } else {
            (None, None)
        };
        let versions =
            if self.only_tls13 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
        let verifier = Verifier::new(trust, self.mode == Mode::VerifyFull, &provider);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| EndpointError::Tls(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.send_name;
        // Servers insist on this for direct negotiation.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// A root file is honoured in every mode; only the `verify-*` modes demand one.
    fn trust(&self, provider: &Arc<CryptoProvider>) -> Result<Option<Trust>, EndpointError> {
        let roots = if self.system_roots {
            system_roots()?
        } else if let Some(path) = self.roots.locate() {
            read_all("sslrootcert", path)?
        } else if self.mode >= Mode::VerifyCa {
            return Err(EndpointError::Tls(
                "there is no root certificate to verify the server with; set sslrootcert to a \
                 file or to `system`, or create ~/.postgresql/root.crt"
                    .to_owned(),
            ));
        } else {
            return Ok(None);
        };
        let revoked = self.revoked.locate().map(|path| read_all("sslcrl", path)).transpose()?;
        Trust::new(roots, revoked.unwrap_or_default(), provider)
            .map(Some)
            .map_err(|error| EndpointError::Tls(format!("sslrootcert or sslcrl: {error}")))
    }

    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, EndpointError> {
        let Some(certificate) = self.certificate.locate() else { return Ok(None) };
        let chain = read_all("sslcert", certificate)?;
        let path = self
            .key
            .locate()
            .ok_or_else(|| unusable("sslcert", certificate, "it has no private key; set sslkey"))?;
        #[cfg(unix)]
        check_private(path)?;
        // The parser's own complaints may quote the key.
        let key = PrivateKeyDer::from_pem_file(path).map_err(|error| match error {
            pem::Error::Io(error) => unusable("sslkey", path, error),
            _ => unusable("sslkey", path, "it holds no unencrypted PEM private key"),
        })?;
        let key = provider.key_provider.load_private_key(key);
        let key = CertifiedKey::new(chain, key.map_err(|error| unusable("sslkey", path, error))?);
        // Other faults are for the server to judge: it accepts version 1 certificates, which
        // rustls cannot read.
        if key.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(unusable("sslkey", path, "it is not the key of sslcert"));
        }
        Ok(Some(key))
    }
}

fn system_roots() -> Result<Vec<CertificateDer<'static>>, EndpointError> {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let cause = found.errors.first().map(|error| format!(": {error}")).unwrap_or_default();
        return Err(EndpointError::Tls(format!("this system has no root certificates{cause}")));
    }
    Ok(found.certs)
}

fn read_all<T: PemObject>(parameter: &str, path: &Path) -> Result<Vec<T>, EndpointError> {
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<T>, _>>) {
        Ok(items) if !items.is_empty() => Ok(items),
        Err(pem::Error::Io(error)) => Err(unusable(parameter, path, error)),
        _ => Err(unusable(parameter, path, "it holds no PEM data of the right kind")),
    }
}

/// libpq's rule. Root's files may be read by their group, which is how secrets are often mounted.
#[cfg(unix)]
fn check_private(path: &Path) -> Result<(), EndpointError> {
    use std::os::unix::fs::MetadataExt;

    let metadata = path.metadata().map_err(|error| unusable("sslkey", path, error))?;
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        return Err(unusable("sslkey", path, "others can access it; chmod 600 it"));
    }
    Ok(())
}

fn unusable(parameter: &str, path: &Path, reason: impl Display) -> EndpointError {
    EndpointError::Tls(format!("cannot use {parameter} {}: {reason}", path.display()))
}

/// A connector that notes whether the server agreed to TLS, which the driver does not reveal.
pub(super) struct Watched<T> {
    pub(super) inner: T,
    pub(super) started: Arc<AtomicBool>,
}

impl MakeTlsConnect<Socket> for Watched<MakeRustlsConnect> {
    type Stream = Stream;
    type TlsConnect = Watched<Handshake>;
    type Error = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Error;

    fn make_tls_connect(&mut self, host: &str) -> Result<Self::TlsConnect, Self::Error> {
        let inner = MakeTlsConnect::<Socket>::make_tls_connect(&mut self.inner, host)?;
        Ok(Watched { inner, started: Arc::clone(&self.started) })
    }
}

impl TlsConnect<Socket> for Watched<Handshake> {
    type Stream = Stream;
    type Error = <Handshake as TlsConnect<Socket>>::Error;
    type Future = <Handshake as TlsConnect<Socket>>::Future;

    fn connect(self, socket: Socket) -> Self::Future {
        self.started.store(true, Ordering::Relaxed);
        self.inner.connect(socket)
    }
}
