//! What strings and variables mean, without a server.

use std::time::Duration;

use tokio_postgres::config::ChannelBinding;

use super::super::tls::Mode;
use super::{Endpoint, EndpointError, environment, parse};

#[test]
fn both_forms_name_hosts_ports_and_database() {
    for (text, label) in [
        ("", "/sockets/alice"),
        ("postgres://", "/sockets/alice"),
        ("postgres://bob@db.example.com", "db.example.com:5432/bob"),
        ("postgresql://u:p@db.example.com:6543/orders\n", "db.example.com:6543/orders"),
        ("postgres://a:1,b,[::1]:3,[::2]/d", "a:1,b:5432,[::1]:3,[::2]:5432/d"),
        ("postgres://%2Fsocket%2Fdir/orders", "/socket/dir/orders"),
        ("postgres:///orders?host=/socket/dir/", "/socket/dir/orders"),
        ("postgres://a:1/d?host=b&port=2&dbname=e", "b:2/e"),
        ("postgres://h?user=me@example.com", "h:5432/me@example.com"),
        ("postgres://h/caf%C3%A9+%40", "h:5432/café+@"),
        ("host=a,b port=7 dbname=d", "a:7,b:7/d"),
        ("host=a, port=,7", "a:5432,/sockets/alice"),
        (" host = a\tdbname = 'my \\'db\\'' ", "a:5432/my 'db'"),
        ("host=a host=b dbname=x\\ y", "b:5432/x y"),
        ("hostaddr=192.0.2.1", "192.0.2.1:5432/alice"),
    ] {
        assert_eq!(parse(text).unwrap().label(), label, "{text}");
    }
}

#[test]
fn passwords_arrive_intact() {
    for (text, password) in [
        ("postgres://u:a%2Fb%25%40@h", "a/b%@"),
        ("postgres://u:a@b:c#d?e+f@h/d", "a@b:c#d?e+f"),
        ("postgres://u:old@h?password=a@b=c", "a@b=c"),
        (r"host=h password='a b\\\'=://'", r"a b\'=://"),
    ] {
        let endpoint = parse(text).unwrap();
        assert_eq!(endpoint.driver.get_password(), Some(password.as_bytes()), "{text}");
        assert_eq!(endpoint.hosts[0].name, "h");
    }
}

#[test]
fn providers_urls_work_as_given() {
    let neon = parse(
        "postgresql://u:p@ep-1.example.com/db\
         ?sslmode=require&channel_binding=require&options=endpoint%3Dep-1",
    )
    .unwrap();
    assert_eq!(neon.tls.mode, Mode::Require);
    assert_eq!(neon.driver.get_channel_binding(), ChannelBinding::Require);
    assert_eq!(neon.driver.get_options(), Some("endpoint=ep-1"));

    let supabase = parse(
        "postgres://postgres.ref:p@h:6543/postgres?ssl=true&supa=base-pooler.x&pgbouncer=true",
    )
    .unwrap();
    assert_eq!((supabase.user.as_str(), supabase.tls.mode), ("postgres.ref", Mode::Require));
}

#[test]
fn defaults_bound_the_wait_for_a_dead_peer() {
    let Endpoint { driver, tls, connect_timeout, .. } = parse("host=h").unwrap();
    assert_eq!(driver.get_application_name(), Some("respool"));
    assert_eq!(tls.mode, Mode::Prefer);
    assert_eq!(connect_timeout, Some(Duration::from_secs(10)));
    assert!(driver.get_keepalives());
    let probing =
        driver.get_keepalives_interval().unwrap() * driver.get_keepalives_retries().unwrap();
    assert_eq!(driver.get_keepalives_idle() + probing, Duration::from_secs(30));
    assert_eq!(driver.get_tcp_user_timeout(), Some(&Duration::from_secs(30)));
}

#[test]
fn limits_can_be_changed_or_lifted() {
    let set = parse("tcp_user_timeout=1500 keepalives_idle=2 keepalives_count=9").unwrap().driver;
    assert_eq!(set.get_tcp_user_timeout(), Some(&Duration::from_millis(1500)));
    assert_eq!(set.get_keepalives_idle(), Duration::from_secs(2));
    assert_eq!(set.get_keepalives_retries(), Some(9));

    let lifted = parse("connect_timeout=-1 tcp_user_timeout=0 keepalives=0").unwrap();
    assert_eq!(lifted.connect_timeout, None);
    assert_eq!(lifted.driver.get_tcp_user_timeout(), None);
    assert!(!lifted.driver.get_keepalives());
}

#[test]
fn variables_fill_what_the_string_leaves_out() {
    let environment = environment(&[
        ("PGHOST", "env"),
        ("PGPORT", "7"),
        ("PGUSER", "eve"),
        ("PGPASSWORD", "pw"),
        ("PGDATABASE", "d"),
        ("PGSSLMODE", "verify-ca"),
        ("PGAPPNAME", "app"),
        ("PGCONNECT_TIMEOUT", "3"),
        ("PGOPTIONS", "-c a=b"),
        ("PGCHANNELBINDING", ""),
    ]);
    let parse = |text| Endpoint::parse_in(text, &environment).unwrap();
    let bare = parse("postgres://");
    assert_eq!((bare.label().as_str(), bare.user.as_str()), ("env:7/d", "eve"));
    assert_eq!(bare.driver.get_password(), Some(&b"pw"[..]));
    assert_eq!(bare.driver.get_application_name(), Some("app"));
    assert_eq!(bare.driver.get_options(), Some("-c a=b"));
    assert_eq!(bare.tls.mode, Mode::VerifyCa);
    assert_eq!(bare.connect_timeout, Some(Duration::from_secs(3)));

    let own = parse("postgres://h/mine?sslmode=disable");
    assert_eq!((own.label().as_str(), own.tls.mode), ("h:7/mine", Mode::Disable));
    assert_eq!(parse("host='' dbname=''").label(), "/sockets/eve");
}

#[test]
fn system_roots_imply_verify_full() {
    assert_eq!(parse("sslrootcert=system").unwrap().tls.mode, Mode::VerifyFull);
}

#[test]
fn mistakes_are_named() {
    for (text, complaint) in [
        ("postgres://h?sslmod=require", "did you mean sslmode?"),
        ("postgres://h?ssl-mode=require", "did you mean sslmode?"),
        ("postgres://h?SSLMODE=require", "did you mean sslmode?"),
        ("postgres://h?channelbinding=require", "did you mean channel_binding?"),
        ("postgres://h?sslaccept=strict", "unknown parameter"),
        ("postgres://h?sslmode=verify_full", "sslmode must be one of disable, allow,"),
        ("postgres://h?sslmode=", "sslmode must be one of"),
        ("postgres://h?sslmode", "a parameter has no ="),
        ("sslrootcert=system sslmode=require", "sslmode must be verify-full"),
        ("sslnegotiation=direct", "sslmode must be at least require"),
        ("gssencmode=require", "gssencmode must be one of disable, prefer"),
        ("require_auth=scram-sha-256", "require_auth is not supported"),
        ("target_session_attrs=master", "target_session_attrs must be one of"),
        ("postgres://h:0", "port must be a number"),
        ("postgres://h:65536", "port must be a number"),
        ("host=a,b,c port=1,2", "port must be one port"),
        ("host=a,b hostaddr=::1", "one address for each host"),
        ("hostaddr=name", "hostaddr must be an IP address"),
        ("host=relative/dir", "host must be"),
        ("connect_timeout=5s", "connect_timeout must be a whole number"),
        ("postgres://[::1", "IPv6"),
        ("postgres://h/%zz", "hexadecimal"),
        ("postgres://h/%ff", "not UTF-8"),
        ("postgres://h/a%00", "dbname holds a zero byte"),
        ("postgres://u:12/34@h/d", "percent-encode"),
        ("user= password=x", "user holds a URL or a password"),
        ("dbname='open", "never closed"),
        ("mysql://h/d?a=b", "expected a postgres:// URL"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(matches!(error, EndpointError::Invalid(_)), "{text}: {error}");
        assert!(error.to_string().contains(complaint), "{text}: {error}");
    }
}

#[test]
fn a_bad_variable_is_blamed_by_its_name() {
    for name in ["PGPORT", "PGSSLMODE", "PGSERVICE"] {
        let error = Endpoint::parse_in("host=h", &environment(&[(name, "x")])).unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
    }
}
