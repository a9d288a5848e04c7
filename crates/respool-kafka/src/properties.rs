//! A client properties file, as Kafka's Java tools or librdkafka's clients read it.
//!
//! Only the properties that say how to connect are used, so a file that is shared with an application
//! cannot change what is read or how it is written.

use std::collections::BTreeMap;
use std::fmt;

use openssl::pkcs12::Pkcs12;
use rdkafka::ClientConfig;

/// How a file of Java's own format for key stores begins.
const JKS: [u8; 4] = [0xFE, 0xED, 0xFE, 0xED];

/// Java's properties that librdkafka knows by another name.
const RENAMED: [(&str, &str); 3] = [
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
];

/// Java's properties for what OpenSSL settles by itself.
const SETTLED: [&str; 7] = [
    "ssl.protocol",
    "ssl.enabled.protocols",
    "ssl.provider",
    "ssl.keymanager.algorithm",
    "ssl.trustmanager.algorithm",
    "ssl.secure.random.implementation",
    "ssl.engine.factory.class",
];

/// How to connect to a cluster: TLS, SASL and the client's id. By default there is neither.
///
/// Its secrets are never shown, by `Debug` or in an error.
#[derive(Clone, Default)]
pub struct Properties(BTreeMap<String, String>);

/// Why a properties file cannot be used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PropertiesError(String);

impl fmt::Display for PropertiesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for PropertiesError {}

type Result<T> = std::result::Result<T, PropertiesError>;

fn fail<T>(cause: impl Into<String>) -> Result<T> {
    Err(PropertiesError(cause.into()))
}

impl Properties {
    /// Reads the text of a properties file, and the key stores that it names.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut given, mut repeated) = (BTreeMap::new(), None);
        let mut lines =
            java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
        let read = lines.read_into(|name, value| {
            let value = value.trim().to_owned();
            if is_used(&name)
                && given.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != value)
            {
                repeated = Some(name);
            }
        });
        if let Err(error) = read {
            // Its own text may quote the line.
            return fail(format!(
                "line {} has a backslash that begins no escape",
                error.line_number().unwrap_or(1)
            ));
        } else if let Some(name) = repeated {
            return fail(format!("{name} is given twice, with different values"));
        }

        let mut properties = Self(given);
        properties.translate_login()?;
        properties.translate_stores()?;
        properties.check_protocol()?;
        Ok(properties)
    }

    fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.to_owned(), value.into());
    }

    fn translate_login(&mut self) -> Result<()> {
        let Some(login) = self.0.remove("sasl.jaas.config") else { return Ok(()) };
        let options = jaas_options(&login);
        for name in ["username", "password"] {
            let Some(value) = options.get(name) else {
                return fail(format!(
                    "sasl.jaas.config has no {name}, and only PLAIN and SCRAM logins are supported"
                ));
            };
            self.set(&format!("sasl.{name}"), value);
        }
        Ok(())
    }

    fn translate_stores(&mut self) -> Result<()> {
        self.0.retain(|name, _| !SETTLED.contains(&name.as_str()) && !name.ends_with("store.type"));
        for (theirs, ours) in RENAMED {
            if let Some(pem) = self.0.remove(theirs) {
                self.set(ours, with_line_breaks(&pem));
            }
        }
        // Java turns the check of the host's name off with an empty value.
        if let Some(algorithm) =
            self.0.get_mut("ssl.endpoint.identification.algorithm").filter(|it| it.is_empty())
        {
            "none".clone_into(algorithm);
        }

        let password = self.0.remove("ssl.truststore.password").unwrap_or_default();
        if let Some(path) = self.0.remove("ssl.truststore.location") {
            let pem = match read_store(&path)? {
                Store::Pem(pem) => pem,
                Store::Pkcs12(bytes) => certificates_in(&bytes, &password).map_or_else(
                    || fail(format!("{path} is no PEM file, and no PKCS12 file that ssl.truststore.password opens")),
                    Ok,
                )?,
            };
            self.set("ssl.ca.pem", pem);
        }
        if let Some(path) = self.0.get("ssl.keystore.location").cloned()
            && let Store::Pem(_) = read_store(&path)?
        {
            self.0.retain(|name, _| !name.starts_with("ssl.keystore."));
            self.set("ssl.certificate.location", &path);
            self.set("ssl.key.location", path);
        }
        Ok(())
    }

    /// A slip in `security.protocol` must not send a login, or anything else, in the clear.
    fn check_protocol(&self) -> Result<()> {
        let needs_protocol = |name: &&String| name.starts_with("ssl.") || name.starts_with("sasl.");
        match self.0.keys().find(needs_protocol) {
            Some(_) if !self.0.contains_key("security.protocol") => {
                fail("it sets up TLS or SASL, but has no security.protocol to turn them on")
            }
            None if self.0.is_empty() => {
                fail("it has no property that says how to connect, such as security.protocol")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn config(&self, brokers: &str) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", "respool");
        config.extend(self.0.clone());
        config.set("bootstrap.servers", brokers).set("allow.auto.create.topics", "false");
        // So that a broker which has restarted is found again soon.
        config.set("reconnect.backoff.max.ms", "1000");
        // Otherwise librdkafka forgets its brokers once all have been down, and then never again sends a request
        // that needs a group's coordinator. A client that fails is replaced instead.
        config.set("metadata.recovery.strategy", "none");
        config
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

fn is_used(name: &str) -> bool {
    ["security.", "ssl.", "sasl.", "enable.ssl."].iter().any(|prefix| name.starts_with(prefix))
        || ["bootstrap.servers", "client.id", "client.rack", "compression.type"].contains(&name)
}

enum Store {
    Pem(String),
    Pkcs12(Vec<u8>),
}

/// By its content, since Java has long written PKCS12 into files that are called `.jks`.
fn read_store(path: &str) -> Result<Store> {
    let bytes =
        std::fs::read(path).or_else(|error| fail(format!("cannot read {path}: {error}")))?;
    if bytes.starts_with(&JKS) {
        return fail(format!(
            "{path} is in Java's JKS format; convert it with keytool -importkeystore -deststoretype PKCS12"
        ));
    }
    Ok(String::from_utf8(bytes).map_or_else(|error| Store::Pkcs12(error.into_bytes()), Store::Pem))
}

fn certificates_in(pkcs12: &[u8], password: &str) -> Option<String> {
    let store = Pkcs12::from_der(pkcs12).ok()?.parse2(password).ok()?;
    let all = store.cert.into_iter().chain(store.ca.into_iter().flatten());
    all.map(|certificate| String::from_utf8(certificate.to_pem().ok()?).ok()).collect()
}

/// A properties file joins the lines of a PEM text, and OpenSSL needs those around its markers.
fn with_line_breaks(pem: &str) -> String {
    let parts = pem.split("-----").map(str::trim).enumerate().filter(|(_, part)| !part.is_empty());
    let line = |(n, part): (usize, &str)| match n % 2 {
        1 => format!("-----{part}-----\n"),
        _ => part.split_whitespace().collect::<Vec<_>>().join("\n") + "\n",
    };
    parts.map(line).collect()
}

/// The `name="value"` options of a login module.
fn jaas_options(login: &str) -> BTreeMap<String, String> {
    let (mut words, mut rest) = (Vec::new(), login.chars().peekable());
    while let Some(first) = rest.next() {
        let mut word = String::new();
        match first {
            '"' | '\'' => {
                while let Some(next) = rest.next().filter(|&next| next != first) {
                    word.extend(if next == '\\' { rest.next() } else { Some(next) });
                }
            }
            '=' => words.push(None),
            ';' => {}
            _ if first.is_whitespace() => {}
            _ => {
                word.push(first);
                word.extend(std::iter::from_fn(|| {
                    rest.next_if(|next| !next.is_whitespace() && !"=;".contains(*next))
                }));
            }
        }
        words.extend((!word.is_empty()).then_some(Some(word)));
    }
    let option = |three: &[Option<String>]| match three {
        [Some(name), None, Some(value)] => Some((name.clone(), value.clone())),
        _ => None,
    };
    words.windows(3).filter_map(option).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_in_java_s_words_becomes_librdkafka_s_and_is_never_shown() {
        let file = "# ours\r\nsecurity.protocol = SASL_SSL \r\nsasl.mechanism: PLAIN\r\nacks=0\r\n\
                    isolation.level=read_uncommitted\r\nssl.endpoint.identification.algorithm=\r\n\
                    sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\r\n   \
                    username = 'zoë' password=\"a=b; \\\\\"c\";\r\n";
        let properties = Properties::parse(file).unwrap();
        let expected = [
            ("sasl.mechanism", "PLAIN"),
            ("sasl.password", "a=b; \"c"),
            ("sasl.username", "zoë"),
            ("security.protocol", "SASL_SSL"),
            ("ssl.endpoint.identification.algorithm", "none"),
        ];
        assert!(
            properties.0.iter().map(|(name, value)| (name.as_str(), value.as_str())).eq(expected)
        );
        assert!(!format!("{properties:?}").contains("a=b"));
    }

    #[test]
    fn a_file_whose_meaning_is_in_doubt_is_refused_without_its_secrets() {
        for (file, cause) in [
            ("sasl.password=hunter2", "no security.protocol"),
            ("security.protocol=SSL\nsecurity.protocol=PLAINTEXT", "given twice"),
            ("security.protocol=SSL\nssl.key.password=hunter2\\uZZ", "line 2"),
            (
                "security.protocol=SASL_SSL\nsasl.jaas.config=Krb5LoginModule required keyTab=\"hunter2\";",
                "no username",
            ),
            ("security.protocol=SSL\nssl.truststore.location=/nowhere", "cannot read /nowhere"),
            ("{\"password\": \"hunter2\"}", "no property"),
        ] {
            let error = Properties::parse(file).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_certificate_that_was_written_over_several_lines_gets_them_back() {
        let file = "security.protocol=SSL\nssl.truststore.certificates=-----BEGIN CERTIFICATE----- \\\n AB \\\n CD \\\n \
                    -----END CERTIFICATE-----";
        let pem = "-----BEGIN CERTIFICATE-----\nAB\nCD\n-----END CERTIFICATE-----\n";
        assert_eq!(Properties::parse(file).unwrap().0["ssl.ca.pem"], pem);
    }
}
