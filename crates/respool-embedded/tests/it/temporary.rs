//! A throwaway server, and what every handle offers.

use std::collections::HashSet;
use std::{fs, thread};

use respool_embedded::{Error, Server};

use crate::support::{SHARED, database_at, is_alive, mode, query, try_query};

#[tokio::test]
async fn lives_inside_a_runtime_and_is_gone_after_drop() {
    let server = Server::temporary().unwrap();
    assert_eq!(database_at(&server.url()).await, "postgres");
    let (pid, dir) = (server.pid().unwrap(), server.data_dir().to_owned());
    drop(server);
    assert!(!dir.exists());
    assert!(!is_alive(pid));
}

#[test]
fn is_durable_and_private() {
    let show = |name| query(&SHARED.url(), &format!("SHOW {name}"));
    for name in ["fsync", "synchronous_commit", "full_page_writes", "data_checksums"] {
        assert_eq!(show(name), "on", "{name}");
    }
    assert_eq!(show("max_connections"), "300");
    assert_eq!(show("server_encoding"), "UTF8");
    assert!(show("server_version").starts_with(SHARED.version()));
    assert_eq!(show("listen_addresses"), "");
    assert_eq!(SHARED.tcp_url(), None);
    assert_eq!(mode(show("unix_socket_directories").trim_matches('"').as_ref()), 0o700);
}

#[test]
fn threads_get_a_database_each() {
    let threads: Vec<_> =
        (0..12).map(|_| thread::spawn(|| SHARED.create_database().unwrap())).collect();
    let names: HashSet<_> = threads
        .into_iter()
        .map(|it| query(&it.join().unwrap(), "CREATE TABLE t (); SELECT current_database()"))
        .collect();
    assert_eq!(names.len(), 12);
}

#[test]
fn commands_reach_the_server_without_arguments() {
    query(&SHARED.url(), "CREATE TABLE dumped ()");
    let dump = SHARED.command("pg_dump").output().unwrap();
    assert!(String::from_utf8(dump.stdout).unwrap().contains("CREATE TABLE public.dumped"));
}

#[test]
fn a_crash_keeps_commits_settings_and_urls() {
    let odd = r#"it's "$HOME" `id` \ ;"#;
    let server = Server::builder().listen_tcp().setting("test.odd", odd).start().unwrap();
    let (url, tcp_url) = (server.url(), server.tcp_url().unwrap());
    let recovered = || fs::read_to_string(server.log_file()).unwrap().contains("recovery");
    query(&url, "CREATE TABLE kept AS SELECT 7 AS n");

    server.crash().unwrap();
    assert_eq!(server.pid(), None);
    assert!(matches!(server.create_database(), Err(Error::Postgres { .. })));
    server.restart().unwrap();
    assert!(recovered());
    assert_eq!(query(&tcp_url, "TABLE kept"), "7");
    assert_eq!(query(&url, "SHOW test.odd"), odd);

    server.restart().unwrap();
    assert!(!recovered());
}

#[tokio::test]
async fn tcp_needs_the_password() {
    let server = Server::builder().listen_tcp().start().unwrap();
    let url = server.tcp_url().unwrap();
    assert_eq!(database_at(&url).await, "postgres");

    let (credentials, address) = url.split_once('@').unwrap();
    let refusal = try_query(&format!("postgresql://postgres:wrong@{address}"), "SELECT 1");
    assert!(refusal.unwrap_err().contains("password authentication failed"));
    assert!(!format!("{server:?}").contains(credentials.rsplit(':').next().unwrap()));
}

#[test]
fn bad_settings_are_explained() {
    for (name, value) in [("", "1"), ("a b", "1"), ("Listen_Addresses", "*"), ("a.b", "\0")] {
        let error = Server::builder().setting(name, value).start().unwrap_err();
        assert!(matches!(error, Error::Setting { .. }), "{error}");
    }
    let error = Server::builder().setting("work_mem", "plenty").start().unwrap_err();
    assert!(error.to_string().contains(r#""work_mem": "plenty""#), "{error}");
}
