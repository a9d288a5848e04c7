//! Judges a server's certificate as libpq does.
//!
//! rustls follows the rules of the web. libpq also trusts a self-signed certificate that is its
//! own root, and reads the common name when there are no alternative names. PostgreSQL's manual
//! teaches people to make both kinds.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, TbsCertificate};

/// The authorities that may vouch for a server.
#[derive(Debug)]
pub(super) struct Trust {
    roots: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Trust {
    pub(super) fn new(
        roots: Vec<CertificateDer<'static>>,
        revoked: Vec<CertificateRevocationListDer<'static>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
            .with_crls(revoked)
            .enforce_revocation_expiration()
            .build()?;
        Ok(Self { roots, chains })
    }

    fn check(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.roots.contains(certificate) {
            let fields = fields(certificate)?;
            if fields.issuer == fields.subject {
                return check_dates(&fields, now);
            }
        }
        match self.chains.verify_server_cert(certificate, intermediates, name, &[], now) {
            // The name is looked at last, so the chain is sound. The name is judged separately.
            Ok(_)
            | Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Whatever else it skips, it checks that the server holds the certificate's key. Channel binding
/// rests on that.
#[derive(Debug)]
pub(super) struct Verifier {
    trust: Option<Trust>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(trust: Option<Trust>, check_name: bool, provider: &CryptoProvider) -> Self {
        Self { trust, check_name, algorithms: provider.signature_verification_algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            trust.check(certificate, intermediates, name, now)?;
        }
        if self.check_name && !common_name_matches(certificate, name) {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls13_signature(
                message,
                certificate,
                signature,
                &self.algorithms,
            );
        }
        // rustls cannot read a version 1 certificate, but it can check against the bare key.
        let key = fields(certificate)?.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn fields(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), Error> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet.into())
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

/// The common name counts only if no alternative name is of the host's kind, name or address.
fn common_name_matches(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    let Ok(fields) = fields(certificate) else { return false };
    let Ok(alternatives) = fields.get::<SubjectAltName>() else { return false };
    let is_address = matches!(host, ServerName::IpAddress(_));
    let superseded = alternatives.iter().flat_map(|(_, names)| &names.0).any(|name| match name {
        GeneralName::DnsName(_) => !is_address,
        GeneralName::IpAddress(_) => is_address,
        _ => false,
    });
    let common_name = (fields.subject.0.iter().flat_map(|part| part.0.iter()))
        .find(|attribute| attribute.oid == COMMON_NAME)
        .and_then(|attribute| str::from_utf8(attribute.value.value()).ok());
    let Some(pattern) = common_name.filter(|_| !superseded) else { return false };

    let host = host.to_str();
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => !is_address && domain.eq_ignore_ascii_case(parent),
        _ => pattern.eq_ignore_ascii_case(&host),
    }
}
