//! The kinds of server certificate met in practice, side by side with `psql`.

use rcgen::{
    CertificateRevocationListParams, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Decode, EncodePem};
use x509_cert::{Certificate, Version};

use super::fixture::Outcome::{Encrypted, TlsError};
use super::fixture::{Authority, Fixture, PASSWORD, authority_subject, issue, subject};

const FULL: &str = "sslmode=verify-full sslrootcert=~/right.crt";

#[tokio::test]
async fn names_match_as_they_do_for_libpq() {
    let fixture = Fixture::without_tls().await;
    for (subject, matching, other) in [
        (subject("db.test", &[]), "DB.test", "other.test"),
        (subject("*.db.test", &[]), "a.db.test", "a.b.db.test"),
        (subject("db.test", &["*.alt.test"]), "a.alt.test", "db.test"),
        (subject("127.0.0.2", &["127.0.0.1"]), "127.0.0.1", "127.0.0.2"),
    ] {
        let (certificate, key) = issue(&subject, &fixture.authority);
        fixture.present(&certificate, &key);
        fixture.check(&format!("{FULL} host={matching}"), Encrypted).await;
        fixture.check(&format!("{FULL} host={other}"), TlsError).await;
    }
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_root_until_it_expires() {
    let fixture = Fixture::without_tls().await;
    for (last_year, expected) in [(2999, Encrypted), (2001, TlsError)] {
        let (mut subject, key) = (authority_subject("db.test"), KeyPair::generate().unwrap());
        subject.not_after = date_time_ymd(last_year, 1, 1);
        let certificate = subject.self_signed(&key).unwrap().pem();
        fixture.present(&certificate, &key.serialize_pem());
        fixture.write("own.crt", certificate);
        fixture.check("sslmode=verify-full sslrootcert=~/own.crt", expected).await;
        fixture.check("sslmode=verify-full sslrootcert=~/own.crt host=other.test", TlsError).await;
        fixture.check(FULL, TlsError).await;
    }
}

#[tokio::test]
async fn chains_expiry_and_revocation_are_checked() {
    let fixture = Fixture::without_tls().await;
    let mut server = subject("server", &["db.test"]);
    server.serial_number = Some(7.into());

    let key = KeyPair::generate().unwrap();
    let middle =
        Authority::signed_by(authority_subject("middle"), key, &fixture.authority).unwrap();
    let (certificate, key) = issue(&server, &middle);
    fixture.present(&(certificate + &middle.pem()), &key);
    fixture.check(FULL, Encrypted).await;

    let (certificate, key) = issue(&server, &fixture.authority);
    fixture.present(&certificate, &key);
    for (serial, expected) in [(8, Encrypted), (7, TlsError)] {
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2001, 1, 1),
            next_update: date_time_ymd(2999, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![RevokedCertParams {
                serial_number: serial.into(),
                revocation_time: date_time_ymd(2001, 1, 1),
                reason_code: None,
                invalidity_date: None,
            }],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        fixture.write("list.crl", list.signed_by(&fixture.authority).unwrap().pem().unwrap());
        fixture.check(&format!("{FULL} sslcrl=~/list.crl"), expected).await;
    }

    server.not_after = date_time_ymd(2001, 1, 1);
    let (certificate, key) = issue(&server, &fixture.authority);
    fixture.present(&certificate, &key);
    fixture.check(FULL, TlsError).await;
    fixture.check("sslmode=require", Encrypted).await;
}

#[tokio::test]
async fn a_version_1_certificate_serves_for_encryption_and_channel_binding() {
    let fixture = Fixture::without_tls().await;
    let key = KeyPair::generate().unwrap();
    // rcgen writes only version 3. The edit spoils the issuer's signature, which `require` skips.
    let signed = subject("db.test", &[]).signed_by(&key, &fixture.authority).unwrap();
    let mut certificate = Certificate::from_der(signed.der()).unwrap();
    certificate.tbs_certificate.version = Version::V1;
    certificate.tbs_certificate.extensions = None;
    fixture.present(&certificate.to_pem(LineEnding::LF).unwrap(), &key.serialize_pem());

    fixture
        .check(
            &format!("sslmode=require channel_binding=require user=scram password={PASSWORD}"),
            Encrypted,
        )
        .await;
    fixture.check(FULL, TlsError).await;
}
