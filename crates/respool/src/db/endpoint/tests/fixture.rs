//! A real server with TLS, a role for each way to log in, and a home folder for the client.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use respool_embedded::Server;
use tempfile::TempDir;

use super::{Endpoint, EndpointError, environment, parse};

pub(super) const PASSWORD: &str = "s3:cr3t";

const RULES: &str = "
    local     all postgres                trust
    local     all scram                   scram-sha-256
    host      all either     127.0.0.1/32 trust
    hostssl   all only_tls   127.0.0.1/32 trust
    hostnossl all only_plain 127.0.0.1/32 trust
    host      all scram      127.0.0.1/32 scram-sha-256
    hostssl   all tls_scram  127.0.0.1/32 scram-sha-256
    hostssl   all holder     127.0.0.1/32 cert
";

pub(super) type Authority = CertifiedIssuer<'static, KeyPair>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Plain,
    Encrypted,
    TlsError,
    Refused,
}

pub(super) struct Fixture {
    pub(super) server: Server,
    pub(super) authority: Authority,
    pub(super) port: u16,
    pub(super) home: TempDir,
}

impl Fixture {
    /// A server that does not offer TLS until it is told to [`present`](Self::present).
    pub(super) async fn without_tls() -> Self {
        let server = Server::builder().listen_tcp().start().unwrap();
        let port = parse(&server.tcp_url().unwrap()).unwrap().hosts[0].port;
        let home = TempDir::new().unwrap();
        let fixture = Self { server, authority: authority("right"), port, home };
        fixture.write("right.crt", fixture.authority.pem());
        // The same name, so that only the signature tells the two apart.
        fixture.write("wrong.crt", authority("right").pem());
        for role in ["either", "only_tls", "only_plain", "scram", "tls_scram", "holder"] {
            fixture.administer(&format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")).await;
        }
        fixture.give_server("pg_hba.conf", RULES);
        fixture.server.restart().unwrap();
        fixture
    }

    /// A server whose certificate is for `db.test`, from the authority in `right.crt`.
    pub(super) async fn with_tls() -> Self {
        let fixture = Self::without_tls().await;
        let (certificate, key) = issue(&subject("server", &["db.test"]), &fixture.authority);
        fixture.present(&certificate, &key);
        fixture
    }

    pub(super) fn present(&self, certificate: &str, key: &str) {
        self.give_server("server.crt", certificate);
        self.give_server("server.key", key);
        self.give_server("clients.crt", &self.authority.pem());
        self.give_server("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'clients.crt'\n");
        self.server.restart().unwrap();
    }

    pub(super) fn give_server(&self, name: &str, content: &str) {
        let cluster = self.server.cluster_dir();
        let (path, owner) = (cluster.join(name), cluster.metadata().unwrap());
        write_private(&path, content);
        chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    pub(super) async fn administer(&self, sql: &str) {
        let (client, connection) = parse(&self.server.url()).unwrap().connect().await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(sql).await.unwrap();
    }

    /// Writes a private file in the client's home.
    pub(super) fn write(&self, name: &str, content: impl AsRef<str>) {
        write_private(&self.home.path().join(name), content.as_ref());
    }

    pub(super) fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.home.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// `settings` on top of a working string, with `~` for the home. `hostaddr` lets a test use
    /// any host name without a lookup.
    pub(super) fn string(&self, settings: &str) -> String {
        let (port, settings) = (self.port, self.expand(settings));
        format!(
            "host=db.test hostaddr=127.0.0.1 port={port} dbname=postgres user=either {settings}"
        )
    }

    fn expand(&self, text: &str) -> String {
        text.replace('~', self.home.path().to_str().unwrap())
    }

    pub(super) fn endpoint(&self, settings: &str, variables: &[(&str, &str)]) -> Endpoint {
        let mut environment = environment(&[]);
        environment.home = Some(self.home.path().to_owned());
        for &(name, value) in variables {
            environment.variables.insert(name.into(), self.expand(value).into());
        }
        Endpoint::parse_in(&self.string(settings), &environment).unwrap()
    }

    pub(super) async fn outcome(&self, settings: &str) -> Outcome {
        outcome(&self.endpoint(settings, &[])).await
    }

    pub(super) async fn complaint(&self, settings: &str) -> String {
        self.endpoint(settings, &[]).connect().await.err().expect("it connected").to_string()
    }

    /// Asserts the outcome, and that libpq's is the same.
    pub(super) async fn check(&self, settings: &str, expected: Outcome) {
        assert_eq!(self.outcome(settings).await, expected, "{settings}");

        // That libpq ignores HOME, and the addresses in a certificate.
        if self.server.version().starts_with("14") {
            return;
        }
        let mut psql = self.server.command("psql");
        psql.env_clear().env("HOME", self.home.path());
        let output = psql.args(["-XAtwc", IS_ENCRYPTED, &self.string(settings)]).output().unwrap();
        let answer = match expected {
            Outcome::Plain => "false",
            Outcome::Encrypted => "true",
            Outcome::TlsError | Outcome::Refused => "",
        };
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).trim(),
            answer,
            "{settings}: {output:?}"
        );
    }
}

const IS_ENCRYPTED: &str = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

pub(super) async fn outcome(endpoint: &Endpoint) -> Outcome {
    match ask(endpoint, IS_ENCRYPTED).await {
        Ok(answer) if answer == "true" => Outcome::Encrypted,
        Ok(_) => Outcome::Plain,
        Err(EndpointError::Tls(_)) => Outcome::TlsError,
        Err(_) => Outcome::Refused,
    }
}

pub(super) async fn ask(endpoint: &Endpoint, query: &str) -> Result<String, EndpointError> {
    // Spawning proves that the future is `Send`.
    let endpoint = endpoint.clone();
    let (client, connection) =
        tokio::spawn(async move { endpoint.connect().await }).await.unwrap()?;
    tokio::spawn(connection);
    Ok(client.query_one(query, &[]).await.unwrap().get(0))
}

pub(super) fn subject(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let alternatives: Vec<_> = alternatives.iter().map(|&name| name.to_owned()).collect();
    let mut subject = CertificateParams::new(alternatives).unwrap();
    subject.distinguished_name.push(DnType::CommonName, common_name);
    subject
}

pub(super) fn authority_subject(name: &str) -> CertificateParams {
    let mut subject = subject(name, &[]);
    subject.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    subject
}

pub(super) fn authority(name: &str) -> Authority {
    Authority::self_signed(authority_subject(name), KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
pub(super) fn issue(subject: &CertificateParams, authority: &Authority) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    (subject.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

fn write_private(path: &Path, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}
