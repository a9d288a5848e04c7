//! Connection strings in the shapes that managed providers hand out, led to the tests' own server.

use std::env;
use std::process::Command;

use super::fixture::Outcome::{Encrypted, TlsError};
use super::fixture::{Fixture, PASSWORD, ask, authority, outcome};
use super::{Endpoint, environment, parse};

#[tokio::test]
async fn each_shape_logs_in_as_the_user_that_it_names() {
    let fixture = Fixture::with_tls().await;
    fixture.give_server(
        "pg_hba.conf",
        "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256",
    );
    fixture.server.restart().unwrap();
    for role in ["postgres.ref", "admin@server"] {
        fixture.administer(&format!("CREATE ROLE \"{role}\" LOGIN PASSWORD '{PASSWORD}'")).await;
    }
    fixture.write("bundle.pem", authority("another region").pem() + &fixture.authority.pem());
    let (port, password) = (fixture.port, PASSWORD.replace(':', "%3A"));
    let at = format!("{password}@db.test:{port}/postgres");
    let bundle = fixture.home.path().join("bundle.pem").display().to_string();

    for (provider, user, text) in [
        ("Heroku", "scram", format!("postgres://scram:{at}")),
        (
            "Neon",
            "scram",
            format!("postgresql://scram:{at}?sslmode=require&channel_binding=require"),
        ),
        (
            "Supabase",
            "postgres.ref",
            format!(
                "postgres://postgres.ref:{at}?sslmode=require&supa=base-pooler.x&pgbouncer=true"
            ),
        ),
        (
            "RDS",
            "scram",
            format!("postgresql://scram:{at}?sslmode=verify-full&sslrootcert={bundle}"),
        ),
        ("Azure", "admin@server", format!("postgres://admin%40server:{at}?sslmode=require")),
        (
            "Azure",
            "admin@server",
            format!(
                "host=db.test port={port} dbname=postgres user=admin@server password={PASSWORD} sslmode=require"
            ),
        ),
    ] {
        let endpoint =
            Endpoint::parse_in(&text, &environment(&[("PGHOSTADDR", "127.0.0.1")])).unwrap();
        assert_eq!(ask(&endpoint, "SELECT user::text").await.unwrap(), user, "{provider}");
    }
}

/// The system's roots are found through the real environment, so this runs itself as a child.
#[tokio::test]
async fn the_roots_of_the_system_vouch_for_the_right_name_only() {
    const STRING: &str = "RESPOOL_TEST_STRING";
    if let Ok(text) = env::var(STRING) {
        assert_eq!(outcome(&parse(&text).unwrap()).await, Encrypted);
        assert_eq!(outcome(&parse(&format!("{text} host=other.test")).unwrap()).await, TlsError);
        return;
    }
    let fixture = Fixture::with_tls().await;
    let child = Command::new(env::current_exe().unwrap())
        .arg("the_roots_of_the_system_vouch")
        .env(STRING, fixture.string("sslrootcert=system"))
        .env("SSL_CERT_FILE", fixture.home.path().join("right.crt"))
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&child.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
