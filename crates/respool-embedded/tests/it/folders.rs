//! Awkward paths, and folders that must be left alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use respool_embedded::{Error, Server, default_data_dir};

use crate::support::{Sandbox, database_at, mode, query, start};

async fn works_in(dir: &Path) {
    let server = start(dir);
    assert_eq!(database_at(&server.url()).await, "postgres");
    let url = server.create_database().unwrap();
    query(&url, "CREATE TABLE kept AS SELECT 7 AS n");
    server.crash().unwrap();
    start(dir);
    assert_eq!(query(&url, "TABLE kept"), "7");
}

#[tokio::test]
async fn spaces_and_quotes() {
    works_in(&Sandbox::new().path(r#"it's "a" $b `c` \d é%20&e=?#+"#)).await;
}

#[tokio::test]
async fn a_comma() {
    works_in(&Sandbox::new().path("a,b")).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn longer_than_postgresql_allows_and_not_unicode() {
    use std::os::unix::ffi::OsStrExt;
    let long = Path::new(&"long-name/".repeat(120)).join(std::ffi::OsStr::from_bytes(b"\xff\n"));
    works_in(&Sandbox::new().path(long)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn closed_folders_work_and_stay_closed() {
    let sandbox = Sandbox::with_mode(0o700);
    let dir = sandbox.path("db");
    fs::create_dir(&dir).unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o700)).unwrap();
    works_in(&dir).await;
    assert_eq!([mode(&dir), mode(dir.parent().unwrap())], [0o700; 2]);
}

#[test]
fn a_long_path_gets_a_short_socket_folder_that_must_be_private() {
    let sandbox = Sandbox::new();
    let server = start(&sandbox.path("x".repeat(200)));
    let shown = query(&server.url(), "SHOW unix_socket_directories");
    let socket_dir = Path::new(shown.trim_matches('"'));
    assert_eq!(mode(socket_dir), 0o700);
    server.stop().unwrap();
    assert!(!socket_dir.exists());

    fs::create_dir(socket_dir).unwrap();
    fs::set_permissions(socket_dir, Permissions::from_mode(0o777)).unwrap();
    let outcome = Server::builder().data_dir(server.data_dir()).start();
    fs::remove_dir(socket_dir).unwrap();
    assert!(matches!(outcome, Err(Error::Access { .. })), "{outcome:?}");
}

#[test]
fn somebody_elses_files_are_refused_and_untouched() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("photos");
    let file = dir.join("cat.jpg");
    fs::create_dir(&dir).unwrap();
    fs::write(&file, "cat").unwrap();
    let state = || (dir.metadata().unwrap().modified().unwrap(), mode(&dir));
    let before = state();

    assert!(matches!(Server::builder().data_dir(&dir).start(), Err(Error::ForeignFolder { .. })));
    assert!(matches!(Server::running_in(&dir), Err(Error::ForeignFolder { .. })));
    for not_a_folder in [file.as_path(), Path::new(""), Path::new("a\0b")] {
        assert!(matches!(Server::builder().data_dir(not_a_folder).start(), Err(Error::Io { .. })));
    }
    assert_eq!(state(), before);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    assert_eq!(fs::read(file).unwrap(), b"cat");
}

#[test]
fn the_default_folder_is_absolute_and_outside_roots_home() {
    let dir = default_data_dir().unwrap();
    assert!(dir.is_absolute() && dir.ends_with("respool/embedded"));
    assert!(!dir.starts_with("/root"));
}
