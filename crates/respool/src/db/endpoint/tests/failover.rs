//! Choosing among several hosts, and giving up on one that does not answer.

use std::collections::BTreeSet;
use std::net::TcpListener;

use super::fixture::{Fixture, ask};
use super::{EndpointError, parse};

async fn port_reached(ports: [u16; 2], settings: &str) -> Result<u16, EndpointError> {
    let [first, second] = ports;
    let url = format!("postgres://either@127.0.0.1:{first},127.0.0.1:{second}/postgres?{settings}");
    Ok(ask(&parse(&url)?, "SHOW port").await?.parse().unwrap())
}

#[tokio::test]
async fn the_first_suitable_host_is_chosen() {
    let (primary, standby) = (Fixture::without_tls().await, Fixture::without_tls().await);
    standby.administer("ALTER ROLE only_plain NOLOGIN").await;
    standby.give_server("standby.signal", "");
    standby.server.restart().unwrap();
    let (writes, reads) = (primary.port, standby.port);

    for (wanted, ports, expected) in [
        ("any", [reads, writes], reads),
        ("read-write", [reads, writes], writes),
        ("primary", [reads, writes], writes),
        ("read-only", [writes, reads], reads),
        ("standby", [writes, reads], reads),
        ("prefer-standby", [writes, reads], reads),
        ("prefer-standby", [writes, writes], writes),
    ] {
        let reached = port_reached(ports, &format!("target_session_attrs={wanted}")).await;
        assert_eq!(reached.unwrap(), expected, "{wanted}");
    }

    let error = port_reached([reads, reads], "target_session_attrs=primary").await.unwrap_err();
    assert!(error.to_string().contains("the server is a standby"), "{error}");

    let error = port_reached([reads, writes], "user=only_plain").await.unwrap_err();
    assert!(error.to_string().contains("not permitted to log in"), "{error}");

    assert_eq!(port_reached([reads, writes], "").await.unwrap(), writes);

    let mut reached = BTreeSet::new();
    let at_random = "load_balance_hosts=random&target_session_attrs=any";
    for _ in 0..64 {
        reached.insert(port_reached([writes, reads], at_random).await.unwrap());
        if reached.len() == 2 {
            break;
        }
    }
    assert_eq!(reached, BTreeSet::from([writes, reads]));
}

#[tokio::test]
async fn absent_and_silent_hosts_are_passed_over() {
    let fixture = Fixture::without_tls().await;
    let (empty, port) = (fixture.home.path().display(), fixture.port);
    // The kernel completes the TCP handshake for a listener that never accepts.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap().port();
    let login = "user=either dbname=postgres connect_timeout=2";

    let text = format!("host={empty},127.0.0.1,localhost port=1,{silent},{port} {login}");
    assert_eq!(ask(&parse(&text).unwrap(), "SHOW port").await.unwrap(), port.to_string());

    let text = format!("host={empty},127.0.0.1 port={silent} {login} connect_timeout=1");
    let error = ask(&parse(&text).unwrap(), "SHOW port").await.unwrap_err();
    assert!(matches!(error, EndpointError::Connect(_)));
    for part in [&empty.to_string(), "No such file", &format!("127.0.0.1:{silent}"), "(1 s)"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}
