//! Passwords, the password file, channel binding and client certificates.

use super::fixture::Outcome::{Encrypted, Plain, Refused, TlsError};
use super::fixture::{Fixture, PASSWORD, ask, authority, issue, outcome, subject};

#[tokio::test]
async fn scram_works_with_and_without_channel_binding() {
    let fixture = Fixture::with_tls().await;
    for (settings, expected) in [
        ("sslmode=disable", Plain),
        ("sslmode=require channel_binding=disable", Encrypted),
        ("sslmode=require channel_binding=require", Encrypted),
        ("sslmode=disable channel_binding=require", Refused),
        ("sslrootcert=~/wrong.crt channel_binding=require", TlsError),
        ("user=either channel_binding=require", Refused),
    ] {
        fixture.check(&format!("user=scram password={PASSWORD} {settings}"), expected).await;
    }

    // Whichever transport goes first, the cause is the password and not the lack of a rule.
    for mode in ["allow", "prefer", "require"] {
        let complaint =
            fixture.complaint(&format!("user=tls_scram password=n0pe sslmode={mode}")).await;
        assert!(complaint.contains("password authentication failed"), "{complaint}");
        assert!(!complaint.contains("n0pe"), "{complaint}");
    }

    let endpoint = fixture.endpoint("options='-c search_path=chosen'", &[]);
    let query = "SELECT current_setting('application_name') || current_setting('search_path')";
    assert_eq!(ask(&endpoint, query).await.unwrap(), "respoolchosen");
}

#[tokio::test]
async fn the_password_file_is_searched_for_each_connection() {
    let fixture = Fixture::without_tls().await;
    let (port, password) = (fixture.port, PASSWORD.replace(':', r"\:"));
    let endpoint = fixture.endpoint("user=scram", &[]);
    assert_eq!(outcome(&endpoint).await, Refused);

    let lines = [
        "#db.test:*:*:*:comment",
        "db.test:*:short",
        "other.test:*:*:*:host",
        "*:1:*:*:port",
        "*:*:other:*:database",
        r"*:*:*:\*:user",
        &format!("db.test:{port}:*:scram:{password}"),
        "*:*:*:*:later",
    ];
    fixture.write(".pgpass", lines.join("\r\n"));
    assert_eq!(outcome(&endpoint).await, Plain);
    fixture.check("user=scram", Plain).await;
    fixture.check("user=scram host=other.test", Refused).await;
    fixture.check("user=scram password=given", Refused).await;

    fixture.chmod(".pgpass", 0o640);
    fixture.check("user=scram", Refused).await;

    fixture.write("passwords", format!("*:*:*:*:{password}"));
    for variable in [("PGPASSFILE", "~/passwords"), ("PGPASSWORD", PASSWORD)] {
        assert_eq!(outcome(&fixture.endpoint("user=scram", &[variable])).await, Plain);
    }
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let fixture = Fixture::with_tls().await;
    for (file, name, issuer) in [
        ("holder", "holder", &fixture.authority),
        ("someone", "someone", &fixture.authority),
        ("stranger", "holder", &authority("stranger")),
    ] {
        let (certificate, key) = issue(&subject(name, &[]), issuer);
        fixture.write(&format!("{file}.crt"), certificate);
        fixture.write(&format!("{file}.key"), key);
    }
    let login = "user=holder sslmode=verify-full sslrootcert=~/right.crt";
    let with = |certificate, key| format!("{login} sslcert=~/{certificate} sslkey=~/{key}");

    fixture.check(login, Refused).await;
    fixture.check(&with("holder.crt", "holder.key"), Encrypted).await;
    fixture.check(&with("someone.crt", "someone.key"), Refused).await;
    // Under TLS 1.3 the server's alert races with its reset, so the kind of error varies.
    let stranger = fixture.outcome(&with("stranger.crt", "stranger.key")).await;
    assert!(matches!(stranger, TlsError | Refused));

    let variables = [("PGSSLCERT", "~/holder.crt"), ("PGSSLKEY", "~/holder.key")];
    assert_eq!(outcome(&fixture.endpoint(login, &variables)).await, Encrypted);

    fixture.chmod("holder.key", 0o644);
    for (settings, reason) in [
        (with("holder.crt", "holder.key"), "chmod 600"),
        (with("holder.crt", "someone.key"), "not the key of sslcert"),
        (with("holder.crt", "holder.crt"), "no unencrypted PEM private key"),
        (with("missing.crt", "someone.key"), "cannot use sslcert"),
        (format!("{login} sslcert=~/holder.crt"), "set sslkey"),
    ] {
        let complaint = fixture.complaint(&settings).await;
        assert!(complaint.contains(reason), "{complaint}");
    }

    let (certificate, key) = issue(&subject("holder", &[]), &fixture.authority);
    fixture.write(".postgresql/postgresql.crt", certificate);
    fixture.write(".postgresql/postgresql.key", key);
    fixture.check(login, Encrypted).await;
}
