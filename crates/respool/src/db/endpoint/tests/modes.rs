//! Each `sslmode` against a real server, side by side with `psql`.

use super::super::tls::Mode;
use super::fixture::Outcome::{self, Encrypted, Plain, Refused, TlsError};
use super::fixture::{Fixture, outcome};

/// The outcomes are for disable, allow, prefer, require, verify-ca and verify-full.
async fn check_modes(fixture: &Fixture, settings: &str, outcomes: [Outcome; 6]) {
    for (&(mode, _), expected) in Mode::NAMES.iter().zip(outcomes) {
        fixture.check(&format!("sslmode={mode} {settings}"), expected).await;
    }
}

#[tokio::test]
async fn each_mode_means_what_it_means_to_libpq() {
    let fixture = Fixture::without_tls().await;
    let right = "sslrootcert=~/right.crt";
    check_modes(&fixture, right, [Plain, Plain, Plain, TlsError, TlsError, TlsError]).await;

    let fixture = Fixture::with_tls().await;
    for (settings, outcomes) in [
        ("", [Plain, Plain, Encrypted, Encrypted, TlsError, TlsError]),
        (right, [Plain, Plain, Encrypted, Encrypted, Encrypted, Encrypted]),
        ("sslrootcert=~/wrong.crt", [Plain, Plain, Plain, TlsError, TlsError, TlsError]),
        (
            "sslrootcert=~/right.crt host=other.test",
            [Plain, Plain, Encrypted, Encrypted, Encrypted, TlsError],
        ),
        (
            "sslrootcert=~/wrong.crt host=other.test",
            [Plain, Plain, Plain, TlsError, TlsError, TlsError],
        ),
        (
            "sslrootcert=~/right.crt user=only_tls",
            [Refused, Encrypted, Encrypted, Encrypted, Encrypted, Encrypted],
        ),
        (
            "sslrootcert=~/wrong.crt user=only_tls",
            [Refused, TlsError, TlsError, TlsError, TlsError, TlsError],
        ),
        (
            "sslrootcert=~/right.crt user=only_plain",
            [Plain, Plain, Plain, Refused, Refused, Refused],
        ),
    ] {
        check_modes(&fixture, settings, outcomes).await;
    }

    let socket = &super::parse(&fixture.server.url()).unwrap().hosts[0].name;
    check_modes(&fixture, &format!("host={socket} hostaddr='' user=postgres"), [Plain; 6]).await;
}

#[tokio::test]
async fn roots_come_from_the_string_the_variable_or_the_home() {
    let fixture = Fixture::with_tls().await;
    assert!(fixture.complaint("sslmode=verify-ca").await.contains("set sslrootcert"));
    assert_eq!(fixture.outcome("sslrootcert=system").await, TlsError);

    fixture.write("junk.crt", "junk");
    for file in ["junk.crt", "missing.crt"] {
        let complaint = fixture.complaint(&format!("sslmode=require sslrootcert=~/{file}")).await;
        assert!(complaint.contains("cannot use sslrootcert") && complaint.contains(file));
    }

    let endpoint = fixture.endpoint("sslmode=require", &[]);
    fixture.write(".postgresql/root.crt", super::fixture::authority("wrong").pem());
    assert_eq!(outcome(&endpoint).await, TlsError);
    let named = fixture.endpoint("sslmode=verify-full", &[("PGSSLROOTCERT", "~/right.crt")]);
    assert_eq!(outcome(&named).await, Encrypted);

    fixture.write(".postgresql/root.crt", fixture.authority.pem());
    assert_eq!(outcome(&endpoint).await, Encrypted, "a new root needs no new endpoint");
    fixture.check("sslmode=verify-full sslsni=0", Encrypted).await;

    fixture.administer("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'").await;
    fixture.server.restart().unwrap();
    fixture.check("sslmode=verify-full", Encrypted).await;
    fixture.check("sslmode=verify-full ssl_min_protocol_version=TLSv1.3", TlsError).await;
}

#[tokio::test]
async fn a_handshake_that_only_libpq_could_make_does_not_end_in_plain_text() {
    let fixture = Fixture::with_tls().await;
    fixture.administer("ALTER SYSTEM SET ssl_ecdh_curve = 'secp521r1'").await;
    fixture.server.restart().unwrap();
    assert_eq!(fixture.outcome("").await, TlsError);
    assert_eq!(fixture.outcome("sslmode=disable").await, Plain);
}
